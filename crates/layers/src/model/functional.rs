//! Graph models.

use std::borrow::Borrow;
use std::fmt;
use std::panic::Location;

use tinsmith_formats::Spec;
use tinsmith_tensor::{Error, ErrorKind, Module, Result, Tensor, Visitor};

use super::graph::model_methods;
use super::order::graph_between;
use super::{Argument, Arguments, Graph, SharedLayer, Symbol};
use crate::{Context, Layer};

/// A model whose layers form any graph, with any number of inputs and outputs. A clone has the same layers.
///
/// ```
/// use tinsmith_layers::tensor::{DType, Tensor};
/// use tinsmith_layers::{ANY, Concatenate, Context, Dense, Embedding, Functional, GRU, Layer, SharedLayer, Symbol};
///
/// let [title, body] = ["title", "body"].map(|name| Symbol::input_of(name, [ANY], DType::I32));
/// let words = SharedLayer::new(Embedding::new(100, 8).mask_zero(true));
/// let read = |text: &Symbol| text.apply(words.clone()).apply(GRU::new(4));
/// let both = Symbol::join([read(&title), read(&body)], Concatenate::new());
/// let both = &both + both.apply(Dense::new(8)) * 0.5;
/// let outputs = [both.apply_named("topic", Dense::new(5)), both.apply_named("urgency", Dense::new(1))];
/// let model = Functional::new([title, body], outputs)?;
/// println!("{}", model.summary());
///
/// let inputs = [Tensor::full([2, 3], 7)?, Tensor::full([2, 20], 9)?];
/// assert_eq!(model.forward_all(&inputs, &mut Context::inference())?[0].shape(), [2, 5]);
/// assert_eq!(model.output_names(), ["topic", "urgency"]);
/// # Ok::<(), tinsmith_layers::tensor::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias = "Model")]
pub struct Functional {
    graph: Graph,
}

impl Functional {
    pub(crate) fn loaded(mut self) -> Self {
        self.graph.is_loaded = true;
        self
    }

    /// The model that leads from these inputs to these outputs. This checks that the layers fit together, and creates
    /// their weights on the current device. Models that are made from the same symbols share their layers.
    #[track_caller]
    pub fn new(
        inputs: impl IntoIterator<Item = impl Borrow<Symbol>>,
        outputs: impl IntoIterator<Item = impl Borrow<Symbol>>,
    ) -> Result<Self> {
        let inputs: Vec<_> = inputs.into_iter().map(|input| input.borrow().clone()).collect();
        let outputs: Vec<_> = outputs.into_iter().map(|output| output.borrow().clone()).collect();
        Self::nested(&inputs, &outputs, [inputs.len(), outputs.len()].map(Argument::first))
    }

    #[track_caller]
    pub(crate) fn nested(inputs: &[Symbol], outputs: &[Symbol], nesting: [Argument; 2]) -> Result<Self> {
        let mut graph = graph_between(inputs, outputs, nesting)?;
        let shapes: Vec<_> = graph.inputs.iter().map(|input| input.shape.clone().unwrap_or_default()).collect();
        graph.build(&shapes)?;
        Ok(Self { graph })
    }

    /// The layer of this name.
    #[track_caller]
    pub fn layer(&self, name: &str) -> Result<SharedLayer> {
        self.graph.layer(name)
    }
}

impl Module for Functional {
    fn visit(&self, visitor: &mut Visitor) {
        self.graph.visit(visitor);
    }
}

impl Layer for Functional {
    model_methods!();

    fn call(&self, arguments: Arguments<'_>, context: &mut Context) -> Result<Vec<Tensor>> {
        let [given] = arguments.bind(["inputs"])?;
        let Some(Argument::Map(items)) = given.argument else { return self.forward_all(&given.tensors()?, context) };
        let by_name = |name: &String| match items.get(name) {
            Some(&Argument::Tensor(at)) => Ok(arguments.tensors[at].clone()),
            _ => Err(given.error(format_args!("it has no tensor for `{name}`"))),
        };
        self.forward_all(&self.graph.input_names().iter().map(by_name).collect::<Result<Vec<_>>>()?, context)
    }

    fn spec(&self) -> Result<Spec> {
        crate::spec::functional_spec(&self.graph)
    }
}

impl fmt::Debug for Functional {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Functional").field("inputs", &self.graph.input_names()))
            .field("outputs", &self.graph.output_names())
            .finish_non_exhaustive()
    }
}
