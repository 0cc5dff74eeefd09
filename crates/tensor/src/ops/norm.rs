//! The one normalization that batch, layer, RMS, group and instance norms are all forms of.

use super::operand::float_type;
use crate::record::{Call, composite_many};
use crate::{Axes, DType, Keep, Result, Tensor};

impl Tensor {
    /// `(x - mean) / sqrt(variance + epsilon) * scale + shift`, with the mean and the variance along `axes`.
    /// Unless `centered`, the mean is taken to be 0. `scale` and `shift` broadcast to this tensor's shape.
    ///
    /// Returns that, in this tensor's type, then the mean and the variance, in `f32`, with the axes kept.
    /// The variance is of the differences from the mean, so a large mean costs no accuracy.
    #[doc(hidden)]
    #[track_caller]
    pub fn normalized(
        &self,
        axes: impl Axes,
        scale: &Self,
        shift: &Self,
        epsilon: f32,
        centered: bool,
    ) -> Result<[Self; 3]> {
        self.normalized_by(None, axes, [scale, shift], epsilon, centered, float_type(self.dtype))
    }

    /// Internal: as [`normalized`](Self::normalized), with a result of `dtype`. If the `moments` that it would return
    /// have been computed already, it takes those, and gradients still flow through them.
    #[doc(hidden)]
    #[track_caller]
    pub fn normalized_by(
        &self,
        moments: Option<[&Self; 2]>,
        axes: impl Axes,
        [scale, shift]: [&Self; 2],
        epsilon: f32,
        centered: bool,
        dtype: DType,
    ) -> Result<[Self; 3]> {
        let (axes, _) = self.axes("norm", axes)?;
        for factor in [scale, shift] {
            self.same_device("norm", factor)?;
            if factor.stop_gradient().broadcast_to(self.shape()).is_err() {
                return Err(self.misfit("norm", format!("its scale or shift, {:?}, does not fit it", factor.shape())));
            }
        }
        let inputs = [&self.cast(float_type(self.dtype))?, &scale.cast(DType::F32)?, &shift.cast(DType::F32)?];
        let [x, scale, shift] = inputs;
        let outputs = composite_many(Call::Norm { axes: &axes, epsilon, centered }, &inputs, || {
            // Written again at each use: a value with two readers would be stored, and these are cheap.
            let wide = || x.cast(DType::F32);
            let [mean, variance] = match moments {
                Some(moments) => moments.map(Self::clone),
                None => {
                    let mean = if centered { wide()?.mean(Keep(&axes[..]))? } else { x.constant(0, DType::F32, &[]) };
                    let variance = (wide()? - &mean)?.square()?.mean(Keep(&axes[..]))?;
                    [mean, variance]
                }
            };
            let y = ((wide()? - &mean) * (&variance + epsilon)?.rsqrt()? * scale + shift)?;
            Ok(vec![y.cast(dtype)?, mean.broadcast_to(variance.shape())?, variance])
        })?;
        Ok(std::array::from_fn(|index| outputs[index].clone()))
    }
}
