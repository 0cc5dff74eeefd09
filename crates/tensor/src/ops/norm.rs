//! The one normalization that batch, layer, RMS, group and instance norms are all forms of.

use super::operand::float_type;
use crate::record::{Call, composite_many};
use crate::watch::{self, Level};
use crate::{Axes, DType, Keep, Result, Tensor};

impl Tensor {
    /// `(x - mean) / sqrt(variance + epsilon) * scale + shift`, with the mean and the variance along `axes`.
    /// Unless `centered`, the mean is taken to be 0. `scale` and `shift` broadcast to this tensor's shape.
    ///
    /// Returns that, in this tensor's type, then the mean and the variance, in `f32`, with the axes kept.
    /// The variance comes from differences from the mean or from a typical element, so a large mean costs no accuracy.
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
                None if centered && x.is_read_once_for_moments(&axes) => x.moments_in_one_pass(&axes)?,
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

    /// Along the last axes, one kernel makes both passes over a row while it is in the cache. Along others each pass
    /// would read the whole tensor. An exporter needs the form that suits every size.
    fn is_read_once_for_moments(&self, axes: &[usize]) -> bool {
        axes.iter().any(|&axis| axis + axes.len() < self.rank()) && self.size() > 0 && !watch::is_watching(Level::Parts)
    }

    /// The mean and the variance, from the sums of the differences from a pivot and of their squares. Those cancel
    /// only if the pivot is far from the mean, so it is the median of three elements, which no one outlier can move.
    fn moments_in_one_pass(&self, axes: &[usize]) -> Result<[Self; 2]> {
        let sample = |sixths: usize| {
            axes.iter().try_fold(self.clone(), |x, &axis| {
                let at = self.shape()[axis] * sixths / 6;
                x.slice(axis, at..=at)
            })
        };
        let samples = [sample(1)?, sample(3)?, sample(5)?];
        let pivot = |shape: &[usize]| {
            let [a, b, c] = samples.each_ref().map(|x| x.broadcast_to(shape)?.copied()?.cast(DType::F32));
            let (a, b) = (a?, b?);
            a.minimum(&b)?.maximum(a.maximum(&b)?.minimum(c)?)
        };
        // Made once for the elements and once for the results, so that it needs no kernel of its own.
        let differences = (self.cast(DType::F32)? - pivot(self.shape())?)?;
        let (shift, squares) = (differences.mean(Keep(axes))?, differences.square()?.mean(Keep(axes))?);
        Ok([(pivot(shift.shape())? + &shift)?, (squares - shift.square()?)?.maximum(0.0)?])
    }
}
