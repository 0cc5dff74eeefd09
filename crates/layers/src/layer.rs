//! What every layer and model is.

use std::any::type_name;
use std::panic::Location;

use tinsmith_formats::Spec;
use tinsmith_tensor::watch::{self, Scope};
use tinsmith_tensor::{Error, ErrorKind, Module, Param, Random, Result, Tensor};

use crate::model::{Argument, Arguments, Graph, Signature};
use crate::options::sample_shape;
use crate::recurrent::STATES;
use crate::regularizer::penalty_of;
use crate::{Context, Initializer, Input, Regularizer, SharedLayer, Summary, next_seed};

/// A layer or a whole model. Only [`forward`](Self::forward) must be written.
///
/// ```
/// use tinsmith_layers::tensor::{Result, Tensor, impl_module};
/// use tinsmith_layers::{Activation, Context, Dense, Layer};
///
/// struct Residual { up: Dense, down: Dense }
/// impl_module!(Residual { up, down });
///
/// impl Layer for Residual {
///     fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
///         x + self.down.forward(&self.up.forward(x, context)?, context)
///     }
/// }
///
/// let model = Residual {
///     up: Dense::new(32).activation(Activation::Gelu).build_for([8])?,
///     down: Dense::new(8).build_for([32])?,
/// };
/// assert_eq!(model.forward(&Tensor::ones([4, 8])?, &mut Context::inference())?.shape(), [4, 8]);
/// # Ok::<(), tinsmith_layers::tensor::Error>(())
/// ```
pub trait Layer: Module + Send + Sync {
    /// The output for a batch, whose first axis counts the samples.
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor>;

    /// Every output, for a layer or model that may have several inputs or outputs. By default it has one of each.
    #[track_caller]
    fn forward_all(&self, inputs: &[Tensor], context: &mut Context) -> Result<Vec<Tensor>> {
        match inputs {
            [x] => Ok(vec![self.forward(x, context)?]),
            _ => Err(Error::new(ErrorKind::Argument, "inputs", format!("there must be one, not {}", inputs.len()))),
        }
    }

    /// What to add to the loss after a forward pass, as an `f32` scalar, or `None` if there is nothing: the cost of each
    /// trainable weight that has a [`Regularizer`], and the losses that were [added](Context::add_loss) to the context
    /// since the last call, which it takes out.
    ///
    /// `fit` and `evaluate` call it. In a loop of your own, call it inside `value_and_grad`. Only the whole model is
    /// asked, so a layer adds a loss through the context, and not by overriding this.
    #[doc(alias = "losses")]
    #[track_caller]
    fn penalty(&self, context: &mut Context) -> Result<Option<Tensor>> {
        let _line = watch::at_caller();
        for param in self.params() {
            penalty_of(&param)?.iter().try_for_each(|cost| context.add_loss(cost))?;
        }
        Ok(context.loss.take())
    }

    /// This layer, with the cost of its outputs, divided by the number of samples, added to the loss.
    /// Set its other options first.
    #[must_use]
    fn activity_regularizer(self, regularizer: Regularizer) -> SharedLayer
    where
        Self: Sized + 'static,
    {
        SharedLayer::new(self).regularized(regularizer)
    }

    /// Zeroes what each [stateful](crate::Recurrent::stateful) layer carries from batch to batch. A model does that
    /// itself, and does not call this on its layers.
    #[track_caller]
    fn reset_states(&self) -> Result<()> {
        let mut states = self.named_params().into_iter().filter(|(path, _)| path.rsplit('/').nth(1) == Some(STATES));
        states.try_for_each(|(_, state)| state.assign(&state.value().zeros_like()))
    }

    /// The names of a model's inputs, in the order that [`forward_all`](Self::forward_all) takes them.
    fn input_names(&self) -> Vec<String> {
        self.graph().map_or_else(|| vec!["input".into()], |graph| graph.input_names())
    }

    /// The names of a model's outputs, in the order that [`forward_all`](Self::forward_all) gives them.
    fn output_names(&self) -> Vec<String> {
        self.graph().map_or_else(|| vec!["output".into()], |graph| graph.output_names())
    }

    /// The name, shape and type of each of a model's inputs. Empty if it does not say what it takes.
    fn inputs(&self) -> Vec<Input> {
        self.graph().map_or_else(Vec::new, |graph| graph.described_inputs())
    }

    /// A table of the layers, or for a model of your own, of the weights.
    fn summary(&self) -> Summary {
        Summary::of(self)
    }

    /// Checks the settings and creates the weights, once the input's shape is known. Weights that exist already
    /// must be kept: the layer may be shared or trained. Hold each in an `Option<Param>`, and read it with
    /// [`Context::weight`]. Build a layer inside this one by `self.inner = self.inner.clone().build_for(shape)?`.
    ///
    /// A layer need not work out its output's shape. Models learn that from a forward pass that is never run.
    fn set_up(&mut self, _setup: &mut Setup) -> Result<()> {
        Ok(())
    }

    /// This layer with its weights created on the current device, for samples of the given shape: no batch axis.
    #[track_caller]
    fn build_for(mut self, input_shape: impl AsRef<[usize]>) -> Result<Self>
    where
        Self: Sized,
    {
        match self.set_up(&mut Setup::new(input_shape.as_ref())) {
            Ok(()) => Ok(self),
            Err(error) => Err(self.blame(error.within(self.kind()), Location::caller())),
        }
    }

    /// What a model calls a layer of this type that has no name: the type's name, in snake case.
    fn kind(&self) -> String {
        let path = type_name::<Self>().split('<').next().unwrap_or_default();
        snake_case(path.rsplit("::").next().unwrap_or_default())
    }

    /// Internal: what Keras would save for a stock layer, less its name and what else all layers have.
    #[doc(hidden)]
    fn spec(&self) -> Result<Spec> {
        let reason = "Keras has no such layer, so a `.keras` file cannot hold it: use `save_weights` instead";
        Err(Error::new(ErrorKind::Argument, type_name::<Self>(), reason))
    }

    /// Internal: how Keras calls this layer on this many tensors.
    #[doc(hidden)]
    fn signature(&self, inputs: usize) -> Signature {
        Signature::positional([Argument::first(inputs)])
    }

    /// Internal: [`set_up`](Self::set_up), for a call's arguments.
    #[doc(hidden)]
    fn set_up_for(&mut self, arguments: Arguments<'_>) -> Result<()> {
        let inputs = arguments.bind(["inputs"])?[0].tensors()?;
        let mut setup = inputs.first().map_or_else(|| Setup::new(&[]), Setup::for_batch);
        setup.other_shapes.extend(inputs.iter().skip(1).map(|x| sample_shape(x).to_vec()));
        self.set_up(&mut setup)
    }

    /// Internal: [`forward_all`](Self::forward_all), for a call's arguments.
    #[doc(hidden)]
    fn call(&self, arguments: Arguments<'_>, context: &mut Context) -> Result<Vec<Tensor>> {
        if arguments.signature.is_plain() {
            return self.forward_all(arguments.tensors, context);
        }
        self.forward_all(&arguments.bind(["inputs"])?[0].tensors()?, context)
    }

    /// Internal: whether its inputs lose their masks for the layers of a graph that run after it.
    #[doc(hidden)]
    fn consumes_masks(&self) -> bool {
        false
    }

    /// Internal: a model's structure.
    #[doc(hidden)]
    fn graph(&self) -> Option<Graph> {
        None
    }

    /// Internal: each parameter with the group in which a Keras weights file keeps it, which is empty for the layer's
    /// own. By default the groups follow the parameters' paths.
    #[doc(hidden)]
    fn variables(&self) -> Vec<(String, Param)> {
        let group = |path: &str| path.rsplit_once('/').map_or("", |(group, _)| group).to_owned();
        self.named_params().into_iter().map(|(path, param)| (group(&path), param)).collect()
    }

    /// Internal: points a stock layer's error at the user's line. An error in the user's own layer has one already.
    #[doc(hidden)]
    fn blame(&self, error: Error, line: &'static Location<'static>) -> Error {
        if type_name::<Self>().starts_with("tinsmith_") { error.at(line) } else { error }
    }

    /// Internal: hold this while library code calls the layer. If it is the user's, its operations keep their lines.
    #[doc(hidden)]
    fn user_scope(&self) -> Option<Scope> {
        user_scope::<Self>()
    }
}

/// A scope for running code of this type, unless it is one of this crate's.
pub(crate) fn user_scope<T: ?Sized>() -> Option<Scope> {
    (!type_name::<T>().starts_with("tinsmith_layers::")).then(watch::user_code)
}

/// As Keras does it: `MaxPooling2D` is `max_pooling2d`, and `SimpleRNN` is `simple_rnn`.
pub(crate) fn snake_case(name: &str) -> String {
    let letters: Vec<char> = name.chars().collect();
    let mut snake = String::new();
    for (at, letter) in letters.iter().enumerate() {
        let starts_word = || letters[at - 1].is_lowercase() || letters.get(at + 1).is_some_and(|c| c.is_lowercase());
        if at > 0 && letter.is_uppercase() && starts_word() {
            snake.push('_');
        }
        snake.extend(letter.to_lowercase());
    }
    snake
}

/// What a layer is given to create its weights.
#[derive(Debug)]
pub struct Setup {
    input_shape: Vec<usize>,
    other_shapes: Vec<Vec<usize>>,
    /// 1, unless the model's input has a fixed one.
    pub(crate) batch_size: usize,
}

impl Setup {
    pub(crate) fn new(input_shape: &[usize]) -> Self {
        Self { input_shape: input_shape.to_vec(), other_shapes: Vec::new(), batch_size: 1 }
    }

    pub(crate) fn for_batch(x: &Tensor) -> Self {
        Self { batch_size: x.shape().first().copied().unwrap_or(1), ..Self::new(sample_shape(x)) }
    }

    /// The shape of one sample: no batch axis.
    pub fn input_shape(&self) -> &[usize] {
        &self.input_shape
    }

    /// The shape of one sample of each input, for a layer that has several.
    pub fn input_shapes(&self) -> impl Iterator<Item = &[usize]> {
        [&self.input_shape].into_iter().chain(&self.other_shapes).map(Vec::as_slice)
    }

    /// The size of the input's last axis.
    #[track_caller]
    pub fn features(&self) -> Result<usize> {
        match self.input_shape.last() {
            Some(&features) => Ok(features),
            None => Err(Error::new(ErrorKind::Shape, "input", "a sample needs at least one axis, such as [1]")),
        }
    }

    /// A new trainable weight.
    #[track_caller]
    pub fn weight(&mut self, shape: impl AsRef<[usize]>, initializer: Initializer) -> Result<Param> {
        Param::new(initializer.sample(shape, &mut Random::new(next_seed()))?)
    }

    /// New state, which is saved with the model but not trained.
    #[track_caller]
    pub fn state(&mut self, shape: impl AsRef<[usize]>, initializer: Initializer) -> Result<Param> {
        Param::state(initializer.sample(shape, &mut Random::new(next_seed()))?)
    }
}

/// A layer's weight, or the error for using it before it is built.
#[track_caller]
pub(crate) fn built<'a>(weight: impl Into<Option<&'a Param>>, name: &str) -> Result<&'a Param> {
    match weight.into() {
        Some(weight) => Ok(weight),
        None => {
            let reason = "not created yet: call `build` on the model, or `build_for` on a layer that stands alone";
            Err(Error::new(ErrorKind::Argument, name, reason))
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_are_kerass() {
        let names = ["Dense", "Conv2D", "MaxPooling2D", "SimpleRNN", "LSTM", "RMSNormalization", "Conv2DTranspose"];
        let expected =
            ["dense", "conv2d", "max_pooling2d", "simple_rnn", "lstm", "rms_normalization", "conv2d_transpose"];
        assert_eq!(names.map(super::snake_case), expected);
    }
}
