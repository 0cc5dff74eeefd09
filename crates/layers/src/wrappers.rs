//! Layers that hold another.

use std::panic::Location;

use tinsmith_formats::{Config, Spec, Value};
use tinsmith_tensor::{Error, ErrorKind, Module, Param, Result, Tensor, impl_module, watch};

use crate::layer::built;
use crate::options::{options, require, sample_shape};
use crate::spec::read_wrapped;
use crate::{Context, Initializer, Layer, Masked, Setup, SharedLayer};

/// The inner layer's variables, as Keras keeps them for a wrapper.
fn variables_of(layer: &SharedLayer) -> Vec<(String, Param)> {
    let within = |group: String| if group.is_empty() { "layer".into() } else { format!("layer/{group}") };
    layer.variables().into_iter().map(|(group, param)| (within(group), param)).collect()
}

/// Applies a layer or a model to each step of `[batch, steps, ..]`.
///
/// The inner layer sees the input's mask. As in Keras 3.16, the output has none.
#[derive(Clone, Debug)]
pub struct TimeDistributed {
    layer: SharedLayer,
}

impl_module!(TimeDistributed { layer });

impl TimeDistributed {
    /// Wraps a layer, built or not.
    pub fn new(layer: impl Layer + 'static) -> Self {
        Self { layer: SharedLayer::new(layer) }
    }

    pub(crate) fn read(config: &mut Config<'_>) -> Result<Box<dyn Layer>> {
        Ok(Box::new(Self::new(read_wrapped(config)?)))
    }

    /// All steps as one batch, which gives the same numbers unless the layer takes a batch's statistics.
    fn as_one_batch(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        let (batch, steps) = (x.dim(0)?, x.dim(1)?);
        let merge = |x: &Tensor| x.reshape([&[batch * steps], x.shape().get(2..).unwrap_or_default()].concat());
        let x = merge(x)?.with_mask(x.mask().map(merge).transpose()?.as_ref());
        let earlier = context.loss.take();
        let y = self.layer.forward(&x, context);
        let added = std::mem::replace(&mut context.loss, earlier);
        let y = y?;
        // What it added is a mean over the samples and the steps, and Keras adds one for each step.
        added.iter().try_for_each(|loss| context.add_loss(&(loss * steps as f32)?))?;
        y.reshape([&[batch, steps], sample_shape(&y)].concat())
    }

    fn step_by_step(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        let masks = x.mask().map(|mask| mask.unstack(1)).transpose()?.unwrap_or_default();
        let steps = x.unstack(1)?.into_iter().enumerate();
        let outputs = steps.map(|(at, step)| self.layer.forward(&step.with_mask(masks.get(at)), context));
        Tensor::stack(outputs.collect::<Result<Vec<_>>>()?, 1)
    }
}

#[track_caller]
fn step_shape(sample: &[usize]) -> Result<&[usize]> {
    if let [_, step @ ..] = sample
        && !step.is_empty()
    {
        return Ok(step);
    }
    Err(Error::new(ErrorKind::Shape, "input", format!("a sample must be [steps, features..], not {sample:?}")))
}

impl Layer for TimeDistributed {
    fn spec(&self) -> Result<Spec> {
        Ok(Spec::new("keras.layers.TimeDistributed").with("layer", &self.layer.spec()?)?)
    }

    fn variables(&self) -> Vec<(String, Param)> {
        variables_of(&self.layer)
    }

    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        let is_plain = |spec: Spec| spec.config().get("activity_regularizer").is_none_or(Value::is_null);
        let rule = "Keras ignores the inner layer's: give it to the TimeDistributed";
        require(self.layer.spec().ok().is_none_or(is_plain), "activity_regularizer", rule)?;
        self.layer.set_up(&mut Setup::new(step_shape(setup.input_shape())?))
    }

    #[track_caller]
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        let _line = watch::at_caller();
        step_shape(sample_shape(x))?;
        let has_state = || self.params().iter().any(|param| !param.is_trainable() && !param.is_frozen());
        let y = if context.is_training() && has_state() {
            self.step_by_step(x, context)
        } else {
            self.as_one_batch(x, context)
        };
        Ok(y?.with_mask(None))
    }

    fn blame(&self, error: Error, line: &'static Location<'static>) -> Error {
        self.layer.blame(error, line)
    }
}

/// In training, divides the kernel of a dense or convolution layer by an estimate of its largest singular value.
///
/// As in Keras on JAX, the stored kernel is not changed, and outside training it is used as it is.
#[derive(Clone, Debug)]
pub struct SpectralNormalization {
    layer: SharedLayer,
    power_iterations: usize,
    kernel: Option<Param>,
    vector_u: Option<Param>,
}

impl_module!(SpectralNormalization { kernel, vector_u, layer });

impl SpectralNormalization {
    /// Wraps a layer, built or not, that has a `kernel`.
    pub fn new(layer: impl Layer + 'static) -> Self {
        Self { layer: SharedLayer::new(layer), power_iterations: 1, kernel: None, vector_u: None }
    }

    options! {
        /// How often each pass improves the estimate. By default, once.
        power_iterations: usize => power_iterations;
    }

    pub(crate) fn read(config: &mut Config<'_>) -> Result<Box<dyn Layer>> {
        Ok(Box::new(Self::new(read_wrapped(config)?).power_iterations(config.take("power_iterations")?)))
    }
}

impl Layer for SpectralNormalization {
    fn spec(&self) -> Result<Spec> {
        let spec = Spec::new("keras.layers.SpectralNormalization").with("layer", &self.layer.spec()?)?;
        Ok(spec.with("power_iterations", &self.power_iterations)?)
    }

    /// Keras keeps the kernel twice.
    fn variables(&self) -> Vec<(String, Param)> {
        let own = self.kernel.iter().chain(&self.vector_u).map(|param| (String::new(), param.clone()));
        own.chain(variables_of(&self.layer)).collect()
    }

    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        let count = self.power_iterations;
        require((1..=1000).contains(&count), "power_iterations", format_args!("must be from 1 to 1000, not {count}"))?;
        self.layer.set_up(setup)?;
        if self.kernel.is_none() {
            let Some((_, kernel)) = self.layer.named_params().into_iter().find(|(path, _)| path == "kernel") else {
                return Err(Error::new(ErrorKind::Argument, "layer", "only one that has a `kernel` is supported"));
            };
            let start = Initializer::TruncatedNormal { mean: 0.0, stddev: 0.02 };
            self.vector_u = Some(setup.state([1, kernel.value().dim(-1)?], start)?);
            self.kernel = Some(kernel);
        }
        Ok(())
    }

    #[track_caller]
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        let _line = watch::at_caller();
        let (kernel, vector_u) = (built(&self.kernel, "kernel")?, built(&self.vector_u, "vector_u")?);
        if !context.is_training() {
            return self.layer.forward(x, context);
        }
        let (value, mut u) = (kernel.value(), vector_u.value());
        let matrix = value.reshape([tinsmith_tensor::INFER, value.dim(-1)?])?;
        let unit = |x: Tensor| &x * x.square()?.sum(..)?.maximum(1e-14)?.rsqrt();
        let (fixed, mut v) = (matrix.stop_gradient(), u.clone());
        for _ in 0..self.power_iterations {
            v = unit(u.matmul(&fixed.transpose()?)?)?;
            u = unit(v.matmul(&fixed)?)?;
        }
        let sigma = (v.matmul(&matrix)? * &u)?.sum(..)?;
        // A kernel of zeros has no direction.
        let is_zero = sigma.equal(0.0)?;
        context.update_state(vector_u, |old| is_zero.select(old, &u))?;
        context
            .with_weight_value(kernel, (value / is_zero.select(1.0, &sigma))?, |context| self.layer.forward(x, context))
    }

    fn blame(&self, error: Error, line: &'static Location<'static>) -> Error {
        self.layer.blame(error, line)
    }
}
