//! Every choice that depends on the kind of GPU, in one table.

use std::fmt;

/// Internal: how a product is cut up. Sizes are multiples of 4.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tile {
    /// The rows of the result that a workgroup makes.
    pub rows: usize,
    /// The columns of the result that a workgroup makes.
    pub columns: usize,
    /// The terms of each sum that are staged in a round; a multiple of `4 * slices`.
    pub depth: usize,
    /// The rows that a thread makes.
    pub thread_rows: usize,
    /// The columns that a thread makes.
    pub thread_columns: usize,
    /// How many threads share each sum.
    pub slices: usize,
}

impl Tile {
    /// A tile from `[rows, columns, depth]`, a thread's `[rows, columns]`, and the number of slices.
    pub const fn new([rows, columns, depth]: [usize; 3], thread: [usize; 2], slices: usize) -> Self {
        Self { rows, columns, depth, thread_rows: thread[0], thread_columns: thread[1], slices }
    }

    pub(crate) fn threads(&self) -> usize {
        self.rows / self.thread_rows * (self.columns / self.thread_columns) * self.slices
    }
}

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rows, columns, depth, thread_rows, thread_columns, slices } = self;
        write!(f, "{rows}x{columns}x{depth}.{thread_rows}x{thread_columns}.k{slices}")
    }
}

/// How attention is cut up: see `attention_tile.wgsl`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AttentionTile {
    /// The tokens that a workgroup owns.
    pub rows: usize,
    pub threads: usize,
    /// The columns or tokens that are staged in a round.
    pub chunk: usize,
}

impl AttentionTile {
    /// It fits in the 16 KiB of workgroup memory that every adapter has.
    pub const SMALLEST: Self = Self { rows: 32, threads: 128, chunk: 16 };

    /// A thread's blocks of 4 × 4 scores.
    pub fn blocks(&self) -> usize {
        4 * self.rows / self.threads
    }
}

impl fmt::Display for AttentionTile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}.t{}", self.rows, self.chunk, self.threads)
    }
}

#[derive(Debug)]
pub(crate) struct Tuning {
    /// The processors that run workgroups. wgpu does not tell, so this is typical of the kind.
    pub cores: usize,
    /// The floating-point operations in one submission: some tens of milliseconds on the slowest of the kind.
    pub submission_work: usize,
    /// The most buffers to bind at once, if the adapter allows as many.
    pub max_bindings: usize,
    /// Attention takes the first of these that fits in workgroup memory.
    pub attention: &'static [AttentionTile],
    /// Each tile, with the cycles that a busy core spends on one round of it.
    /// All but the largest fit in 16 KiB of workgroup memory, which every adapter has.
    tiles: &'static [(Tile, usize)],
}

/// The cycles that a round waits for memory when the core has nothing else to do.
const ROUND_LATENCY: usize = 500;

const HUGE: Tile = Tile::new([128, 128, 32], [8, 8], 1);
const LARGE: Tile = Tile::new([64, 64, 16], [8, 8], 1);
const LARGE_LIGHT: Tile = Tile::new([64, 64, 16], [8, 4], 1);
const MEDIUM: Tile = Tile::new([32, 32, 64], [4, 4], 4);
const SHALLOW: Tile = Tile::new([32, 32, 16], [4, 4], 2);
const SMALL: Tile = Tile::new([16, 16, 128], [4, 4], 16);
const TINY: Tile = Tile::new([8, 8, 256], [4, 4], 64);

/// Cards with memory of their own. Measured on an H100.
pub(crate) const DISCRETE: Tuning = Tuning {
    cores: 132,
    submission_work: 400_000_000_000,
    max_bindings: 64,
    attention: &[AttentionTile { rows: 64, threads: 128, chunk: 32 }, AttentionTile::SMALLEST],
    tiles: &[(HUGE, 5000), (LARGE, 700), (MEDIUM, 1150), (SHALLOW, 370), (SMALL, 900), (TINY, 1050)],
};

/// Apple's GPUs, and other integrated ones: few cores, and 32 sums a thread so that registers do not limit how many
/// threads run. Reasoned from their specifications, not measured.
pub(crate) const APPLE: Tuning = Tuning {
    cores: 16,
    submission_work: 60_000_000_000,
    max_bindings: 28,
    attention: &[AttentionTile { rows: 32, threads: 128, chunk: 32 }],
    tiles: &[(LARGE_LIGHT, 850), (MEDIUM, 1400), (SHALLOW, 380), (SMALL, 1200), (TINY, 1100)],
};

/// GPUs imitated on the CPU. They are for testing, so they take the kernels of a real card, but for the
/// largest tile, which they are slow to compile.
pub(crate) const SOFTWARE: Tuning = Tuning {
    cores: 8,
    submission_work: 1_000_000_000,
    max_bindings: 28,
    tiles: DISCRETE.tiles.split_at(1).1,
    ..DISCRETE
};

impl Tuning {
    /// Enough threads to hide the latency of memory.
    pub fn busy_threads(&self) -> usize {
        self.cores * 1024
    }

    /// The tile that should be quickest for a result of `[batches, rows, columns]` with `depth` terms in each sum.
    pub fn tile(&self, [batches, rows, columns]: [usize; 3], depth: usize, workgroup_bytes: usize) -> Tile {
        let cycles = |&&(tile, round): &&(Tile, usize)| {
            let groups = batches * rows.div_ceil(tile.rows) * columns.div_ceil(tile.columns);
            let rounds = depth.div_ceil(tile.depth);
            // Starting and finishing a tile cost about as much as a round.
            groups.div_ceil(self.cores) * (rounds + 1) * round + rounds * ROUND_LATENCY
        };
        let fits = |(tile, _): &&(Tile, usize)| 4 * (tile.rows + tile.columns) * tile.depth <= workgroup_bytes;
        self.tiles.iter().filter(fits).min_by_key(cycles).map_or(MEDIUM, |&(tile, _)| tile)
    }
}
