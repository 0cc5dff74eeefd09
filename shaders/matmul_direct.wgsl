// The inner loop for a few rows or a few columns. Each element of the large operand is used by one thread only, so
// nothing is staged: a thread loads blocks of 4 × 4 straight into registers. Slices of threads share each sum.
const THREADS_DOWN = {{threads_down}}u;
const THREADS_ACROSS = {{threads_across}}u;
const SLICES = THREADS / (THREADS_DOWN * THREADS_ACROSS);
// Neighbouring threads read neighbouring elements of the large operand.
const SLICES_FIRST = {{slices_first}};

var<workgroup> staged: array<vec4<f32>, {{staged}}>;

fn multiply(thread: u32, batch: u32, layer: u32, corner: vec2<u32>, first: u32, end: u32) {
    let slice = select(thread / (THREADS / SLICES), thread % SLICES, SLICES_FIRST);
    let block = select(thread % (THREADS / SLICES), thread / SLICES, SLICES_FIRST);
    let down = block / THREADS_ACROSS;
    let across = block % THREADS_ACROSS;

    // Brings what the epilogue reads into the cache now, or it would wait for memory at the very end.
    let warm = sample_inputs(layer, corner.x + down * TILE_ROWS / THREADS_DOWN, corner.y + 4u * across);

    var depth = first;
    {{declare}}
    loop {
        {{rounds}}
    }
    // The mask is zero, but the compiler cannot know that, and so keeps the loads.
    sum0_0.x = with_sign(sum0_0.x, bitcast<u32>(warm) & params.infinity_bits & 1u);
    {{results}}
}
