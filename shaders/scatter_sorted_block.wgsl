// A block that spans two runs is never read.
let span = 1u << ((level - 1u) * LEVEL_BITS);
let end = first + (span << LEVEL_BITS);
if (row_at(outer, end - 1u, column) != row) { return; }
for (var place = first; place < end; place += 4u * span) {
    sum += four_blocks_sum(outer, level - 1u, place, column);
}
let to = block_at(outer, level, first, column);
