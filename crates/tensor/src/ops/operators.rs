//! `+ - * / %` on numbers and `& | !` on bools. `/` gives floats, and `%` has the divisor's sign, as in NumPy.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Rem, Sub};

use tinsmith_graph::func::Func;

use super::operand::{Operand, Sealed, float_type, number_type};
use crate::{DType, Result, Tensor};

#[track_caller]
fn logical<const N: usize>(name: &str, func: Func, operands: [&Tensor; N]) -> Result<Tensor> {
    match operands.iter().find(|operand| operand.dtype != DType::Bool) {
        Some(operand) => Err(operand.mistyped(name, "bools")),
        None => Tensor::map(name, func, operands, DType::Bool),
    }
}

macro_rules! operators {
    ($($Trait:ident $method:ident: |$pair:ident| $body:expr;)*) => {$(
        impl<R: Operand> $Trait<R> for &Tensor {
            type Output = Result<Tensor>;
            #[track_caller]
            fn $method(self, right: R) -> Result<Tensor> {
                let right = right.beside(self)?;
                let $pair = [self, &*right];
                $body
            }
        }

        impl<R: Operand> $Trait<R> for Tensor {
            type Output = Result<Tensor>;
            #[track_caller]
            fn $method(self, right: R) -> Result<Tensor> {
                $Trait::$method(&self, right)
            }
        }

        operators!(@left $Trait $method: Result<Tensor>, f32);
    )*};
    (@left $Trait:ident $method:ident: $($left:ty),*) => {$(
        impl $Trait<&Tensor> for $left {
            type Output = Result<Tensor>;
            #[track_caller]
            fn $method(self, right: &Tensor) -> Result<Tensor> {
                $Trait::$method(&*self.beside(right)?, right)
            }
        }

        impl $Trait<Tensor> for $left {
            type Output = Result<Tensor>;
            #[track_caller]
            fn $method(self, right: Tensor) -> Result<Tensor> {
                $Trait::$method(self, &right)
            }
        }
    )*};
}

operators! {
    Add add: |pair| Tensor::binary("add", Func::Add, number_type, pair);
    Sub sub: |pair| Tensor::binary("subtract", Func::Sub, number_type, pair);
    Mul mul: |pair| Tensor::binary("multiply", Func::Mul, number_type, pair);
    Div div: |pair| Tensor::binary("divide", Func::Div, float_type, pair);
    Rem rem: |pair| Tensor::binary("remainder", Func::Rem, number_type, pair);
    BitAnd bitand: |pair| logical("and", Func::And, pair);
    BitOr bitor: |pair| logical("or", Func::Or, pair);
}

macro_rules! prefixes {
    ($($operand:ty),*) => {$(
        impl Neg for $operand {
            type Output = Result<Tensor>;
            #[track_caller]
            fn neg(self) -> Result<Tensor> {
                self.unary("negate", Func::Neg, number_type)
            }
        }

        impl Not for $operand {
            type Output = Result<Tensor>;
            #[track_caller]
            fn not(self) -> Result<Tensor> {
                logical("not", Func::Not, [&self])
            }
        }
    )*};
}
prefixes!(Tensor, &Tensor);
