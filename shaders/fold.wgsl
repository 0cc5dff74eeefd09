// Folds the lanes of each row pairwise, in a fixed order, and gives every lane the result.
{{publish}}
workgroupBarrier();
for (var reach = lanes >> 1u; reach > 0u; reach >>= 1u) {
    if (lane < reach) {
        let other = thread + reach * lane_gap;
        {{combine}}
        {{publish}}
    }
    workgroupBarrier();
}
{{collect}}
workgroupBarrier();
