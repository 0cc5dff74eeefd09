//! The softmax layer.

use tinsmith_formats::configured;
use tinsmith_tensor::{DType, Keep, Result, Tensor, impl_module};

use crate::spec::impl_spec;
use crate::{Activation, Context, Layer, Masked};

/// Keras's `Softmax` layer: as [`Activation::Softmax`], along any axes. What the input's mask hides gets zeros.
#[derive(Clone, Debug)]
#[doc(alias = "Softmax")]
pub struct SoftmaxAlong {
    axes: Vec<isize>,
}

impl_module!(SoftmaxAlong {});

impl SoftmaxAlong {
    /// A layer whose outputs sum to 1 along these axes together, where the batch axis is 0.
    pub fn new(axes: impl Into<Vec<isize>>) -> Self {
        Self { axes: axes.into() }
    }
}

configured! {
    SoftmaxAlong as "keras.layers.Softmax", from Self::new([-1]);
    optional { axis: axes }
}

impl Layer for SoftmaxAlong {
    impl_spec!();

    #[track_caller]
    fn forward(&self, x: &Tensor, _: &mut Context) -> Result<Tensor> {
        let softmax = |x: &Tensor| match self.axes[..] {
            [axis] if axis == -1 || axis == x.rank() as isize - 1 => Activation::Softmax.apply(x),
            _ => {
                let x = x.cast(DType::F32)?;
                (&x - x.logsumexp(Keep(&self.axes[..])))?.exp()
            }
        };
        let Some(mask) = x.mask() else { return softmax(x) };
        let is_of_steps = x.shape().split_last().is_some_and(|(_, steps)| steps == mask.shape());
        let seen = if is_of_steps { mask.expand_dims(-1)? } else { mask.broadcast_to(x.shape())? };
        let y = softmax(&seen.select(x.cast(DType::F32)?, -1e9)?)?;
        Ok(seen.select(y, 0.0)?.with_mask(is_of_steps.then_some(mask)))
    }

    fn kind(&self) -> String {
        "softmax".into()
    }
}
