// As `matmul_slices.wgsl`, for one row: slices that share a subgroup are added by shuffles, and one barrier is enough.
const QUADS = THREADS / SLICES;
const SLICE_GAP = select(QUADS, 1u, SLICES_FIRST);
const SUBGROUP_GAP = max(SLICE_GAP, {{subgroup}}u);
for (var gap = SLICE_GAP; gap < min(SLICES * SLICE_GAP, {{subgroup}}u); gap <<= 1u) {
    sum0_0 += subgroupShuffleXor(sum0_0, gap);
}
staged[thread] = sum0_0;
workgroupBarrier();
if (thread < QUADS) {
    let lowest = select(thread, thread * SLICES, SLICES_FIRST);
    var total = staged[lowest];
    for (var next = SUBGROUP_GAP; next < SLICES * SLICE_GAP; next += SUBGROUP_GAP) { total += staged[lowest + next]; }
    finish(layer, corner.x, corner.y + 4u * thread, total);
}
