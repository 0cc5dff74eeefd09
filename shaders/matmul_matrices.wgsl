// The inner loop on cooperative matrices. Each round stages both operands in workgroup memory, in the order in which
// they are stored, while the next round's are on their way into registers. A subgroup keeps a block of matrices.
const SIZE = {{size}}u;
const SUBGROUPS = {{subgroups}}u;
const SHARE_ROWS = {{share_rows}}u;
const SHARE_COLUMNS = {{share_columns}}u;
const SUBGROUPS_ACROSS = TILE_COLUMNS / SHARE_COLUMNS;
// Nothing can index a matrix, so the sums leave through workgroup memory: SIZE × SPAN from each subgroup at a time.
const SPAN = {{span}}u;
const SPANS = SHARE_COLUMNS / SPAN;
const DRAIN_PITCH = {{drain_pitch}}u;

alias Left = coop_mat{{size}}x{{size}}<{{scalar}}, A>;
alias Right = coop_mat{{size}}x{{size}}<{{scalar}}, B>;
alias Sums = coop_mat{{size}}x{{size}}<f32, C>;

var<workgroup> a_staged: {{a_staged}};
var<workgroup> b_staged: {{b_staged}};
var<workgroup> drained: array<f32, SUBGROUPS * SIZE * DRAIN_PITCH>;

fn share_corner(owner: u32) -> vec2<u32> {
    return vec2(owner / SUBGROUPS_ACROSS * SHARE_ROWS, owner % SUBGROUPS_ACROSS * SHARE_COLUMNS);
}

fn touch(layer: u32, corner: vec2<u32>, sector: u32) -> f32 {
    let at = sector * {{sector}}u;
    return sample_inputs(layer, corner.x + at / TILE_COLUMNS, corner.y + at % TILE_COLUMNS);
}

fn multiply(thread: u32, batch: u32, layer: u32, corner: vec2<u32>, first: u32, end: u32) {
    let share = share_corner(subgroup);
    var depth = first;
    {{declare}}
    loop {
        {{rounds}}
    }

    // Brings what the epilogue reads into the cache all at once, or each part below would wait for memory in turn.
    {{warm}}

    // A loop, so that the epilogue is compiled once.
    let mine = subgroup * SIZE * DRAIN_PITCH;
    for (var part = 0u; part < SHARE_ROWS / SIZE * SPANS; part++) {
        switch part {
            {{parts}}
            default: {}
        }
        workgroupBarrier();
        let start = corner + vec2(part / SPANS * SIZE, part % SPANS * SPAN);
        for (var done = 0u; done < SUBGROUPS * SIZE * SPAN; done += THREADS * FINISH_WIDTH) {
            let index = done + thread * FINISH_WIDTH;
            if (SUBGROUPS * SIZE * SPAN < THREADS * FINISH_WIDTH && index >= SUBGROUPS * SIZE * SPAN) { break; }
            let line = index / SPAN;
            let at = line * DRAIN_PITCH + index % SPAN;
            let to = start + share_corner(line / SIZE) + vec2(line % SIZE, index % SPAN);
            finish_some(layer, to.x, to.y, {{drained}});
        }
        workgroupBarrier();
    }
}
