// As `fold.wgsl`, with fewer barriers: lanes that share a subgroup are folded by shuffles, and only the subgroups'
// results pass through workgroup memory. Neighbouring threads share a subgroup, which the self-test confirms.
for (var gap = lane_gap; gap < min(lanes * lane_gap, {{subgroup}}u); gap <<= 1u) {
    {{shuffle}}
}
if ((lanes > 1u) & (lanes * lane_gap > {{subgroup}}u)) {
    {{publish}}
    workgroupBarrier();
    let gap = max(lane_gap, {{subgroup}}u);
    let lowest = thread & ~(lanes * lane_gap - gap);
    {{lowest}}
    for (var next = gap; next < lanes * lane_gap; next += gap) {
        {{next}}
    }
    workgroupBarrier();
}
