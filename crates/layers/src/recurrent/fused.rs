//! An LSTM or a GRU with the usual activations goes through its whole sequence in one operation, unless it is large.

use tinsmith_tensor::record::{GatedCell, RecurrentPass};
use tinsmith_tensor::watch::{self, Level};
use tinsmith_tensor::{DType, Result, Tensor};

use super::{Cell, Recurrent, Weights};
use crate::Activation;

impl<C: Cell> Recurrent<C> {
    /// The kernel's cell, if it can take the place of the loop over `projected`. An exporter needs to see the loop.
    pub(super) fn fused_cell(&self, projected: &Tensor) -> Option<GatedCell> {
        let cell = match (C::GATES, self.activation, self.cell.gate_options()) {
            (4, Activation::Tanh, (Activation::Sigmoid, _)) => GatedCell::Lstm,
            (3, Activation::Tanh, (Activation::Sigmoid, true)) => GatedCell::Gru,
            _ => return None,
        };
        let has_steps = projected.size() > 0 && projected.shape()[1] > 1;
        let pays = RecurrentPass::pays(cell, projected.shape()[0], self.units, projected.device());
        (has_steps && pays && !watch::is_watching(Level::Parts)).then_some(cell)
    }

    /// The layer's output, and its last state. In between, the state stays in `f32`.
    #[track_caller]
    pub(super) fn fused_pass(
        &self,
        cell: GatedCell,
        [projected, kernel]: [&Tensor; 2],
        weights: &Weights,
        state: &[Tensor],
        mask: Option<&Tensor>,
    ) -> Result<(Tensor, Vec<Tensor>)> {
        let (wide, dtype, units) = (|x: &Tensor| x.cast(DType::F32), projected.dtype(), self.units);
        let mut sums = wide(projected)?;
        if cell == GatedCell::Gru {
            let given = sums.split_sizes([2 * units, units], 2)?;
            let bias = weights.recurrent_bias.as_ref().map_or_else(|| Ok(sums.zeros_like()), wide)?;
            let bias = bias.split_sizes([2 * units, units], -1)?;
            sums = Tensor::concat([&(&given[0] + &bias[0])?, &bias[1].broadcast_to(given[1].shape())?, &given[1]], 2)?;
        }
        let dropout = weights.products[0].masks()?.as_ref().map(wide).transpose()?;
        let pass = RecurrentPass { cell, reverse: self.go_backwards, mask: mask.cloned(), dropout };
        let [outputs, last] = pass.run([&sums, &wide(kernel)?, &wide(&Tensor::stack(state, 0)?)?])?;
        let state = last.cast(dtype)?.unstack(0)?;

        let mut y = if self.return_sequences { outputs.cast(dtype)? } else { state[0].clone() };
        if let Some(mask) = mask.filter(|_| self.zero_output_for_mask) {
            let last_step = if self.go_backwards { 0 } else { -1 };
            let live = if self.return_sequences { mask.clone() } else { mask.index(1, last_step)? };
            y = live.expand_dims(-1)?.select(&y, 0.0)?;
        }
        Ok((if self.return_sequences && self.go_backwards { y.flip(1)? } else { y }, state))
    }
}
