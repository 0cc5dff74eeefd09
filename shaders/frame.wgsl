// What surrounds every kernel: parameters, buffers, and the entry point that hands each workgroup to its kernel.
{{enables}}

struct Params {
    // A long launch is cut into several dispatches, and this one starts here.
    first_group: u32,
    // Known only at run time, so that a compiler that assumes finite math cannot reason about it.
    infinity_bits: u32,
    {{fields}}
}
{{params}} params: Params;

const THREADS = {{threads}}u;

{{buffers}}

{{functions}}

fn u32_of(literal: u32) -> u32 { return literal; }

fn round_to_half(x: f32) -> f32 {
    let zero = params.infinity_bits & 1u;
    return {{rounded}};
}

{{kernels}}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32{{builtins}}) {
    let group = params.first_group + id.x;
    {{calls}}
}
