//! Scaling that learns nothing in training.

use tinsmith_formats::configured;
use tinsmith_tensor::{DType, Keep, Param, Result, Tensor, impl_module, watch};

use super::adapt::{Moments, assign};
use super::resolve;
use crate::layer::built;
use crate::numbers::Numbers;
use crate::options::{options, require, sample_shape};
use crate::spec::impl_spec;
use crate::{Context, Initializer, Layer, Masked, Setup};

/// `x × scale + offset`, such as `Rescaling::new(1.0 / 255.0)` for pixels.
#[derive(Clone, Debug)]
pub struct Rescaling {
    scale: Numbers,
    offset: Numbers,
}

impl_module!(Rescaling {});

impl Rescaling {
    /// A layer that multiplies by this.
    pub fn new(scale: f32) -> Self {
        Self { scale: scale.into(), offset: 0.0.into() }
    }

    /// A layer with a scale and an offset for each position along the last axis.
    pub fn per_channel(scales: impl Into<Vec<f32>>, offsets: impl Into<Vec<f32>>) -> Self {
        Self { scale: scales.into().into(), offset: offsets.into().into() }
    }

    options! {
        /// What to add. By default, 0.
        offset: f32 => offset;
    }
}

configured! {
    Rescaling as "keras.layers.Rescaling", from Self::new(1.0);
    required { scale }
    optional { offset }
}

impl Layer for Rescaling {
    impl_spec!();

    #[track_caller]
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        let _line = watch::at_caller();
        let y = (x.cast(DType::F32)? * self.scale.beside(x)? + self.offset.beside(x)?)?;
        Ok(context.cast(&y)?.with_mask(x.mask()))
    }
}

/// Gives each feature a mean of 0 and a variance of 1, by statistics that it is given or has [adapted](Self::adapt) to.
///
/// ```
/// use tinsmith_layers::tensor::Tensor;
/// use tinsmith_layers::{Context, Layer, Normalization};
///
/// let x = Tensor::from_vec(vec![1.0, 10.0, 3.0, 30.0], [2, 2])?;
/// let layer = Normalization::new().adapt([Ok(x.clone())])?;
/// assert_eq!(layer.forward(&x, &mut Context::inference())?.to_vec::<f32>()?, [-1.0, -1.0, 1.0, 1.0]);
/// # Ok::<(), tinsmith_layers::tensor::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Normalization {
    axes: Option<Vec<isize>>,
    invert: bool,
    given_mean: Option<Numbers>,
    given_variance: Option<Numbers>,
    mean: Option<Param>,
    variance: Option<Param>,
    /// Keras saves it, and leaves it at 0.
    count: Option<Param>,
}

impl_module!(Normalization { mean, variance, count });

impl Default for Normalization {
    fn default() -> Self {
        let (given_mean, given_variance, mean, variance, count) = Default::default();
        Self { axes: Some(vec![-1]), invert: false, given_mean, given_variance, mean, variance, count }
    }
}

impl Normalization {
    /// A layer that changes nothing until it is adapted or loaded. `fit` adapts it to the training data if need be.
    pub fn new() -> Self {
        Self::default()
    }

    /// A layer with these statistics, one for each feature.
    pub fn with_statistics(mean: impl Into<Vec<f32>>, variance: impl Into<Vec<f32>>) -> Self {
        Self { given_mean: Some(mean.into().into()), given_variance: Some(variance.into().into()), ..Self::new() }
    }

    /// The axes along which each position has statistics of its own, where the batch axis is 0. By default, the last.
    /// With none, all elements share them.
    #[must_use]
    pub fn axes(self, axes: impl Into<Vec<isize>>) -> Self {
        Self { axes: Some(axes.into()), ..self }
    }

    options! {
        /// Whether to undo the normalization instead. Off by default.
        invert: bool => invert;
    }

    /// This layer, built, with the mean and the variance of these batches, such as
    /// `data.batches(256).map(|batch| Ok(batch?.x))`.
    #[track_caller]
    pub fn adapt(mut self, batches: impl IntoIterator<Item = Result<Tensor>>) -> Result<Self> {
        require(self.given_mean.is_none(), "adapt", "the layer was given its statistics")?;
        let mut moments = Moments::default();
        for batch in batches {
            let x = batch?.cast(DType::F32)?;
            self.set_up(&mut Setup::new(sample_shape(&x)))?;
            self.statistics(&x)?;
            moments.add(&x, &self.kept(x.rank())?)?;
        }
        let statistics = moments.statistics(None)?;
        self.mean.iter().chain(&self.variance).zip(statistics).try_for_each(|(state, values)| assign(state, values))?;
        Ok(self)
    }

    #[track_caller]
    fn kept(&self, rank: usize) -> Result<Vec<usize>> {
        if let Some(axes @ [_, ..]) = self.axes.as_deref() { resolve(axes, rank) } else { Ok(Vec::new()) }
    }

    /// The mean and the variance, shaped to broadcast to `x`.
    #[track_caller]
    fn statistics(&self, x: &Tensor) -> Result<[Tensor; 2]> {
        let kept = self.kept(x.rank())?;
        let sizes: Vec<_> = kept.iter().map(|&axis| x.shape()[axis]).collect();
        let laid: Vec<_> = (0..x.rank()).map(|axis| if kept.contains(&axis) { x.shape()[axis] } else { 1 }).collect();
        let lay = |given: &Option<Numbers>, state: &Option<Param>, name: &str| {
            let values = given.as_ref().map_or_else(|| Ok(built(state, name)?.value()), |given| given.beside(x))?;
            values.broadcast_to(&sizes).map_err(|error| error.within(name))?.reshape(&laid)
        };
        Ok([lay(&self.given_mean, &self.mean, "mean")?, lay(&self.given_variance, &self.variance, "variance")?])
    }
}

configured! {
    Normalization as "keras.layers.Normalization", from Self::new();
    optional { axis: axes, invert, mean: given_mean, variance: given_variance }
}

impl Layer for Normalization {
    impl_spec!();

    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        require(self.given_mean.is_some() == self.given_variance.is_some(), "mean", "it goes with a variance")?;
        let sample = setup.input_shape();
        let shape: Vec<_> = self.kept(sample.len() + 1)?.iter().map(|axis| sample[axis - 1]).collect();
        if self.given_mean.is_none() && self.mean.is_none() {
            self.variance = Some(setup.state(&shape, Initializer::Ones)?);
            self.count = Some(Param::state(Tensor::scalar(0)?)?);
            self.mean = Some(setup.state(&shape, Initializer::Zeros)?);
        }
        Ok(())
    }

    #[track_caller]
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        let _line = watch::at_caller();
        let ([mean, variance], wide) = (self.statistics(x)?, x.cast(DType::F32)?);
        if let (Some(adapting), Some(state), false) = (&context.adapting, &self.mean, self.invert)
            && let Some(moments) = adapting.lock().get_mut(state)
        {
            moments.add(&wide, &self.kept(x.rank())?)?;
        }
        let stddev = variance.sqrt()?.maximum(1e-7)?;
        let y = if self.invert { wide * stddev + mean } else { (wide - mean) / stddev };
        Ok(context.cast(&y?)?.with_mask(x.mask()))
    }
}

/// Gives each sample a length of 1 along some axes.
#[derive(Clone, Debug)]
pub struct UnitNormalization {
    axes: Vec<isize>,
}

impl_module!(UnitNormalization {});

impl Default for UnitNormalization {
    fn default() -> Self {
        Self { axes: vec![-1] }
    }
}

impl UnitNormalization {
    /// The layer.
    pub fn new() -> Self {
        Self::default()
    }

    options! {
        /// The axes to normalize along together, where the batch axis is 0. By default, the last.
        axes: impl Into<Vec<isize>> => axes;
    }
}

configured! {
    UnitNormalization as "keras.layers.UnitNormalization", from Self::new();
    optional { axis: axes }
}

impl Layer for UnitNormalization {
    impl_spec!();

    #[track_caller]
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        let _line = watch::at_caller();
        let wide = x.cast(DType::F32)?;
        let y = (&wide * wide.square()?.sum(Keep(&self.axes[..]))?.maximum(1e-24)?.rsqrt())?;
        Ok(context.cast(&y)?.with_mask(x.mask()))
    }
}
