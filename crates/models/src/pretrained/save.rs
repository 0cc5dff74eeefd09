//! Writing a folder that `transformers` loads.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use safetensors::{Dtype, SafeTensorError, View};
use tempfile::TempDir;
use tinsmith_formats::{Map, Saving, Value, json, sync_file};
use tinsmith_layers::tensor::{DType, Error, ErrorKind, Param, Result};

use super::dither::{BASE_QUANTIZATION, latest_base};
use super::names::WeightMapping;
use super::weights::{self, WEIGHTS, file_type};
use super::{CONFIG, Pretrained, ProblemType};
use crate::Architecture;
use crate::lora::Adapter;

/// What is copied from the checkpoint, where it has them.
const CARRIED: [&str; 7] = [
    "tokenizer.json",
    "vocab.txt",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "generation_config.json",
    "preprocessor_config.json",
];

/// A table is widened for the file so many elements at a time.
const BAND: usize = 1 << 24;

/// What macOS leaves in any folder that it has shown.
const FINDER: &str = ".DS_Store";

/// The file that marks the model of a run which did not reach its end.
const UNFINISHED: &str = "UNFINISHED.txt";

impl Pretrained {
    /// Internal: the settings of `config.json`.
    #[doc(hidden)]
    pub fn settings(&self) -> &Map<String, Value> {
        &self.json
    }

    /// Internal: marks a saved model as that of a run which did not reach its end. Saving there again removes the mark.
    #[doc(hidden)]
    pub fn mark_unfinished(folder: &Path) -> Result<()> {
        let line = "This model's training was interrupted. A run that resumes it may replace it.\n";
        Ok(tinsmith_formats::write_atomically(folder.join(UNFINISHED), |file| file.write_all(line.as_bytes()))?)
    }

    /// Internal: whether a folder has that mark.
    #[doc(hidden)]
    pub fn is_unfinished(folder: &Path) -> bool {
        folder.join(UNFINISHED).is_file()
    }
}

/// A folder that is being made beside its destination, and vanishes unless it is finished.
pub(super) struct StagingFolder {
    temporary: TempDir,
    destination: PathBuf,
    /// Last, so that a signal waits until the temporary folder is gone.
    _saving: Saving,
}

impl StagingFolder {
    /// Checks the destination, and copies all but the settings and the weights.
    pub fn start<M: Architecture>(source: &Pretrained, folder: &Path) -> Result<Self> {
        if source.is_gguf() {
            let reason = "a model from a GGUF file cannot be saved as a folder; save its adapter (`--save adapter`), \
                which `export` can add into a new GGUF file";
            return Err(Error::new(ErrorKind::Argument, "cannot save it", reason));
        }
        let carried = Vec::from_iter(CARRIED.map(String::from).into_iter().chain(M::own_files(source)?));
        Self::start_with(source, folder, &carried, [CONFIG, WEIGHTS])
    }

    /// The same for a folder that gets the `carried` files from the checkpoint, and these `written` ones.
    pub fn start_with(source: &Pretrained, folder: &Path, carried: &[String], written: [&str; 2]) -> Result<Self> {
        let is_named = |end: &str| folder.extension().is_some_and(|its| its.eq_ignore_ascii_case(end));
        if (is_named("gguf") || is_named("onnx")) && !folder.is_dir() {
            let reason = "the result is a folder; name one, and then `tinsmith export` makes such a file of it";
            return Err(Error::new(ErrorKind::Argument, "cannot save there", reason));
        }
        // A link stays a link, and its target is replaced.
        let destination = fs::canonicalize(folder).or_else(|_| std::path::absolute(folder))?;
        let mut found = Vec::new();
        for name in carried {
            found.extend(source.file_to_carry(name)?.map(|contents| (name, contents)));
        }
        if destination.exists() {
            refuse_base(source, &destination)?;
            let ours = Vec::from_iter(carried.iter().map(String::as_str).chain(written).chain([FINDER, UNFINISHED]));
            require_only(&destination, Path::new(""), &ours)?;
            // Without weights beside it, a `config.json` or a `vocab.txt` is someone's own.
            let stray = ours.iter().find(|&&name| name != FINDER && destination.join(name).exists());
            if let Some(name) = stray.filter(|_| !written.iter().all(|name| destination.join(name).exists())) {
                return Err(refuse_overwrite(Path::new(name)));
            }
        }
        let parent = destination.parent().unwrap_or(&destination);
        fs::create_dir_all(parent)?;
        let _saving = Saving::start();
        let temporary = tempfile::Builder::new().prefix(".saving-").tempdir_in(parent)?;
        let draft = Self { temporary, destination, _saving };
        fs::create_dir(draft.folder())?;
        draft.check_replaceable()?;
        for (name, mut contents) in found {
            draft.write(name, |file| Ok(io::copy(&mut contents, file).map(drop)?))?;
        }
        Ok(draft)
    }

    /// A folder that takes no file from beside it is read-only or a mount point, and cannot be moved either.
    fn check_replaceable(&self) -> Result<()> {
        let (outside, name) = (self.temporary.path().join("probe"), self.temporary.path().file_name());
        let Some(inside) = name.filter(|_| self.destination.exists()).map(|name| self.destination.join(name)) else {
            return Ok(());
        };
        fs::write(&outside, "")?;
        fs::rename(outside, &inside).and_then(|()| fs::remove_file(inside)).map_err(|error| {
            let reason = format!("it cannot be replaced ({error}); if it is a mount point, name a folder within it");
            Error::new(ErrorKind::Io, "cannot save there", reason)
        })
    }

    /// Within the temporary folder, which only its owner could read.
    fn folder(&self) -> PathBuf {
        self.temporary.path().join("new")
    }

    pub fn write(&self, name: &str, write: impl FnOnce(&mut BufWriter<File>) -> Result<()>) -> Result<()> {
        let attempt = || {
            let path = self.folder().join(name);
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            let mut file = BufWriter::new(File::create_new(path)?);
            write(&mut file)?;
            Ok(sync_file(&file.into_inner().map_err(io::Error::from)?)?)
        };
        attempt().map_err(|error: Error| error.within(name))
    }

    pub fn finish(self) -> Result<()> {
        let (new, old) = (self.folder(), self.temporary.path().join("old"));
        if !self.destination.exists() {
            return Ok(fs::rename(new, &self.destination)?);
        }
        fs::rename(&self.destination, &old)?;
        let outcome = fs::rename(new, &self.destination);
        if outcome.is_err() && fs::rename(&old, &self.destination).is_err() {
            _ = self.temporary.keep();
            return Err(Error::new(ErrorKind::Io, "cannot replace it", format!("it is now in {}", old.display())));
        }
        Ok(outcome?)
    }
}

/// Refuses the folder that the model was loaded from, or that its files are links into.
fn refuse_base(source: &Pretrained, destination: &Path) -> Result<()> {
    let Some(config) = source.files.find(CONFIG)? else { return Ok(()) };
    let places = [config.with_file_name(""), config.with_file_name(WEIGHTS), config];
    match places.iter().filter_map(|path| fs::canonicalize(path).ok()).any(|path| path.starts_with(destination)) {
        true => {
            let reason = "it holds the model that this one was loaded from, which would be lost; name another folder";
            Err(Error::new(ErrorKind::Argument, "cannot save there", reason))
        }
        false => Ok(()),
    }
}

/// Refuses a folder in which replacing it would lose anything but a saved model.
fn require_only(top: &Path, within: &Path, ours: &[&str]) -> Result<()> {
    if !top.is_dir() {
        return Err(Error::new(ErrorKind::Io, "cannot save there", "it is a file, not a folder"));
    }
    for entry in fs::read_dir(top.join(within))? {
        let name = within.join(entry?.file_name());
        if top.join(&name).is_dir() && ours.iter().any(|file| Path::new(file).parent() == Some(&name)) {
            require_only(top, &name, ours)?;
        } else if top.join(&name).is_dir() || !ours.iter().any(|file| Path::new(file) == name) {
            return Err(refuse_overwrite(&name));
        }
    }
    Ok(())
}

fn refuse_overwrite(name: &Path) -> Error {
    let reason = format!("it holds {}, which would be lost; name a new or empty folder", name.display());
    Error::new(ErrorKind::Io, "cannot save there", reason)
}

pub(super) fn save<M: Architecture>(source: &Pretrained, model: &M, folder: &Path) -> Result<()> {
    let names = model.names();
    let mappings = names.mappings(model)?;
    // The settings that are written are the checkpoint's, so the model must be one that they describe.
    let expected = tinsmith_layers::with_blank_weights(usize::MAX, || M::build(source, &mut Vec::new()))?;
    let outline = |mappings: &[WeightMapping]| {
        Vec::from_iter(mappings.iter().map(|mapping| (mapping.parts.clone(), mapping.shape.clone())))
    };
    if outline(&mappings) != outline(&expected.names().mappings(&expected)?) {
        return Err(Error::new(ErrorKind::Argument, "the model", "its sizes or labels are not this checkpoint's"));
    }
    drop(expected);

    let mut config = source.json.clone();
    let (adapters, mut dtypes) = (Adapter::all_of(model), mappings.iter().map(|mapping| mapping.param.value().dtype()));
    // A sum in fewer bits would round most of a young adapter away.
    let widens = !adapters.is_empty() || dtypes.clone().any(DType::is_quantized);
    let narrow = dtypes.find(|dtype| dtype.is_narrow() && !widens);
    for option in ["dtype", "torch_dtype"] {
        config.insert(option.into(), json!(narrow.unwrap_or(DType::F32).numpy_name()));
    }
    config.insert("architectures".into(), json!([names.class]));
    if let (true, Some(labels)) = (M::CLASSIFIES, &source.new_labels) {
        let numbered = || labels.iter().enumerate();
        config.retain(|option, _| !matches!(&**option, "num_labels" | "_num_labels" | "problem_type"));
        config.insert("id2label".into(), numbered().map(|(class, label)| (class.to_string(), json!(label))).collect());
        config.insert("label2id".into(), numbered().map(|(class, label)| (label, json!(class))).collect());
    }
    if let Some((name, _)) = ProblemType::NAMES.iter().find(|named| Some(named.1) == source.new_problem_type) {
        config.insert("problem_type".into(), json!(name));
    }
    let draft = StagingFolder::start::<M>(source, folder)?;
    draft.write(CONFIG, |file| Ok(writeln!(file, "{:#}", Value::Object(config))?))?;
    // A model that was built from the settings alone has no file of weights to ask.
    let earlier = weights::list(&source.files).ok().and_then(|stored| stored.first()?.base);
    let base = latest_base(earlier, source.holding().quantization);
    write_weights(&mappings, &adapters, widens, base, &draft.folder()).map_err(|error| error.within(WEIGHTS))?;
    draft.finish()
}

/// A tensor of the file, which is read from its device only when the library comes to write it.
struct Stored<'a> {
    dtype: Dtype,
    shape: Vec<usize>,
    /// A weight and which of its parts this is. Without one it is zeros.
    part: Option<(&'a WeightMapping, usize)>,
    /// What is added to that weight.
    adapter: Option<&'a Adapter>,
    /// The library takes no error from a tensor, so the first one waits here.
    failure: &'a OnceCell<Error>,
}

impl View for Stored<'_> {
    fn dtype(&self) -> Dtype {
        self.dtype
    }

    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn data(&self) -> Cow<'_, [u8]> {
        let Some((mapping, at)) = self.part else { return vec![0; self.data_len()].into() };
        let read = || {
            let value = mapping.param.value();
            let dtype = if self.dtype == Dtype::F32 { DType::F32 } else { value.dtype() };
            let value = if mapping.offset == 0.0 { value } else { (value - mapping.offset)? };
            let value = self.adapter.iter().try_fold(value, |value, adapter| value.cast(dtype)? + adapter.term()?)?;
            let parts = value.split_sizes(Vec::from_iter(mapping.parts.iter().map(|part| part.1)), -1)?;
            let part = parts[at].permute(&mapping.axes()[..])?;
            if part.dtype() == dtype {
                return part.to_bytes();
            }
            let (rows, mut bytes) = (part.dim(0)?, Vec::with_capacity(self.data_len()));
            let step = BAND.div_ceil(part.size() / rows);
            for first in (0..rows).step_by(step) {
                bytes.extend_from_slice(&part.slice(0, first..rows.min(first + step))?.cast(dtype)?.to_bytes()?);
            }
            Ok(bytes)
        };
        read().map_err(|error: Error| self.failure.set(error)).unwrap_or_default().into()
    }

    fn data_len(&self) -> usize {
        self.shape.iter().product::<usize>() * self.dtype.bitsize() / 8
    }
}

/// For a file of weights that were tuned on a base of this quantized type.
pub(super) fn metadata(base: Option<DType>) -> HashMap<String, String> {
    let base = base.map(|dtype| (BASE_QUANTIZATION.into(), dtype.to_string()));
    base.into_iter().chain([("format".into(), "pt".into())]).collect()
}

/// Adds the weights to a folder that has its `config.json`, as they are or widened to `f32`.
fn write_weights(
    mappings: &[WeightMapping],
    adapters: &[(Param, Adapter)],
    widens: bool,
    base: Option<DType>,
    folder: &Path,
) -> Result<()> {
    let (failure, path, mut tensors) = (&OnceCell::new(), folder.join(WEIGHTS), Vec::new());
    for mapping in mappings {
        let dtype = file_type(if widens { DType::F32 } else { mapping.param.value().dtype() })?;
        let adapter = Adapter::of(adapters, &mapping.param);
        for (at, (name, outputs)) in mapping.parts.iter().enumerate() {
            let shape = mapping.stored_shape(*outputs);
            tensors.push((name.clone(), Stored { dtype, shape, part: Some((mapping, at)), adapter, failure }));
        }
        // PyTorch's batch norms count their steps, and expect to find the count.
        if let Some(norm) = mapping.parts[0].0.strip_suffix(".running_var") {
            let count = Stored { dtype: Dtype::I64, shape: Vec::new(), part: None, adapter: None, failure };
            tensors.push((format!("{norm}.num_batches_tracked"), count));
        }
    }
    let written = safetensors::serialize_to_file(tensors, Some(metadata(base)), &path);
    failure.get().cloned().map_or(Ok(()), Err)?;
    written.map_err(|error| match error {
        SafeTensorError::IoError(error) => error,
        other => tinsmith_formats::invalid(other),
    })?;
    sync_file(&File::options().write(true).open(&path)?)?;
    // The library's file is its owner's alone. A disk without permissions may refuse to change them.
    _ = fs::set_permissions(&path, fs::metadata(folder.join(CONFIG))?.permissions());
    Ok(())
}
