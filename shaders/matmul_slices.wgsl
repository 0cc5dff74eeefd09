// Adds up the slices' sums through workgroup memory, in a fixed order: first eight at a time, then what is left.
const QUADS = TILE_ROWS * TILE_COLUMNS / 4u;
const SPREAD = max(QUADS, min(THREADS, SLICES * QUADS / 8u));
{{publish}}
workgroupBarrier();
if (QUADS < SPREAD) {
    if (thread < SPREAD) {
        var total = staged[thread];
        for (var next = SPREAD; next < SLICES * QUADS; next += SPREAD) { total += staged[thread + next]; }
        staged[thread] = total;
    }
    workgroupBarrier();
}
for (var quad = thread; quad < QUADS; quad += THREADS) {
    var total = staged[quad];
    for (var next = QUADS; next < select(SLICES * QUADS, SPREAD, QUADS < SPREAD); next += QUADS) {
        total += staged[quad + next];
    }
    finish(layer, corner.x + quad / (TILE_COLUMNS / 4u), corner.y + quad % (TILE_COLUMNS / 4u) * 4u, total);
}
