//! The calls that make up a model, and how they are built and run.

use std::collections::{HashMap, HashSet};
use std::panic::Location;

use tinsmith_formats::Value;
use tinsmith_tensor::record::paused;
use tinsmith_tensor::{DType, Device, Error, ErrorKind, Module, Param, Result, Tensor, Visitor, watch};

use super::{ANY, Argument, Arguments, Input, InputLayer, SharedLayer, Signature};
use crate::layer::snake_case;
use crate::{Context, Layer, Masked};

type SourceLine = &'static Location<'static>;
/// The sample's shape and the type of each of a call's outputs.
type OutputSpecs = Vec<(Vec<usize>, DType)>;

/// What stands for [`ANY`] while a model is built. Valid convolutions and pooling may need one of the larger sizes.
const TRIAL_SIZES: [usize; 3] = [32, 256, 2048];

/// Internal: a model's structure.
#[derive(Clone)]
pub struct Graph {
    pub(crate) name: String,
    /// Each layer with its name, in the order in which Keras lists them and their weights.
    pub(crate) layers: Vec<(String, SharedLayer)>,
    /// The calls, in topological order. The first are the inputs, in order.
    pub(crate) nodes: Vec<Node>,
    pub(crate) inputs: Vec<InputLayer>,
    /// The model's outputs, each as the index of a node and that of one of its outputs.
    pub(crate) outputs: Vec<(usize, usize)>,
    /// How Python groups the inputs, and the outputs.
    pub(crate) nesting: [Argument; 2],
    /// Whether it was read from a file, so that no line of the user's added its layers.
    pub(crate) is_loaded: bool,
}

/// One call of a layer.
#[derive(Clone)]
pub(crate) struct Node {
    pub layer: usize,
    pub sources: Vec<(usize, usize)>,
    pub signature: Signature,
    pub line: SourceLine,
    /// The last node to read this one's outputs, after which they are let go.
    pub last_reader: Option<usize>,
    /// Empty until the model is built.
    pub results: OutputSpecs,
}

impl Graph {
    pub(crate) fn push(&mut self, layer: usize, sources: Vec<(usize, usize)>, signature: Signature, line: SourceLine) {
        for &(source, _) in &sources {
            self.nodes[source].last_reader = Some(self.nodes.len());
        }
        self.nodes.push(Node { layer, sources, signature, line, last_reader: None, results: Vec::new() });
    }

    pub(crate) fn name_of(&self, node: usize) -> &str {
        &self.layers[self.nodes[node].layer].0
    }

    #[track_caller]
    pub(crate) fn layer(&self, name: &str) -> Result<SharedLayer> {
        match self.layers.iter().find(|(other, _)| other == name) {
            Some((_, layer)) => Ok(layer.clone()),
            None => Err(Error::new(ErrorKind::Argument, &self.name, format!("it has no layer named `{name}`"))),
        }
    }

    pub(crate) fn input_names(&self) -> Vec<String> {
        self.names(&self.nesting[0], 0..self.inputs.len())
    }

    pub(crate) fn output_names(&self) -> Vec<String> {
        self.names(&self.nesting[1], self.outputs.iter().map(|&(node, _)| node))
    }

    /// The shape of one sample of each output.
    pub fn output_shapes(&self) -> Vec<Option<Vec<usize>>> {
        self.outputs.iter().map(|&(node, at)| Some(self.nodes[node].results.get(at)?.0.clone())).collect()
    }

    /// The keys, if Python has them in a dictionary, and otherwise the layers' names.
    fn names(&self, nesting: &Argument, nodes: impl ExactSizeIterator<Item = usize>) -> Vec<String> {
        match nesting {
            Argument::Map(items) if items.len() == nodes.len() => items.keys().cloned().collect(),
            _ => nodes.map(|node| self.name_of(node).to_owned()).collect(),
        }
    }

    pub(crate) fn described_inputs(&self) -> Vec<Input> {
        let describe = |(name, input): (String, &InputLayer)| {
            Some(Input { name, shape: input.shape.clone()?, dtype: input.dtype.unwrap_or(DType::F32) })
        };
        self.input_names().into_iter().zip(&self.inputs).filter_map(describe).collect()
    }

    /// Creates the weights and infers the shapes, by recording forward passes that are dropped before they run.
    pub(crate) fn build(&mut self, shapes: &[Vec<usize>]) -> Result<()> {
        self.check_names()?;
        let results = if shapes.iter().any(|shape| shape.contains(&ANY)) {
            let mut attempts = TRIAL_SIZES.iter().map(|&size| {
                let (mut results, others) = (self.trial(shapes, size)?, self.trial(shapes, 2 * size)?);
                for ((shape, _), (other, _)) in results.iter_mut().flatten().zip(others.iter().flatten()) {
                    shape.iter_mut().zip(other).filter(|(a, b)| a != b).for_each(|(size, _)| *size = ANY);
                }
                Ok(results)
            });
            let first: Result<_> = attempts.next().unwrap_or(Ok(Vec::new()));
            first.or_else(|error| attempts.find_map(Result::ok).ok_or(error))?
        } else {
            self.trial(shapes, 0)?
        };
        self.nodes.iter_mut().zip(results).for_each(|(node, results)| node.results = results);
        Ok(())
    }

    fn check_names(&self) -> Result<()> {
        let mut seen = HashMap::new();
        for node in &self.nodes {
            let (name, layer) = &self.layers[node.layer];
            if name.is_empty() || name.contains('/') || *seen.entry(name).or_insert(layer.id()) != layer.id() {
                let reason = "a layer's name must be unique in its model, not empty, and free of `/`";
                return Err(Error::new(ErrorKind::Argument, format!("`{name}`"), reason).at(node.line));
            }
        }
        Ok(())
    }

    fn trial(&self, shapes: &[Vec<usize>], any: usize) -> Result<Vec<OutputSpecs>> {
        let mut inputs = Vec::new();
        for (shape, input) in shapes.iter().zip(&self.inputs) {
            let sizes = shape.iter().map(|&size| if size == ANY { any } else { size });
            let shape: Vec<_> = [input.batch_size.unwrap_or(1)].into_iter().chain(sizes).collect();
            inputs.push(Tensor::zeros(shape).map_err(|error| error.at(self.nodes[inputs.len()].line))?);
        }
        let (mut context, mut results) = (Context::inference().replay(), Vec::new());
        context.is_trial = true;
        let outcome = self.walk(&inputs, None, |layer, arguments| {
            layer.clone().set_up_for(arguments)?;
            let outputs = paused(|| layer.call(arguments, &mut context))?;
            let sample = |y: &Tensor| (y.shape().get(1..).unwrap_or_default().to_vec(), y.dtype());
            results.push(outputs.iter().map(sample).collect());
            Ok(outputs)
        });
        // With its results dropped the trial pass is dead, and this clears it from the queue without running it.
        drop(context);
        outcome.map(drop).and(Device::current().flush())?;
        Ok(results)
    }

    pub(crate) fn run(&self, inputs: &[Tensor], context: &mut Context, line: SourceLine) -> Result<Vec<Tensor>> {
        if inputs.len() != self.inputs.len() {
            let reason = format!("the model takes {:?}, but was given {}", self.input_names(), inputs.len());
            return Err(Error::new(ErrorKind::Argument, "inputs", reason).at(line));
        }
        let _line = watch::at(line);
        self.walk(inputs, Some(line), |layer, arguments| {
            let training = match arguments.signature.keywords.get("training") {
                Some(Argument::Value(Value::Bool(training))) => Some(*training),
                _ => None,
            };
            context.with_settings(training, None, |context| layer.call(arguments, context))
        })
    }

    /// Runs each call in order. An error reports `line`, or else the line that added the layer.
    fn walk(
        &self,
        inputs: &[Tensor],
        line: Option<SourceLine>,
        mut call: impl FnMut(&SharedLayer, Arguments<'_>) -> Result<Vec<Tensor>>,
    ) -> Result<Vec<Tensor>> {
        let mut values: Vec<Vec<Tensor>> = Vec::with_capacity(self.nodes.len());
        let fetch = |values: &[Vec<Tensor>], (node, index): (usize, usize)| match values[node].get(index) {
            Some(value) => Ok(value.clone()),
            None => {
                let reason = format!("it has no output number {index}, only {}", values[node].len());
                Err(Error::new(ErrorKind::Argument, self.name_of(node), reason).at(self.nodes[node].line))
            }
        };
        for (at, node) in self.nodes.iter().enumerate() {
            let mut tensors = node.sources.iter().map(|&source| fetch(&values, source)).collect::<Result<Vec<_>>>()?;
            tensors.extend(inputs.get(at).cloned());
            for &(source, _) in &node.sources {
                if self.nodes[source].last_reader == Some(at) && self.outputs.iter().all(|output| output.0 != source) {
                    values[source].clear();
                }
            }
            let (name, layer) = &self.layers[node.layer];
            let _scope = watch::layer(name, (!self.is_loaded).then_some(node.line));
            let outputs = attach_masks(&node.signature, &mut tensors)
                .and_then(|()| call(layer, Arguments { signature: &node.signature, tensors: &tensors }));
            if tensors.iter().any(|x| x.mask().is_some()) && layer.consumes_masks() {
                let is_input = |value: &&mut Tensor| tensors.iter().any(|x| x.id() == value.id());
                values.iter_mut().flatten().filter(is_input).for_each(|value| *value = value.clone().with_mask(None));
            }
            values.push(outputs.map_err(|error| {
                let is_only_input = at == 0 && self.inputs.len() == 1;
                layer.blame(if is_only_input { error } else { error.within(name) }, line.unwrap_or(node.line))
            })?);
        }
        self.outputs.iter().map(|&output| fetch(&values, output)).collect()
    }

    /// Keras names each layer's group for its class, and keeps a shared weight only where it first meets it.
    pub(crate) fn variables(&self) -> Vec<(String, Param)> {
        let (mut counts, mut seen, mut variables) = (HashMap::new(), HashSet::new(), Vec::new());
        for (_, layer) in &self.layers {
            let class = match layer.spec() {
                Ok(spec) if super::ops::is_op(&spec) => continue,
                Ok(spec) => snake_case(spec.class_name()),
                Err(_) => layer.kind(),
            };
            let count = *counts.entry(class.clone()).and_modify(|count| *count += 1).or_insert(0);
            let group = if count == 0 { format!("layers/{class}") } else { format!("layers/{class}_{count}") };
            let new: Vec<_> = layer.variables().into_iter().filter(|(_, param)| !seen.contains(param)).collect();
            for (inner, param) in new {
                seen.insert(param.clone());
                variables.push((if inner.is_empty() { group.clone() } else { format!("{group}/{inner}") }, param));
            }
        }
        variables
    }
}

/// A `mask` argument replaces the masks that travel with the first argument's tensors.
fn attach_masks(signature: &Signature, tensors: &mut [Tensor]) -> Result<()> {
    let Some(masks) = signature.keywords.get("mask") else { return Ok(()) };
    let mut named = ["inputs", "sequences"].into_iter().filter_map(|name| signature.keywords.get(name));
    let targets = signature.positional.first().or_else(|| named.next()).map_or(Vec::new(), Argument::leaves);
    for pair in targets.into_iter().zip(masks.leaves()) {
        if let (Some(target), Some(mask)) = pair {
            let mask = tensors[mask].cast(DType::Bool)?;
            tensors[target] = tensors[target].clone().with_mask(Some(&mask));
        }
    }
    Ok(())
}

impl Module for Graph {
    fn visit(&self, visitor: &mut Visitor) {
        self.layers.iter().for_each(|(name, layer)| visitor.field(name, layer));
    }
}

/// `kind`, or else `kind_1` and so on, as Keras names layers.
pub(super) fn unused_name(kind: String, is_taken: impl Fn(&str) -> bool) -> String {
    let numbered = (1..).map(|number| format!("{kind}_{number}"));
    [kind.clone()].into_iter().chain(numbered).find(|name| !is_taken(name)).unwrap_or(kind)
}

/// The parts of `Layer` that both kinds of model share.
macro_rules! model_methods {
    () => {
        #[track_caller]
        fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
            match <[_; 1]>::try_from(self.forward_all(std::slice::from_ref(x), context)?) {
                Ok([y]) => Ok(y),
                Err(_) => {
                    Err(Error::new(ErrorKind::Argument, "forward", "there are several outputs: use `forward_all`"))
                }
            }
        }

        #[track_caller]
        fn forward_all(&self, inputs: &[Tensor], context: &mut Context) -> Result<Vec<Tensor>> {
            self.graph.run(inputs, context, Location::caller())
        }

        fn graph(&self) -> Option<Graph> {
            Some(self.graph.clone())
        }

        fn variables(&self) -> Vec<(String, tinsmith_tensor::Param)> {
            self.graph.variables()
        }
    };
}
pub(super) use model_methods;
