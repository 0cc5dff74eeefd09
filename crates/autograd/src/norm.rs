//! The gradient of a normalization, in closed form: two sums over the input, and one pass that uses them.

use tinsmith_tensor::{DType, Keep, Result, Tensor};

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
}

impl Norm {
    /// From the gradients of `[y, mean, variance]` to those of `[x, scale, shift]`.
    pub fn backward(&self, gradients: &[Option<Tensor>], wanted: &[bool]) -> Result<Vec<Option<Tensor>>> {
        let Self { x, scale, shift, mean, variance, axes, .. } = self;
        let count = axes.iter().map(|&axis| x.shape()[axis]).product::<usize>() as f32;
        let rstd = (variance + self.epsilon)?.rsqrt()?;
        // These are written again at each use: a value with two readers would be stored, and they are cheap.
        let g = || gradients[0].clone().unwrap_or_else(|| x.zeros_like()).cast(DType::F32);
        let normal = || (x.cast(DType::F32)? - mean) * &rstd;
        let along = |values: Result<Tensor>| values?.sum(Keep(&axes[..]));

        // Where scale and shift are the same along the axes, as in a batch norm, their gradients are the same two sums.
        let is_level = |factor: &Tensor| {
            let skipped = x.rank() - factor.rank();
            axes.iter().all(|&axis| axis < skipped || factor.shape()[axis - skipped] == 1)
        };
        let (plain, weighted, for_scale, for_shift);
        if is_level(scale) && is_level(shift) {
            let (sum, moment) = (along(g())?, along(g()? * normal())?);
            (plain, weighted) = ((&sum * scale)?, (&moment * scale)?);
            (for_scale, for_shift) = (moment, sum);
        } else {
            (plain, weighted) = (along(g()? * scale)?, along(g()? * scale * normal()?)?);
            (for_scale, for_shift) = ((g()? * normal())?, g()?);
        }

        let mut slope = ((&weighted * &rstd)? * (-1.0 / count))?;
        if let Some(for_variance) = &gradients[2] {
            slope = (slope + for_variance * (2.0 / count) / &rstd)?;
        }
        let mut for_x = ((g()? * scale * &rstd)? + normal()? * slope)?;
        if self.centered {
            let mut level = ((-plain)? * &rstd)?;
            if let Some(for_mean) = &gradients[1] {
                level = (level + for_mean)?;
            }
            for_x = (for_x + level / count)?;
        }
        let all = [for_x.cast(x.dtype())?, for_scale, for_shift];
        Ok(all.into_iter().zip(wanted).map(|(gradient, &wanted)| wanted.then_some(gradient)).collect())
    }
}
