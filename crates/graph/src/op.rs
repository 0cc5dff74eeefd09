//! Internal: the primitive operations. Everything else is composed from these in `tinsmith-tensor`.
//!
//! Operands have been checked before a back end sees them, and no operand or result is empty.
//! Results are packed, row-major. Sums of narrow floats accumulate in `f32`.

use crate::func::Func;
use crate::recurrence::Recurrence;
use crate::window::{Conv, Direction, Pool};

/// What a node computes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// A function of each element. Every operand has the node's shape.
    Map(Func),
    /// `(table, index)`, both viewed in the node's shape: the element of `table` that lies `index * stride` past
    /// the view's own address. The indices are in range.
    Gather { stride: isize },
    /// Folds the middle axis of its one operand, whose elements are taken in order as `[outer, extent, inner]`.
    /// Floats or integers. `extent` is at least 2.
    Reduce { reducer: Reducer, split: Split },
    /// Joins its operands along an axis.
    Concat { axis: usize },
    /// `(base, part, shift)`: `base`, with `part` written over the block of its shape that starts `offset + shift`
    /// elements in. `shift` is an argument, a multiple of 4.
    Update { offset: usize },
    /// Sums of products, which can take an elementwise expression on their way out.
    Product(Product),
    /// A kernel that fuses with nothing.
    Fixed(Fixed),
}

impl Op {
    /// What profiles and errors call it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Map(func) => func.name(),
            Self::Gather { .. } => "gather",
            Self::Reduce { reducer, .. } => reducer.name(),
            Self::Concat { .. } => "concat",
            Self::Update { .. } => "slice_update",
            Self::Product(Product::Matmul) => "matmul",
            Self::Product(Product::Conv(Direction::Response, _)) => "conv",
            Self::Product(Product::Conv(Direction::Image, _)) => "conv_transpose",
            Self::Product(Product::Conv(Direction::Filter, _)) => "conv_filter",
            Self::Fixed(Fixed::CumSum) => "cumsum",
            Self::Fixed(Fixed::ScatterAdd { .. }) => "scatter_add",
            Self::Fixed(Fixed::Attention { .. }) => "attention",
            Self::Fixed(Fixed::AttentionGradients { .. }) => "attention_gradients",
            Self::Fixed(Fixed::Recurrence(Recurrence { is_backward: true, .. })) => "recurrence_gradients",
            Self::Fixed(Fixed::Recurrence(recurrence)) => recurrence.cell.name(),
            Self::Fixed(Fixed::MaxPool(_)) => "max_pool",
            Self::Fixed(Fixed::Unpool(_)) => "unpool",
            Self::Fixed(Fixed::ArgSort { .. }) => "argsort",
        }
    }
}

/// How a reduction combines two values. `Max` and `Min` pass NaN on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reducer {
    Sum,
    Prod,
    Max,
    Min,
}

impl Reducer {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sum => "sum",
            Self::Prod => "prod",
            Self::Max => "max",
            Self::Min => "min",
        }
    }
}

/// A row-major array seen as three axes, for an operation along the middle one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Split {
    pub outer: usize,
    pub extent: usize,
    pub inner: usize,
}

impl Split {
    /// `shape` around the neighbouring axes in `axes`.
    pub fn around(shape: &[usize], axes: std::ops::Range<usize>) -> Self {
        let product = |sizes: &[usize]| sizes.iter().product();
        Self { outer: product(&shape[..axes.start]), inner: product(&shape[axes.end..]), extent: product(&shape[axes]) }
    }
}

/// Operations on two float operands. Both have the result's type, unless a variant says otherwise.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Product {
    /// `[batch.., m, k] × [batch.., k, n]`, with the same batch shape on both sides and any strides.
    /// Where there is no batch, the second may be quantized, or be a narrow float while the first is `f32`.
    Matmul,
    /// The operands are packed, from any offset.
    Conv(Direction, Box<Conv>),
}

impl Product {
    /// The result's shape as `[batch, rows, columns]`.
    pub fn grid(&self, result: &[usize]) -> [usize; 3] {
        match self {
            Self::Matmul => {
                let Split { outer, extent, inner } = Split::around(result, result.len() - 2..result.len() - 1);
                [outer, extent, inner]
            }
            Self::Conv(direction, conv) => {
                let [rows, channels] = conv.matrix(*direction);
                [1, rows, channels]
            }
        }
    }
}

/// Operations with kernels of their own. Operands are packed, from any offset, unless a variant says otherwise.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Fixed {
    /// Running sums along the middle axis of `[outer, extent, inner]`, of floats or integers.
    CumSum,
    /// `(updates, indices)`, both `[outer, count, inner]`, to `[outer, rows, inner]`: zeros, plus each update at the
    /// row that its index names, summed in an order that never varies. Updates are floats or integers.
    /// The indices are in range and have any strides; usually only the middle one is not zero.
    ScatterAdd { rows: usize },
    /// `(query, key, value, [mask], scalars..)` to the result and its statistics: see [`crate::attention`].
    Attention { dropout: bool },
    /// `(query, key, value, gradient, statistics, [mask], scalars..)` to the gradients of the first three.
    AttentionGradients { dropout: bool },
    /// An LSTM or a GRU over a whole sequence, or its gradients: see [`crate::recurrence`].
    Recurrence(Recurrence),
    /// A float image to each window's greatest element, and to where that is in its image, as a row-major `i32`
    /// over the spatial axes. The first of equals wins, and the first NaN beats any number.
    MaxPool(Box<Pool>),
    /// `(values, places)`, as `MaxPool` gives them, to an image: zeros, plus each value at its place.
    Unpool(Box<Pool>),
    /// `[rows, extent]` floats or integers to the `i32` order of each row. It is stable in both directions;
    /// NaN counts as greater than any number, and the two zeros as equal.
    ArgSort { descending: bool },
}
