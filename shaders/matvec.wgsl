// One row times a matrix whose columns are packed, as a language model's are: this is most of a generated token.
//
// A *way* of neighbouring threads reads four columns from end to end, a piece to a thread at a time, and so uses each piece
// of the row four times. With two matrices, it reads the same two columns of each.
// A line with a dollar sign and a letter is written once for each value of that counter.
// The columns of the result that a way makes.
const WAY_COLUMNS = {{way_columns}}u;
// The threads whose sums are added by shuffles.
const SHUFFLED = {{shuffled}}u;

var<workgroup> lane_sums: array<f32, 4u * THREADS>;

{{matrices}}

fn row_quad(at: u32) -> vec4<f32> { return {{row}}; }

fn total_of(sum: u32, way: u32, lanes: u32) -> f32 {
    var total = 0.0;
    for (var lane = 0u; lane < lanes; lane += SHUFFLED) { total += lane_sums[sum * THREADS + way * lanes + lane]; }
    return total;
}

fn {{name}}(group: u32, thread: u32) {
    let lane_bits = {{lane_bits}};
    let lanes = 1u << lane_bits;
    let lane = thread & (lanes - 1u);
    let group_columns = (THREADS >> lane_bits) * WAY_COLUMNS;
    let first = group * group_columns + (thread >> lane_bits) * WAY_COLUMNS;
    let pieces = {{pieces}};

    // Past the edge a way reads the last column again.
    let start$n = matrix$n_start(min(first + $nu % WAY_COLUMNS, {{columns}} - 1u)) + min(lane, pieces - 1u);
    var next$n = matrix$n_piece(start$n, 0u);
    // Here, so that it runs while the first pieces are on their way.
    {{prologue}}
    var sums = vec4<f32>();
    for (var done = 0u; done + lane < pieces; done += lanes) {
        let now$n = next$n;
        if (done + lanes + lane < pieces) {
            next$n = matrix$n_piece(start$n, done + lanes);
        }
        let row = matrix0_row(done + lane);
        sums[$n] += matrix$n_dot(now$n, start$n, row);
    }

    for (var gap = 1u; gap < min(lanes, SHUFFLED); gap <<= 1u) {
        sums += {{shuffle}};
    }
    if (lane % SHUFFLED == 0u) {
        lane_sums[$nu * THREADS + thread] = sums[$n];
    }
    workgroupBarrier();

    let batch = 0u;
    let row = 0u;
    let column = group * group_columns + thread;
    if ((thread >= group_columns) | (column >= {{columns}})) { return; }
    {{finish}}
}
