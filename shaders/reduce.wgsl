// Reductions along the middle of [outer, extent, inner], in one or more passes over each row.
//
// A row is shared by `lanes` threads, from one to the whole workgroup. Neighbouring threads take neighbouring
// addresses: along the row where `inner` is 1, and across rows otherwise. A long row may be cut into parts, each
// with a workgroup of its own, whose results a second dispatch folds.
fn {{name}}(group: u32, thread: u32) {
    let lane_bits = {{lane_bits}};
    let lanes = 1u << lane_bits;
    let rows_in_group = THREADS >> lane_bits;
    let across = {{across}};
    let lane = select(thread & (lanes - 1u), thread >> countTrailingZeros(rows_in_group), across);
    let row_in_group = select(thread >> lane_bits, thread & (rows_in_group - 1u), across);
    let lane_gap = select(1u, rows_in_group, across);

    let part = group % {{parts}};
    let rows = {{rows}};
    let row = (group / {{parts}} * rows_in_group + row_in_group) * {{row_width}}u;
    let outer = row / {{inner}};
    let inner = row % {{inner}};
    // Threads past the last row touch no buffer, but stay for the barriers.
    let live = row < rows;

    let first = part * {{span}} + lane * {{element_width}}u;
    let end = select(0u, min((part + 1u) * {{span}}, {{extent}}), live);
    let step = lanes * {{element_width}}u;
    var at = first;
    {{passes}}
}
