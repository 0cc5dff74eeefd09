// Multiplies the own tokens of one operand with the other tokens of another. `first` is the first of each.
fn {{own}}_by_{{other}}(thread: u32, own: Head, other: Head, first: vec2<u32>) -> Blocks {
    let at = place(thread);
    let line = thread / QUADS;
    let quad = thread % QUADS;
    var sums = Blocks();
    for (var column = 0u; column < {{own}}_depth(); column += CHUNK) {
        let own$o = {{own}}_load(own, first.x + line + $ou * THREADS / QUADS, column + 4u * quad);
        let other$t = {{other}}_load(other, first.y + line + $tu * THREADS / QUADS, column + 4u * quad);
        workgroupBarrier();
        staged[(line + $ou * THREADS / QUADS) * PITCH + quad] = own$o;
        staged[(ROWS + line + $tu * THREADS / QUADS) * PITCH + quad] = other$t;
        workgroupBarrier();
        for (var step = 0u; step < min(QUADS, WIDE); step += {{unrolled}}u) {
            let right$u = staged_block((ROWS + at.x) * PITCH + step + $uu, ACROSS * PITCH);
            let left$u_$b = transpose(staged_block((at.y + 4u * DOWN * $bu) * PITCH + step + $uu, DOWN * PITCH));
            sums[$b] = multiply_add(left$u_$b, right$u, sums[$b]);
        }
    }
    return sums;
}
