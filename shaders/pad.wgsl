// Copies an operand of [outer, lines, length] so that its lines are aligned, with zeros after each, and after the
// last. A thread makes four neighbours.
fn element(outer: u32, line: u32, column: u32) -> f32 {
    if ((line >= {{lines}}) | (column >= {{length}})) { return 0.0; }
    return {{load}};
}

fn {{name}}(group: u32, thread: u32) {
    let at = 4u * (group * THREADS + thread);
    if (at >= {{count}}) { return; }
    let row = at / {{padded_length}};
    let outer = row / {{padded_lines}};
    let line = row - outer * {{padded_lines}};
    let column = at - row * {{padded_length}};
    let values = vec4(
        element(outer, line, column), element(outer, line, column + 1u),
        element(outer, line, column + 2u), element(outer, line, column + 3u));
    {{store}}
}
