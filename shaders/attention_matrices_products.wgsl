// `first` is the first own token and the first other one.
fn {{own}}_by_{{other}}(thread: u32, own: Head, other: Head, first: vec2<u32>) -> Blocks {
    let at = place(thread);
    let part = corner();
    var sum$i_$j = Sums();
    for (var column = 0u; column < {{own}}_depth(); column += PANEL) {
        let own$o = {{own}}_load(own, first.x + at.y + DOWN * $ou, column + 4u * at.x);
        let other$t = {{other}}_load(other, first.y + at.y + DOWN * $tu, column + 4u * at.x);
        workgroupBarrier();
        stage(spot(thread, $ou), own$o);
        stage(OTHERS + spot(thread, $tu), other$t);
        workgroupBarrier();
        for (var step = 0u; step < PANEL; step += SIZE) {
            let left$i = coopLoadT<Left>(&staged[(part.x + SIZE * $iu) * PITCH + step], PITCH);
            let right$j = coopLoad<Right>(&staged[OTHERS + (part.y + SIZE * $ju) * PITCH + step], PITCH);
            sum$i_$j = coopMultiplyAdd(left$i, right$j, sum$i_$j);
        }
    }
    coopStoreT(sum$i_$j, &drained[(part.x + SIZE * $iu) * PITCH + part.y + SIZE * $ju], PITCH);
    return drained_blocks(thread);
}
