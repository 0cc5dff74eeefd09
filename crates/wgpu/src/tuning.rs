//! Every choice that depends on the GPU, in one table. A GPU starts with the row of its class and its own cores, which
//! the probe finds, and `tune` measures a row for it alone.

mod bench;
mod fit;
mod measure;
pub(crate) mod probe;
mod products;
mod source;
mod store;
#[cfg(test)]
mod stored_tests;
mod text;
mod tunable;

use std::fmt;
use std::ops::RangeInclusive;

use crate::tile::{Inner, Tile};
pub(crate) use source::Source;
pub use source::Start;

/// The name of a row that `tune` has made.
pub(crate) const MEASURED: &str = "measured";
/// Attention's passes, as the names of their shaders have them.
const PASSES: [&str; 3] = ["forward", "queries", "keys"];
/// The cores that a GPU can have.
const CORES: RangeInclusive<usize> = 1..=1024;

/// How attention is cut up: see `attention_tile.wgsl`.
#[derive(Clone, Copy, Debug, PartialEq)]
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

/// How attention on cooperative matrices is cut up: see `attention_matrices.wgsl`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct AttentionShare {
    /// The tokens that a workgroup owns, and that each of its subgroups does.
    pub rows: usize,
    pub lines: usize,
    /// The other tokens in a round. No more than `rows`.
    pub others: usize,
}

const fn share(rows: usize, lines: usize, others: usize) -> AttentionShare {
    AttentionShare { rows, lines, others }
}

impl fmt::Display for AttentionShare {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}.{}", self.rows, self.others, self.lines)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Tuning {
    pub name: &'static str,
    /// The processors that run workgroups. A row has those that it was made for, until the probe finds the GPU's.
    pub cores: usize,
    /// The floating-point operations in one submission: some tens of milliseconds on the slowest of the kind.
    pub submission_work: usize,
    /// The most buffers to bind at once, if the adapter allows as many.
    pub max_bindings: usize,
    /// Attention on registers takes the first of these that fits in workgroup memory.
    pub attention: &'static [AttentionTile],
    /// The same for halves on matrices: for the forward pass, the queries' gradient and the keys'.
    pub attention_shares: [&'static [AttentionShare]; 3],
    /// The most workgroups on cooperative matrices that a core runs at once. The rest of its memory is the epilogue's.
    pub matrix_groups: usize,
    /// The tiles of products. Where none fits, [`SMALLEST_TILE`] does.
    pub tiles: &'static [(Tile, Cost)],
    /// Those of halves, if they were measured apart.
    half_tiles: Option<&'static [(Tile, Cost)]>,
    combine: Combine,
}

/// What it costs to add up the splits of a product, in cycles.
#[derive(Clone, Copy, Debug)]
struct Combine {
    /// A second dispatch.
    start: usize,
    /// For a core to write so many and read them back.
    per_1024_sums: usize,
}

impl Combine {
    const TYPICAL: Self = Self { start: 7000, per_1024_sums: 512 };
    const POSSIBLE: RangeInclusive<usize> = 16..=1 << 22;
}

/// What a tile costs a core, in cycles.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cost {
    /// A round, when the core is busy.
    round: usize,
    /// A round, when the core has nothing else to do and waits for memory.
    alone: usize,
    /// Starting and finishing.
    ends: usize,
    /// How many workgroups a core runs at once.
    resident: usize,
}

const fn cost(round: usize, alone: usize, ends: usize, resident: usize) -> Cost {
    Cost { round, alone, ends, resident }
}

impl Cost {
    const TYPICAL: Self = cost(1000, 2000, 2000, 2);
    const RESIDENT: RangeInclusive<usize> = 1..=8;

    /// The cycles that some GPU might take. No core makes 2¹⁴ multiplications in one, and only software needs over 32
    /// for each.
    fn possible(tile: Tile, is_software: bool) -> RangeInclusive<usize> {
        let multiplications = tile.rows * tile.columns * tile.depth;
        multiplications.div_ceil(1 << 14).max(16)..=multiplications * if is_software { 4096 } else { 32 }
    }
}

/// GPUs with registers and workgroup memory for large tiles. The costs are fitted to some 380 products of real
/// models on an H100, each timed after a kernel that empties the caches, less [`FETCH_CYCLES`].
/// Through Vulkan a core's workgroups share about 96 KiB, so no tile takes more than half of that.
pub(crate) const DISCRETE: Tuning = Tuning {
    name: "discrete",
    cores: 132,
    submission_work: 400_000_000_000,
    max_bindings: 64,
    attention: &[
        AttentionTile { rows: 64, threads: 128, chunk: 64 },
        AttentionTile { rows: 32, threads: 128, chunk: 32 },
    ],
    attention_shares: [&[share(64, 16, 32), share(32, 16, 32)]; 3],
    matrix_groups: usize::MAX,
    half_tiles: None,
    combine: Combine { start: 6400, per_1024_sums: 320 },
    tiles: &[
        (Tile::new([128, 128, 8], [8, 8], 1).ahead(), cost(1245, 1510, 1710, 2)),
        (Tile::new([96, 128, 16], [12, 8], 1).ahead(), cost(1780, 3100, 5500, 2)),
        (Tile::new([128, 64, 16], [8, 8], 1).ahead(), cost(1205, 2090, 2060, 3)),
        (Tile::new([64, 64, 16], [8, 8], 1), cost(700, 1530, 1140, 6)),
        (Tile::new([64, 64, 8], [8, 4], 1).ahead(), cost(350, 1100, 310, 5)),
        (Tile::new([64, 48, 16], [4, 12], 1).ahead(), cost(510, 1970, 870, 6)),
        (Tile::new([128, 32, 16], [8, 4], 1).ahead(), cost(700, 1620, 740, 4)),
        (Tile::new([64, 32, 32], [8, 4], 2).ahead(), cost(720, 1700, 710, 4)),
        (Tile::new([64, 32, 16], [4, 4], 1).ahead(), cost(410, 1060, 120, 8)),
        (Tile::new([32, 32, 64], [4, 4], 4), cost(1250, 1900, 1500, 2)),
        (Tile::new([32, 32, 32], [4, 4], 2).ahead(), cost(400, 1260, 240, 5)),
        (Tile::new([32, 32, 16], [4, 4], 2), cost(310, 1650, 240, 6)),
        (Tile::new([16, 16, 128], [4, 4], 16), cost(1000, 1650, 600, 3)),
        (Tile::new([8, 8, 256], [4, 4], 64), cost(1200, 1800, 1200, 2)),
        (Tile::direct([1, 16, 1024], 128), cost(1000, 2100, 600, 4)),
        (Tile::direct([1, 16, 512], 64), cost(1200, 2000, 500, 4)),
        (Tile::direct([4, 16, 256], 64), cost(900, 1600, 800, 3)),
        (Tile::direct([16, 4, 256], 64), cost(900, 1600, 800, 3)),
        (Tile::matrices([128, 128, 64], 128), cost(1600, 3190, 5110, 2)),
        (Tile::matrices([128, 128, 32], 128), cost(800, 1600, 5400, 2)),
        (Tile::matrices([128, 96, 64], 128), cost(1450, 2710, 3880, 2)),
        (Tile::matrices([128, 64, 64], 128), cost(1130, 2240, 2240, 2)),
        (Tile::matrices([128, 64, 64], 256), cost(1050, 1700, 1590, 2)),
        (Tile::matrices([128, 48, 64], 128), cost(1090, 1930, 1000, 3)),
        (Tile::matrices([128, 32, 64], 128), cost(740, 1840, 780, 3)),
        (Tile::matrices([128, 32, 64], 256), cost(750, 1490, 850, 2)),
        (Tile::matrices([64, 64, 64], 128), cost(610, 1560, 880, 4)),
        (Tile::matrices([32, 32, 64], 128), cost(350, 1280, 90, 6)),
    ],
};

/// Apple's GPUs, and others that are not known to suit large tiles: 32 sums a thread so that registers do not limit how many
/// threads run. Reasoned from their specifications, not measured.
pub(crate) const APPLE: Tuning = Tuning {
    name: "apple",
    cores: 16,
    submission_work: 60_000_000_000,
    max_bindings: 28,
    attention: &[AttentionTile { rows: 32, threads: 128, chunk: 32 }],
    attention_shares: [&[share(64, 16, 32), share(32, 8, 32)], &[share(32, 8, 32)], &[share(32, 8, 32)]],
    matrix_groups: 2,
    half_tiles: None,
    combine: Combine::TYPICAL,
    tiles: &[
        (Tile::new([64, 64, 16], [8, 4], 1), cost(850, 1350, 850, 4)),
        (Tile::new([32, 32, 64], [4, 4], 4), cost(1400, 1900, 1400, 2)),
        (Tile::new([32, 32, 16], [4, 4], 2), cost(380, 880, 380, 4)),
        (Tile::new([16, 16, 128], [4, 4], 16), cost(1200, 1700, 1200, 2)),
        (Tile::new([8, 8, 256], [4, 4], 64), cost(1100, 1600, 1100, 2)),
        (Tile::direct([1, 16, 512], 64), cost(1200, 1700, 500, 4)),
        (Tile::direct([4, 16, 256], 64), cost(900, 1400, 800, 2)),
        (Tile::direct([16, 4, 256], 64), cost(900, 1400, 800, 2)),
        // Two subgroups load fewer matrices for each product than four, and have registers enough only for halves.
        (Tile::matrices([64, 64, 16], 64), cost(580, 1300, 1000, 3)),
        (Tile::matrices([64, 64, 16], 128), cost(620, 1100, 1000, 2)),
        (Tile::matrices([64, 32, 32], 128), cost(680, 1150, 600, 2)),
        (Tile::matrices([32, 64, 16], 64), cost(340, 850, 600, 4)),
        (Tile::matrices([32, 32, 32], 128), cost(400, 900, 400, 3)),
    ],
};

/// GPUs imitated on the CPU. They are for testing, so they take the kernels of a real card, but for the
/// three largest tiles, which they are slow to compile.
pub(crate) const SOFTWARE: Tuning = Tuning {
    name: "software",
    cores: 8,
    submission_work: 1_000_000_000,
    max_bindings: 28,
    tiles: DISCRETE.tiles.split_at(3).1,
    ..DISCRETE
};

/// The last resort of a product: few threads, few registers, and 4 KiB of workgroup memory.
pub(crate) const SMALLEST_TILE: Tile = Tile::new([32, 32, 16], [4, 4], 1);

/// The most sums that the splits of a product may store.
const MOST_SPLIT_SUMS: usize = 16 << 20;
/// A product of `f32` with fewer multiplications is not worth the test of the matrix units.
const F32_MATRICES_FROM: usize = 1 << 26;

/// In a model each kernel follows others, and so starts by waiting for its own code: this long for each instruction.
/// `tune` repeats a kernel to time it, and so does not see that.
const FETCH_CYCLES: usize = 16;

/// A product, as far as it matters for choosing its tile.
#[derive(Clone, Copy)]
pub(crate) struct Job {
    /// `[batches, rows, columns]`.
    pub sizes: [usize; 3],
    /// The terms in each sum.
    pub depth: usize,
    pub element_bytes: usize,
    /// Whether both operands are loaded several elements at a time.
    pub in_vectors: bool,
    /// Whether the first operand's loads follow the depth.
    pub along_depth: bool,
}

impl Job {
    /// Whether the tile is worth considering.
    fn suits(&self, tile: Tile, try_matrices: bool) -> bool {
        match tile.inner {
            // Rows in strips make for short loads, unless those follow the depth.
            Inner::Registers(_) => tile.rows.is_power_of_two() || self.along_depth,
            // Single elements wait for their round in a register each.
            Inner::Matrices => {
                try_matrices
                    && (self.in_vectors || (tile.rows + tile.columns) * tile.depth <= 64 * tile.threads)
                    && (self.element_bytes == 2 || tile.rows * tile.columns <= 32 * tile.threads)
            }
            // Each of its workgroups reads the large operand for itself.
            Inner::Direct(_) if tile.rows < tile.columns => self.sizes[1] <= 2 * tile.rows,
            Inner::Direct(_) => self.sizes[2] <= 2 * tile.columns,
        }
    }
}

impl Tuning {
    /// The same row for another number of cores, whose submissions take as long.
    fn with_cores(&self, cores: usize) -> Self {
        Self { cores, submission_work: self.submission_work * cores / self.cores, ..*self }
    }

    /// A row is small, and is made only when a GPU is opened, tuned or given a checkpoint's, so none is ever freed.
    fn keep(self) -> &'static Self {
        Box::leak(Box::new(self))
    }

    fn tiles_for(&self, element_bytes: usize) -> &'static [(Tile, Cost)] {
        self.half_tiles.filter(|_| element_bytes == 2).unwrap_or(self.tiles)
    }

    /// Enough threads to hide the latency of memory.
    pub fn busy_threads(&self) -> usize {
        self.cores * 1024
    }

    /// The most workgroups in one dispatch. A few for each core keep the GPU busy, unless they are too long for that.
    pub fn groups_at_once(&self, group_work: usize) -> usize {
        let each = (2 * self.submission_work).div_ceil(group_work.saturating_mul(self.cores)).min(4);
        (self.submission_work / group_work).max(each * self.cores)
    }

    /// The tile and the number of splits that should be quickest. `fits` is asked about the best tiles first.
    pub fn choose(&self, job: &Job, fits: impl Fn(Tile) -> bool) -> (Tile, usize) {
        let multiplications = job.sizes.iter().product::<usize>().saturating_mul(job.depth);
        let try_matrices = job.element_bytes == 2 || multiplications >= F32_MATRICES_FROM;
        let tiles = self.tiles_for(job.element_bytes).iter().filter(|&&(tile, _)| job.suits(tile, try_matrices));
        let mut ranked: Vec<_> = tiles.map(|&(tile, cost)| (self.best_split(job, tile, cost), tile)).collect();
        ranked.sort_by_key(|&((cycles, _), tile)| cycles.saturating_add(FETCH_CYCLES * tile.loop_length()));
        let best = ranked.into_iter().find(|&(_, tile)| fits(tile));
        best.map_or_else(|| (SMALLEST_TILE, self.splits_of_smallest(job)), |((_, splits), tile)| (tile, splits))
    }

    /// The number of splits that should be quickest with [`SMALLEST_TILE`].
    pub fn splits_of_smallest(&self, job: &Job) -> usize {
        self.best_split(job, SMALLEST_TILE, cost(420, 1100, 450, 6)).1
    }

    /// How long a product should take.
    fn cycles(&self, job: &Job, tile: Tile, cost: Cost, splits: usize) -> usize {
        let [batches, rows, columns] = job.sizes;
        let tiles = batches * rows.div_ceil(tile.rows) * columns.div_ceil(tile.columns);
        let (sums, rounds) =
            (batches * rows * columns.next_multiple_of(4), job.depth.div_ceil(tile.depth).div_ceil(splits));
        let Combine { start, per_1024_sums } = self.combine;
        let combine = if splits > 1 { start + splits * sums * per_1024_sums / (1024 * self.cores) } else { 0 };
        let each = (tiles * splits).div_ceil(self.cores);
        let wave = |groups: usize| if groups == 0 { 0 } else { cost.alone.max(groups * cost.round) };
        let round = each / cost.resident * wave(cost.resident) + wave(each % cost.resident);
        rounds.saturating_mul(round).saturating_add(each * cost.ends + combine)
    }

    /// The fewest cycles that a tile can take, and with how many splits.
    fn best_split(&self, job: &Job, tile: Tile, cost: Cost) -> (usize, usize) {
        let [batches, rows, columns] = job.sizes;
        let tiles = batches * rows.div_ceil(tile.rows) * columns.div_ceil(tile.columns);
        let (sums, all_rounds) = (batches * rows * columns.next_multiple_of(4), job.depth.div_ceil(tile.depth));
        let cycles = |splits| self.cycles(job, tile, cost, splits);
        // The best numbers of splits are those that just give every core one more workgroup.
        let splits = (1..=16).map(|each| (each * self.cores / tiles).min(all_rounds).min(MOST_SPLIT_SUMS / sums));
        // A workgroup cannot be interrupted, so one for each core must fit in a submission.
        let wave = (2 * tile.rows * tile.columns * self.cores).saturating_mul(job.depth);
        let fewest = wave.div_ceil(self.submission_work).min(MOST_SPLIT_SUMS / sums).max(1);
        let others = splits.filter(|&splits| splits > fewest).map(|splits| (cycles(splits), splits));
        others.fold((cycles(fewest), fewest), Ord::min)
    }
}

/// Internal: the tiles in every row of the table.
pub fn all_tiles() -> Vec<Tile> {
    distinct([SMALLEST_TILE].into_iter().chain(DISCRETE.tiles.iter().chain(APPLE.tiles).map(|&(tile, _)| tile)))
}

fn all_attention_tiles() -> Vec<AttentionTile> {
    distinct([DISCRETE.attention, APPLE.attention, &[AttentionTile::SMALLEST]].concat())
}

fn all_attention_shares() -> Vec<AttentionShare> {
    distinct([DISCRETE.attention_shares, APPLE.attention_shares].concat().concat())
}

/// The first of each that are equal.
fn distinct<T: PartialEq>(all: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut firsts = Vec::new();
    for one in all {
        if !firsts.contains(&one) {
            firsts.push(one);
        }
    }
    firsts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_result_of_long_sums_is_split_and_a_large_one_is_not() {
        for tuning in [&DISCRETE, &APPLE] {
            let splits = |[rows, columns, depth]: [usize; 3]| {
                let sizes = [1, rows, columns];
                tuning.choose(&Job { sizes, depth, element_bytes: 2, in_vectors: true, along_depth: true }, |_| true).1
            };
            assert!(splits([9, 32, 86_528]) > 1 && splits([576, 64, 100_352]) > 1);
            assert_eq!([splits([4096; 3]), splits([32, 128, 128])], [1, 1]);
        }
    }

    #[test]
    fn the_largest_tile_is_taken_only_where_it_fills_every_core() {
        let tile = |[rows, columns, depth]: [usize; 3]| {
            let job = Job { sizes: [1, rows, columns], depth, element_bytes: 4, in_vectors: true, along_depth: true };
            DISCRETE.choose(&job, |tile| !tile.uses_matrices()).0.rows
        };
        // As measured: it is 5% faster on the first, and 10% slower on the second.
        assert_eq!([tile([8192, 768, 3072]), tile([4096; 3])], [96, 128]);
    }

    #[test]
    fn apple_takes_a_matrix_tile_that_suits_the_shape_and_the_type() {
        let tile = |[rows, columns, depth]: [usize; 3], element_bytes| {
            let job = Job { sizes: [1, rows, columns], depth, element_bytes, in_vectors: true, along_depth: true };
            APPLE.choose(&job, |tile| tile.uses_matrices()).0.to_string()
        };
        assert_eq!([2, 4].map(|bytes| tile([2048; 3], bytes)), ["64x64x16.matrices.t64", "64x64x16.matrices.t128"]);
        assert_eq!(tile([50_000, 32, 288], 2), "64x32x32.matrices.t128");
        assert_eq!(tile([32, 8192, 1024], 2), "32x64x16.matrices.t64");
    }

    #[test]
    fn small_products_of_floats_never_ask_for_matrix_units() {
        let job = Job { sizes: [1, 500, 256], depth: 256, element_bytes: 4, in_vectors: true, along_depth: true };
        APPLE.choose(&job, |tile| if tile.uses_matrices() { panic!("asked about {tile}") } else { true });
    }
}
