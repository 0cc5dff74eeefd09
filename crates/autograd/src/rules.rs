//! Every gradient rule. Rules are tensor operations, so a backward pass is fused and can itself be differentiated.
//!
//! In each, `x` is the first input, `y` the result, `g` the result's gradient and `i` the input asked about.

use std::f32::consts::FRAC_2_SQRT_PI;
use std::rc::Rc;

use tinsmith_tensor::record::{Call, Direction, Func, Pure, Reducer};
use tinsmith_tensor::{Branches, DType, INFER, Keep, Result, Tensor};

use crate::custom::CustomRule;
use crate::norm::{Activation, Norm};
use crate::tape::{Inputs, Tape};

type Each = dyn Fn(&Tensor, usize) -> Result<Tensor>;
type Joint = dyn Fn(&[Option<Tensor>], &[bool]) -> Result<Vec<Option<Tensor>>>;

pub(crate) enum Rule {
    /// From the one result's gradient to that of the input with the given index.
    Each(Box<Each>),
    /// From those results' gradients that exist to those inputs' that are wanted, all at once.
    Joint(Box<Joint>),
    /// `x × weight`, whose gradients for a much-used weight the tape gathers into one product.
    Dense(Box<[Tensor; 2]>),
    /// A norm, whose gradient an activation of its result may take over.
    Norm(Rc<Norm>),
    /// That activation, with the norm and the norm's inputs.
    AfterNorm(Box<(Activation, Rc<Norm>, Inputs)>),
}

impl Rule {
    /// From the one result's gradient to every input's.
    pub fn all(rule: impl Fn(&Tensor) -> Result<Vec<Tensor>> + 'static) -> Self {
        Self::Joint(Box::new(move |g, wanted| match &g[0] {
            Some(g) => Ok(rule(g)?.into_iter().map(Some).collect()),
            None => Ok(vec![None; wanted.len()]),
        }))
    }

    /// For a call in a branch of `cond`. If that is not taken it gives zeros, where zero times its slope might be NaN.
    pub fn within(self, branches: Branches) -> Self {
        Self::Joint(Box::new(move |g, wanted| {
            let one = |i: usize| match (&self, &g[0]) {
                (Self::Each(rule), Some(g)) if wanted[i] => rule(g, i).map(Some),
                (Self::Dense(factors), Some(g)) if wanted[i] && i == 0 => g.matmul(&factors[1].transpose()?).map(Some),
                (Self::Dense(factors), Some(g)) if wanted[i] => factors[0].transpose()?.matmul(g).map(Some),
                _ => Ok(None),
            };
            let found = branches.scope(|| match &self {
                Self::Joint(rule) => rule(g, wanted),
                Self::Norm(norm) => norm.backward([0, 1, 2].map(|i| g[i].as_ref()), None, wanted),
                _ => (0..wanted.len()).map(one).collect(),
            })?;
            let mask = |gradient: Tensor| branches.select(gradient.clone(), &gradient.zeros_like());
            found.into_iter().map(|gradient| gradient.map(mask).transpose()).collect()
        }))
    }
}

/// A rule that keeps only the values named before the arrow.
macro_rules! rule {
    ($($name:ident = $value:expr),* => |$g:pat_param, $i:pat_param| $body:expr) => {{
        $(let $name = $value.to_owned();)*
        Rule::Each(Box::new(move |$g: &Tensor, $i: usize| $body))
    }};
}

/// `None` if no gradient flows through the call.
pub(crate) fn rule(call: Call<'_>, inputs: &[&Tensor], outputs: &[Tensor]) -> Option<Rule> {
    let (x, y) = (inputs[0], &outputs[0]);
    Some(match call {
        Call::Map(func) => return elementwise(func, inputs, y),
        Call::Detach => return None,
        Call::Identity => rule!(=> |g, _| Ok(g.clone())),
        Call::Transfer => rule!(device = x.device() => |g, _| g.to_device(&device)),
        Call::Reshape => rule!(shape = x.shape() => |g, _| g.reshape(&shape)),
        Call::Permute(axes) => rule!(back = inverse(axes) => |g, _| g.permute(&back[..])),
        Call::Flip(axis) => rule!(=> |g, _| g.flip(axis)),
        Call::Slice { axis, start, step } => {
            rule!(zeros = x.zeros_like() => |g, _| unslice(g, &zeros, axis, start, step))
        }
        Call::Concat(axis) => {
            let sizes: Vec<_> = inputs.iter().map(|part| part.shape()[axis]).collect();
            Rule::all(move |g| g.split_sizes(&sizes, axis))
        }
        Call::Split(axis) => {
            let zeros: Vec<_> = outputs.iter().map(Tensor::zeros_like).collect();
            Rule::Joint(Box::new(move |g, _| Ok(vec![Some(Tensor::concat(or_zeros(g, &zeros), axis)?)])))
        }
        Call::Update { axis, start } => rule!(zeros = inputs[1].zeros_like() => |g, i| match i {
            0 => g.slice_update(axis, start, &zeros),
            _ => g.slice(axis, start..start + zeros.shape()[axis]),
        }),
        Call::Reduce(Reducer::Sum, _) => rule!(shape = x.shape() => |g, _| g.broadcast_to(&shape)),
        Call::Reduce(Reducer::Max | Reducer::Min, axes) => {
            rule!(x = x, y = y, axes = Vec::from_iter(axes.clone()) => |g, _| {
                let chosen = x.equal(&y)?;
                chosen.select(g / chosen.sum(Keep(&axes[..])), 0.0)
            })
        }
        Call::Reduce(Reducer::Prod, axes) => {
            rule!(x = x, axes = Vec::from_iter(axes.clone()) => |g, _| g * product_of_others(&x, &axes))
        }
        Call::CumSum(axis) => rule!(=> |g, _| g.flip(axis)?.cumsum(axis)?.flip(axis)),
        Call::Matmul if inputs[1].dtype() != x.dtype() => rule!(a = x, b = inputs[1] => |g, i| match i {
            0 => g.matmul(&b.transpose()?),
            _ => a.transpose()?.matmul(g)?.cast(if b.dtype().is_quantized() { a.dtype() } else { b.dtype() }),
        }),
        Call::Matmul if x.rank() == 2 => Rule::Dense(Box::new([x.clone(), inputs[1].clone()])),
        Call::Matmul => rule!(a = x, b = inputs[1] => |g, i| match i {
            0 => product_like(&a, g, &b.swap_axes(-1, -2)?),
            _ => product_like(&b, &a.swap_axes(-1, -2)?, g),
        }),
        Call::TakeRows => rule!(at = inputs[1], rows = x.shape()[1] => |g, _| g.sum_into_rows("gather", &at, rows)),
        Call::SumIntoRows => rule!(at = inputs[1] => |g, _| g.take_rows("scatter_add", &at)),
        // The three arrays of a convolution are bound by one sum, so each gradient is another direction of it.
        Call::Conv(direction, conv) => {
            let (a, b, conv) = (x.clone(), inputs[1].clone(), conv.clone());
            Rule::Joint(Box::new(move |g, wanted| {
                let Some(g) = &g[0].as_ref().map(Tensor::contiguous).transpose()? else { return Ok(vec![None; 2]) };
                let of = |i: usize| {
                    let (first, array, second) = match (direction, i) {
                        (Direction::Response, 0) => (g, Direction::Image, &b),
                        (Direction::Response, _) => (&a, Direction::Filter, g),
                        (Direction::Image, 0) => (g, Direction::Response, &b),
                        (Direction::Image, _) => (g, Direction::Filter, &a),
                        (Direction::Filter, 0) => (&b, Direction::Image, g),
                        (Direction::Filter, _) => (&a, Direction::Response, g),
                    };
                    first.convolve(second, array, &conv, [&a, &b][i].shape())
                };
                (0..2).map(|i| wanted[i].then(|| of(i)).transpose()).collect()
            }))
        }
        Call::MaxPool(pool) => rule!(places = outputs[1], pool = pool, shape = x.shape() => |g, _| {
            g.unpool(&places, &pool, &shape)
        }),
        Call::Unpool => rule!(places = inputs[1] => |g, _| {
            let flat = |image: &Tensor| image.reshape([image.dim(0)?, INFER, image.dim(-1)?]);
            flat(g)?.take_along_axis(&flat(&places)?, 1)?.reshape(places.shape())
        }),
        Call::Interpolate(axis) => rule!(old = x.shape()[axis], dtype = x.dtype() => |g, _| {
            g.linear_transposed(axis, old)?.cast(dtype)
        }),
        Call::Norm { axes, epsilon, centered } => {
            let [x, scale, shift, mean, variance] =
                [x, inputs[1], inputs[2], &outputs[1], &outputs[2]].map(Tensor::clone);
            let (axes, dtype) = (axes.to_vec(), y.dtype());
            Rule::Norm(Rc::new(Norm { x, scale, shift, mean, variance, axes, epsilon, centered, dtype }))
        }
        Call::Attention(options) => crate::attention::rule(options, inputs, outputs),
        Call::Recurrence(pass) => crate::recurrence::rule(pass, inputs, outputs),
        Call::Relu => rule!(y = y => |g, _| y.greater(0.0)?.select(g, 0.0)),
        Call::Softmax(axis) => rule!(y = y => |g, _| {
            let (wide, g) = (y.cast(DType::F32)?, g.cast(DType::F32)?);
            ((&g - (&g * &wide)?.sum(Keep(axis))) * &wide)?.cast(y.dtype())
        }),
        Call::LogSoftmax(axis) => rule!(y = y => |g, _| g - y.exp()? * g.sum(Keep(axis))),
        Call::LogSumExp(_) => rule!(x = x, y = y => |g, _| {
            // A row of nothing but -inf has no weight to share out.
            g * (&x - y.equal(f32::NEG_INFINITY)?.select(0.0, &y))?.exp()
        }),
        Call::SparseCrossEntropy => rule!(x = x, labels = inputs[1] => |g, _| {
            (x.sparse_cross_entropy_slope(&labels)? * g.expand_dims(-1))?.cast(x.dtype())
        }),
        Call::Dropout { rate, noise_shape, random } => {
            rule!(shape = noise_shape, random = random => |g, _| g.dropout_shared(rate, &shape, &mut random.clone()))
        }
        Call::Recomputed(function) | Call::Activation(function) => {
            let (function, inputs) = (function.clone(), Vec::from_iter(inputs.iter().copied().cloned()));
            Rule::Joint(Box::new(move |g, wanted| recompute(&function, &inputs, g, wanted)))
        }
        Call::Custom(rule) => rule.downcast_ref::<CustomRule>()?.bind(inputs, outputs),
        Call::Gelu { .. }
        | Call::Mean { .. }
        | Call::Gather(_)
        | Call::ArgSort { .. }
        | Call::ClampedSlice { .. }
        | Call::BilinearResize
        | Call::Windowed(..)
        | Call::DotProductAttention { .. }
        | Call::BatchNorm { .. }
        | Call::Draw => unreachable!("a tape sees the parts of a summary, and never the summary"),
    })
}

fn elementwise(func: Func, inputs: &[&Tensor], y: &Tensor) -> Option<Rule> {
    let x = inputs[0];
    Some(match func {
        Func::Copy | Func::Add => rule!(=> |g, _| Ok(g.clone())),
        Func::Cast(_) => rule!(dtype = x.dtype() => |g, _| g.cast(dtype)),
        Func::Neg => rule!(=> |g, _| -g),
        Func::Sub => rule!(=> |g, i| if i == 0 { Ok(g.clone()) } else { -g }),
        Func::Mul => rule!(a = x, b = inputs[1] => |g, i| g * [&b, &a][i]),
        Func::Div => rule!(b = inputs[1], y = y => |g, i| if i == 0 { g / &b } else { (-g)? / &b * &y }),
        Func::Rem => {
            rule!(a = x, b = inputs[1] => |g, i| if i == 0 { Ok(g.clone()) } else { (-g)? * a.floor_divide(&b) })
        }
        Func::Min | Func::Max => rule!(a = x, b = inputs[1] => |g, i| {
            // Not by comparing with the result, which is rounded to a half where a constant operand is not.
            let wins = if (func == Func::Max) == (i == 0) { a.greater(&b) } else { a.less(&b) };
            a.equal(&b)?.select(g * 0.5, wins?.select(g, 0.0))
        }),
        Func::Abs => rule!(x = x => |g, _| g * x.sign()),
        Func::Sign | Func::Floor | Func::Ceil | Func::Round => rule!(=> |g, _| Ok(g.zeros_like())),
        Func::Sqrt => rule!(y = y => |g, _| g * 0.5 / &y),
        Func::Rsqrt => rule!(y = y => |g, _| g * -0.5 * &y * &y * &y),
        Func::Exp => rule!(y = y => |g, _| g * &y),
        Func::Expm1 => rule!(x = x => |g, _| g * x.exp()),
        Func::Log => rule!(x = x => |g, _| g / &x),
        Func::Log1p => rule!(x = x => |g, _| g / (&x + 1.0)),
        Func::Sin => rule!(x = x => |g, _| g * x.cos()),
        Func::Cos => rule!(x = x => |g, _| (-g)? * x.sin()),
        Func::Tanh => rule!(y = y => |g, _| g * (1.0 - y.square()?)),
        Func::Sigmoid => rule!(y = y => |g, _| g * (&y * (1.0 - &y))),
        Func::Erf => rule!(x = x => |g, _| g * ((-x.square()?)?.exp()? * FRAC_2_SQRT_PI)),
        // The selects keep 0 × inf out of x⁰ and 0ᵇ.
        Func::Pow => rule!(a = x, b = inputs[1], y = y => |g, i| match i {
            0 => g * &b * a.pow((a.equal(0.0)? & b.equal(0.0))?.select(0.0, &b - 1.0))?,
            _ => g * &y * a.equal(0.0)?.select(1.0, &a)?.log()?,
        }),
        Func::Select => rule!(chosen = x => |g, i| if i == 1 { chosen.select(g, 0.0) } else { chosen.select(0.0, g) }),
        Func::IsNan | Func::IsFinite | Func::Eq | Func::Ne | Func::Lt | Func::Le => return None,
        Func::Xor | Func::ShiftLeft | Func::ShiftRight => return None,
        Func::Not | Func::And | Func::Or | Func::Random | Func::Check | Func::Commit => return None,
    })
}

pub(crate) fn or_zeros<'a>(gradients: &'a [Option<Tensor>], zeros: &'a [Tensor]) -> impl Iterator<Item = &'a Tensor> {
    gradients.iter().zip(zeros).map(|(gradient, zeros)| gradient.as_ref().unwrap_or(zeros))
}

fn inverse(axes: &[usize]) -> Vec<usize> {
    let mut back = vec![0; axes.len()];
    axes.iter().enumerate().for_each(|(to, &from)| back[from] = to);
    back
}

fn unslice(g: &Tensor, zeros: &Tensor, axis: usize, start: usize, step: usize) -> Result<Tensor> {
    let room = zeros.shape()[axis] - start;
    let mut spread = g.clone();
    if step > 1 {
        // Each element is followed by the zeros that the slice stepped over.
        let (mut widths, mut shape) = (vec![(0, 0); g.rank() + 1], g.shape().to_vec());
        (widths[axis + 1].1, shape[axis]) = (step - 1, shape[axis] * step);
        spread = g.expand_dims(axis + 1)?.pad(widths, 0.0)?.reshape(&shape)?.slice(axis, ..shape[axis].min(room))?;
    }
    let end = start + spread.shape()[axis];
    Tensor::concat([zeros.slice(axis, ..start)?, spread, zeros.slice(axis, end..)?], axis)
}

/// `a × b`, laid out as `like` is, so that the gradient of a transposed weight is packed as the weight is.
pub(crate) fn product_like(like: &Tensor, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    if !like.is_transposed() {
        return a.matmul(b);
    }
    b.swap_axes(-1, -2)?.matmul(&a.swap_axes(-1, -2)?)?.swap_axes(-1, -2)
}

/// For each element, the product of the others along `axes`, without dividing by a zero.
fn product_of_others(x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    let is_zero = x.equal(0.0)?;
    let (safe, zeros) = (is_zero.select(1.0, x)?, is_zero.select(x, 0.0)?);
    let others = (safe.prod(Keep(axes))? / &safe)?;
    // With one other zero the product is that zero times the rest, which keeps the second derivative right.
    let (count, zero) = ((is_zero.sum(Keep(axes))? - &is_zero)?, (zeros.sum(Keep(axes))? - &zeros)?);
    count.equal(0)?.select(&others, count.equal(1)?.select(&others * &zero, 0.0))
}

pub(crate) fn recompute(
    function: &Pure,
    inputs: &[Tensor],
    g: &[Option<Tensor>],
    wanted: &[bool],
) -> Result<Vec<Option<Tensor>>> {
    let sources: Vec<_> = inputs.iter().zip(wanted).filter(|&(_, &wanted)| wanted).map(|(x, _)| x.clone()).collect();
    let (outputs, tape) = Tape::record(&sources, || function(inputs))?;
    let mut by_id = tape.backward(outputs.into_iter().zip(g).filter_map(|(y, g)| Some((y.id(), g.clone()?))))?;
    Ok(inputs.iter().map(|x| by_id.remove(&x.id())).collect())
}
