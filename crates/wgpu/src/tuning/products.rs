//! The work that `tune` times: products and attention of the shapes that models have, in step with the GPU's cores.

use tinsmith_graph::DType::{self, F32};
use tinsmith_graph::attention::Scalars;
use tinsmith_graph::func::Func;
use tinsmith_graph::op::Fixed;
use tinsmith_graph::window::Direction;

use super::Job;
use crate::build::{Build, broadcast, square_conv, transposed};
use crate::tile::{Inner, Tile};

/// A product with fewer multiplications for each core is small.
const LARGE_FROM: usize = 1 << 22;
/// The cores at which no operand is as small as those that do not grow with them.
const FEWEST_CORES: usize = 24;

/// The most elements in an operand.
pub(super) fn most_elements(cores: usize) -> usize {
    cores.max(FEWEST_CORES) << 17
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    /// A dense layer with its bias and a residual connection. Large tiles pay more for those than small ones.
    Forward,
    /// Its input's gradient, whose second operand is transposed, times a slope that costs about as much as GELU's.
    Backward,
    /// Its weight's gradient, whose first operand is transposed.
    Weights,
    /// With a window of 3 × 3, on `[batch, side, channels]`.
    Conv(Direction, [usize; 3]),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Product {
    kind: Kind,
    /// `[rows, depth, columns]`.
    sizes: [usize; 3],
}

pub(super) fn products(cores: usize) -> Vec<Product> {
    use Kind::*;
    let (tokens, pixels) = (32 * cores, 512 * cores);
    let matmuls = [
        (Forward, [tokens, 768, 3072]),
        (Forward, [tokens, 768, 768]),
        (Forward, [tokens, 3072, 768]),
        (Forward, [pixels, 64, 256]),
        (Forward, [48 * cores, 1024, 256]),
        (Forward, [12 * cores, 512, 2048]),
        (Forward, [4 * cores, 256, 256]),
        (Forward, [64, 256, 8 * cores]),
        (Forward, [64, 128 * cores, 128]),
        (Forward, [32, 768, 128]),
        (Backward, [tokens, 768, 2304]),
        (Backward, [pixels, 256, 64]),
        (Backward, [12 * cores, 2048, 512]),
        (Weights, [768, tokens, 768]),
        (Weights, [768, tokens, 2304]),
        (Weights, [64, pixels, 256]),
        (Weights, [256, 4 * cores, 256]),
        (Weights, [32, pixels, 32]),
        (Forward, [1, 2048, 64 * cores]),
        (Forward, [1, 768, 16 * cores]),
        (Forward, [1, 24 * cores, 768]),
        (Forward, [1, 768, 768]),
        (Forward, [4, 768, 24 * cores]),
        (Forward, [4, 24 * cores, 768]),
        (Forward, [4, 512, 256]),
        (Forward, [tokens, 1024, 4]),
        (Forward, [4 * cores, 256, 4]),
    ];
    let batch = cores.div_ceil(4);
    let convs = [(56, 64), (14, 256), (7, 512)].into_iter().flat_map(|(side, channels)| {
        let (pixels, window, shape) = (batch * side * side, 9 * channels, [batch, side, channels]);
        [(Direction::Response, [pixels, window, channels]), (Direction::Filter, [window, pixels, channels])]
            .map(|(direction, sizes)| (Conv(direction, shape), sizes))
    });
    matmuls.into_iter().chain(convs).map(|(kind, sizes)| Product { kind, sizes }).collect()
}

impl Product {
    pub fn job(&self, element_bytes: usize) -> Job {
        let [rows, depth, columns] = self.sizes;
        let along_depth = !matches!(self.kind, Kind::Weights | Kind::Conv(Direction::Filter, _));
        Job { sizes: [1, rows, columns], depth, element_bytes, in_vectors: true, along_depth }
    }

    /// Whether it reads each weight only a few times, and so waits for memory.
    fn is_thin(&self) -> bool {
        self.sizes[0].min(self.sizes[2]) <= 4
    }

    fn is_small(&self, cores: usize) -> bool {
        self.sizes.iter().product::<usize>() < LARGE_FROM * cores
    }

    /// The numbers of splits that are worth timing. There are none if the tile could never be the quickest.
    pub fn splits(&self, tile: Tile, element_bytes: usize, cores: usize) -> Vec<usize> {
        let [rows, depth, columns] = self.sizes;
        let (area, tiles) = (tile.rows * tile.columns, rows.div_ceil(tile.rows) * columns.div_ceil(tile.columns));
        let suits = match tile.inner {
            Inner::Direct(_) => self.is_thin(),
            _ if self.is_thin() => area <= 16 * 16,
            _ => tiles * area <= 4 * rows * columns && (area >= 32 * 32 || self.is_small(cores)),
        };
        if !suits || !self.job(element_bytes).suits(tile, true) {
            return Vec::new();
        }
        // A split product has a shader of its own, which is compiled only where models need it most.
        let (fewest, most) = match self.kind {
            Kind::Forward => (1, depth / tile.depth / 2),
            Kind::Weights | Kind::Conv(Direction::Filter, _) => (2, depth / tile.depth / 2),
            _ => (1, 1),
        };
        let mut splits = Vec::from([0, 1, 2, 4].map(|each| (each * cores / tiles).min(most).max(fewest)));
        splits.dedup();
        // Too few workgroups for a large product would take long, and tell nothing new.
        splits.retain(|splits| 4 * splits * tiles >= cores || depth <= 1024);
        splits
    }

    /// Its inputs are left empty.
    pub fn build(&self, dtype: DType) -> Build {
        let ([rows, depth, columns], mut b) = (self.sizes, Build { is_dry: true, ..Build::default() });
        let result = match self.kind {
            Kind::Forward => {
                let [x, weight, bias] = [[rows, depth], [depth, columns], [1, columns]].map(|it| b.random(dtype, &it));
                let product = b.matmul(&x, &weight);
                let biased = b.map(Func::Add, &[&product, &broadcast(&bias, &[rows, columns])]);
                let residual = b.random(dtype, &[rows, columns]);
                b.map(Func::Add, &[&biased, &residual])
            }
            Kind::Backward => {
                let [gradient, weight, before] =
                    [[rows, depth], [columns, depth], [rows, columns]].map(|shape| b.random(dtype, &shape));
                let product = b.matmul(&gradient, &transposed(&weight));
                let [ramp, bell] = [Func::Erf, Func::Exp].map(|func| b.map(func, &[&before]));
                let slope = b.map(Func::Add, &[&ramp, &bell]);
                b.map(Func::Mul, &[&product, &slope])
            }
            Kind::Weights => {
                let [x, slope] = [[depth, rows], [depth, columns]].map(|shape| b.random(dtype, &shape));
                b.matmul(&transposed(&x), &slope)
            }
            Kind::Conv(direction, [batch, side, channels]) => {
                b.conv(dtype, direction, &square_conv([batch, side, channels, channels], 3, 1))
            }
        };
        b.hold(&result, true);
        b
    }
}

/// The depth of the heads whose attention is timed.
pub(super) const HEAD: usize = 64;

/// Attention or its gradients, over 256 tokens, with two heads for each core. Its inputs are left empty.
pub(super) fn attention(dtype: DType, cores: usize, is_backward: bool) -> Build {
    const TOKENS: usize = 256;
    let (shape, mut b) = ([cores, TOKENS, 2, HEAD], Build { is_dry: true, ..Build::default() });
    let mut operands = Vec::from_iter((0..3 + usize::from(is_backward)).map(|_| b.random(dtype, &shape)));
    operands.extend(is_backward.then(|| b.random(F32, &[cores, TOKENS, 2, 3])));
    let words = Scalars { scale: (HEAD as f32).powf(-0.5), offset: TOKENS, rate: 0.0, random_keys: [0; 2] }.to_words();
    operands.extend(Scalars::TYPES.into_iter().zip(words).map(|(dtype, word)| b.scalar(dtype, word, &[])));
    let (operands, statistics) = (Vec::from_iter(&operands), [cores, TOKENS, 2, 2]);
    match is_backward {
        true => b.fixed(Fixed::AttentionGradients { dropout: false }, &operands, &[(dtype, &shape[..]); 3]),
        false => b.fixed(Fixed::Attention { dropout: false }, &operands, &[(dtype, &shape), (F32, &statistics)]),
    };
    b
}
