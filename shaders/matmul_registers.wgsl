// The inner loop that every GPU can run. Each round stages both operands in workgroup memory, while the next round's
// are on their way into registers; a tile that works ahead also stages those, and needs one barrier a round.
// A thread keeps a small block of sums. Where the tile has fewer blocks than there are threads, the round's depth is
// shared among slices of threads.
const THREADS_DOWN = {{threads_down}}u;
const THREADS_ACROSS = {{threads_across}}u;
const SLICES = THREADS / (THREADS_DOWN * THREADS_ACROSS);

// A layer is four steps of depth, padded to spread it over the memory banks.
const A_LAYER = {{a_layer}}u;
const B_LAYER = {{b_layer}}u;
const B_START = TILE_DEPTH / 4u * A_LAYER;
// A tile that stages a round ahead has two halves of this size, and uses them in turn.
const HALF = B_START + TILE_DEPTH / 4u * B_LAYER;

var<workgroup> staged: array<vec4<f32>, {{staged}}>;

// Whole vectors: on Metal, threads that write parts of one vector may undo each other's work.
fn put(at: u32, step: u32, steps: mat4x4<f32>) {
    staged[at] = steps[0];
    staged[at + step] = steps[1];
    staged[at + 2u * step] = steps[2];
    staged[at + 3u * step] = steps[3];
}

fn multiply(thread: u32, batch: u32, layer: u32, corner: vec2<u32>, first: u32, end: u32) {
    // Each four threads form a square, so that pairs of them read the same vector of either operand.
    let square = thread / 4u;
    let across = square % (THREADS_ACROSS / 2u) * 2u + thread % 2u;
    let down = square / (THREADS_ACROSS / 2u) % (THREADS_DOWN / 2u) * 2u + thread / 2u % 2u;
    let slice = select(thread / (THREADS_ACROSS * THREADS_DOWN), 0u, SLICES == 1u);
    let a_first = slice * A_LAYER + down;
    let b_first = B_START + slice * B_LAYER + across;

    var depth = first;
    var half = 0u;
    {{declare}}
    loop {
        {{rounds}}
    }
    {{results}}
}
