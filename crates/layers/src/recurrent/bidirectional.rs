//! A recurrent layer in both directions.

use tinsmith_formats::{Config, Configured, Spec, name_of};
use tinsmith_tensor::{Error, ErrorKind, Module, Param, Result, Tensor, Visitor, watch};

use super::{Cell, Recurrent};
use crate::options::{options, require};
use crate::spec::read_inner;
use crate::spec::windows::take_choice;
use crate::{Context, Layer, Masked, Setup};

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

const MERGE_MODES: &[(&str, MergeMode)] =
    &[("concat", MergeMode::Concat), ("sum", MergeMode::Sum), ("mul", MergeMode::Mul), ("ave", MergeMode::Ave)];

/// Runs one recurrent layer forwards and another backwards, and joins their outputs step for step.
/// Masked steps of a returned sequence are zeros.
///
/// ```
/// use tinsmith_layers::{Bidirectional, LSTM};
///
/// let both_ways: Bidirectional<LSTM> = Bidirectional::new(LSTM::new(16));
/// ```
#[derive(Clone, Debug)]
pub struct Bidirectional<L> {
    forward_layer: L,
    backward_layer: L,
    merge_mode: MergeMode,
}

impl<C: Cell> Bidirectional<Recurrent<C>> {
    /// This layer, and one with the same options and weights of its own that goes backwards.
    pub fn new(layer: Recurrent<C>) -> Self {
        let forward_layer = Recurrent { zero_output_for_mask: layer.return_sequences, ..layer };
        let unbuilt =
            Recurrent { kernel: None, recurrent_kernel: None, bias: None, states: Vec::new(), ..forward_layer.clone() };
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
        let _line = watch::at_caller();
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

impl<C> Module for Bidirectional<Recurrent<C>> {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.field("forward_layer", &self.forward_layer);
        visitor.field("backward_layer", &self.backward_layer);
    }
}

pub(super) fn read<C: Cell + 'static>(forward: &Spec, config: &mut Config<'_>) -> Result<Box<dyn Layer>>
where
    Recurrent<C>: Configured,
{
    let is_trainable = config.peek("trainable").is_none_or(|trainable| trainable != false);
    let mut layer = Bidirectional::<Recurrent<C>>::new(read_inner(forward, is_trainable)?);
    match config.optional::<Spec>("backward_layer")? {
        Some(backward) if backward.class_name() != forward.class_name() => {
            return Err(config.error("backward_layer", "it must be of the same class as the forward layer").into());
        }
        Some(backward) => layer = layer.backward_layer(read_inner(&backward, is_trainable)?),
        None => layer.backward_layer.go_backwards = !layer.forward_layer.go_backwards,
    }
    Ok(Box::new(layer.merge_mode(take_choice(config, "merge_mode", MERGE_MODES)?)))
}

impl<C: Cell> Layer for Bidirectional<Recurrent<C>> {
    super::spec::impl_initial_state!(forward_layer);

    fn spec(&self) -> Result<Spec> {
        let spec =
            Spec::new("keras.layers.Bidirectional").with("merge_mode", &name_of(MERGE_MODES, &self.merge_mode)?)?;
        Ok(spec.with("layer", &self.forward_layer.spec()?)?.with("backward_layer", &self.backward_layer.spec()?)?)
    }

    fn variables(&self) -> Vec<(String, Param)> {
        let ahead = self.forward_layer.variables_in("forward_layer/cell");
        [ahead, self.backward_layer.variables_in("backward_layer/cell")].concat()
    }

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
        let _line = watch::at_caller();
        Ok(self.forward_from(x, &[], context)?.0)
    }
}
