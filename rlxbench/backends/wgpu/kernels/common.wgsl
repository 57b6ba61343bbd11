## Macros for every kernel. Shapes are constants, and loops over a thread's own values are unrolled by the
## template, as the compilers will not do it. A quad is four neighbouring elements of a row.

# macro preamble()
# if half
enable f16;
# endif
# endmacro

# macro binding(name, element)
@group(0) @binding({{ (views | list).index(name) }})
var<storage, {{ "read_write" if name in writes else "read" }}> {{ name }}: array<{{ element }}>;
# endmacro

## Repeats a block with `index` counting up. A GPU gets it unrolled, within reason. A software adapter
## gets a loop, as its compiler would spend many seconds on the long form.
# macro repeat(index, count)
# if software or count > 256
        for (var {{ index }} = 0u; {{ index }} < {{ count }}; {{ index }}++) {
{{ caller() }}
        }
# else
# for i in range(count)
        {
            const {{ index }} = {{ i }}u;
{{ caller() }}
        }
# endfor
# endif
# endmacro

## Sets `group`, this workgroup's place in the run. A folded grid may have a few to spare.
# macro number_the_group()
    let group = group_id.y * {{ grid[0] }} + group_id.x;
# if grid[0] * grid[1] > groups
    if group >= {{ groups }} { return; }
# endif
# endmacro

## Binds a matrix, or a batch of them, with load_NAME or store_NAME for one quad. Outside the matrix a load
## gives zeros and a store does nothing. Those tests are left out where tiles of `rows` × `columns` fit exactly.
# macro matrix(name, rows, columns)
# set view = views[name]
# set height, width = view.shape[-2:]
# set unit = 4 if view.in_quads else 1
{{ binding(name, "vec4<%s>" % view.type if view.in_quads else view.type) }}
fn row_of_{{ name }}(batch: u32, row: u32) -> u32 {
    var at = {{ view.offset // unit }} + row * {{ view.strides[-2] // unit }};
# for axis in range(view.shape | length - 2)
# set inner = view.shape[axis + 1:-2]
    at += batch{% for size in inner %} / {{ size }}{% endfor %} % {{ view.shape[axis] }} * {{ view.strides[axis] // unit }};
# endfor
    return at;
}
# set inside = "%s && %s" % ("row < %d" % height if height % rows else "true", "4 * quad < %d" % width if width % columns else "true")
# if name in writes
fn store_{{ name }}(batch: u32, row: u32, quad: u32, value: vec4f) {
    if {{ inside }} {
# if view.in_quads
        {{ name }}[row_of_{{ name }}(batch, row) + quad] = vec4<{{ view.type }}>(value);
# else
# for c in range(4)
        if 4 * quad + {{ c }} < {{ width }} {
            {{ name }}[row_of_{{ name }}(batch, row) + (4 * quad + {{ c }}) * {{ view.strides[-1] }}] = {{ view.type }}(value[{{ c }}]);
        }
# endfor
# endif
    }
}
# else
fn load_{{ name }}(batch: u32, row: u32, quad: u32) -> vec4<{{ view.type }}> {
    var value = vec4<{{ view.type }}>();
    if {{ inside }} {
# if view.in_quads
        value = {{ name }}[row_of_{{ name }}(batch, row) + quad];
# else
# for c in range(4)
        if 4 * quad + {{ c }} < {{ width }} {
            value[{{ c }}] = {{ name }}[row_of_{{ name }}(batch, row) + (4 * quad + {{ c }}) * {{ view.strides[-1] }}];
        }
# endfor
# endif
    }
    return value;
}
# endif
# endmacro

## Defines row_NAME, which combines one value from each of the `across` threads that share a row.
## Each `round` has its own slots in `shares`, so one barrier is enough.
# macro across_a_row(name, combine, across, threads)
fn row_{{ name }}(value: f32, thread: u32, round: u32) -> f32 {
    shares[round * {{ threads }} + thread] = value;
    workgroupBarrier();
    let first = round * {{ threads }} + thread / {{ across }} * {{ across }};
    var result = shares[first];
# call repeat("i", across - 1)
            result = {{ combine % "shares[first + i + 1]" }};
# endcall
    return result;
}
# endmacro

## Sets `ty` and `tx`, this thread's place among `down` × `across`. Each 32 threads cover 8 × 4 places in Z order:
## neighbours then share addresses, and workgroup memory serves their quads in half the cycles.
# macro place_the_thread(down, across)
# if down % 8 == 0 and across % 4 == 0
    let ty = thread / 32 / {{ across // 4 }} * 8 + ((thread >> 1) & 7);
    let tx = thread / 32 % {{ across // 4 }} * 4 + ((thread & 1) | ((thread >> 3) & 2));
# else
    let ty = thread / {{ across }};
    let tx = thread % {{ across }};
# endif
# endmacro
