// A tiled product, [rows, depth] × [depth, columns], with an expression applied to each result.
//
// A workgroup makes one tile of the result. Each round it stages TILE_DEPTH steps of both operands in workgroup
// memory, while the next round's are on their way into registers. A thread keeps a small block of sums.
// Where the tile has fewer blocks than there are threads, the round's depth is shared among slices of threads.
//
// The operands come through `a_origin`, `a_load`, `b_origin` and `b_load`; the results leave through `finish`.

const TILE_ROWS = {{tile_rows}}u;
const TILE_COLUMNS = {{tile_columns}}u;
const TILE_DEPTH = {{tile_depth}}u;
const THREADS_DOWN = {{threads_down}}u;
const THREADS_ACROSS = {{threads_across}}u;
const SLICES = THREADS / (THREADS_DOWN * THREADS_ACROSS);
// Whether an operand's loads run along the depth, and so must be transposed on the way in.
const A_ALONG_DEPTH = {{a_along_depth}};
const B_ALONG_DEPTH = {{b_along_depth}};

// Operands move in blocks of 4 × 4. A layer is four steps of depth, padded to spread it over the memory banks.
const LAYERS = TILE_DEPTH / 4u;
const A_LAYER = TILE_ROWS + {{a_padding}}u;
const B_LAYER = TILE_COLUMNS + {{b_padding}}u;
const B_START = LAYERS * A_LAYER;
const A_BLOCKS = LAYERS * TILE_ROWS / 4u;
const BLOCKS = A_BLOCKS + LAYERS * TILE_COLUMNS / 4u;
// Tiles are taken in bands of this many rows, so that workgroups that run together share operands in the cache.
const BAND = 8u;

var<workgroup> staged: array<vec4<f32>, {{staged}}>;

{{operands}}

// A block's place in its operand's tile, in fours: (row or column, depth).
fn place(block: u32, side: u32, along_depth: bool) -> vec2<u32> {
    return select(vec2(block % (side / 4u), block / (side / 4u)), vec2(block / LAYERS, block % LAYERS), along_depth);
}

fn fetch(block: u32, origins: vec2<u32>, corner: vec2<u32>, depth: u32) -> mat4x4<f32> {
    var lines = mat4x4<f32>();
    if (block < A_BLOCKS) {
        let at = vec2(corner.x, depth) + 4u * place(block, TILE_ROWS, A_ALONG_DEPTH);
        let next = select(vec2(0u, 1u), vec2(1u, 0u), A_ALONG_DEPTH);
        let origin = origins.x;
        lines = mat4x4(
            a_load(origin, at), a_load(origin, at + next), a_load(origin, at + 2u * next), a_load(origin, at + 3u * next));
    } else if (block < BLOCKS) {
        let at = vec2(corner.y, depth) + 4u * place(block - A_BLOCKS, TILE_COLUMNS, B_ALONG_DEPTH);
        let next = select(vec2(0u, 1u), vec2(1u, 0u), B_ALONG_DEPTH);
        let origin = origins.y;
        lines = mat4x4(
            b_load(origin, at), b_load(origin, at + next), b_load(origin, at + 2u * next), b_load(origin, at + 3u * next));
    }
    return lines;
}

// Whole vectors only: on Metal, threads that write parts of one vector may undo each other's work.
fn put(at: u32, step: u32, lines: mat4x4<f32>, along_depth: bool) {
    var steps = lines;
    if (along_depth) { steps = transpose(lines); }
    staged[at] = steps[0];
    staged[at + step] = steps[1];
    staged[at + 2u * step] = steps[2];
    staged[at + 3u * step] = steps[3];
}

fn stage(block: u32, lines: mat4x4<f32>) {
    if (block < A_BLOCKS) {
        let at = place(block, TILE_ROWS, A_ALONG_DEPTH);
        put(at.y * A_LAYER + at.x, TILE_ROWS / 4u, lines, A_ALONG_DEPTH);
    } else if (block < BLOCKS) {
        let at = place(block - A_BLOCKS, TILE_COLUMNS, B_ALONG_DEPTH);
        put(B_START + at.y * B_LAYER + at.x, TILE_COLUMNS / 4u, lines, B_ALONG_DEPTH);
    }
}

// One result, or four neighbours in a row.
fn finish_inside(batch: u32, row: u32, column: u32, product: {{product_type}}) {
    {{epilogue}}
}

fn finish(batch: u32, row: u32, column: u32, sums: vec4<f32>) {
    let columns = {{columns}};
    if ((row >= {{rows}}) | (column >= columns)) { return; }
    {{finish}}
}

fn {{name}}(group: u32, thread: u32) {
    let tiles_down = ({{rows}} + TILE_ROWS - 1u) / TILE_ROWS;
    let tiles_across = ({{columns}} + TILE_COLUMNS - 1u) / TILE_COLUMNS;
    let batch = {{batch}};
    let tile = group - batch * tiles_down * tiles_across;
    let band = tile / (BAND * tiles_across) * BAND;
    let in_band = tile - band * tiles_across;
    let band_rows = min(BAND, tiles_down - band);
    let corner = vec2((band + in_band % band_rows) * TILE_ROWS, in_band / band_rows * TILE_COLUMNS);
    let origins = vec2(a_origin(batch), b_origin(batch));

    let across = thread % THREADS_ACROSS;
    let down = thread / THREADS_ACROSS % THREADS_DOWN;
    let slice = select(thread / (THREADS_ACROSS * THREADS_DOWN), 0u, SLICES == 1u);
    let a_first = slice * A_LAYER + down;
    let b_first = B_START + slice * B_LAYER + across;

    var depth = 0u;
    {{declare}}
    loop {
        {{rounds}}
    }
    {{results}}
}
