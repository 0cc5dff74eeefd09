//! A recurrent layer in both directions.

use tinsmith_tensor::{Error, ErrorKind, Module, Result, Tensor, Visitor};

use super::{Cell, Recurrent};
use crate::options::{options, require};
use crate::{Context, Layer, Setup};

/// How [`Bidirectional`] joins its two outputs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum MergeMode {
    /// Side by side along the last axis, forward first.
    #[default]
    Concat,
    /// Their sum.
    Sum,
    /// Their product.
    Mul,
    /// Their mean.
    Ave,
}

/// Runs one recurrent layer forwards and another backwards, and joins their outputs step for step.
/// Masked steps of a returned sequence are zeros.
#[derive(Clone, Debug)]
pub struct Bidirectional<C> {
    forward_layer: Recurrent<C>,
    backward_layer: Recurrent<C>,
    merge_mode: MergeMode,
}

impl<C: Cell> Bidirectional<C> {
    /// This layer, and one with the same options and weights of its own that goes backwards.
    pub fn new(layer: Recurrent<C>) -> Self {
        let forward_layer = Recurrent { zero_output_for_mask: layer.return_sequences, ..layer };
        let unbuilt = Recurrent { kernel: None, recurrent_kernel: None, bias: None, ..forward_layer.clone() };
        Self { forward_layer, backward_layer: unbuilt.go_backwards(true), merge_mode: MergeMode::Concat }
    }

    /// Another layer for the way back, which must have `go_backwards` on.
    #[must_use]
    pub fn backward_layer(self, layer: Recurrent<C>) -> Self {
        Self { backward_layer: Recurrent { zero_output_for_mask: layer.return_sequences, ..layer }, ..self }
    }

    options! {
        /// How to join the outputs. By default, side by side.
        merge_mode: MergeMode => merge_mode;
    }

    /// As [`Recurrent::forward_from`]. A state is the forward layer's and then the backward layer's.
    #[track_caller]
    pub fn forward_from(&self, x: &Tensor, state: &[Tensor], context: &mut Context) -> Result<(Tensor, Vec<Tensor>)> {
        if !state.is_empty() && state.len() != 2 * C::STATES {
            let reason = format!("it must be {} tensors for each direction, not {} in all", C::STATES, state.len());
            return Err(Error::new(ErrorKind::Shape, "state", reason));
        }
        let (first, second) = state.split_at(state.len() / 2);
        let (ahead, first) = self.forward_layer.forward_from(x, first, context)?;
        let (back, second) = self.backward_layer.forward_from(x, second, context)?;
        let back = if self.backward_layer.return_sequences { back.flip(1)? } else { back };
        let merged = match self.merge_mode {
            MergeMode::Concat => Tensor::concat([&ahead, &back], -1),
            MergeMode::Sum => &ahead + back,
            MergeMode::Mul => &ahead * back,
            MergeMode::Ave => (&ahead + back)? * 0.5,
        };
        Ok((merged?.with_mask(ahead.mask()), [first, second].concat()))
    }
}

impl<C> Module for Bidirectional<C> {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.field("forward_layer", &self.forward_layer);
        visitor.field("backward_layer", &self.backward_layer);
    }
}

impl<C: Cell> Layer for Bidirectional<C> {
    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        let (ahead, back) = (&mut self.forward_layer, &mut self.backward_layer);
        require(ahead.go_backwards != back.go_backwards, "go_backwards", "must differ between the two layers")?;
        require(
            ahead.return_sequences == back.return_sequences,
            "return_sequences",
            "must be the same in both layers",
        )?;
        let fits = self.merge_mode == MergeMode::Concat || ahead.units == back.units;
        require(fits, "merge_mode", "only Concat joins layers with different units")?;
        ahead.set_up(setup)?;
        back.set_up(setup)
    }

    #[track_caller]
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        Ok(self.forward_from(x, &[], context)?.0)
    }
}
