//! Symbolic tensors, from which a graph model is made.

use std::borrow::Borrow;
use std::panic::Location;
use std::sync::Arc;
use std::{fmt, ops};

use tinsmith_formats::{Spec, ToValue, Value};
use tinsmith_tensor::DType;

use super::ops::Op;
use super::{Argument, InputLayer, SharedLayer, Signature};
use crate::Layer;

/// What an input or a layer will give, in a [`Functional`](crate::Functional) model that is being written.
///
/// `+`, `-`, `*` and `/` work between symbols and with numbers. Nothing is checked until the model is made, and an
/// error then names the layer and the line that applied it.
#[derive(Clone)]
#[doc(alias = "KerasTensor")]
pub struct Symbol {
    pub(super) call: Arc<Call>,
    pub(super) index: usize,
}

pub(super) struct Call {
    pub layer: SharedLayer,
    pub input: Option<InputLayer>,
    pub sources: Vec<Symbol>,
    pub signature: Signature,
    pub line: &'static Location<'static>,
}

impl Symbol {
    /// An input of floats, for samples of this shape: no batch axis. A size may be [`ANY`](crate::ANY).
    #[track_caller]
    pub fn input(name: impl Into<String>, shape: impl AsRef<[usize]>) -> Self {
        Self::input_of(name, shape, DType::F32)
    }

    /// An input of another type, such as integers for tokens.
    #[track_caller]
    pub fn input_of(name: impl Into<String>, shape: impl AsRef<[usize]>, dtype: DType) -> Self {
        let input = InputLayer { shape: Some(shape.as_ref().to_vec()), dtype: Some(dtype), batch_size: None };
        Self::from_input(SharedLayer::new(input.clone()).named(name), input)
    }

    #[track_caller]
    pub(crate) fn from_input(layer: SharedLayer, input: InputLayer) -> Self {
        let (signature, line) = (Signature::positional([Argument::Tensor(0)]), Location::caller());
        Self { call: Arc::new(Call { layer, input: Some(input), sources: Vec::new(), signature, line }), index: 0 }
    }

    /// What a layer or a model makes of this. To apply one layer in several places, wrap it in a [`SharedLayer`].
    #[must_use]
    #[track_caller]
    pub fn apply(&self, layer: impl Layer + 'static) -> Self {
        Self::join([self], layer)
    }

    /// As [`apply`](Self::apply), with a name for the layer, which is also its name as a model's output.
    #[must_use]
    #[track_caller]
    pub fn apply_named(&self, name: impl Into<String>, layer: impl Layer + 'static) -> Self {
        self.apply(SharedLayer::new(layer).named(name))
    }

    /// What a layer makes of several inputs: those to merge, an attention's query, value and key, or a sequence
    /// and a recurrent layer's first state.
    #[track_caller]
    pub fn join(inputs: impl IntoIterator<Item = impl Borrow<Self>>, layer: impl Layer + 'static) -> Self {
        let sources: Vec<_> = inputs.into_iter().map(|input| input.borrow().clone()).collect();
        let signature = layer.signature(sources.len());
        Self::call(SharedLayer::new(layer), sources, signature)
    }

    #[track_caller]
    pub(crate) fn call(layer: SharedLayer, sources: Vec<Self>, signature: Signature) -> Self {
        Self { call: Arc::new(Call { layer, input: None, sources, signature, line: Location::caller() }), index: 0 }
    }

    /// Another output of the same layer, such as a recurrent layer's state. The first is number 0.
    #[must_use]
    pub fn output(&self, index: usize) -> Self {
        Self { call: self.call.clone(), index }
    }

    #[track_caller]
    fn arithmetic(class: &str, operands: [Operand; 2]) -> Self {
        let mut sources = Vec::new();
        let signature = Signature::positional(operands.map(|operand| match operand {
            Operand::Symbol(symbol) => {
                sources.push(symbol);
                Argument::Tensor(sources.len() - 1)
            }
            Operand::Number(number) => Argument::Value(number.to_value().unwrap_or(Value::Null)),
        }));
        Self::call(SharedLayer::new(Op::binary(Spec::new(format!("keras.src.ops.numpy.{class}")))), sources, signature)
    }
}

/// One side of `+`, `-`, `*` or `/`.
enum Operand {
    Symbol(Symbol),
    Number(f32),
}

/// Each operator, between symbols, references to them and numbers.
macro_rules! operators {
    ($($trait:ident $method:ident $class:literal;)*) => {$(
        operators!(@ $trait $method $class,
            &Symbol as Symbol, &Symbol as Symbol; Symbol as Symbol, &Symbol as Symbol;
            &Symbol as Symbol, Symbol as Symbol; Symbol as Symbol, Symbol as Symbol;
            &Symbol as Symbol, f32 as Number; Symbol as Symbol, f32 as Number;
            f32 as Number, &Symbol as Symbol; f32 as Number, Symbol as Symbol);
    )*};
    (@ $trait:ident $method:ident $class:literal, $($left:ty as $first:ident, $right:ty as $second:ident);*) => {$(
        impl ops::$trait<$right> for $left {
            type Output = Symbol;

            #[track_caller]
            fn $method(self, other: $right) -> Symbol {
                Symbol::arithmetic($class, [Operand::$first(self.to_owned()), Operand::$second(other.to_owned())])
            }
        }
    )*};
}

operators! {
    Add add "Add";
    Sub sub "Subtract";
    Mul mul "Multiply";
    Div div "TrueDivide";
}

/// Drops the chain of calls in a loop, since recursion would overflow the stack in a deep model.
impl Drop for Call {
    fn drop(&mut self) {
        let mut pending = std::mem::take(&mut self.sources);
        while let Some(source) = pending.pop() {
            if let Some(mut call) = Arc::into_inner(source.call) {
                pending.append(&mut call.sources);
            }
        }
    }
}

impl fmt::Debug for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Symbol").field("layer", &self.call.layer).field("output", &self.index).finish()
    }
}
