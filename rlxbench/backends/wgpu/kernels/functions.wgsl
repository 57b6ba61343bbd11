// WGSL has no erf. This is formula 7.1.26 of Abramowitz and Stegun, good to 1.5e-7.
fn op_gelu(x: vec4f) -> vec4f {
    let t = 1 / (1 + 0.2316418883 * abs(x));
    let series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    let tail = 0.5 * series * exp(-0.5 * x * x);
    return x * select(1 - tail, tail, x < vec4f());
}

fn op_add(a: vec4f, b: vec4f) -> vec4f { return a + b; }

fn op_copy(x: vec4f) -> vec4f { return x; }
