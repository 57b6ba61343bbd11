# import "common.wgsl" as common with context
{{ common.preamble() }}
// out = op(inputs), a quad a thread. The output is dense, and an input may have any strides.
# include "functions.wgsl"

# for name, view in views.items()
{{ common.binding(name, "vec4<%s>" % view.type if view.is_dense else view.type) }}
# if not view.is_dense
fn element_of_{{ name }}(index: u32) -> f32 {
    var at = 0u;
# for size in view.shape
    at += index{% for inner in view.shape[loop.index:] %} / {{ inner }}{% endfor %} % {{ size }} * {{ view.strides[loop.index0] }};
# endfor
    return f32({{ name }}[at]);
}
# endif
# endfor

@compute @workgroup_size({{ threads }})
fn main(@builtin(workgroup_id) group_id: vec3u, @builtin(local_invocation_index) thread: u32) {
{{ common.number_the_group() }}
    let quad = group * {{ threads }} + thread;
    if quad >= {{ quads }} { return; }
    out[quad] = vec4<{{ views.out.type }}>(op_{{ op }}(
# for name, view in views.items() if name != "out"
# if view.is_dense
        vec4f({{ name }}[quad]),
# else
        vec4f({% for c in range(4) %}element_of_{{ name }}(4 * quad + {{ c }}), {% endfor %}),
# endif
# endfor
    ));
}
