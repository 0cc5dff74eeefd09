//! The export's settings, and its stages in order.

use std::array::from_fn;
use std::path::Path;

use tinsmith_formats::write_atomically;
use tinsmith_layers::tensor::{DType, Device, Error, ErrorKind, Result, Tensor};
use tinsmith_layers::{ANY, Layer};

use crate::builder::{Builder, Form};
use crate::program::Program;
use crate::proto::{self, Axis, Graph, Node, Port};
use crate::recording::Recording;
use crate::sizes::{RECORDINGS, Size};

/// None is 1, at which broadcasting and reshaping would leave no trace.
const BATCHES: [i64; RECORDINGS] = [3, 2, 7, 5];
/// What stands for another open size: odd and even, and far apart. Short texts need the second row, and valid
/// convolutions perhaps the third.
const TRIALS: [[i64; RECORDINGS]; 3] = [[37, 66, 92, 131], [9, 14, 4, 11], [301, 386, 452, 527]];

#[derive(Clone, Debug)]
struct Input {
    name: String,
    shape: Vec<usize>,
    dtype: DType,
}

/// Writes a model as an ONNX file for inference, in `f32`.
///
/// The batch axis is dynamic, and so is each axis of size [`ANY`]. What cannot be expressed is an error that names it.
///
/// ```
/// use tinsmith_onnx::Export;
/// use tinsmith_onnx::layers::tensor::{DType, Result, Tensor, impl_module};
/// use tinsmith_onnx::layers::{Context, Dense, Layer};
///
/// struct Residual(Dense);
/// impl_module!(Residual { 0 });
///
/// impl Layer for Residual {
///     fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
///         x + self.0.forward(x, context)?.gelu()
///     }
/// }
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("model.onnx");
/// let model = Residual(Dense::new(8).build_for([8])?);
/// Export::new(&model).input("features", [8], DType::F32).write(&path)?;
/// # Ok::<(), tinsmith_onnx::layers::tensor::Error>(())
/// ```
#[must_use]
pub struct Export<'a> {
    model: &'a dyn Layer,
    inputs: Vec<Input>,
    output_names: Option<Vec<String>>,
    batch_size: Option<usize>,
}

impl<'a> Export<'a> {
    /// With the inputs that the model declares, as a `Sequential` or a `Functional` does.
    pub fn new(model: &'a dyn Layer) -> Self {
        let declared = model.inputs().into_iter();
        let inputs = declared.map(|input| Input { name: input.name, shape: input.shape, dtype: input.dtype }).collect();
        Self { model, inputs, output_names: None, batch_size: None }
    }

    /// Sets the sample shape and the type of the input of this name, or adds it after the others.
    /// A size may be [`ANY`].
    pub fn input(mut self, name: impl Into<String>, shape: impl AsRef<[usize]>, dtype: DType) -> Self {
        let input = Input { name: name.into(), shape: shape.as_ref().to_vec(), dtype };
        match self.inputs.iter_mut().find(|other| other.name == input.name) {
            Some(other) => *other = input,
            None => self.inputs.push(input),
        }
        self
    }

    /// Names the outputs. By default they have the model's names for them.
    pub fn output_names(self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { output_names: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Fixes the batch size. By default the file takes any.
    pub fn batch_size(self, size: usize) -> Self {
        Self { batch_size: Some(size), ..self }
    }

    /// Writes the file, whole or not at all.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        let device = self.model.params().first().map_or_else(Device::current, |param| param.value().device().clone());
        let graph = device.scope(|| self.graph()).map_err(|error| error.within("ONNX export"))?;
        Ok(write_atomically(path.as_ref(), |file| proto::write(graph, file))?)
    }

    fn graph(&self) -> Result<Graph> {
        if self.inputs.is_empty() {
            let reason = "the model does not say what it takes: describe each input with `Export::input`";
            return Err(Error::new(ErrorKind::Argument, "inputs", reason));
        }
        let is_bad = |input: &Input| input.name.is_empty() || input.shape.contains(&0);
        if self.batch_size == Some(0) || self.inputs.iter().any(is_bad) {
            return Err(Error::new(ErrorKind::Argument, "inputs", "each needs a name, and no size may be 0"));
        }
        self.translate(&Program::of(&self.recordings()?)?)
    }

    /// Each open axis is free if the model allows that. Otherwise the inputs share theirs, as tokens and a mask do.
    fn recordings(&self) -> Result<Vec<Recording>> {
        let mut outcome = self.record(&self.shapes(&TRIALS[0], false));
        if self.inputs.iter().any(|input| input.shape.contains(&ANY)) {
            for (trial, tied) in TRIALS.iter().flat_map(|trial| [(trial, false), (trial, true)]).skip(1) {
                let is_misfit = |outcome: &Result<_>| matches!(outcome, Err(error) if error.kind() == ErrorKind::Shape);
                if is_misfit(&outcome) {
                    let next = self.record(&self.shapes(trial, tied));
                    outcome = if is_misfit(&next) { outcome } else { next };
                }
            }
        }
        outcome
    }

    fn shapes(&self, trial: &[i64; RECORDINGS], tied: bool) -> Vec<Vec<Size>> {
        let batch = self.batch_size.map_or(Size(BATCHES), |size| Size::of(size as i64));
        let (mut shapes, mut open) = (Vec::new(), 0);
        for input in &self.inputs {
            open = if tied { 0 } else { open };
            let sizes = input.shape.iter().map(|&size| {
                if size != ANY {
                    return Size::of(size as i64);
                }
                // Each axis meets the sizes in another order. After every order has been used, they are bent.
                let (turn, round) = (open % RECORDINGS, open / RECORDINGS);
                open += 1;
                Size(from_fn(|run| trial[(run + turn) % RECORDINGS] + (round * run * run) as i64))
            });
            shapes.push([batch].into_iter().chain(sizes).collect());
        }
        shapes
    }

    fn record(&self, shapes: &[Vec<Size>]) -> Result<Vec<Recording>> {
        let record = |run: usize| {
            // The values differ too, so that what another thread makes of them cannot pass for a constant.
            let sample = |(input, shape): (&Input, &Vec<Size>)| {
                Tensor::full(Vec::from_iter(shape.iter().map(|size| size.0[run] as usize)), run % 2)?.cast(input.dtype)
            };
            Recording::of(self.model, &self.inputs.iter().zip(shapes).map(sample).collect::<Result<Vec<_>>>()?)
        };
        (0..RECORDINGS).map(record).collect()
    }

    fn translate(&self, program: &Program) -> Result<Graph> {
        let (mut builder, mut axis_names) = (Builder::new(program), Vec::new());
        builder.graph.name = self.model.kind();
        for (at, input) in self.inputs.iter().enumerate() {
            let (name, shape) = (builder.fresh(&input.name), builder.shape_of((at, 0)));
            let label = |axis| if axis == 0 { "batch".into() } else { format!("{name}_axis_{axis}") };
            axis_names.extend(shape.iter().enumerate().map(|(axis, &size)| (size, label(axis))));
            builder.graph.inputs.push(port(&name, input.dtype, shape, &axis_names));
            builder.define((at, 0), Form::Plain, name);
        }
        let names: Vec<_> = self.names_for(program.outputs.len())?.iter().map(|name| builder.fresh(name)).collect();
        for (at, instruction) in program.instructions.iter().enumerate().skip(self.inputs.len()) {
            if instruction.results.iter().any(|value| value.constant.is_none()) {
                builder.prefix = &instruction.place.layer;
                builder.emit(at).map_err(|error| instruction.place.blame(error))?;
            }
        }
        for (&id, name) in program.outputs.iter().zip(&names) {
            let (inputs, outputs, value) = (vec![builder.plain(id)?], vec![name.clone()], program.value(id));
            let (operator, attributes) = ("Identity".into(), Vec::new());
            builder.graph.nodes.push(Node { inputs, outputs, name: name.clone(), operator, attributes });
            builder.graph.outputs.push(port(name, value.dtype, &value.shape, &axis_names));
        }
        Ok(builder.finish(&names))
    }

    fn names_for(&self, count: usize) -> Result<Vec<String>> {
        let names = self.output_names.clone().unwrap_or_else(|| self.model.output_names());
        if count > 0 && names.len() == count && names.iter().all(|name| !name.is_empty()) {
            Ok(names)
        } else if count > 0 && self.output_names.is_none() {
            Ok((0..count).map(|at| format!("output_{at}")).collect())
        } else {
            Err(Error::new(ErrorKind::Argument, "outputs", format!("{names:?} cannot name the model's {count}")))
        }
    }
}

fn port(name: &str, dtype: DType, shape: &[Size], axis_names: &[(Size, String)]) -> Port {
    let name_of = |size: Size| axis_names.iter().find(|named| named.0 == size).map(|named| named.1.clone());
    let axis = |&size: &Size| Axis { size: size.fixed(), name: name_of(size).filter(|_| size.fixed().is_none()) };
    Port::new(name, dtype, shape.iter().map(axis).collect())
}
