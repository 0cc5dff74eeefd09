//! The `.keras` archive.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Read, Seek, Write};
use std::path::Path;

use zip::result::ZipError;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, DateTime, ZipArchive, ZipWriter};

use super::{Arrays, MAX_JSON_BYTES, MAX_WEIGHT_BYTES, hdf5, json, read_exactly, write_atomically};
use crate::{Result, Value, invalid, json, within};

const METADATA: &str = "metadata.json";
const CONFIG: &str = "config.json";
const WEIGHTS: &str = "model.weights.h5";
const EXTRAS: &str = "tinsmith.json";
const WRITER: &str = "tinsmith_version";

/// The version of Keras whose files these are.
const KERAS_VERSION: [u32; 3] = [3, 16, 0];

/// Internal: what a `.keras` file holds.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Archive {
    /// The model and its compile settings.
    pub config: Value,
    /// The model's weights and the optimizer's state.
    pub weights: Arrays,
    /// What Keras ignores.
    pub extras: Extras,
    /// The version of the Keras that wrote it, or whose files it follows.
    pub keras_version: [u32; 3],
    /// Whether Tinsmith wrote it.
    pub is_tinsmiths: bool,
}

/// Notes that travel with a model, in an entry of the archive that Keras ignores. Each has a name and a version.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Extras(BTreeMap<String, (u64, Value)>);

impl Extras {
    /// Sets a note. Raise its version whenever its meaning changes. Names that start with `tinsmith/` are reserved.
    pub fn insert(&mut self, name: impl Into<String>, version: u64, note: Value) {
        self.0.insert(name.into(), (version, note));
    }

    /// A note, if there is one. It is an error if its version is not this one.
    pub fn get(&self, name: &str, version: u64) -> Result<Option<&Value>> {
        match self.0.get(name) {
            Some((found, _)) if *found != version => {
                Err(invalid(format_args!("`{name}` has version {found}, but this program reads version {version}")))
            }
            entry => Ok(entry.map(|(_, note)| note)),
        }
    }

    /// Sets all of another's notes.
    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Drops a note.
    pub fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }

    fn decode(value: &Value) -> Result<Self> {
        let entry = |(name, entry): (&String, &Value)| {
            Some((name.clone(), (entry["version"].as_u64()?, entry.get("note")?.clone())))
        };
        let entries = value.as_object().and_then(|entries| entries.iter().map(entry).collect());
        entries.map(Self).ok_or_else(|| invalid("each of its entries must have a `version` and a `note`"))
    }

    fn encode(&self) -> Value {
        self.0.iter().map(|(name, (version, note))| (name.clone(), json!({"version": version, "note": note}))).collect()
    }
}

impl Archive {
    /// An archive with no extras.
    pub fn new(config: Value, weights: Arrays) -> Self {
        Self { config, weights, extras: Extras::default(), keras_version: KERAS_VERSION, is_tinsmiths: true }
    }

    /// Reads a file that Keras 3 wrote. An error names it.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        if path.join("saved_model.pb").is_file() {
            let start = "run `tf_keras.models.load_model(FOLDER).save(\"old.h5\")`, and in Keras 3";
            let reason = format!("it is a TensorFlow SavedModel: {}", conversion(start, "old.h5"));
            return Err(within(path.display(), invalid(reason)));
        }
        if path.to_string_lossy().ends_with(".weights.h5") {
            let reason = "it holds weights and no model: save the whole model with `model.save(\"new.keras\")`";
            return Err(within(path.display(), invalid(reason)));
        }
        File::open(path)
            .and_then(|file| Self::decode(file, hdf5::decode))
            .map_err(|error| within(path.display(), error))
    }

    /// The model's settings alone, for a file whose weights are of a type that is `Unsupported`.
    pub fn read_config(path: impl AsRef<Path>) -> Result<Value> {
        Ok(Self::decode(File::open(path)?, |_| Ok(Arrays::new()))?.config)
    }

    fn decode(mut file: File, decode_weights: fn(Vec<u8>) -> Result<Arrays>) -> Result<Self> {
        let (size, mut start) = (file.metadata()?.len(), Vec::new());
        Read::take(&mut file, 8).read_to_end(&mut start)?;
        if hdf5_pure::is_hdf5_bytes(&start) {
            // Keras goes by a file's name, and so cannot open this one as `.keras`.
            let advice = conversion("copy it to old.h5, and in Keras 3", "old.h5");
            return Err(invalid(format_args!(
                "it is an HDF5 file, as Keras 2 wrote them: {advice}. For a model of dense and plain convolutional \
                 layers, `keras.models.load_model(\"old.h5\", compile=False).save(\"new.keras\")` is enough"
            )));
        }
        let not_keras = |error| invalid(format_args!("it is not a `.keras` file, or is damaged: {error}"));
        let mut zip = ZipArchive::new(BufReader::new(file)).map_err(not_keras)?;
        // A damaged name must not pass for an entry that was never there.
        if let Some(name) = zip.file_names().flatten().find(|name| !is_known(name)) {
            return Err(invalid(format_args!("it has an entry, `{name}`, that neither Keras nor Tinsmith writes")));
        }
        let mut entry = |name: &str, limit: u64| match zip.by_name(name) {
            Ok(entry) => {
                let claimed = entry.size();
                read_exactly(entry, claimed, size, limit).map(Some).map_err(|error| within(name, invalid(error)))
            }
            Err(ZipError::FileNotFound) => Ok(None),
            Err(error) => Err(within(name, invalid(error))),
        };
        let missing = |name| invalid(format_args!("it has no {name}, so Keras 3 did not write it"));
        let mut text = |name| -> Result<_> {
            entry(name, MAX_JSON_BYTES)?
                .map(|bytes| json::decode(&bytes).map_err(|error| within(name, error)))
                .transpose()
        };
        let metadata = text(METADATA)?.ok_or_else(|| missing(METADATA))?;
        let (keras_version, is_tinsmiths) = (version(&metadata)?, metadata.get(WRITER).is_some());
        let config = text(CONFIG)?.ok_or_else(|| missing(CONFIG))?;
        let extras = text(EXTRAS)?.map(|value| Extras::decode(&value).map_err(|error| within(EXTRAS, error)));
        let weights = entry(WEIGHTS, MAX_WEIGHT_BYTES)?.ok_or_else(|| missing(WEIGHTS))?;
        let weights = decode_weights(weights).map_err(|error| within(WEIGHTS, error))?;
        Ok(Self { config, weights, extras: extras.transpose()?.unwrap_or_default(), keras_version, is_tinsmiths })
    }

    /// Writes the file whole or not at all. It holds no date, so the same contents give the same bytes.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        write_atomically(path, |file| self.encode(file))
    }

    fn encode(&self, file: impl Write + Seek) -> Result<()> {
        let [major, minor, patch] = self.keras_version;
        let mut metadata = json!({"keras_version": format!("{major}.{minor}.{patch}")});
        if self.is_tinsmiths {
            metadata[WRITER] = json!(env!("CARGO_PKG_VERSION"));
        }
        let extras = (!self.extras.0.is_empty()).then(|| self.extras.encode());
        let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        let options = stored.last_modified_time(DateTime::default());
        let mut zip = ZipWriter::new(file);
        // The weights come last, so that a list of entries that is cut short lacks them.
        for (name, value) in [(METADATA, Some(&metadata)), (EXTRAS, extras.as_ref()), (CONFIG, Some(&self.config))] {
            let Some(text) = value.map(json::encode) else { continue };
            if text.len() as u64 > MAX_JSON_BYTES {
                return Err(invalid(format_args!("{name} would be more than the limit of {MAX_JSON_BYTES} bytes")));
            }
            zip.start_file(name, options)?;
            zip.write_all(text.as_bytes())?;
        }
        let is_large = self.weights.values().map(|array| 4 * array.size() as u64).sum::<u64>() > 1 << 31;
        zip.start_file(WEIGHTS, options.large_file(is_large))?;
        hdf5::encode(&self.weights, &mut zip)?;
        zip.finish()?;
        Ok(())
    }
}

/// Assets belong to layers, such as those with a vocabulary, which are refused by name.
fn is_known(name: &str) -> bool {
    [METADATA, CONFIG, WEIGHTS, EXTRAS].contains(&name) || name.starts_with("assets")
}

fn version(metadata: &Value) -> Result<[u32; 3]> {
    let text = metadata["keras_version"].as_str().unwrap_or("of an unknown version");
    let mut numbers = text.split(|letter: char| !letter.is_ascii_digit()).map(|digits| digits.parse().ok());
    match [(); 3].map(|()| numbers.next().flatten()) {
        [Some(major), Some(minor), patch] if major >= 3 => Ok([major, minor, patch.unwrap_or(0)]),
        _ => {
            let advice = conversion("copy it to old.keras, and in Keras 3", "old.keras");
            Err(invalid(format_args!("Keras {text} wrote it: {advice}")))
        }
    }
}

/// Keras 3's `load_model` fails on most of Keras 2's models, but its `load_weights` reads their weights.
fn conversion(start: &str, old: &str) -> String {
    format!(
        "{start} build the same model with the code that made it, then run \
         `model.load_weights(\"{old}\"); model.save(\"new.keras\")`"
    )
}
