//! What passes from differentiation to an optimizer.

use crate::{Param, Tensor};

/// Parameters, each with its gradient, in the model's order.
#[derive(Clone, Debug, Default)]
pub struct Gradients(Vec<(Param, Tensor)>);

impl Gradients {
    /// One parameter's gradient, if it has one.
    pub fn get(&self, param: &Param) -> Option<&Tensor> {
        self.iter().find(|(other, _)| *other == param).map(|(_, gradient)| gradient)
    }

    /// Each parameter and its gradient.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Param, &Tensor)> {
        self.0.iter().map(|(param, gradient)| (param, gradient))
    }
}

impl FromIterator<(Param, Tensor)> for Gradients {
    fn from_iter<I: IntoIterator<Item = (Param, Tensor)>>(pairs: I) -> Self {
        Self(pairs.into_iter().collect())
    }
}
