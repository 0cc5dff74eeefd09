// The engine that multiplies halves on cooperative matrices, a PANEL of depth at a time. A matrix's elements cannot
// be reached, so results go through workgroup memory on their way to the threads' blocks.

const SIZE = {{size}}u;
const SUBGROUPS_ACROSS = {{subgroups_across}}u;
// The part of a tile that one subgroup makes.
const PART = vec2({{part_rows}}u, {{part_columns}}u);
// The padding spreads a matrix's rows over the memory banks.
const PITCH = PANEL + 8u;
const OTHERS = ROWS * PITCH;

alias Left = coop_mat{{size}}x{{size}}<f16, A>;
alias Right = coop_mat{{size}}x{{size}}<f16, B>;
alias Sums = coop_mat{{size}}x{{size}}<f32, C>;

var<workgroup> staged: array<f16, (ROWS + PANEL) * PITCH>;
var<workgroup> drained: array<f32, ROWS * PITCH>;

fn place(thread: u32) -> vec2<u32> { return vec2(thread % ACROSS, thread / ACROSS); }
fn others(thread: u32) -> vec4<u32> { return 4u * place(thread).x + vec4(0u, 1u, 2u, 3u); }
fn corner() -> vec2<u32> { return PART * vec2(subgroup / SUBGROUPS_ACROSS, subgroup % SUBGROUPS_ACROSS); }

// Where a thread's four columns lie in its `line`-th row of a tile.
fn spot(thread: u32, line: u32) -> u32 { return (place(thread).y + DOWN * line) * PITCH + 4u * place(thread).x; }

fn stage(at: u32, values: vec4<f16>) {
    staged[at + $nu] = values[$n];
}

fn drained_block(thread: u32, block: u32) -> Block {
    var lines: Block;
    lines[$n][$m] = drained[spot(thread, 4u * block + $nu) + $mu];
    return transpose(lines);
}

fn drained_blocks(thread: u32) -> Blocks {
    workgroupBarrier();
    var blocks: Blocks;
    blocks[$b] = drained_block(thread, $bu);
    return blocks;
}
