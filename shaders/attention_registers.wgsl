// The engine that multiplies in registers.

// In vectors. The padding spreads neighbouring threads over the memory banks.
const QUADS = CHUNK / 4u;
const PITCH = QUADS + 1u;
const WEIGHTS_PITCH = ROWS / 4u + 2u;
const WEIGHTED = PANEL * WEIGHTS_PITCH;

var<workgroup> staged: array<vec4<f32>, max((ROWS + PANEL) * PITCH, WEIGHTED + CHUNK * ACROSS)>;

// Each thread shares every vector that it reads with a close neighbour, which halves the cost of reading it.
fn place(thread: u32) -> vec2<u32> { return vec2(thread / 2u % ACROSS, thread / (2u * ACROSS) * 2u + thread % 2u); }
fn others(thread: u32) -> vec4<u32> { return place(thread).x + ACROSS * vec4(0u, 1u, 2u, 3u); }

fn staged_block(at: u32, step: u32) -> Block {
    return Block(staged[at], staged[at + step], staged[at + 2u * step], staged[at + 3u * step]);
}

// a × b + c, as one chain of fused operations for each result.
fn multiply_add(a: Block, b: Block, c: Block) -> Block {
    var sums = c;
    sums[$n] = fma(a[$m], vec4(b[$n][$m]), sums[$n]);
    return sums;
}
