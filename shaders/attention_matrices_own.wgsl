var<private> {{operand}}_$i_$k: Left;

// Takes the own tokens, from `first` on, into the subgroups' matrices.
fn {{operand}}_hold(thread: u32, head: Head, first: u32) {
    let piece$o = {{operand}}_piece(head, first, place_of(thread + THREADS * $ou));
    workgroupBarrier();
    stage(0u, ROWS, thread + THREADS * $ou, piece$o);
    workgroupBarrier();
    {{operand}}_$i_$k = coopLoadT<Left>(&staged[(first_line($iu) * PITCH + SIZE * $ku) / GROUP], PITCH / GROUP);
}

// Their products with the other tokens that are staged at `start`.
fn {{operand}}_products(start: u32) -> Quads {
    var sum$i_$j = Sums();
    let right$k_$j = coopLoad<Right>(&staged[(start + SIZE * ($ju * PITCH + $ku)) / GROUP], PITCH / GROUP);
    sum$i_$j = coopMultiplyAdd({{operand}}_$i_$k, right$k_$j, sum$i_$j);
    meet();
    coopStoreT(sum$i_$j, &scores[first_line($iu) * SCORES_PITCH + SIZE * $ju], SCORES_PITCH);
    meet();
    var products: Quads;
    products[$q] = scores_at(own_line() * SCORES_PITCH + column_of($qu));
    return products;
}
