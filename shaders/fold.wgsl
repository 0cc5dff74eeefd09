// Folds the lanes of each row four at a time, in a fixed order, and gives every lane the result.
{{publish}}
workgroupBarrier();
for (var left = lanes; left > 1u; left >>= 2u) {
    let reach = max(left >> 2u, 1u);
    if (lane < reach) {
        let gap = reach * lane_gap;
        {{second}}
        if (left > 2u) {
            {{rest}}
        }
        {{publish}}
    }
    workgroupBarrier();
}
{{collect}}
workgroupBarrier();
