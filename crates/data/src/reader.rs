//! Opening any supported file or folder for a model.

use std::collections::BTreeSet;
use std::fs;
use std::panic::Location;
use std::path::{Path, PathBuf};

use tinsmith_tensor::{ANY, Error, ErrorKind, Result};

use crate::bytes::{open_maybe_gzipped, unreadable, up_to};
use crate::table::listed;
use crate::values::Values;
use crate::{Array, Arrays, Dataset, Schema, TableOptions};

/// Samples that would take more memory than this stay in their files.
pub(crate) const STREAM_ABOVE: u64 = 1 << 30;

/// What data is read for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Purpose {
    /// Inputs and targets. Of data in two parts, as Keras's `mnist.npz` is, the training part.
    Fit,
    /// Inputs and targets, to evaluate or validate on. Of data in two parts, the test part.
    Evaluate,
    /// Inputs alone; there need be no targets. Of data in two parts, the test part.
    Predict,
}

/// Opens an `.npz`, `.npy` or idx file, a table (CSV, TSV, JSON Lines, Parquet or `.xlsx`), or a folder of images,
/// `.npy` files or MNIST's files.
///
/// Every setting is optional. Told the model's inputs and outputs, it returns arrays in their order and checks their
/// shapes. Values are never rescaled: pixels run from 0 to 255, as Keras gives them.
///
/// ```
/// use tinsmith_data::{Purpose, Reader};
///
/// # fn main() -> tinsmith_data::tensor::Result<()> {
/// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/split.npz");
/// let train = Reader::new().input("image", [2, 2, 1]).open(path, Purpose::Fit)?.dataset()?;
/// assert_eq!(train.x().shape(), [3, 2, 2, 1]);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Reader {
    pub(crate) inputs: Vec<Port>,
    pub(crate) outputs: Vec<Port>,
    pub(crate) labels: Vec<String>,
    pub(crate) ignored: Vec<String>,
    pub(crate) categorical: Vec<String>,
    pub(crate) classes: Vec<String>,
    pub(crate) table_options: TableOptions,
    pub(crate) held_out: f64,
    pub(crate) as_version_1: bool,
    pub(crate) schema: Option<Schema>,
    pub(crate) stream_above: u64,
    #[cfg(feature = "images")]
    pub(crate) preparation: Option<crate::images::Preparation>,
}

/// One of a model's inputs or outputs.
#[derive(Clone, Debug, Default)]
pub(crate) struct Port {
    pub name: String,
    /// The shape of one sample, where `None` is any size. An output has none.
    pub shape: Vec<Option<usize>>,
    /// Whether an input takes whole numbers.
    pub is_integer: bool,
    /// How many classes an output tells apart.
    pub classes: Option<usize>,
    /// Whether an output is one number that stands for an amount.
    is_amount: bool,
    /// Whether class numbers become one-hot vectors.
    is_one_hot: bool,
}

/// What [`Reader::open`] found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Contents {
    /// The inputs.
    pub inputs: Arrays,
    /// The targets. There are none for [`Purpose::Predict`].
    pub targets: Arrays,
    /// The weight of each sample's loss, if the data has weights.
    pub sample_weight: Option<Array>,
    /// How a table or a folder of images was read, to store with the model.
    pub schema: Option<Schema>,
    /// For a folder of images, each sample's file within it.
    pub files: Vec<String>,
    /// What the user should be told, such as that an array was not used.
    pub notes: Vec<String>,
    /// The rows of a table that keep their places in [`Purpose::Predict`], although they are empty and the schema has
    /// nothing to fill them with. Their inputs are NaN, or 0 if they are integers or one-hot; discard their predictions.
    pub empty_rows: Vec<usize>,
    pub(crate) is_grouped: bool,
}

impl Contents {
    pub(crate) fn new(inputs: Arrays) -> Self {
        let (targets, files, notes, empty_rows) = Default::default();
        Self { inputs, targets, sample_weight: None, schema: None, files, notes, empty_rows, is_grouped: false }
    }

    /// The inputs, targets and weights together.
    #[track_caller]
    pub fn dataset(&self) -> Result<Dataset> {
        let mut data = Dataset::new(&self.inputs, &self.targets)?;
        data.is_grouped = self.is_grouped;
        match &self.sample_weight {
            Some(weights) => data.with_sample_weight(weights),
            None => Ok(data),
        }
    }
}

impl Default for Reader {
    fn default() -> Self {
        let (inputs, outputs, labels, ignored, categorical) = Default::default();
        Self {
            inputs,
            outputs,
            labels,
            ignored,
            categorical,
            classes: Vec::new(),
            table_options: TableOptions::default(),
            held_out: 0.0,
            as_version_1: false,
            schema: None,
            stream_above: STREAM_ABOVE,
            #[cfg(feature = "images")]
            preparation: None,
        }
    }
}

impl Reader {
    /// A reader that knows nothing of the model.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an input of the model, with the shape of one sample. A size of [`ANY`] fits any.
    pub fn input(mut self, name: impl Into<String>, shape: impl AsRef<[usize]>) -> Self {
        let shape = shape.as_ref().iter().map(|&size| (size != ANY).then_some(size)).collect();
        self.inputs.push(Port { name: name.into(), shape, ..Port::default() });
        self
    }

    /// Adds an input that takes whole numbers, such as ids. They arrive exactly, or else it is an error.
    pub fn integer_input(self, name: impl Into<String>, shape: impl AsRef<[usize]>) -> Self {
        let mut reader = self.input(name, shape);
        reader.inputs.iter_mut().rev().take(1).for_each(|port| port.is_integer = true);
        reader
    }

    /// Adds an output of the model. Its name matters only if there are several.
    pub fn output(mut self, name: impl Into<String>) -> Self {
        self.outputs.push(Port { name: name.into(), ..Port::default() });
        self
    }

    /// Adds an output of one number that stands for an amount. More than two labels that are names are an error, unless
    /// the schema or [`classes`](Self::classes) puts them in an order.
    pub fn amount_output(mut self, name: impl Into<String>) -> Self {
        self.outputs.push(Port { name: name.into(), is_amount: true, ..Port::default() });
        self
    }

    /// Adds an output that tells so many classes apart. Labels that are names can be numbered only if the data has that
    /// many, or the schema or [`classes`](Self::classes) lists them.
    pub fn class_output(mut self, name: impl Into<String>, classes: usize) -> Self {
        self.outputs.push(Port { name: name.into(), classes: Some(classes), ..Port::default() });
        self
    }

    /// The same for a loss that takes one-hot targets. If the data has one class number a sample, it is converted.
    pub fn one_hot_output(mut self, name: impl Into<String>, classes: usize) -> Self {
        self.outputs.push(Port { name: name.into(), classes: Some(classes), is_one_hot: true, ..Port::default() });
        self
    }

    /// Adds a column of a table to the targets. With none, they are the stored schema's, or else the one column that is
    /// named `label`, `target` or `class`, or is last and named `y`.
    pub fn label(mut self, column: impl Into<String>) -> Self {
        self.labels.push(column.into());
        self
    }

    /// Leaves a column of a table out of the inputs.
    pub fn ignore(mut self, column: impl Into<String>) -> Self {
        self.ignored.push(column.into());
        self
    }

    /// Takes a column of a table as categories, even if they look like numbers or dates.
    pub fn categorical(mut self, column: impl Into<String>) -> Self {
        self.categorical.push(column.into());
        self
    }

    /// Names all of the model's classes in the order of its outputs, for a model that has no schema.
    pub fn classes(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { classes: names.into_iter().map(Into::into).collect(), ..self }
    }

    /// Says how to read a table, where the file does not show it.
    pub fn table_options(self, table_options: TableOptions) -> Self {
        Self { table_options, ..self }
    }

    /// Says that [`Dataset::validation_split`] will hold out this share of a table, so that missing values are filled
    /// from the other rows alone.
    pub fn held_out(self, fraction: f64) -> Self {
        Self { held_out: if fraction > 0.0 && fraction < 1.0 { fraction } else { 0.0 }, ..self }
    }

    /// Reads as the run did that wrote a checkpoint of version 1, so that it can resume. Categories sort as text, images
    /// are not turned upright, and WebP files are passed over.
    pub fn as_version_1(self, as_version_1: bool) -> Self {
        Self { as_version_1, ..self }
    }

    /// Reads a table or a folder of images as the model's training data was read. `None` changes nothing.
    pub fn schema(self, schema: impl Into<Option<Schema>>) -> Self {
        Self { schema: schema.into().or(self.schema), ..self }
    }

    /// Images and uncompressed arrays that would take more bytes of memory than this stay in their files, and are
    /// read again for each batch. By default, 1 GiB.
    pub fn stream_above(self, bytes: u64) -> Self {
        Self { stream_above: bytes, ..self }
    }

    /// Reads a file or folder. A file's format is known by its first bytes.
    #[track_caller]
    pub fn open(&self, path: impl AsRef<Path>, purpose: Purpose) -> Result<Contents> {
        let (path, here) = (path.as_ref(), Location::caller());
        let contents = self.read(path, purpose).and_then(|contents| self.fit_to_model(contents, purpose));
        contents.map_err(|error| error.within(path.display()).at(here))
    }

    fn read(&self, path: &Path, purpose: Purpose) -> Result<Contents> {
        #[cfg(feature = "images")]
        if self.preparation.is_some() {
            return self.read_images(path, purpose);
        }
        if path.is_dir() {
            return self.read_folder(path, purpose);
        }
        // A pipe could not be read twice, nor an array in it streamed.
        if !fs::metadata(path).map_err(unreadable)?.is_file() {
            return Err(Error::new(ErrorKind::Io, "cannot read it", "it is neither a plain file nor a folder"));
        }
        let start = up_to(&mut open_maybe_gzipped(path)?, 4)?;
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        match (&start[..], &*extension) {
            (b"\x93NUM", _) => self.read_npy(path, purpose),
            (_, "xlsx" | "xlsm" | "xlsb" | "xls" | "ods" | "numbers" | "parquet") | (b"PK\x03\x04", "csv") => {
                self.read_table(path, purpose)
            }
            (b"PK\x03\x04", _) | (_, "npz") => self.read_npz(path, purpose),
            (_, "npy") => self.read_npy(path, purpose),
            ([0, 0, ..], _) => self.read_idx(path, purpose),
            _ => self.read_table(path, purpose),
        }
    }

    #[cfg(not(feature = "images"))]
    pub(crate) fn read_images(&self, _: &Path, _: Purpose) -> Result<Contents> {
        let reason = "the folder has no .npy or idx files, and reading images needs the Cargo feature `images`";
        Err(Error::new(ErrorKind::Data, "no data", reason))
    }

    fn fit_to_model(&self, mut contents: Contents, purpose: Purpose) -> Result<Contents> {
        if contents.inputs.samples() == 0 {
            return Err(Error::new(ErrorKind::Data, "empty", "it has no samples"));
        }
        let connect = |ports: &[Port], arrays: &Arrays, adapt: fn(&Port, &Array) -> Result<Array>| {
            let arrays = arrays.in_order(&Vec::from_iter(ports.iter().map(|port| &port.name)))?;
            let mut pairs = ports.iter().zip(arrays.as_slice());
            pairs.try_fold(Arrays::new(), |all, (port, array)| all.with(&port.name, adapt(port, array)?))
        };
        if !self.inputs.is_empty() {
            contents.inputs = connect(&self.inputs, &contents.inputs, Port::shaped)?;
        }
        let named = [("--label", &self.labels), ("--ignore", &self.ignored), ("--categorical", &self.categorical)];
        if let Some((flag, names)) = named.iter().find(|(_, names)| !names.is_empty())
            && contents.schema.as_ref().is_none_or(|schema| schema.inputs.is_empty())
        {
            return Err(Error::new(
                ErrorKind::Argument,
                format!("{flag} {}", listed(*names)),
                "only a table has columns",
            ));
        }
        if !self.classes.is_empty() && contents.schema.is_none() && purpose != Purpose::Predict {
            return Err(Error::new(ErrorKind::Argument, "--classes", "the labels in arrays are numbers already"));
        }
        if purpose != Purpose::Predict {
            if !self.outputs.is_empty() {
                contents.targets = connect(&self.outputs, &contents.targets, Port::encoded)?;
            }
            contents.dataset()?;
        }
        Ok(contents)
    }

    /// The names of the model's classes in the order of their numbers, if its schema or [`classes`](Self::classes) gives
    /// them. It is an error if the two differ.
    pub fn known_classes(&self) -> Result<Option<&[String]>> {
        let bad = |reason: String| Err(Error::new(ErrorKind::Argument, "--classes", reason));
        let stored = self.schema.as_ref().filter(|schema| !schema.labels.is_empty());
        let names = BTreeSet::from_iter(self.classes.iter().filter(|name| !name.is_empty()));
        match stored.map(Schema::classes) {
            stored if self.classes.is_empty() => Ok(stored.flatten()),
            Some(None) => bad("the model was not trained on one column of named classes".into()),
            Some(Some(stored)) if stored != self.classes => bad(format!("the model was trained on {}", listed(stored))),
            _ if names.len() < self.classes.len() => bad("a name is empty or repeated".into()),
            _ => match self.outputs.first().and_then(|port| port.classes).filter(|&count| count != names.len()) {
                Some(count) => bad(format!("it names {}, but the model has {count} classes", names.len())),
                None => Ok(Some(&self.classes)),
            },
        }
    }

    /// Classes that are numbered in sorted order get the model's numbers only if none of them is absent.
    pub(crate) fn check_class_count(&self, output: usize, found: &[String]) -> Result<()> {
        let fix = "name all of the model's classes in the order of its outputs, as in --classes cat,dog,fox";
        let reason = match self.outputs.get(output).map(|port| port.classes) {
            _ if self.as_version_1 => return Ok(()),
            Some(Some(count)) if found.len() > count => format!("the model has only {count}; check the labels"),
            Some(Some(count)) if found.len() < count => {
                format!("the model has {count}, so their numbers are unknown; {fix}")
            }
            Some(None) if found.len() == 1 => format!("the number of a lone class is unknown; {fix}"),
            Some(None) if found.len() > 2 && self.outputs[output].is_amount => format!(
                "the model's output is one number, which cannot tell them apart; give it {} outputs and a loss for \
                 classes or, if they are steps of a scale, name them in order, as in --classes low,medium,high",
                found.len()
            ),
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::Data, format!("it has the {} classes {}", found.len(), listed(found)), reason))
    }
}

impl Port {
    /// The shape of one sample, if no size is left open.
    pub fn fixed_shape(&self) -> Option<Vec<usize>> {
        self.shape.iter().copied().collect()
    }

    /// The number of elements in one sample, if no size is left open.
    pub fn width(&self) -> Option<usize> {
        self.shape.iter().try_fold(1, |width: usize, size| width.checked_mul((*size)?))
    }

    /// The array, given or rid of a last axis of size 1 if that makes it fit, as in Keras.
    fn shaped(&self, array: &Array) -> Result<Array> {
        if self.is_integer {
            self.check_exact(array)?;
        }
        let sample = &array.shape()[1..];
        let fits = |shape: &&[usize]| {
            shape.len() == self.shape.len() && self.shape.iter().zip(*shape).all(|(a, b)| a.is_none_or(|a| a == *b))
        };
        match [sample, &[sample, &[1]].concat(), sample.strip_suffix(&[1]).unwrap_or(sample)].into_iter().find(fits) {
            Some(shape) => array.reshape_samples(shape),
            None => {
                let sizes = self.shape.iter().map(|size| size.map_or("any".into(), |size| size.to_string()));
                let ours = Vec::from_iter(sizes).join(", ");
                let reason = format!("the model takes samples of shape [{ours}], but the data's are {sample:?}");
                Err(Error::new(ErrorKind::Shape, format!("input {:?}", self.name), reason))
            }
        }
    }

    /// Floats are kept as `f32`s, which from 2²⁴ on do not hold every whole number.
    fn check_exact(&self, array: &Array) -> Result<()> {
        if array.is_empty() || !matches!(array.read(0..1)?, Values::F32(_)) {
            return Ok(());
        }
        let Some((at, value)) = array.find(|_, value| value.abs() >= f64::from(1 << 24))? else { return Ok(()) };
        let reason = format!(
            "it takes whole numbers, but sample {} has {value} as a float, which may have been rounded; \
             save the array as integers",
            at / array.width()
        );
        Err(Error::new(ErrorKind::DType, format!("input {:?}", self.name), reason))
    }

    fn encoded(&self, array: &Array) -> Result<Array> {
        match self.classes {
            Some(classes) if self.is_one_hot && classes > 1 && array.width() == 1 => array.one_hot(classes),
            _ => Ok(array.clone()),
        }
    }
}

/// What a folder holds, sorted by name, without hidden files such as `.DS_Store`.
pub(crate) fn children(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>).map_err(unreadable)?;
    let shown = entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let mut paths: Vec<_> = shown.map(fs::DirEntry::path).collect();
    paths.sort();
    Ok(paths)
}
