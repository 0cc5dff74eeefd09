var<private> {{result}}_$i_$d: Sums;

fn {{result}}_clear() {
    {{result}}_$i_$d = Sums();
}

// Adds the other tokens that are staged at `start`, each times its weight.
fn {{result}}_add(weights: Quads, start: u32) {
    meet();
    put_weights($qu, vec4<f16>(weights[$q]));
    meet();
    let pitch = WEIGHTS_PITCH / GROUP;
    let left$i_$j = coopLoadT<Left>(&weighted[first_line($iu) * pitch + SIZE * $ju / GROUP], pitch);
    let right$j_$d = coopLoadT<Right>(&staged[(start + SIZE * ($ju * PITCH + $du)) / GROUP], PITCH / GROUP);
    {{result}}_$i_$d = coopMultiplyAdd(left$i_$j, right$j_$d, {{result}}_$i_$d);
}

fn {{result}}_drain(head: Head, first: u32, matrix: vec2<u32>, factor: f32) {
    meet();
    let four$r = drained(matrix.x, lane + WIDTH * $ru, factor);
    if (four$r.inside) { {{result}}_store(head, first + four$r.line, SIZE * matrix.y + four$r.column, four$r.values); }
    meet();
}

// Stores the sums, each times the factor of its token's threads.
fn {{result}}_finish(head: Head, first: u32, factor: f32) {
    let at = first_line(0u) * SCORES_PITCH;
    meet();
    coopStoreT({{result}}_$i_$d, &scores[at], SCORES_PITCH); {{result}}_drain(head, first, vec2($iu, $du), factor);
}
