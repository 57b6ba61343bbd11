# import "common.wgsl" as common with context
{{ common.preamble() }}
// out = a · b, with the bias and GELU applied as it is stored.
//
// A workgroup computes {{ tile.m }} × {{ tile.n }} outputs, walking along k in steps of {{ tile.k }} through workgroup memory.
// Each thread keeps {{ tile.thread_m }} × {{ tile.thread_n }} of them in registers, spread across the tile so that neighbouring
// threads read neighbouring addresses.
# set depth, width = views.b.shape[-2:]
# set down, across = tile.m // tile.thread_m, tile.n // tile.thread_n
# set rows, quads = range(tile.thread_m), range(tile.thread_n // 4)
# set a_quads, b_quads = tile.m * tile.k // 4, tile.k * tile.n // 4
# set steps = ceil_div(depth, tile.k)
# set packed = half and tile.packed
# set T = "f16" if packed else "f32"
# set pitch = tile.m + 4
# set a_size = tile.k * pitch if tile.a == "t" else a_quads
# set kq = tile.k // 4
# include "functions.wgsl"

{{ common.matrix("a", tile.m, tile.k) }}
{{ common.matrix("b", tile.k, tile.n) }}
# if "bias" in views
{{ common.matrix("bias", 1, tile.n) }}
# endif
{{ common.matrix("out", tile.m, tile.n) }}

alias Quad = vec4<{{ T }}>;
var<workgroup> a_tile: array<{{ T if tile.a == "t" else "Quad" }}, {{ tile.stages * a_size }}>;
var<workgroup> b_tile: array<Quad, {{ tile.stages * b_quads }}>;

# macro operand(value)
{{ "quantizeToF16(vec4f(%s))" % value if half and not packed else "Quad(%s)" % value }}
{%- endmacro %}

# macro fetch(step)
# for i in range(a_quads // tile.threads)
        a_next{{ i }} = {{ operand("load_a(0, top + a_row + %d, %s * %d + a_quad)" % (i * tile.threads // kq, step, kq)) }};
# endfor
# for i in range(b_quads // tile.threads)
        b_next{{ i }} = {{ operand("load_b(0, %s * %d + b_row + %d, left + b_quad)" % (step, tile.k, i * tile.threads * 4 // tile.n)) }};
# endfor
# endmacro

# macro stash(stage)
# for i in range(a_quads // tile.threads)
# if tile.a == "t"
# for c in range(4)
        a_tile[{{ stage }} * {{ a_size }} + a_quad * {{ 4 * pitch }} + a_row + {{ c * pitch + i * tile.threads // kq }}] = a_next{{ i }}[{{ c }}];
# endfor
# else
        a_tile[{{ stage }} * {{ a_size }} + a_quad * {{ tile.m }} + a_row + {{ i * tile.threads // kq }}] = a_next{{ i }};
# endif
# endfor
# for i in range(b_quads // tile.threads)
        b_tile[{{ stage }} * {{ b_quads }} + thread + {{ i * tile.threads }}] = b_next{{ i }};
# endfor
# endmacro

@compute @workgroup_size({{ tile.threads }})
fn main(@builtin(workgroup_id) group_id: vec3u, @builtin(local_invocation_index) thread: u32) {
{{ common.number_the_group() }}
    let top = group / {{ ceil_div(width, tile.n) }} * {{ tile.m }};
    let left = group % {{ ceil_div(width, tile.n) }} * {{ tile.n // 4 }};
{{ common.place_the_thread(down, across, tile.lanes) }}
    // The quads that this thread carries into workgroup memory.
    let a_row = thread / {{ tile.run * kq }} * {{ tile.run }} + thread % {{ tile.run }};
    let a_quad = thread / {{ tile.run }} % {{ kq }};
    let b_row = thread / {{ tile.n // 4 }};
    let b_quad = thread % {{ tile.n // 4 }};
# for i in range(a_quads // tile.threads)
    var a_next{{ i }}: Quad;
# endfor
# for i in range(b_quads // tile.threads)
    var b_next{{ i }}: Quad;
# endfor
# for i in rows
    {% for j in quads %}var sum{{ i }}_{{ j }} = vec4f(); {% endfor +%}
# endfor

# if tile.prefetch
{{ fetch("0") }}
{{ stash("0") }}
    workgroupBarrier();
# endif
    for (var step = 0u; step < {{ steps }}; step++) {
# if tile.prefetch
        let next = min(step + 1, {{ steps - 1 }});
{{ fetch("next") }}
# else
{{ fetch("step") }}
{{ stash("0") }}
        workgroupBarrier();
# endif
        let stage = step % {{ tile.stages }};
        let a_at = stage * {{ a_size }} + ty * {{ 4 if tile.a == "t" else 1 }};
        let b_at = stage * {{ b_quads }} + tx;
# if packed
# for i in rows
        {% for j in quads %}var part{{ i }}_{{ j }} = Quad(); {% endfor +%}
# endfor
# endif
# set into = "part" if packed else "sum"
# set span = tile.unroll or tile.k
        for (var turn = 0u; turn < {{ tile.k // span }}; turn++) {
        let a_in = a_at + turn * {{ span * pitch if tile.a == "t" else span // 4 * tile.m }};
        let b_in = b_at + turn * {{ span * tile.n // 4 }};
# macro frag(k)
# for i in rows
# if tile.a == "t"
        let a{{ k }}_{{ i }} = a_tile[a_in + {{ k * pitch + i // 4 * 4 * down + i % 4 }}];
# elif k % 4 == 0
        let a{{ k }}_{{ i }} = a_tile[a_in + {{ k // 4 * tile.m + i * down }}];
# endif
# endfor
# for j in quads
        let b{{ k }}_{{ j }} = b_tile[b_in + {{ k * tile.n // 4 + j * across }}];
# endfor
# endmacro
# for k in range(span)
# if not tile.ahead or k == 0
{{ frag(k) }}
# endif
# if tile.ahead and k + 1 < span
{{ frag(k + 1) }}
# endif
# if tile.order in "zr"
# for i in rows
# for j in (quads if i % 2 == 0 or tile.order == "r" else quads | reverse)
        {{ into }}{{ i }}_{{ j }} = fma(Quad({{ "a%d_%d" % (k, i) if tile.a == "t" else "a%d_%d[%d]" % (k // 4 * 4, i, k % 4) }}), b{{ k }}_{{ j }}, {{ into }}{{ i }}_{{ j }});
# endfor
# endfor
# else
# for j in quads
# for c in range(4)
# for i in (rows if c % 2 == 0 else rows | reverse)
        {{ into }}{{ i }}_{{ j }}[{{ c }}] = fma({{ "a%d_%d" % (k, i) if tile.a == "t" else "a%d_%d[%d]" % (k // 4 * 4, i, k % 4) }}, b{{ k }}_{{ j }}[{{ c }}], {{ into }}{{ i }}_{{ j }}[{{ c }}]);
# endfor
# endfor
# endfor
# endif
# endfor
        }
# if packed
# for i in rows
        {% for j in quads %}sum{{ i }}_{{ j }} += vec4f(part{{ i }}_{{ j }}); {% endfor +%}
# endfor
# endif
# if tile.prefetch
# if tile.stages == 1
        workgroupBarrier();
# endif
{{ stash("((step + 1) %% %d)" % tile.stages) }}
# endif
        workgroupBarrier();
    }

# for j in quads
    let quad{{ j }} = left + tx + {{ j * across }};
    let bias{{ j }} = vec4f({{ "load_bias(0, 0, quad%d)" % j if "bias" in views else "" }});
# for i in rows
    store_out(0, top + {{ "4 * ty + %d" % (i // 4 * 4 * down + i % 4) if tile.a == "t" else "ty + %d" % (i * down) }}, quad{{ j }}, op_{{ finish }}(sum{{ i }}_{{ j }} + bias{{ j }}));
# endfor
# endfor
}
