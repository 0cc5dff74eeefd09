//! Writing a folder that `transformers` loads.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use half::f16;
use tempfile::TempDir;
use tinsmith_formats::{Map, Value, json, sync_file};
use tinsmith_layers::tensor::{DType, Error, ErrorKind, Result};

use super::names::Link;
use super::weights::WEIGHTS;
use super::{CONFIG, Pretrained};
use crate::Architecture;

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

/// What macOS leaves in any folder that it has shown.
const FINDER: &str = ".DS_Store";

/// A folder that is being made beside its destination, and vanishes unless it is finished.
pub(super) struct Draft {
    temporary: TempDir,
    destination: PathBuf,
}

impl Draft {
    /// Checks the destination, and copies all but the settings and the weights.
    pub fn start<M: Architecture>(source: &Pretrained, folder: &Path) -> Result<Self> {
        // A link stays a link, and its target is replaced.
        let destination = fs::canonicalize(folder).or_else(|_| std::path::absolute(folder))?;
        let carried = Vec::from_iter(CARRIED.map(String::from).into_iter().chain(M::own_files(source)?));
        if destination.exists() {
            let ours = Vec::from_iter(carried.iter().map(String::as_str).chain([CONFIG, WEIGHTS, FINDER]));
            require_only(&destination, Path::new(""), &ours)?;
            // Without weights beside it, a `config.json` or a `vocab.txt` is someone's own.
            let stray = ours.iter().find(|&&name| name != FINDER && destination.join(name).exists());
            if let Some(name) = stray.filter(|_| ![CONFIG, WEIGHTS].iter().all(|name| destination.join(name).exists()))
            {
                return Err(would_lose(Path::new(name)));
            }
        }
        let parent = destination.parent().unwrap_or(&destination);
        fs::create_dir_all(parent)?;
        let temporary = tempfile::Builder::new().prefix(".saving-").tempdir_in(parent)?;
        let draft = Self { temporary, destination };
        fs::create_dir(draft.folder())?;
        for name in carried {
            if let Some(path) = source.files.find(&name)? {
                draft.write(&name, |file| Ok(io::copy(&mut File::open(path)?, file).map(drop)?))?;
            }
        }
        Ok(draft)
    }

    /// Within the temporary folder, which only its owner could read.
    fn folder(&self) -> PathBuf {
        self.temporary.path().join("new")
    }

    fn write(&self, name: &str, write: impl FnOnce(&mut BufWriter<File>) -> Result<()>) -> Result<()> {
        let attempt = || {
            let path = self.folder().join(name);
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            let mut file = BufWriter::new(File::create_new(path)?);
            write(&mut file)?;
            Ok(sync_file(&file.into_inner().map_err(io::Error::from)?)?)
        };
        attempt().map_err(|error: Error| error.within(name))
    }

    fn finish(self) -> Result<()> {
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
            return Err(would_lose(&name));
        }
    }
    Ok(())
}

fn would_lose(name: &Path) -> Error {
    let reason = format!("it holds {}, which would be lost; name a new or empty folder", name.display());
    Error::new(ErrorKind::Io, "cannot save there", reason)
}

pub(super) fn save<M: Architecture>(source: &Pretrained, model: &M, folder: &Path) -> Result<()> {
    let names = model.names();
    let links = names.links(model)?;
    // The settings that are written are the checkpoint's, so the model must be one that they describe.
    let expected = tinsmith_layers::with_blank_weights(usize::MAX, || M::build(source, &mut Vec::new()))?;
    let outline = |links: &[Link]| Vec::from_iter(links.iter().map(|link| (link.parts.clone(), link.shape.clone())));
    if outline(&links) != outline(&expected.names().links(&expected)?) {
        return Err(Error::new(ErrorKind::Argument, "the model", "its sizes or labels are not this checkpoint's"));
    }
    drop(expected);

    let mut config = source.json.clone();
    let is_half = links.iter().any(|link| link.param.value().dtype() == DType::F16);
    for option in ["dtype", "torch_dtype"] {
        config.insert(option.into(), json!(if is_half { "float16" } else { "float32" }));
    }
    config.insert("architectures".into(), json!([names.class]));
    if let (true, Some(labels)) = (M::CLASSIFIES, &source.new_labels) {
        let numbered = || labels.iter().enumerate();
        config.retain(|option, _| !matches!(&**option, "num_labels" | "_num_labels" | "problem_type"));
        config.insert("id2label".into(), numbered().map(|(class, label)| (class.to_string(), json!(label))).collect());
        config.insert("label2id".into(), numbered().map(|(class, label)| (label, json!(class))).collect());
    }
    let draft = Draft::start::<M>(source, folder)?;
    draft.write(CONFIG, |file| Ok(writeln!(file, "{:#}", Value::Object(config))?))?;
    draft.write(WEIGHTS, |file| write_weights(&links, file))?;
    draft.finish()
}

/// Safetensors, a tensor at a time.
fn write_weights(links: &[Link], file: &mut impl Write) -> Result<()> {
    let (mut header, mut end) = (Map::from_iter([("__metadata__".into(), json!({ "format": "pt" }))]), 0);
    let mut list = |name: String, (dtype, bytes): (&str, usize), shape: Vec<usize>| {
        let start = end;
        end += bytes * shape.iter().product::<usize>();
        header.insert(name, json!({ "dtype": dtype, "shape": shape, "data_offsets": [start, end] }));
    };
    // PyTorch's batch norms count their steps, and expect to find the count. The widest types go first, to stay aligned.
    let counted = Vec::from_iter(links.iter().filter_map(|link| link.parts[0].0.strip_suffix(".running_var")));
    counted.iter().for_each(|norm| list(format!("{norm}.num_batches_tracked"), ("I64", 8), Vec::new()));
    let mut values = Vec::from_iter(links.iter().map(|link| (link, link.param.value())));
    values.sort_by_key(|(_, value)| value.dtype() == DType::F16);
    for (link, value) in &values {
        let dtype = if value.dtype() == DType::F16 { ("F16", 2) } else { ("F32", 4) };
        link.parts.iter().for_each(|(name, outputs)| list(name.clone(), dtype, link.stored_shape(*outputs)));
    }
    let mut header = Value::Object(header).to_string().into_bytes();
    header.resize(header.len().next_multiple_of(8), b' ');
    file.write_all(&[&(header.len() as u64).to_le_bytes()[..], &header, &vec![0; 8 * counted.len()]].concat())?;
    for (link, value) in values {
        for part in value.split_sizes(Vec::from_iter(link.parts.iter().map(|part| part.1)), -1)? {
            let part = part.permute(&link.axes()[..])?;
            match part.dtype() {
                DType::F16 => file.write_all(bytemuck::cast_slice(&part.to_vec::<f16>()?)),
                _ => file.write_all(bytemuck::cast_slice(&part.to_vec::<f32>()?)),
            }?;
        }
    }
    Ok(())
}
