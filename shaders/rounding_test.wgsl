// Converts floats to halves and back, to see how the hardware rounds.
enable f16;

const COUNT = {{count}}u;

// The floats in, the first of which is 0, and then out.
@group(0) @binding(0) var<storage, read_write> data: array<f32>;

@compute @workgroup_size(COUNT)
fn main(@builtin(local_invocation_index) thread: u32) {
    let x = data[thread];
    let zero = bitcast<u32>(data[0]);
    data[COUNT + thread] = {{round_trip}};
}
