//! Loops for the short chains of arithmetic that optimizers and gradients are full of.
//!
//! One loop keeps the values in between in registers, and lets a division hide the wait for memory. Each operation
//! is rounded as it would be by itself, so an idiom changes no bits.

use std::marker::PhantomData;
use std::ops::{Add, Div, Mul, Sub};
use std::sync::LazyLock;

use tinsmith_graph::func::Func;

use super::lanes::{Block, LANES};
use super::{Routine, Simd, Target};

/// The most operands that an idiom has.
pub(crate) const MAX_OPERANDS: usize = 5;

/// As [`Apply`](super::lanes::Apply), with more operands.
pub(crate) struct Chain {
    pub out: *mut u32,
    pub operands: [Block; MAX_OPERANDS],
    pub len: usize,
}

pub(crate) struct Idiom {
    pub pattern: Pattern,
    pub pick: fn(Simd) -> unsafe fn(&Chain),
}

/// An expression of floats.
#[derive(Clone, Copy)]
pub(crate) enum Pattern {
    Operand(usize),
    Apply(Func, &'static [Pattern]),
}

impl Pattern {
    fn sqrt(self) -> Self {
        Self::Apply(Func::Sqrt, Vec::leak(vec![self]))
    }
}

macro_rules! operators {
    ($($Trait:ident $method:ident),*) => {$(
        impl $Trait for Pattern {
            type Output = Self;
            fn $method(self, right: Self) -> Self {
                Self::Apply(Func::$Trait, Vec::leak(vec![self, right]))
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div);

trait Expression {
    fn at(operands: [f32; MAX_OPERANDS]) -> f32;
}

/// Makes both the pattern and the loop from one expression.
macro_rules! idiom {
    (|$($name:ident),+| $body:expr) => {{
        struct E;
        impl Expression for E {
            #[inline(always)]
            fn at([$($name),+, ..]: [f32; MAX_OPERANDS]) -> f32 {
                $body
            }
        }
        let [$($name),+, ..]: [_; MAX_OPERANDS] = std::array::from_fn(Pattern::Operand);
        Idiom { pattern: $body, pick: Simd::pick::<Each<E>> }
    }};
}

/// Each comes before any that is a part of it.
pub(crate) static IDIOMS: LazyLock<Vec<Idiom>> = LazyLock::new(|| {
    vec![
        idiom!(|weight, mean, rate, square, epsilon| weight - mean * rate / (square.sqrt() + epsilon)),
        idiom!(|mean, x, share| mean + (x * x - mean) * share),
        idiom!(|mean, x, share| mean + (x - mean) * share),
        idiom!(|gradient, y, one| gradient * (y * (one - y))),
        idiom!(|gradient, y, one| gradient * (one - y * y)),
        idiom!(|a, b, c| a * b + c),
        idiom!(|a, b, c| a - b * c),
    ]
});

struct Each<E>(PhantomData<E>);

impl<E: Expression> Routine for Each<E> {
    type Args = Chain;

    #[inline(always)]
    unsafe fn run<T: Target>(&Chain { mut out, operands: [mut a, mut b, mut c, mut d, mut e], len }: &Chain) {
        for _ in 0..len.div_ceil(LANES) {
            // SAFETY: every block has whole groups of lanes.
            unsafe {
                let [v, w, x, y, z]: [[f32; LANES]; MAX_OPERANDS] =
                    [*a.start.cast(), *b.start.cast(), *c.start.cast(), *d.start.cast(), *e.start.cast()];
                let mut results = [0.0; LANES];
                for lane in 0..LANES {
                    results[lane] = E::at([v[lane], w[lane], x[lane], y[lane], z[lane]]);
                }
                *out.cast() = results;
                (a.start, b.start, c.start) = (a.start.add(a.step), b.start.add(b.step), c.start.add(c.step));
                (d.start, e.start, out) = (d.start.add(d.step), e.start.add(e.step), out.add(LANES));
            }
        }
    }
}
