// How the kernels that multiply in registers divide their work.
//
// A round takes PANEL of the other tokens. A thread has BLOCKS blocks of 4 × 4. A block's lanes are own tokens; its
// columns are other tokens, or columns of a result.

const BLOCKS = {{blocks}}u;
// The panels of the result that a workgroup makes. Those that share a deeper head each compute its scores.
const PANELS = {{panels}}u;
const ACROSS = PANEL / 4u;
const DOWN = THREADS / ACROSS;
const ROWS = 4u * BLOCKS * DOWN;
// How much is staged in a round.
const CHUNK = {{chunk}}u;
// A shallow head fills only a part of a panel's width. So this many threads take the same columns, each for a share of
// the other tokens, and `folded` adds up their sums at the end.
const FOLDS = {{folds}}u;
const WIDE = ACROSS / FOLDS;

alias Block = mat4x4<f32>;
alias Blocks = array<Block, BLOCKS>;

fn owned(thread: u32, block: u32) -> vec4<u32> {
    return place(thread).y + DOWN * (4u * block + vec4(0u, 1u, 2u, 3u));
}

fn times(block: Block, lanes: vec4<f32>) -> Block {
    return Block(block[0] * lanes, block[1] * lanes, block[2] * lanes, block[3] * lanes);
}

fn panel_of(job: Job, panel: u32) -> u32 { return (job.sharer * PANELS + panel) * PANEL; }
fn column_of(job: Job, panel: u32, thread: u32) -> u32 { return panel_of(job, panel) + 4u * place(thread).x; }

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

fn folded(thread: u32, block: Block) -> Block {
    if (FOLDS == 1u) { return block; }
    workgroupBarrier();
    staged[$nu * THREADS + thread] = block[$n];
    workgroupBarrier();
    let first = thread - 2u * (place(thread).x / WIDE * WIDE);
    var sums = Block();
    for (var fold = 0u; fold < FOLDS; fold++) {
        sums[$n] += staged[$nu * THREADS + first + 2u * WIDE * fold];
    }
    return sums;
}

// a × b + c, as one chain of fused operations for each result.
fn multiply_add(a: Block, b: Block, c: Block) -> Block {
    var sums = c;
    sums[$n] = fma(a[$m], vec4(b[$n][$m]), sums[$n]);
    return sums;
}
