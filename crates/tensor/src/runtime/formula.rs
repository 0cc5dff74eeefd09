//! Internal: several elementwise operations recorded at once.
//!
//! An optimizer's update is half of the nodes in a small model's step. As a formula it takes one lock, and makes no
//! tensor for a value in between. The queue gets the nodes that tensor arithmetic would give it.

use std::cell::RefCell;
use std::ops::{Add, Div, Mul, Neg, Sub};
use std::panic::Location;

use smallvec::SmallVec;
use tinsmith_graph::func::Func;
use tinsmith_graph::layout::{Layout, same_shape};
use tinsmith_graph::op::Op;

use super::with_queue;
use crate::tensor::Data;
use crate::{DType, Result, Tensor, watch};

/// The most operations in a formula that takes no memory from the heap.
const USUAL_STEPS: usize = 16;

type Steps = SmallVec<[(Func, [Source; 2]); USUAL_STEPS]>;

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Input(u32),
    Step(u32),
    /// An `f32`, by its bits.
    Number(u32),
}

/// A value in a formula.
#[derive(Clone, Copy)]
pub struct Term<'a> {
    source: Source,
    steps: &'a RefCell<Steps>,
}

impl Term<'_> {
    #[inline]
    fn apply(self, func: Func, other: Source) -> Self {
        let mut steps = self.steps.borrow_mut();
        steps.push((func, [self.source, other]));
        Self { source: Source::Step(steps.len() as u32 - 1), ..self }
    }

    /// As [`Tensor::sqrt`].
    #[inline]
    pub fn sqrt(self) -> Self {
        self.apply(Func::Sqrt, self.source)
    }

    /// As [`Tensor::expm1`].
    #[inline]
    pub fn expm1(self) -> Self {
        self.apply(Func::Expm1, self.source)
    }

    /// As [`Tensor::maximum`].
    #[inline]
    pub fn maximum(self, other: Self) -> Self {
        self.apply(Func::Max, other.source)
    }
}

impl Neg for Term<'_> {
    type Output = Self;

    #[inline]
    fn neg(self) -> Self {
        self.apply(Func::Neg, self.source)
    }
}

macro_rules! operators {
    ($($Trait:ident $method:ident),*) => {$(
        impl $Trait for Term<'_> {
            type Output = Self;
            #[inline]
            fn $method(self, right: Self) -> Self {
                self.apply(Func::$Trait, right.source)
            }
        }

        impl $Trait<f64> for Term<'_> {
            type Output = Self;
            #[inline]
            fn $method(self, right: f64) -> Self {
                self.apply(Func::$Trait, Source::Number((right as f32).to_bits()))
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div);

/// The results of some arithmetic on `f32` tensors.
#[inline]
#[track_caller]
pub fn formula<const I: usize, const O: usize>(
    inputs: [&Tensor; I],
    write: impl for<'a> FnOnce([Term<'a>; I]) -> [Term<'a>; O],
) -> Result<[Tensor; O]> {
    let steps = RefCell::default();
    let terms = std::array::from_fn(|index| Term { source: Source::Input(index as u32), steps: &steps });
    let wanted = write(terms).map(|term| term.source);
    let (steps, mut results) = (steps.borrow(), [const { None }; O]);
    match shape_if_plain(&inputs, &steps, &wanted) {
        Some(shape) => at_once(&inputs, &steps, shape, &wanted, &mut results)?,
        None => one_by_one(&inputs, &steps, &wanted, &mut results)?,
    }
    Ok(results.map(|result| result.expect("every result has been made")))
}

/// The inputs' shape, unless something would have to be converted, broadcast, folded, refused or shown to a recorder.
fn shape_if_plain<'a>(inputs: &[&'a Tensor], steps: &Steps, wanted: &[Source]) -> Option<&'a [usize]> {
    let shape = inputs.iter().map(|input| input.shape()).find(|shape| !shape.is_empty()).unwrap_or(&[]);
    let fits = |input: &&Tensor| {
        input.dtype == DType::F32
            && input.device == inputs[0].device
            && (input.rank() == 0 || same_shape(input.shape(), shape))
    };
    let varies = |source: &Source| match *source {
        Source::Input(index) => !matches!(inputs[index as usize].data, Data::Constant(_)),
        Source::Step(_) => true,
        Source::Number(_) => false,
    };
    let is_new = |(at, source): (usize, &Source)| matches!(source, Source::Step(_)) && !wanted[..at].contains(source);
    let is_plain = !watch::watches_calls()
        && !shape.contains(&0)
        && inputs.iter().all(fits)
        && steps.iter().all(|(_, operands)| operands.iter().any(varies))
        && wanted.iter().enumerate().all(is_new);
    is_plain.then_some(shape)
}

#[track_caller]
fn at_once(
    inputs: &[&Tensor],
    steps: &Steps,
    shape: &[usize],
    wanted: &[Source],
    results: &mut [Option<Tensor>],
) -> Result<()> {
    let (device, caller, elements) = (&inputs[0].device, Location::caller(), shape.iter().product());
    let mut ids = SmallVec::<[_; 8]>::from_elem(0, inputs.len());
    with_queue(device, |queue| {
        let mut writer = queue.open(device, inputs, &mut ids)?;
        // The id and the rank of each step's result.
        let mut made = SmallVec::<[(usize, usize); USUAL_STEPS]>::new();
        for (step, (func, operands)) in steps.iter().enumerate() {
            let operands = &operands[..func.arity()];
            let is_wide = operands.iter().any(|source| match *source {
                Source::Input(index) => inputs[index as usize].rank() > 0,
                Source::Step(index) => made[index as usize].1 > 0,
                Source::Number(_) => false,
            });
            let (shape, elements) = if is_wide { (shape, elements) } else { (&[][..], 1) };
            let (mut node, op) = (writer.begin(shape), Op::Map(*func));
            for &source in operands {
                match source {
                    Source::Input(index) => {
                        let input = inputs[index as usize];
                        writer.operand(&mut node, input, &input.layout, ids[index as usize]);
                    }
                    Source::Step(index) => writer.earlier(&mut node, made[index as usize].0, made[index as usize].1),
                    Source::Number(word) => writer.number(word, DType::F32, &[]),
                }
            }
            match wanted.iter().position(|&source| source == Source::Step(step as u32)) {
                Some(place) => {
                    let data = Data::Stored(writer.result(&node, &op, DType::F32, elements));
                    results[place] = Some(Tensor::new(data, Layout::packed(shape), DType::F32, device.clone()));
                }
                None => writer.inner_result(&node, DType::F32, elements),
            }
            made.push((writer.end(node, op, caller), shape.len()));
        }
        writer.close(device, caller)
    })
}

#[cold]
#[track_caller]
fn one_by_one(inputs: &[&Tensor], steps: &Steps, wanted: &[Source], results: &mut [Option<Tensor>]) -> Result<()> {
    let mut made = Vec::<Tensor>::new();
    let find = |made: &[Tensor], source: Source| match source {
        Source::Input(index) => inputs[index as usize].cast(DType::F32),
        Source::Step(index) => Ok(made[index as usize].clone()),
        Source::Number(word) => Ok(inputs[0].constant(word, DType::F32, &[])),
    };
    for &(func, [a, b]) in steps {
        let (a, b) = (find(&made, a)?, find(&made, b)?);
        made.push(match func.arity() {
            1 => Tensor::map(func.name(), func, [&a], DType::F32)?,
            _ => Tensor::map(func.name(), func, [&a, &b], DType::F32)?,
        });
    }
    for (result, &source) in results.iter_mut().zip(wanted) {
        *result = Some(find(&made, source)?);
    }
    Ok(())
}
