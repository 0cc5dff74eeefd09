// Evaluates expressions as they are written, with none of the guards in `functions.wgsl`, to see what this compiler
// makes of special values.

// Two operands for each expression, and then the results.
@group(0) @binding(0) var<storage, read_write> data: array<f32>;

@compute @workgroup_size(1)
fn main() {
    {{expressions}}
}
