var<private> {{sums}}: Blocks;

fn {{sums}}_clear() { {{sums}} = Blocks(); }
fn {{sums}}_take(thread: u32) -> Blocks { return {{sums}}; }

// Adds the panel of PANEL tokens from `first` on, each times its weights.
fn {{sums}}_add(thread: u32, weights: Blocks, head: Head, first: u32, panel: u32) {
    let at = place(thread);
    workgroupBarrier();
    staged[others(thread)[$n] * WEIGHTS_PITCH + at.y + DOWN * $bu] = weights[$b][$n];
    for (var start = 0u; start < PANEL; start += CHUNK) {
        let line$t = {{operand}}_load(head, first + start + thread / ACROSS + DOWN * $tu, panel + thread % ACROSS * 4u);
        if (start > 0u) { workgroupBarrier(); }
        staged[WEIGHTED + thread + THREADS * $tu] = line$t;
        workgroupBarrier();
        for (var turn = 0u; turn < CHUNK / FOLDS; turn += 4u * {{sums_unrolled}}u) {
            let step = at.x / WIDE * (CHUNK / FOLDS) + turn;
            let right$v = transpose(staged_block(WEIGHTED + (step + 4u * $vu) * ACROSS + at.x % WIDE, ACROSS));
            let left$v_$b = staged_block((start + step + 4u * $vu) * WEIGHTS_PITCH + at.y + DOWN * $bu, WEIGHTS_PITCH);
            {{sums}}[$b] = multiply_add(left$v_$b, right$v, {{sums}}[$b]);
        }
    }
}
