//! A layer as models hold it.

use std::any::Any;
use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use parking_lot::{MappedRwLockReadGuard, RwLock, RwLockReadGuard};
use tinsmith_formats::{Map, Spec, Value};
use tinsmith_tensor::{Error, ErrorKind, Module, Param, Result, Tensor, Visitor, watch};

use super::{Arguments, Graph, Signature};
use crate::options::require;
use crate::regularizer::regularize;
use crate::{Context, Input, Layer, Masked, Precision, Regularizer, Setup, Summary};

/// Internal: an option that is not Keras's, for a loaded layer whose outputs are to have no mask.
#[doc(hidden)]
pub const DROPS_MASK: &str = "drops_mask";

/// A layer or a model that may be used in several places, built or not. Its clones are the same layer.
///
/// It also carries what Keras lets any layer have: a name, a precision, and whether it starts frozen.
#[derive(Clone)]
pub struct SharedLayer(Arc<RwLock<LayerEntry>>);

struct LayerEntry {
    layer: Box<dyn Layer>,
    name: Option<String>,
    precision: Option<Precision>,
    activity_regularizer: Option<Regularizer>,
    /// Whether to freeze the weights once they exist.
    freeze: bool,
    drops_mask: bool,
    /// The options that it was loaded with. Those that change nothing here, such as seeds, are saved again as they were.
    loaded: Map<String, Value>,
}

impl SharedLayer {
    /// Wraps a layer.
    pub fn new(layer: impl Layer + 'static) -> Self {
        match (&layer as &dyn Any).downcast_ref::<Self>() {
            Some(shared) => shared.clone(),
            None => Self::loaded(Box::new(layer), Map::new()),
        }
    }

    pub(crate) fn loaded(layer: Box<dyn Layer>, loaded: Map<String, Value>) -> Self {
        Self(Arc::new(RwLock::new(LayerEntry {
            layer,
            name: None,
            precision: None,
            activity_regularizer: None,
            freeze: false,
            drops_mask: loaded.contains_key(DROPS_MASK),
            loaded,
        })))
    }

    /// The name that errors, summaries, the paths of its weights and a model's outputs use.
    #[must_use]
    pub fn named(self, name: impl Into<String>) -> Self {
        self.0.write().name = Some(name.into());
        self
    }

    /// Freezes its weights, now or when they are created. [`Module::set_trainable`] thaws them.
    #[must_use]
    pub fn frozen(self) -> Self {
        self.set_trainable(false);
        self.0.write().freeze = self.params().is_empty();
        self
    }

    /// Makes it compute at this precision, whatever the model's is.
    #[must_use]
    pub fn precision(self, precision: Precision) -> Self {
        self.0.write().precision = Some(precision);
        self
    }

    pub(crate) fn regularized(self, regularizer: Regularizer) -> Self {
        self.0.write().activity_regularizer = Some(regularizer);
        self
    }

    /// The layer of this name, if this is a model.
    #[track_caller]
    pub fn layer(&self, name: &str) -> Result<Self> {
        match self.graph() {
            Some(graph) => graph.layer(name),
            None => Err(Error::new(ErrorKind::Argument, self.kind(), "it is not a model, and so has no layers")),
        }
    }

    pub(crate) fn name(&self) -> Option<String> {
        self.0.read_recursive().name.clone()
    }

    /// The same for all its clones, and for no other layer.
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    fn inner(&self) -> MappedRwLockReadGuard<'_, dyn Layer> {
        RwLockReadGuard::map(self.0.read_recursive(), |slot| &*slot.layer)
    }

    fn build(&self, set_up: impl FnOnce(&mut dyn Layer) -> Result<()>) -> Result<()> {
        let slot = &mut *self.0.write();
        set_up(&mut *slot.layer)?;
        if slot.freeze && !slot.layer.params().is_empty() {
            slot.layer.set_trainable(false);
            slot.freeze = false;
        }
        Ok(())
    }

    /// Runs the layer at its own precision, if it has one, and regularizes its outputs.
    fn run<T: AsMut<[Tensor]>>(
        &self,
        inputs: &[Tensor],
        context: &mut Context,
        work: impl FnOnce(&dyn Layer, &[Tensor], &mut Context) -> Result<T>,
    ) -> Result<T> {
        let slot = self.0.read_recursive();
        let work = |inputs: &[Tensor], context: &mut Context| {
            let scope = slot.layer.user_scope();
            let mut outputs = work(&*slot.layer, inputs, context)?;
            drop(scope);
            if slot.drops_mask {
                outputs.as_mut().iter_mut().for_each(|output| *output = output.clone().with_mask(None));
            }
            regularize(slot.activity_regularizer, &*outputs.as_mut(), context).map(|()| outputs)
        };
        let Some(precision) = slot.precision else { return work(inputs, context) };
        let widen = |x: &Tensor| match x.dtype() {
            dtype if dtype.is_narrow_float() => Ok(x.cast(precision.compute_dtype())?.with_mask(x.mask())),
            _ => Ok(x.clone()),
        };
        let inputs = inputs.iter().map(widen).collect::<Result<Vec<_>>>()?;
        context.with_settings(None, Some(precision), |context| work(&inputs, context))
    }
}

impl Module for SharedLayer {
    fn visit(&self, visitor: &mut Visitor) {
        self.inner().visit(visitor);
    }
}

impl Layer for SharedLayer {
    #[track_caller]
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        let (here, _line) = (Location::caller(), watch::at_caller());
        let y = self.run(std::slice::from_ref(x), context, |layer, x, context| Ok([layer.forward(&x[0], context)?]));
        y.map(|[y]| y).map_err(|error| self.blame(error, here))
    }

    #[track_caller]
    fn forward_all(&self, inputs: &[Tensor], context: &mut Context) -> Result<Vec<Tensor>> {
        let (here, _line) = (Location::caller(), watch::at_caller());
        let outputs = self.run(inputs, context, |layer, inputs, context| layer.forward_all(inputs, context));
        outputs.map_err(|error| self.blame(error, here))
    }

    fn call(&self, arguments: Arguments<'_>, context: &mut Context) -> Result<Vec<Tensor>> {
        let signature = arguments.signature;
        self.run(arguments.tensors, context, |layer, tensors, context| {
            layer.call(Arguments { signature, tensors }, context)
        })
    }

    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        self.build(|layer| layer.set_up(setup))
    }

    fn set_up_for(&mut self, arguments: Arguments<'_>) -> Result<()> {
        self.build(|layer| layer.set_up_for(arguments))
    }

    fn signature(&self, inputs: usize) -> Signature {
        self.inner().signature(inputs)
    }

    fn penalty(&self, context: &mut Context) -> Result<Option<Tensor>> {
        self.inner().penalty(context)
    }

    fn reset_states(&self) -> Result<()> {
        self.inner().reset_states()
    }

    fn input_names(&self) -> Vec<String> {
        self.inner().input_names()
    }

    fn output_names(&self) -> Vec<String> {
        self.inner().output_names()
    }

    fn inputs(&self) -> Vec<Input> {
        self.inner().inputs()
    }

    /// A nested model's graph takes the name that was given to this layer.
    fn summary(&self) -> Summary {
        if self.graph().is_some() { Summary::of(self) } else { self.inner().summary() }
    }

    fn consumes_masks(&self) -> bool {
        self.inner().consumes_masks()
    }

    fn graph(&self) -> Option<Graph> {
        let mut graph = self.inner().graph()?;
        graph.name = self.name().unwrap_or(graph.name);
        Some(graph)
    }

    fn variables(&self) -> Vec<(String, Param)> {
        self.inner().variables()
    }

    fn spec(&self) -> Result<Spec> {
        let slot = self.0.read_recursive();
        let mut spec = slot.layer.spec()?;
        for (option, value) in &slot.loaded {
            if !spec.config().contains_key(option) {
                spec = spec.with(option, value)?;
            }
        }
        if let Some(regularizer) = &slot.activity_regularizer {
            let is_free =
                slot.layer.graph().is_none() && spec.config().get("activity_regularizer").is_none_or(Value::is_null);
            require(is_free, "activity_regularizer", "Keras saves only one, and none for a whole model")?;
            spec = spec.with("activity_regularizer", regularizer)?;
        }
        if let Some(name) = &slot.name {
            spec = spec.with("name", name)?;
        }
        crate::spec::with_common_options(spec, &slot.layer.params(), slot.freeze, slot.precision)
    }

    fn kind(&self) -> String {
        self.inner().kind()
    }

    fn blame(&self, error: Error, line: &'static Location<'static>) -> Error {
        self.inner().blame(error, line)
    }
}

impl fmt::Debug for SharedLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SharedLayer").field(&self.name().unwrap_or_else(|| self.kind())).finish()
    }
}
