//! A stack of layers.

use std::fmt;
use std::panic::Location;

use tinsmith_formats::Spec;
use tinsmith_tensor::{DType, Error, ErrorKind, Module, Result, Tensor, Visitor};

use super::graph::{model_methods, unused_name};
use super::{Argument, Graph, InputLayer, SharedLayer, Signature};
use crate::{Context, Layer, Setup};

/// Layers that run one after another. Each learns its input's shape in [`build`](Self::build).
///
/// `Sequential::default()` has no input shape, and takes it from the model to which it is added.
/// A clone has the same layers.
#[derive(Clone)]
pub struct Sequential {
    graph: Graph,
}

impl Default for Sequential {
    #[track_caller]
    fn default() -> Self {
        Self::with_input("input".into(), InputLayer::default())
    }
}

impl Sequential {
    pub(crate) fn loaded(mut self) -> Self {
        self.graph.is_loaded = true;
        self
    }

    /// A model for samples of this shape: no batch axis. A size may be [`ANY`](crate::ANY).
    #[track_caller]
    pub fn new(input_shape: impl AsRef<[usize]>) -> Self {
        Self::with_input(
            "input".into(),
            InputLayer { shape: Some(input_shape.as_ref().to_vec()), ..Default::default() },
        )
    }

    #[track_caller]
    pub(crate) fn with_input(name: String, input: InputLayer) -> Self {
        let mut graph = Graph {
            name: "sequential".into(),
            layers: vec![(name, SharedLayer::new(input.clone()))],
            nodes: Vec::new(),
            inputs: vec![input],
            outputs: vec![(0, 0)],
            nesting: [Argument::Tensor(0), Argument::Tensor(0)],
            is_loaded: false,
        };
        graph.push(0, Vec::new(), Signature::positional([Argument::Tensor(0)]), Location::caller());
        Self { graph }
    }

    /// The type to which the input is converted, such as integers for tokens. By default it is taken as it comes,
    /// and a saved model says `float32`.
    #[must_use]
    pub fn input_dtype(mut self, dtype: DType) -> Self {
        self.graph.inputs[0].dtype = Some(dtype);
        self.graph.layers[0].1 = SharedLayer::new(self.graph.inputs[0].clone());
        self
    }

    /// The size of every batch, which a [stateful](crate::Recurrent::stateful) layer must know.
    #[must_use]
    pub fn batch_size(mut self, batch_size: usize) -> Self {
        self.graph.inputs[0].batch_size = Some(batch_size);
        self.graph.layers[0].1 = SharedLayer::new(self.graph.inputs[0].clone());
        self
    }

    /// Appends a layer, named as Keras would name it: `dense`, `dense_1` and so on.
    #[must_use]
    #[track_caller]
    #[expect(clippy::should_implement_trait, reason = "it is Keras's word")]
    pub fn add(self, layer: impl Layer + 'static) -> Self {
        let (layer, layers) = (SharedLayer::new(layer), &self.graph.layers);
        let earlier = || layers.iter().find(|(_, other)| other.id() == layer.id()).map(|(name, _)| name.clone());
        let fresh = || unused_name(layer.kind(), |name| layers.iter().any(|(other, _)| other == name));
        let name = layer.name().or_else(earlier).unwrap_or_else(fresh);
        self.add_named(name, layer)
    }

    /// Appends a layer under a name, which errors and the paths of its weights use.
    #[must_use]
    #[track_caller]
    pub fn add_named(mut self, name: impl Into<String>, layer: impl Layer + 'static) -> Self {
        let (graph, signature) = (&mut self.graph, layer.signature(1));
        let at = graph.nodes.len();
        graph.layers.push((name.into(), SharedLayer::new(layer)));
        graph.push(at, vec![(at - 1, 0)], signature, Location::caller());
        graph.outputs = vec![(at, 0)];
        self
    }

    /// Checks that the layers fit together, and creates their weights on the current device.
    /// An error names the layer, and the line that added it.
    #[track_caller]
    pub fn build(mut self) -> Result<Self> {
        let Some(input_shape) = self.graph.inputs[0].shape.clone() else {
            return Err(Error::new(ErrorKind::Shape, "build", "the model has no input shape: use `Sequential::new`"));
        };
        self.set_up(&mut Setup::new(&input_shape))?;
        Ok(self)
    }

    /// The layer of this name.
    #[track_caller]
    pub fn layer(&self, name: &str) -> Result<SharedLayer> {
        self.graph.layer(name)
    }
}

impl Module for Sequential {
    fn visit(&self, visitor: &mut Visitor) {
        self.graph.visit(visitor);
    }
}

impl Layer for Sequential {
    model_methods!();

    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        let shape = self.graph.inputs[0].shape.clone().unwrap_or_else(|| setup.input_shape().to_vec());
        self.graph.build(&[shape])?;
        match self.graph.nodes.iter().position(|node| node.results.len() != 1) {
            Some(at) => {
                let reason = "it has several outputs, so it needs a `Functional` model";
                Err(Error::new(ErrorKind::Argument, self.graph.name_of(at), reason).at(self.graph.nodes[at].line))
            }
            None => Ok(()),
        }
    }

    fn spec(&self) -> Result<Spec> {
        crate::spec::sequential_spec(&self.graph)
    }
}

impl fmt::Debug for Sequential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.graph.layers[1..].iter().map(|(name, _)| name).collect();
        f.debug_struct("Sequential").field("input_shape", &self.graph.inputs[0].shape).field("layers", &names).finish()
    }
}
