// How the tiled kernels divide their work.
//
// A workgroup *owns* ROWS tokens of one head, and walks through the *other* side's tokens PANEL at a time: queries
// walk through keys, or keys through queries. It alone sums its tokens' results, so the order never varies.
// A thread has BLOCKS blocks of 4 × 4. A block's lanes are own tokens; its columns are other tokens, or columns of a result.
//
// The products come from one of two engines, on registers or on cooperative matrices. Each defines:
// - `place(thread)`, as (across, down), and `others(thread)`, the thread's four other tokens;
// - products, which multiply the own tokens of one operand with the other tokens of another;
// - sums, with `_clear`, `_add` and `_take`, which gather a panel of the other tokens of an operand, weighted.

const BLOCKS = {{blocks}}u;
// The panels of the result that a workgroup makes. Those that share a deeper head each compute its scores.
const PANELS = {{panels}}u;
const ACROSS = PANEL / 4u;
const DOWN = THREADS / ACROSS;
const ROWS = 4u * BLOCKS * DOWN;
// How much is staged in a round.
const CHUNK = {{chunk}}u;

alias Block = mat4x4<f32>;
alias Blocks = array<Block, BLOCKS>;

fn owned(thread: u32, block: u32) -> vec4<u32> {
    return place(thread).y + DOWN * (4u * block + vec4(0u, 1u, 2u, 3u));
}

fn times(block: Block, lanes: vec4<f32>) -> Block {
    return Block(block[0] * lanes, block[1] * lanes, block[2] * lanes, block[3] * lanes);
}

struct Job {
    head: Head,
    // Which ROWS tokens. It changes most slowly, so that a causal kernel can start its longest walks first.
    tile: u32,
    // The first column of the result.
    column: u32,
}

fn job_of(group: u32, heads: u32) -> Job {
    let line = group / {{sharers}} % ({{batch}} * heads);
    let tile = group / ({{sharers}} * {{batch}} * heads);
    return Job(Head(line / heads, line % heads), tile, group % {{sharers}} * PANELS * PANEL);
}

fn panel_of(job: Job, panel: u32) -> u32 { return job.column + panel * PANEL; }
fn column_of(job: Job, panel: u32, thread: u32) -> u32 { return panel_of(job, panel) + 4u * place(thread).x; }

fn first_query_of(job: Job) -> u32 { return ((query_count() - 1u) / ROWS - job.tile) * ROWS; }

// Where the keys end that ROWS queries may see.
fn end_of_keys(first_query: u32) -> u32 {
    return min(key_count(), min(first_query + ROWS, query_count()) + causal_offset());
}
