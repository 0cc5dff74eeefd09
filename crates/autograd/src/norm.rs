//! The gradient of a normalization, in closed form: two sums over the input, and one pass that uses them.

use tinsmith_tensor::record::{Call, Pure};
use tinsmith_tensor::{DType, Keep, Result, Tensor};

use crate::rules::recompute;

/// One that follows a norm. Its input is not kept, since each pass of the norm's gradient can make that from `x`.
pub(crate) enum Activation {
    Relu,
    Other(Pure),
}

impl Activation {
    pub fn of(call: Call<'_>) -> Option<Self> {
        match call {
            Call::Relu => Some(Self::Relu),
            Call::Activation(function) => Some(Self::Other(function.clone())),
            _ => None,
        }
    }

    /// The gradient of its input.
    pub fn backward(&self, input: Tensor, g: &Tensor) -> Result<Tensor> {
        let Self::Other(function) = self else { return input.greater(0.0)?.select(g, 0.0) };
        Ok(recompute(function, &[input], &[Some(g.clone())], &[true])?.swap_remove(0).unwrap_or_else(|| g.zeros_like()))
    }
}

/// What the forward pass leaves. The mean and variance are its results too, so higher orders flow through them.
pub(crate) struct Norm {
    pub x: Tensor,
    pub scale: Tensor,
    pub shift: Tensor,
    pub mean: Tensor,
    pub variance: Tensor,
    pub axes: Vec<usize>,
    pub epsilon: f32,
    pub centered: bool,
    /// The result's.
    pub dtype: DType,
}

impl Norm {
    /// Whether scale and shift are the same along the axes, as in a batch norm. Their gradients are then the two sums.
    pub fn is_level(&self) -> bool {
        [&self.scale, &self.shift].iter().all(|factor| {
            let skipped = self.x.rank() - factor.rank();
            self.axes.iter().all(|&axis| axis < skipped || factor.shape()[axis - skipped] == 1)
        })
    }

    /// The result, made again by whichever kernel reads it.
    pub fn result(&self) -> Result<Tensor> {
        self.result_from(&(self.variance.broadcast_to(self.x.shape())? + self.epsilon)?.rsqrt()?)
    }

    fn result_from(&self, rstd: &Tensor) -> Result<Tensor> {
        ((self.x.cast(DType::F32)? - &self.mean) * rstd * &self.scale + &self.shift)?.cast(self.dtype)
    }

    /// From the gradients of `[y, mean, variance]` to those of `[x, scale, shift]`. With an `activation`, the norm is
    /// level, and the first gradient is that of the activation's result.
    pub fn backward(
        &self,
        gradients: [Option<&Tensor>; 3],
        activation: Option<&Activation>,
        wanted: &[bool],
    ) -> Result<Vec<Option<Tensor>>> {
        let Self { x, scale, mean, variance, axes, .. } = self;
        let count = axes.iter().map(|&axis| x.shape()[axis]).product::<usize>() as f32;
        let rstd = (variance + self.epsilon)?.rsqrt()?;
        // These are written again at each use: a value with two readers would be stored, and they are cheap.
        let given = gradients[0].cloned().unwrap_or_else(|| x.zeros_like());
        let through = |result: &dyn Fn() -> Result<Tensor>| match activation {
            Some(activation) => activation.backward(result()?, &given)?.cast(DType::F32),
            None => given.cast(DType::F32),
        };
        let g = || through(&|| self.result_from(&rstd));
        let normal = || (x.cast(DType::F32)? - mean) * &rstd;
        let along = |values: Result<Tensor>| values?.sum(Keep(&axes[..]));

        let (plain, weighted, for_scale, for_shift);
        if self.is_level() {
            // `rstd` is made by the kernel of these sums, so their terms must do without it to share that kernel.
            let g = through(&|| self.result())?;
            let (sum, moment) = (along(Ok(g.clone()))?, (along(g * (x.cast(DType::F32)? - mean))? * &rstd)?);
            (plain, weighted) = ((&sum * scale)?, (&moment * scale)?);
            (for_scale, for_shift) = (moment, sum);
        } else {
            (plain, weighted) = (along(g()? * scale)?, along(g()? * scale * normal()?)?);
            (for_scale, for_shift) = ((g()? * normal())?, g()?);
        }

        let mut slope = ((&weighted * &rstd)? * (-1.0 / count))?;
        if let Some(for_variance) = gradients[2] {
            slope = (slope + for_variance * (2.0 / count) / &rstd)?;
        }
        let mut for_x = ((g()? * scale * &rstd)? + normal()? * slope)?;
        if self.centered {
            let mut level = ((-plain)? * &rstd)?;
            if let Some(for_mean) = gradients[1] {
                level = (level + for_mean)?;
            }
            for_x = (for_x + level / count)?;
        }
        let all = [for_x.cast(x.dtype())?, for_scale, for_shift];
        Ok(all.into_iter().zip(wanted).map(|(gradient, &wanted)| wanted.then_some(gradient)).collect())
    }
}
