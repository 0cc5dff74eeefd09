if (first > 0u && row_at(outer, first - 1u, column) == row) { return; }
// The run's end, by doubling and then by halving. Most runs are short.
var end = first + 1u;
var reach = 1u;
while (end + reach <= {{count}} && row_at(outer, end + reach - 1u, column) == row) {
    end += reach;
    reach *= 2u;
}
for (reach /= 2u; reach > 0u; reach /= 2u) {
    if (end + reach <= {{count}} && row_at(outer, end + reach - 1u, column) == row) { end += reach; }
}
// Each time, the largest block that starts here and ends within the run.
var place = first;
while (place < end) {
    let fits = min(countTrailingZeros(place), firstLeadingBit(end - place)) / LEVEL_BITS;
    let largest = min(fits, {{levels}});
    let span = 1u << (largest * LEVEL_BITS);
    if ((place % (4u * span) == 0u) & (end - place >= 4u * span)) {
        sum += four_blocks_sum(outer, largest, place, column);
        place += 4u * span;
    } else {
        sum += block_sum(outer, largest, place, column);
        place += span;
    }
}
let to = (outer * {{rows}} + row) * {{inner}} + column;
