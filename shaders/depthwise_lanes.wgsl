// Finishes four channels that are no whole vector, one by one, as far as the pixel has them.
let first = column;
for (var lane = 0u; lane < min(4u, channels - first); lane++) {
    let column = first + lane;
    let product = values[lane];
    {{body}}
}
