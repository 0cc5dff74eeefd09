//! The one way to reach a model's parameters, which serves gradients, optimizers, saving and moving.

use std::fmt::{Display, Write};
use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::{Device, Param, Result};

/// Anything that holds parameters. [`impl_module!`](crate::impl_module) writes it for a struct.
pub trait Module {
    /// Shows the visitor each field that holds parameters, always in the same order.
    fn visit(&self, visitor: &mut Visitor);

    /// Every weight and piece of state, in order. A tied weight appears once.
    fn params(&self) -> Vec<Param> {
        let mut visitor = Visitor::new(None);
        self.visit(&mut visitor);
        visitor.params
    }

    /// As [`params`](Self::params), each with its path, such as `encoder/0/kernel`.
    fn named_params(&self) -> Vec<(String, Param)> {
        let mut visitor = Visitor::new(Some(String::new()));
        self.visit(&mut visitor);
        visitor.paths.into_iter().zip(visitor.params).collect()
    }

    /// Freezes or thaws every weight.
    fn set_trainable(&self, trainable: bool) {
        self.params().iter().for_each(|param| param.set_trainable(trainable));
    }

    /// Moves every parameter to a device.
    #[track_caller]
    fn move_to(&self, device: &Device) -> Result<()> {
        for param in self.params() {
            param.move_to(device)?;
        }
        Ok(())
    }
}

/// Collects a module's parameters.
#[derive(Debug)]
pub struct Visitor {
    params: Vec<Param>,
    seen: FxHashSet<Param>,
    /// `None` when paths are not wanted, as at every training step.
    path: Option<String>,
    paths: Vec<String>,
}

impl Visitor {
    fn new(path: Option<String>) -> Self {
        // Every training step visits its model, and growing from nothing would be most of the cost.
        const FEW: usize = 14;
        let seen = FxHashSet::with_capacity_and_hasher(FEW, Default::default());
        Self { params: Vec::with_capacity(FEW), seen, path, paths: Vec::new() }
    }

    /// Visits a parameter or a nested module, under a name.
    pub fn field(&mut self, name: impl Display, module: &(impl Module + ?Sized)) {
        let Some(path) = &mut self.path else { return module.visit(self) };
        let parent = path.clone();
        let separator = if parent.is_empty() { "" } else { "/" };
        // Writing to a string cannot fail.
        _ = write!(path, "{separator}{name}");
        module.visit(self);
        self.path = Some(parent);
    }
}

/// Implements [`Module`] for a struct, given the fields that hold parameters. For a struct with type parameters, write
/// [`Module::visit`] yourself, with a [`Visitor::field`] for each.
///
/// ```
/// use tinsmith_tensor::{Module, Param, Tensor, impl_module};
///
/// struct Line { slope: Param, offset: Param }
/// impl_module!(Line { slope, offset });
///
/// let line = Line { slope: Param::new(Tensor::ones([1])?)?, offset: Param::new(Tensor::zeros([1])?)? };
/// assert_eq!(line.named_params()[1].0, "offset");
/// # Ok::<(), tinsmith_tensor::Error>(())
/// ```
#[macro_export]
macro_rules! impl_module {
    ($module:ty { $($field:tt),* $(,)? }) => {
        impl $crate::Module for $module {
            fn visit(&self, _visitor: &mut $crate::Visitor) {
                $(_visitor.field(stringify!($field), &self.$field);)*
            }
        }
    };
}

impl Module for Param {
    fn visit(&self, visitor: &mut Visitor) {
        if visitor.seen.insert(self.clone()) {
            visitor.params.push(self.clone());
            visitor.paths.extend(visitor.path.clone());
        }
    }
}

impl<M: Module> Module for Option<M> {
    fn visit(&self, visitor: &mut Visitor) {
        self.iter().for_each(|module| module.visit(visitor));
    }
}

impl<M: Module> Module for [M] {
    fn visit(&self, visitor: &mut Visitor) {
        self.iter().enumerate().for_each(|(index, module)| visitor.field(index, module));
    }
}

impl<M: Module, const N: usize> Module for [M; N] {
    fn visit(&self, visitor: &mut Visitor) {
        self.as_slice().visit(visitor);
    }
}

impl<M: Module> Module for Vec<M> {
    fn visit(&self, visitor: &mut Visitor) {
        self.as_slice().visit(visitor);
    }
}

impl<A: Module, B: Module> Module for (A, B) {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.field(0, &self.0);
        visitor.field(1, &self.1);
    }
}

macro_rules! pointers {
    ($($pointer:ty),*) => {$(
        impl<M: Module + ?Sized> Module for $pointer {
            fn visit(&self, visitor: &mut Visitor) {
                (**self).visit(visitor);
            }
        }
    )*};
}
pointers!(&M, &mut M, Box<M>, Arc<M>);
