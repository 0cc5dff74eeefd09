var<private> {{sums}}_$i_$j: Sums;

fn {{sums}}_clear() {
    {{sums}}_$i_$j = Sums();
}

fn {{sums}}_take(thread: u32) -> Blocks {
    let part = corner();
    workgroupBarrier();
    coopStoreT({{sums}}_$i_$j, &drained[(part.x + SIZE * $iu) * PITCH + part.y + SIZE * $ju], PITCH);
    return drained_blocks(thread);
}

// Adds the panel of PANEL tokens from `first` on, each times its weights.
fn {{sums}}_add(thread: u32, weights: Blocks, head: Head, first: u32, panel: u32) {
    let at = place(thread);
    let part = corner();
    let line$t = {{operand}}_load(head, first + at.y + DOWN * $tu, panel + 4u * at.x);
    workgroupBarrier();
    stage(spot(thread, 4u * $bu + $nu), vec4<f16>(transpose(weights[$b])[$n]));
    stage(OTHERS + spot(thread, $tu), line$t);
    workgroupBarrier();
    for (var step = 0u; step < PANEL; step += SIZE) {
        let left$i = coopLoadT<Left>(&staged[(part.x + SIZE * $iu) * PITCH + step], PITCH);
        let right$j = coopLoadT<Right>(&staged[OTHERS + step * PITCH + part.y + SIZE * $ju], PITCH);
        {{sums}}_$i_$j = coopMultiplyAdd(left$i, right$j, {{sums}}_$i_$j);
    }
}
