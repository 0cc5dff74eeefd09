// A tiled product, [rows, depth] × [depth, columns]. Matrix products and convolutions are all made from it.
//
// A workgroup makes one tile of the result, TILE_DEPTH terms of each sum in a round. Three things plug in:
// - where the operands' elements are: `matmul_operand.wgsl` or `conv_operand.wgsl`;
// - the inner loop: `matmul_registers.wgsl`, `matmul_matrices.wgsl` or `matmul_direct.wgsl`;
// - what becomes of the sums: `matmul_finish.wgsl`.
//
// Where there are too few tiles to fill the GPU, the depth is split among workgroups too. Then each stores its sums
// as they are, and `matmul_combine.wgsl` finishes them.

const TILE_ROWS = {{tile_rows}}u;
const TILE_COLUMNS = {{tile_columns}}u;
const TILE_DEPTH = {{tile_depth}}u;
// Tiles are taken in bands of this many rows, so that workgroups that run together share operands in the cache.
const BAND = 8u;

// An element's address. One that is not inside counts as zero.
struct Found { address: u32, inside: bool }

{{batches}}

{{operands}}

{{finish}}

{{inner}}

fn {{name}}(group: u32, thread: u32) {
    let tiles_down = ({{rows}} + TILE_ROWS - 1u) / TILE_ROWS;
    let tiles_across = ({{columns}} + TILE_COLUMNS - 1u) / TILE_COLUMNS;
    // Each split has a layer for each batch.
    let layer = {{layer}};
    let split = {{split}};
    let batch = layer - split * {{batch_count}};
    let tile = group - layer * tiles_down * tiles_across;
    let band = tile / (BAND * tiles_across) * BAND;
    let in_band = tile - band * tiles_across;
    let band_rows = min(BAND, tiles_down - band);
    let banded = vec2((band + in_band % band_rows) * TILE_ROWS, in_band / band_rows * TILE_COLUMNS);
    // The divisions would take a good part of a short kernel's time.
    let corner = select(banded, vec2(0u, tile * TILE_COLUMNS), {{one_row}});

    begin(batch);
    let first = split * {{split_depth}};
    multiply(thread, batch, layer, corner, first, min(first + {{split_depth}}, {{depth}}));
}
