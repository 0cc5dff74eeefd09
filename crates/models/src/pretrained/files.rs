//! Where a checkpoint's files are: in a folder, or on the hub and in its cache. A GGUF file has all in one.

use std::fs;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use tinsmith_formats::{Map, Value, gguf};
use tinsmith_layers::tensor::{Error, ErrorKind, Result};

use super::gguf::GgufFile;

#[derive(Clone, Debug)]
pub(crate) enum Files {
    Folder(PathBuf),
    Gguf(Arc<GgufFile>),
    #[cfg(feature = "hub")]
    Hub(Box<crate::hub::Repository>),
}

pub(crate) fn unreadable(error: io::Error) -> Error {
    Error::new(ErrorKind::Io, "cannot read it", error)
}

impl Files {
    pub fn open(model: &Path) -> Result<Self> {
        if model.is_dir() {
            return Ok(Self::Folder(std::path::absolute(model)?));
        }
        // Some programs keep GGUF files under names with no ending.
        let is_gguf = model.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("gguf"));
        if model.is_file() && (is_gguf || starts_as_gguf(model)) {
            return Ok(Self::Gguf(GgufFile::open(model)?.into()));
        }
        let reason = match model.to_str().filter(|name| is_hub_name(name)) {
            _ if model.exists() => "it is a file; name the folder that has config.json and the weights, or a GGUF file",
            _ if is_gguf => "there is no such file",
            None => "there is no such folder, and it is not a model's name, such as openai-community/gpt2",
            #[cfg(feature = "hub")]
            Some(name) => {
                let repository = crate::hub::Repository::open(name, crate::hub::Settings::from_environment()?)?;
                return Ok(Self::Hub(Box::new(repository)));
            }
            #[cfg(not(feature = "hub"))]
            Some(_) => "there is no such folder, and fetching a model by name needs the Cargo feature `hub`",
        };
        Err(Error::new(ErrorKind::Io, "cannot open it", reason))
    }

    /// The file of this name, fetched if need be, or `None` if the checkpoint has none.
    pub fn find(&self, name: &str) -> Result<Option<PathBuf>> {
        // Some names come from the checkpoint's own files.
        if name.contains('\\') || !Path::new(name).components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(Error::new(ErrorKind::Data, format!("{name:?}"), "it is not a file within the checkpoint"));
        }
        match self {
            Self::Folder(folder) => Ok(Some(folder.join(name)).filter(|path| path.is_file())),
            Self::Gguf(_) => Ok(None),
            #[cfg(feature = "hub")]
            Self::Hub(repository) => repository.file(name).map_err(|error| error.within(name)),
        }
    }

    pub fn need(&self, name: &str) -> Result<PathBuf> {
        self.find(name)?.ok_or_else(|| self.missing(name, ""))
    }

    pub fn missing(&self, name: &str, advice: &str) -> Error {
        Error::new(ErrorKind::Io, name, format!("the checkpoint has no such file{advice}"))
    }

    /// To be called once a model has loaded from them.
    pub fn adopt(&self) {
        #[cfg(feature = "hub")]
        if let Self::Hub(repository) = self {
            repository.adopt();
        }
    }

    pub fn value(&self, name: &str) -> Result<Option<Value>> {
        let Some(path) = self.find(name)? else { return Ok(None) };
        let bytes = fs::read(path).map_err(|error| unreadable(error).within(name))?;
        serde_json::from_slice(&bytes).map_err(|error| Error::new(ErrorKind::Data, "not JSON", error).within(name))
    }

    pub fn json(&self, name: &str) -> Result<Option<Map<String, Value>>> {
        match self.value(name)? {
            Some(Value::Object(options)) => Ok(Some(options)),
            Some(_) => Err(Error::new(ErrorKind::Data, name, "it must hold a JSON object")),
            None => Ok(None),
        }
    }
}

fn starts_as_gguf(path: &Path) -> bool {
    let mut start = [0; 4];
    fs::File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *gguf::MAGIC
}

/// `name` or `owner/name`.
pub(super) fn is_hub_name(name: &str) -> bool {
    let is_word = |word: &str| {
        word.starts_with(|c: char| c.is_ascii_alphanumeric())
            && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    name.split('/').count() <= 2 && name.split('/').all(is_word) && !name.contains("..") && !name.contains("--")
}
