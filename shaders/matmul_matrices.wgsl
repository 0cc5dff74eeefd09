// The inner loop on cooperative matrices. Each round stages both operands in workgroup memory, in the order in which
// they are stored, while the next round's are on their way into registers. A subgroup keeps a block of matrices.
const SIZE = {{size}}u;
const SUBGROUPS = {{subgroups}}u;
const LANES = THREADS / SUBGROUPS;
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

fn touch(layer: u32, corner: vec2<u32>, sector: u32) -> f32 {
    let at = sector * {{sector}}u;
    return sample_inputs(layer, corner.x + at / TILE_COLUMNS, corner.y + at % TILE_COLUMNS);
}

fn multiply(thread: u32, batch: u32, layer: u32, corner: vec2<u32>, first: u32, end: u32) {
    let share = vec2(subgroup / SUBGROUPS_ACROSS * SHARE_ROWS, subgroup % SUBGROUPS_ACROSS * SHARE_COLUMNS);
    var depth = first;
    {{declare}}
    loop {
        {{rounds}}
    }

    // Brings what the epilogue reads into the cache all at once, or each part below would wait for memory in turn.
    {{warm}}

    // A loop, so that the epilogue is compiled once. Each subgroup finishes its own sums, and so need wait for no other.
    let mine = subgroup * SIZE * DRAIN_PITCH;
    for (var part = 0u; part < SHARE_ROWS / SIZE * SPANS; part++) {
        switch part {
            {{parts}}
            default: {}
        }
        {{barrier}}
        let start = corner + share + vec2(part / SPANS * SIZE, part % SPANS * SPAN);
        for (var done = 0u; done < SIZE * SPAN; done += LANES * FINISH_WIDTH) {
            let index = done + lane * FINISH_WIDTH;
            if (SIZE * SPAN < LANES * FINISH_WIDTH && index >= SIZE * SPAN) { break; }
            let at = mine + index / SPAN * DRAIN_PITCH + index % SPAN;
            finish_some(layer, start.x + index / SPAN, start.y + index % SPAN, {{drained}});
        }
        {{barrier}}
    }
}
