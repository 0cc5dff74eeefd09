//! Every choice that depends on the kind of GPU, in one table.

use std::fmt;

use crate::tile::Tile;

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
    /// The tiles of products. Some fit in 16 KiB of workgroup memory, which every adapter has.
    pub tiles: &'static [(Tile, Cost)],
}

/// What a tile costs a core, in cycles.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cost {
    /// Each round, when the core is busy.
    round: usize,
    /// Starting and finishing.
    ends: usize,
    /// Each round's wait for memory, when the core has nothing else to do.
    latency: usize,
}

const fn cost(round: usize, ends: usize, latency: usize) -> Cost {
    Cost { round, ends, latency }
}

/// Cards with memory of their own. Measured on an H100.
pub(crate) const DISCRETE: Tuning = Tuning {
    cores: 132,
    submission_work: 400_000_000_000,
    max_bindings: 64,
    attention: &[AttentionTile { rows: 64, threads: 128, chunk: 32 }, AttentionTile::SMALLEST],
    tiles: &[
        (Tile::new([128, 128, 16], [8, 8], 1), cost(2500, 5000, 500)),
        (Tile::new([64, 64, 16], [8, 8], 1), cost(700, 700, 500)),
        (Tile::new([32, 32, 64], [4, 4], 4), cost(1150, 1150, 500)),
        (Tile::new([32, 32, 16], [4, 4], 2), cost(370, 370, 500)),
        (Tile::new([16, 16, 128], [4, 4], 16), cost(900, 900, 500)),
        (Tile::new([8, 8, 256], [4, 4], 64), cost(1050, 1050, 500)),
        (Tile::direct([1, 16, 512], 64), cost(700, 400, 500)),
        (Tile::direct([4, 16, 256], 64), cost(550, 500, 500)),
        (Tile::direct([16, 4, 256], 64), cost(550, 500, 500)),
        (Tile::matrices([128, 128, 32], 128), cost(900, 3000, 500)),
        (Tile::matrices([64, 64, 32], 128), cost(350, 800, 500)),
    ],
};

/// Apple's GPUs, and other integrated ones: few cores, and 32 sums a thread so that registers do not limit how many
/// threads run. Reasoned from their specifications, not measured.
pub(crate) const APPLE: Tuning = Tuning {
    cores: 16,
    submission_work: 60_000_000_000,
    max_bindings: 28,
    attention: &[AttentionTile { rows: 32, threads: 128, chunk: 32 }],
    tiles: &[
        (Tile::new([64, 64, 16], [8, 4], 1), cost(850, 850, 500)),
        (Tile::new([32, 32, 64], [4, 4], 4), cost(1400, 1400, 500)),
        (Tile::new([32, 32, 16], [4, 4], 2), cost(380, 380, 500)),
        (Tile::new([16, 16, 128], [4, 4], 16), cost(1200, 1200, 500)),
        (Tile::new([8, 8, 256], [4, 4], 64), cost(1100, 1100, 500)),
        (Tile::direct([1, 16, 512], 64), cost(700, 400, 500)),
        (Tile::direct([4, 16, 256], 64), cost(550, 500, 500)),
        (Tile::direct([16, 4, 256], 64), cost(550, 500, 500)),
        (Tile::matrices([64, 64, 16], 128), cost(620, 1000, 500)),
    ],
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

/// The cycles that a second dispatch costs, and the sums that a core writes and reads back in a cycle.
const COMBINE_CYCLES: usize = 5000;
const SUMS_PER_CYCLE: usize = 2;
/// The most sums that the splits of a product may store.
const MOST_SPLIT_SUMS: usize = 16 << 20;
/// A product of `f32` with fewer multiplications is not worth the test of the matrix units.
const F32_MATRICES_FROM: usize = 1 << 26;

/// A product, as far as it matters for choosing its tile.
pub(crate) struct Job {
    /// `[batches, rows, columns]`.
    pub sizes: [usize; 3],
    /// The terms in each sum.
    pub depth: usize,
    pub element_bytes: usize,
}

impl Tuning {
    /// Enough threads to hide the latency of memory.
    pub fn busy_threads(&self) -> usize {
        self.cores * 1024
    }

    /// The tile and the number of splits that should be quickest. `fits` is asked about the best tiles first.
    pub fn choose(&self, job: &Job, fits: impl Fn(Tile) -> bool) -> (Tile, usize) {
        let multiplications = job.sizes.iter().product::<usize>().saturating_mul(job.depth);
        let try_matrices = job.element_bytes == 2 || multiplications >= F32_MATRICES_FROM;
        let tiles = self.tiles.iter().filter(|(tile, _)| try_matrices || !tile.uses_matrices());
        let mut ranked: Vec<_> = tiles.map(|&(tile, cost)| (self.best_split(job, tile, cost), tile)).collect();
        ranked.sort_by_key(|&((cycles, _), _)| cycles);
        let best = ranked.into_iter().find(|&(_, tile)| fits(tile));
        best.map(|((_, splits), tile)| (tile, splits)).expect("some tile fits on every adapter")
    }

    /// The fewest cycles that a tile can take, and with how many splits.
    fn best_split(&self, job: &Job, tile: Tile, cost: Cost) -> (usize, usize) {
        let [batches, rows, columns] = job.sizes;
        let tiles = batches * rows.div_ceil(tile.rows) * columns.div_ceil(tile.columns);
        let (sums, all_rounds) = (batches * rows * columns.next_multiple_of(4), job.depth.div_ceil(tile.depth));
        let cycles = |splits: usize| {
            let rounds = all_rounds.div_ceil(splits);
            let combine = if splits > 1 { COMBINE_CYCLES + splits * sums / (SUMS_PER_CYCLE * self.cores) } else { 0 };
            (tiles * splits).div_ceil(self.cores) * (rounds * cost.round + cost.ends) + rounds * cost.latency + combine
        };
        // The best numbers of splits are those that just give every core one more workgroup.
        let splits = (1..=16).map(|each| (each * self.cores / tiles).min(all_rounds).min(MOST_SPLIT_SUMS / sums));
        splits.filter(|&splits| splits > 1).map(|splits| (cycles(splits), splits)).fold((cycles(1), 1), Ord::min)
    }
}

/// Internal: the tiles in every row of the table.
pub fn all_tiles() -> Vec<Tile> {
    let mut tiles = Vec::new();
    for &(tile, _) in DISCRETE.tiles.iter().chain(APPLE.tiles) {
        if !tiles.contains(&tile) {
            tiles.push(tile);
        }
    }
    tiles
}
