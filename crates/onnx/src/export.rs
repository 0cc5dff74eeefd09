//! The export's settings, and its stages in order.

use std::fmt;
use std::path::Path;

use tinsmith_formats::write_atomically;
use tinsmith_layers::Layer;
use tinsmith_layers::tensor::{DType, Device, Error, ErrorKind, Result};
use tinsmith_ranks as ranks;

use crate::builder::{Builder, Form};
use crate::merged::Merged;
use crate::proto::{self, Axis, Graph, Node, Port};
use crate::sizes::Size;
use crate::trials::{Input, Trials};

/// Writes a model as an ONNX file for inference, in `f32`.
///
/// The batch axis is dynamic, and so is each axis of size [`ANY`](tinsmith_layers::ANY).
/// What cannot be expressed is an error that names it.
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
#[must_use = "nothing is exported until `write` is called"]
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
    /// A size may be [`ANY`](tinsmith_layers::ANY).
    pub fn input(mut self, name: impl Into<String>, shape: impl AsRef<[usize]>, dtype: DType) -> Self {
        let input = Input { name: name.into(), shape: shape.as_ref().to_vec(), dtype };
        match self.inputs.iter_mut().find(|other| other.name == input.name) {
            Some(other) => *other = input,
            None => self.inputs.push(input),
        }
        self
    }

    /// Names the outputs, each differently from the others and from the inputs. By default they have the model's names
    /// for them, with a number after one that is taken.
    pub fn output_names(self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { output_names: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Fixes the batch size. By default the file takes any.
    pub fn batch_size(self, size: usize) -> Self {
        Self { batch_size: Some(size), ..self }
    }

    /// Writes the file, whole or not at all. Under MPI, only rank 0 writes.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        if !ranks::is_first() {
            return Ok(());
        }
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
        if let Some((path, _)) = self.model.named_params().iter().find(|(_, it)| it.value().dtype().is_quantized()) {
            let reason = "it is quantized, and the file would hold it in f32; export the model unquantized, or as GGUF";
            return Err(Error::new(ErrorKind::DType, path, reason));
        }
        let trials = Trials { model: self.model, inputs: &self.inputs, batch_size: self.batch_size };
        // The recordings go first, or each one's constants would be computed along with the program's.
        let program = Merged::of(&trials.recordings()?)?;
        program.check_size()?;
        self.translate(&program)
    }

    fn translate(&self, program: &Merged) -> Result<Graph> {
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
        let is_taken = |(at, name)| names[..at].contains(name) || self.inputs.iter().any(|input| input.name == *name);
        if self.output_names.is_some() && names.iter().enumerate().any(is_taken) {
            let reason = format!("{names:?} must differ from each other and from the inputs' names");
            Err(Error::new(ErrorKind::Argument, "outputs", reason))
        } else if count > 0 && names.len() == count && names.iter().all(|name| !name.is_empty()) {
            Ok(names)
        } else if count > 0 && self.output_names.is_none() {
            Ok((0..count).map(|at| format!("output_{at}")).collect())
        } else {
            Err(Error::new(ErrorKind::Argument, "outputs", format!("{names:?} cannot name the model's {count}")))
        }
    }
}

impl fmt::Debug for Export<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Export").field("inputs", &self.inputs).finish_non_exhaustive()
    }
}

fn port(name: &str, dtype: DType, shape: &[Size], axis_names: &[(Size, String)]) -> Port {
    let name_of = |size: Size| axis_names.iter().find(|named| named.0 == size).map(|named| named.1.clone());
    let axis = |&size: &Size| Axis { size: size.fixed(), name: name_of(size).filter(|_| size.fixed().is_none()) };
    Port::new(name, dtype, shape.iter().map(axis).collect())
}
