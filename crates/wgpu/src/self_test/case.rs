//! The small graphs that speak for each kind of kernel.

use tinsmith_graph::DType::{self, F16, F32, I32};
use tinsmith_graph::attention::{FEW_QUERIES, Scalars, mask_and_keys};
use tinsmith_graph::backend::HostData;
use tinsmith_graph::func::Func;
use tinsmith_graph::graph::Operand;
use tinsmith_graph::kernel::{Expr, Kernel, Program};
use tinsmith_graph::layout::Layout;
use tinsmith_graph::op::{Fixed, Op, Product, Reducer};
use tinsmith_graph::recurrence::{Cell, Recurrence, SUMS};
use tinsmith_graph::window::{Conv, Direction, Pool};
use tinsmith_graph::{Class, Encoding};

use super::language;
use crate::Tile;
use crate::build::{Build, broadcast, square_conv, transposed};
use crate::lower::{Form, LARGE_SIDE, Target, goes_in_strips};
use crate::tuning::SMALLEST_TILE;

/// Internal: kernels that are written from the same templates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Family {
    Map,
    Reduce,
    Matmul,
    Conv,
    Depthwise,
    Pool,
    Scatter,
    Sort,
    CumSum,
    Recurrence,
    Attention,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Case {
    pub subject: Subject,
    pub dtype: DType,
    pub form: Form,
}

/// A kernel, as far as its code differs from that of the rest of its family.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Subject {
    Map,
    Reduce,
    /// The loads, stores and arithmetic of a type that WGSL lacks, or that it holds in another.
    Type,
    Matmul {
        tiling: Tiling,
        transposed: [bool; 2],
    },
    /// The copy of an operand whose lines have an odd length.
    Pad,
    /// A product that makes its own row.
    Prologue(Tile),
    /// A tiled product whose second operand has this other type.
    MixedProduct(DType),
    Matvec {
        matrix: DType,
        /// Whether it makes its own row, and multiplies that by two matrices.
        is_fused: bool,
    },
    Conv {
        tiling: Tiling,
        direction: Direction,
        is_phased: bool,
    },
    Depthwise {
        direction: Direction,
        in_vectors: bool,
        /// The output channels for each input channel: 1, 4 for any multiple of four, or 3 for the rest.
        multiplier: usize,
        in_strips: bool,
    },
    Pool {
        in_vectors: bool,
    },
    /// One query's attention, which also rotates it and adds to the cache.
    CacheUpdate,
    Scatter {
        sorts: bool,
    },
    Sort,
    CumSum,
    Recurrence {
        cell: Cell,
        is_backward: bool,
        /// Those of one workgroup.
        samples: usize,
    },
    Attention {
        stage: Stage,
        depth: usize,
        /// The type of the mask, or of the bias that takes its place.
        mask: Option<DType>,
        dropout: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Tiling {
    pub tile: Tile,
    pub is_split: bool,
    /// For each operand.
    pub in_vectors: [bool; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Stage {
    FewQueries,
    Forward,
    Backward,
}

/// All heads that are deeper than this share their kernels.
const DEEPEST_HEAD: usize = 144;

impl Subject {
    /// `None` where the subject is known only once the kernel is lowered, as a product's tile is.
    pub fn of(kernel: &Kernel) -> Option<(Self, DType)> {
        match kernel {
            Kernel::Map(program) | Kernel::Reduce(program) => {
                let has_halves = types_in(program).any(|dtype| dtype == F16);
                let subject = if matches!(kernel, Kernel::Map(_)) { Self::Map } else { Self::Reduce };
                Some((subject, if has_halves { F16 } else { F32 }))
            }
            Kernel::Product { op: Product::Conv(direction, conv), a, .. } if conv.groups == conv.in_channels => {
                let in_vectors = conv.out_channels.is_multiple_of(4);
                let multiplier = match conv.out_channels / conv.groups {
                    1 => 1,
                    many if many.is_multiple_of(4) => 4,
                    _ => 3,
                };
                let in_strips = goes_in_strips(*direction, conv);
                Some((Self::Depthwise { direction: *direction, in_vectors, multiplier, in_strips }, a.dtype))
            }
            Kernel::Product { .. } => None,
            Kernel::Fixed { op, inputs, .. } => {
                let attention = |stage, dropout| {
                    let depth = inputs[0].layout.shape[3].max(inputs[2].layout.shape[3]);
                    let [mask, _] = mask_and_keys(&inputs[if stage == Stage::Backward { 5 } else { 3 }..]);
                    let mask = mask.map(|mask| mask.dtype);
                    Self::Attention { stage, depth: depth.next_multiple_of(16).min(DEEPEST_HEAD), mask, dropout }
                };
                let subject = match op {
                    Fixed::MaxPool(pool) | Fixed::Unpool(pool) => Self::Pool { in_vectors: pool.channels % 4 == 0 },
                    Fixed::ScatterAdd { .. } | Fixed::Recurrence(_) => return None,
                    Fixed::ArgSort { .. } => Self::Sort,
                    Fixed::CumSum => Self::CumSum,
                    Fixed::Attention { dropout } if inputs[0].layout.shape[1] <= FEW_QUERIES => {
                        attention(Stage::FewQueries, *dropout)
                    }
                    Fixed::Attention { dropout } => attention(Stage::Forward, *dropout),
                    Fixed::AttentionGradients { dropout } => attention(Stage::Backward, *dropout),
                };
                Some((subject, inputs[0].dtype))
            }
        }
    }

    /// Whether a type has a test of its own, [`Subject::Type`].
    fn tests_type(dtype: DType) -> bool {
        dtype.class() == Class::Uint || !matches!(dtype.encoding(), Encoding::Word | Encoding::Half)
    }

    /// Those that the kernel's program loads, stores or casts to, some perhaps twice.
    pub fn types_to_test(kernel: &Kernel) -> impl Iterator<Item = DType> {
        kernel.program().into_iter().flat_map(types_in).filter(|&dtype| Self::tests_type(dtype))
    }

    /// The types for which kernels of this kind are made.
    pub fn types(self) -> impl Iterator<Item = DType> {
        DType::all().chain(DType::quantized()).filter(move |&dtype| match self {
            Self::Type => Self::tests_type(dtype),
            _ if dtype.is_quantized() => false,
            Self::MixedProduct(matrix) => dtype == F32 || dtype == F16 && matrix.is_quantized(),
            Self::Matvec { matrix, .. } => [F32, matrix].contains(&dtype) || dtype == F16 && matrix.is_quantized(),
            Self::Recurrence { .. } => dtype == F32,
            Self::Scatter { .. } | Self::Sort => dtype != DType::Bool,
            Self::CumSum => dtype.is_float() || dtype == dtype.widened(),
            Self::Map | Self::Reduce | Self::Prologue(_) | Self::CacheUpdate => {
                dtype.is_float() && !Self::tests_type(dtype)
            }
            _ => dtype.is_float(),
        })
    }

    pub fn family(&self) -> Family {
        match self {
            Self::Map | Self::Type => Family::Map,
            Self::Reduce => Family::Reduce,
            Self::Matmul { .. } | Self::Pad | Self::Prologue(_) | Self::MixedProduct(_) | Self::Matvec { .. } => {
                Family::Matmul
            }
            Self::Conv { .. } => Family::Conv,
            Self::Depthwise { .. } => Family::Depthwise,
            Self::Pool { .. } => Family::Pool,
            Self::Scatter { .. } => Family::Scatter,
            Self::Recurrence { .. } => Family::Recurrence,
            Self::Sort => Family::Sort,
            Self::CumSum => Family::CumSum,
            Self::Attention { .. } | Self::CacheUpdate => Family::Attention,
        }
    }

    /// One of each kind, with these tiles.
    pub fn assortment(tiles: &[Tile]) -> Vec<Self> {
        let directions = [Direction::Response, Direction::Image, Direction::Filter];
        let mut all = vec![Self::Map, Self::Reduce, Self::Type, Self::Pad];
        all.extend([Self::Sort, Self::CumSum, Self::CacheUpdate]);
        for (mask, dropout) in [(None, false), (Some(DType::Bool), true), (Some(F32), false)] {
            let stages = [Stage::FewQueries, Stage::Forward, Stage::Backward];
            all.extend(stages.map(|stage| Self::Attention { stage, depth: 32, mask, dropout }));
        }
        for (in_vectors, multiplier) in [(false, 1), (true, 1), (false, 3), (true, 3), (true, 4)] {
            for (direction, in_strips) in directions.into_iter().flat_map(|it| [(it, false), (it, true)]) {
                let can_be = !in_strips || (in_vectors && (multiplier == 1 || direction != Direction::Image));
                all.extend(can_be.then_some(Self::Depthwise { direction, in_vectors, multiplier, in_strips }));
            }
        }
        all.extend(tiles.iter().filter(|tile| tile.rows == 1).map(|&tile| Self::Prologue(tile)));
        for matrix in [F16, DType::BF16].into_iter().chain(DType::quantized()) {
            all.extend([Self::MixedProduct(matrix), Self::Matvec { matrix, is_fused: false }]);
        }
        all.extend([F32, F16, DType::Q4_0].map(|matrix| Self::Matvec { matrix, is_fused: true }));
        for flag in [false, true] {
            all.extend([Self::Pool { in_vectors: flag }, Self::Scatter { sorts: flag }]);
            for cell in [Cell::Lstm, Cell::Gru] {
                all.extend([1, 2, 4, LARGE_SIDE].map(|samples| Self::Recurrence { cell, is_backward: flag, samples }));
            }
            let tiling = Tiling { tile: SMALLEST_TILE, is_split: false, in_vectors: [flag, !flag] };
            all.push(Self::Matmul { tiling, transposed: [false; 2] });
            for (at, &tile) in tiles.iter().enumerate() {
                let tiling = Tiling { tile, is_split: flag, in_vectors: [!flag; 2] };
                all.push(Self::Matmul { tiling, transposed: [at % 2 == 0, flag] });
                all.push(Self::Conv { tiling, direction: directions[(at + usize::from(flag)) % 3], is_phased: flag });
            }
        }
        all
    }
}

fn types_in(program: &Program) -> impl Iterator<Item = DType> {
    let read = program.instrs.iter().filter_map(|instr| match &instr.expr {
        Expr::Apply(Func::Cast(to), _) => Some(*to),
        expr => expr.access().map(|access| access.dtype),
    });
    read.chain(program.stores.iter().map(|store| store.to.dtype))
}

impl Case {
    /// What makes the device lower this case's graph to the kernel that it is about.
    pub fn target(&self, device: &Target) -> Target {
        let forced_tile = match self.subject {
            Subject::Matmul { tiling, .. } | Subject::Conv { tiling, .. } => {
                Some((tiling.tile, 1 + usize::from(tiling.is_split)))
            }
            Subject::Prologue(tile) => Some((tile, 1)),
            Subject::Pad | Subject::MixedProduct(_) => Some((SMALLEST_TILE, 1)),
            _ => None,
        };
        let forced_samples = if let Subject::Recurrence { samples, .. } = self.subject { Some(samples) } else { None };
        let always_pads = self.subject == Subject::Pad;
        Target { form: self.form, forced_tile, forced_samples, always_pads, ..device.clone() }
    }

    /// Without `with_data` the graph has no inputs to run on, which is enough to find its shaders.
    pub fn build(&self, with_data: bool) -> Build {
        let (mut build, dtype) = (Build { is_dry: !with_data, ..Build::default() }, self.dtype);
        let b = &mut build;
        let results = match self.subject {
            Subject::Map => maps(b, dtype),
            Subject::Reduce => reductions(b, dtype),
            Subject::Type if dtype.is_quantized() => language::casts(b, dtype),
            Subject::CacheUpdate => language::cache_update(b, dtype),
            Subject::Type => one_type(b, dtype),
            Subject::MixedProduct(matrix) => language::products(b, dtype, matrix),
            Subject::Matvec { matrix, is_fused } => vec![language::matvec(b, dtype, matrix, is_fused)],
            Subject::Matmul { tiling: Tiling { tile, in_vectors, .. }, transposed } => {
                // A second tile on each side, and a third round, both cut short.
                let extra = if in_vectors == [false; 2] { 9 } else { 8 };
                let rows = if tile.rows == 1 { 1 } else { (tile.rows + 8).next_multiple_of(8) + extra - 8 };
                let columns = tile.columns.next_multiple_of(8) + extra;
                // Where the sizes allow vectors, an odd offset keeps one operand from them.
                let offsets = in_vectors.map(|in_vectors| usize::from(!in_vectors && extra == 8));
                vec![dense(b, dtype, [rows, 2 * tile.depth + extra, columns], transposed, offsets)]
            }
            Subject::Pad => vec![dense(b, dtype, [21, 19, 23], [false; 2], [0; 2])],
            Subject::Prologue(tile) => {
                let [x, weight] = [[1, 520], [520, 2 * tile.columns + 8]].map(|shape| b.random(dtype, &shape));
                let row = softmax(b, &x);
                vec![b.matmul(&row, &weight)]
            }
            Subject::Conv { tiling: Tiling { tile, in_vectors, .. }, direction, is_phased } => {
                let channels = [if in_vectors[0] { 16 } else { 3 }, if in_vectors[1] { 24 } else { 5 }];
                // Enough terms for two splits.
                let taps = if tile.depth > 16 && channels != [16, 24] { 5 } else { 3 };
                let conv = square_conv([2, 9, channels[0], channels[1]], taps, 1 + usize::from(is_phased));
                vec![b.conv(dtype, direction, &conv)]
            }
            Subject::Depthwise { direction, in_vectors, multiplier, in_strips } => {
                let (channels, stride) = (if in_vectors { 8 } else { 5 }, if in_strips { 2 } else { 3 });
                let conv = Conv { groups: channels, ..square_conv([2, 9, channels, channels * multiplier], 3, stride) };
                vec![b.conv(dtype, direction, &conv)]
            }
            Subject::Pool { in_vectors } => pooling(b, dtype, if in_vectors { 8 } else { 5 }),
            Subject::Scatter { sorts: false } => [5, 70].map(|count| scatter(b, dtype, [count, 7, 12], true)).concat(),
            // More entries than a thread may add up, and then more rows than can each look through them.
            Subject::Scatter { sorts: true } => {
                [scatter(b, dtype, [2100, 7, 12], false), scatter(b, dtype, [2100, 30_000, 4], true)].concat()
            }
            Subject::Recurrence { cell, is_backward, samples } => {
                recurrence(b, cell, is_backward, samples == LARGE_SIDE)
            }
            Subject::Sort => {
                let x = b.random(dtype, &[2, 1100]);
                b.fixed(Fixed::ArgSort { descending: false }, &[&x], &[(I32, &[2, 1100])])
            }
            Subject::CumSum => {
                let x = b.random(dtype, &[2, 300, 3]);
                b.fixed(Fixed::CumSum, &[&x], &[(dtype, &[2, 300, 3])])
            }
            Subject::Attention { stage: stage @ Stage::FewQueries, depth, mask, dropout } => {
                // A small workgroup, a large one, and spans.
                [100, 600, 2100].map(|keys| attention(b, dtype, stage, [1, keys, depth], mask, dropout)).concat()
            }
            Subject::Attention { stage, depth, mask, dropout } => {
                {
                    // A shallow head has kernels of its own: for few tokens and for many, and where its mask has one row.
                    let shapes = [[70, 75, depth], [130, 135, depth]];
                    shapes[..if depth <= 32 { 2 } else { 1 }]
                        .iter()
                        .flat_map(|&shape| attention(b, dtype, stage, shape, mask, dropout))
                        .collect()
                }
            }
        };
        results.iter().for_each(|result| build.hold(result, true));
        build
    }
}

fn maps(b: &mut Build, dtype: DType) -> Vec<Operand> {
    use Func::*;
    // The functions that need more than one instruction, a thread to each element.
    let x = b.random(dtype, &[301]);
    let positive = b.map(Exp, &[&x]);
    let mut terms = Vec::from([Tanh, Sigmoid, Erf, Sin, Expm1, Round].map(|func| b.map(func, &[&x])));
    terms.extend([Log, Sqrt, Rsqrt].map(|func| b.map(func, &[&positive])));
    terms.extend([Pow, Max].map(|func| b.map(func, &[&positive, &x])));
    let sum = terms.iter().fold(b.map(Div, &[&x, &positive]), |sum, term| b.map(Add, &[&sum, term]));

    // An optimizer's update, in vectors.
    let [old, slope] = [(); 2].map(|()| b.random(dtype, &[4100]));
    let step = b.map(Mul, &[&slope, &slope]);
    let new = b.map(Sub, &[&old, &step]);
    let committed = b.map(Commit, &[&new, &old]);

    let indices = b.indices(301, &[50]);
    let [limit, site] = [301, 1].map(|word| b.scalar(I32, word, &[50]));
    let checked = b.map(Check, &[&indices, &limit, &site]);
    let table = Operand { layout: Layout::repeated(&[50]), ..x };
    let (gathered, draws) = (
        b.node(Op::Gather { stride: 1 }, &[&table, &checked], dtype, &[50]),
        b.map(Random, &[&indices, &limit, &site]),
    );

    // What fast math gets wrong unless it is guarded against. Loss scaling relies on the overflow.
    let edges = [0.5, 50.0, -50.0, 6e4, f64::INFINITY, f64::NAN];
    let edges = b.input(HostData::from_numbers(dtype, edges), &[6]);
    let doubled = b.map(Add, &[&edges, &edges]);
    let rounded = b.map(Cast(F16), &[&doubled]);
    vec![sum, committed, gathered, draws, b.map(Tanh, &[&edges]), b.map(IsFinite, &[&rounded]), doubled]
}

/// Neighbouring threads store to one word, and then each to words of its own.
fn one_type(b: &mut Build, dtype: DType) -> Vec<Operand> {
    use Func::*;
    let mut results = Vec::new();
    for count in [301, 4100] {
        let [x, y] = [(); 2].map(|()| b.random(dtype, &[count]));
        let (product, greater) = (b.map(Mul, &[&x, &y]), b.map(Max, &[&x, &y]));
        let float = b.map(Cast(F32), &[&x]);
        let square = b.map(Mul, &[&float, &float]);
        results.extend([product, greater, b.map(Cast(dtype), &[&square])]);
        if dtype.is_integer() {
            results.extend([Div, ShiftRight].map(|func| b.map(func, &[&x, &y])));
        }
    }
    let rows = b.random(dtype, &[37, 10]);
    results.push(b.reduce(Reducer::Max, &rows, 1));
    results
}

/// Along the last of two axes.
pub(super) fn softmax(b: &mut Build, x: &Operand) -> Operand {
    let most = b.reduce(Reducer::Max, x, 1);
    let shifted = b.map(Func::Sub, &[x, &broadcast(&most, &x.layout.shape)]);
    let weights = b.map(Func::Exp, &[&shifted]);
    let total = b.reduce(Reducer::Sum, &weights, 1);
    b.map(Func::Div, &[&weights, &broadcast(&total, &x.layout.shape)])
}

/// Rows that a workgroup shares, rows within a subgroup, columns alone and in vectors, and a row that is split among
/// workgroups.
fn reductions(b: &mut Build, dtype: DType) -> Vec<Operand> {
    let [long, short, columns, wide, split] =
        [[3, 1300], [37, 10], [70, 33], [2100, 132], [1, 40_001]].map(|shape| b.random(dtype, &shape));
    let squares = b.map(Func::Mul, &[&split, &split]);
    let sums = [(&columns, 0), (&wide, 0), (&squares, 1)].map(|(x, axis)| b.reduce(Reducer::Sum, x, axis));
    [softmax(b, &long), softmax(b, &short)].into_iter().chain(sums).collect()
}

fn dense(b: &mut Build, dtype: DType, sizes: [usize; 3], flips: [bool; 2], offsets: [usize; 2]) -> Operand {
    let [rows, _, columns] = sizes;
    let [x, weight] = [0, 1].map(|at| {
        let (down, across, offset) = (sizes[at], sizes[at + 1], offsets[at]);
        let layout = Layout { offset, ..Layout::packed(&if flips[at] { [across, down] } else { [down, across] }) };
        let matrix = Operand { layout, ..b.random(dtype, &[offset + down * across]) };
        if flips[at] { transposed(&matrix) } else { matrix }
    });
    let (product, bias) = (b.matmul(&x, &weight), b.random(dtype, &[1, columns]));
    b.map(Func::Add, &[&product, &broadcast(&bias, &[rows, columns])])
}

fn pooling(b: &mut Build, dtype: DType, channels: usize) -> Vec<Operand> {
    let pool = Box::new(Pool { batch: 2, window: square_conv([2, 9, 1, 1], 3, 2).window, channels });
    let (image, pooled) = ([2, 9, 9, channels], [2, 5, 5, channels]);
    let x = b.random(dtype, &image);
    let found = b.fixed(Fixed::MaxPool(pool.clone()), &[&x], &[(dtype, &pooled), (I32, &pooled)]);
    b.fixed(Fixed::Unpool(pool), &[&found[0], &found[1]], &[(dtype, &image)])
}

/// Whatever the number of rows, the indices name only the first few.
fn scatter(b: &mut Build, dtype: DType, [count, rows, inner]: [usize; 3], whole_rows: bool) -> Vec<Operand> {
    let shape = [1, count, inner];
    let (updates, indices) = (b.random(dtype, &shape), b.indices(7, &[1, count, if whole_rows { 1 } else { inner }]));
    b.fixed(Fixed::ScatterAdd { rows }, &[&updates, &broadcast(&indices, &shape)], &[(dtype, &[1, rows, inner])])
}

/// With masks of both kinds. Any numbers will do for the gates that the backward pass reads.
fn recurrence(b: &mut Build, cell: Cell, is_backward: bool, is_large: bool) -> Vec<Operand> {
    let [batch, steps, units] = if is_large { [19, 3, 20] } else { [5, 3, 12] };
    let op = Recurrence { cell, is_backward, reverse: false, has_mask: true, has_dropout: true };
    let (state, blocks) = ([cell.states(), batch, units], if is_backward { cell.saved() } else { SUMS });
    let mut shapes = vec![[batch, steps, blocks * units], [cell.gates(), units, units], state];
    shapes.extend(is_backward.then_some([batch, steps, units]));
    let mut operands = Vec::from_iter(shapes.iter().map(|shape| b.random(F32, shape)));
    b.inputs.push(HostData::from_numbers(DType::Bool, (0..batch * steps).map(|at| f64::from(at % 7 != 3))));
    operands.push(b.value(DType::Bool, &[batch, steps], true));
    operands.push(b.random(F32, &[batch, cell.gates(), units]));
    let results = op.results([batch, steps, units]);
    let results = Vec::from_iter(results.iter().map(|shape| (F32, &shape[..])));
    b.fixed(Fixed::Recurrence(op), &Vec::from_iter(&operands), &results)
}

fn attention(
    b: &mut Build,
    dtype: DType,
    stage: Stage,
    [queries, keys, depth]: [usize; 3],
    mask: Option<DType>,
    dropout: bool,
) -> Vec<Operand> {
    let (asking, answering, scale) = ([1, queries, 2, depth], [1, keys, 1, depth], (depth as f32).powf(-0.5));
    let mut operands = Vec::from([asking, answering, answering].map(|shape| b.random(dtype, &shape)));
    if stage == Stage::Backward {
        operands.push(b.random(dtype, &asking));
        // Any statistics will do, so long as the first is above every product.
        let statistics = HostData::F32([2.5 / scale, 0.2, 0.1].repeat(2 * queries));
        operands.push(b.input(statistics, &[1, queries, 2, 3]));
    }
    if let Some(mask) = mask {
        let rows = if queries > 100 { 1 } else { queries };
        let numbers = (0..rows * keys).map(|at| f64::from(at % 7 != 3));
        // Not `input`, since bools on the host do not say that they are bools.
        b.inputs.push(HostData::from_numbers(mask, numbers));
        let one_head = b.value(mask, &[1, 1, rows, keys], true);
        operands.push(broadcast(&one_head, &[1, 2, queries, keys]));
    }
    let rate = if dropout { 0.25 } else { 0.0 };
    let words = Scalars { scale, offset: keys - queries, rate, random_keys: [3, 5] }.to_words();
    operands.extend(Scalars::TYPES.into_iter().zip(words).map(|(dtype, word)| b.scalar(dtype, word, &[])));
    let operands: Vec<_> = operands.iter().collect();
    if stage == Stage::Backward {
        let gradients = [(dtype, &asking[..]), (dtype, &answering), (dtype, &answering)];
        return b.fixed(Fixed::AttentionGradients { dropout }, &operands, &gradients);
    }
    let mut results = b.fixed(Fixed::Attention { dropout }, &operands, &[(dtype, &asking), (F32, &[1, queries, 2, 2])]);
    // Devices are free to choose different statistics.
    b.hold(&results.remove(1), false);
    results
}
