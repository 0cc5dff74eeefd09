//! The environment variables that `huggingface_hub` reads.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fmt, fs};

use tinsmith_layers::tensor::{Error, ErrorKind, Result};

#[derive(Clone)]
pub(crate) struct Settings {
    pub cache: PathBuf,
    /// With no slash at its end.
    pub endpoint: String,
    pub token: Option<String>,
    pub offline: bool,
    /// How long the server may stay silent.
    pub patience: Duration,
    /// The pause after a first failure, which then doubles.
    pub pause: Duration,
}

impl Settings {
    pub fn from_environment() -> Result<Self> {
        Self::from_variables(|name| env::var(name).ok())
    }

    pub(super) fn from_variables(lookup: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let text = |name: &str| lookup(name).filter(|value| !value.trim().is_empty());
        let path = |name: &str| {
            let path = PathBuf::from(text(name)?);
            path.strip_prefix("~").map_or(Some(path.clone()), |rest| Some(env::home_dir()?.join(rest)))
        };
        let caches = path("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
        let home = path("HF_HOME").or_else(|| Some(caches?.join("huggingface")));
        let Some(cache) = path("HF_HUB_CACHE").or_else(|| Some(home.as_ref()?.join("hub"))) else {
            return Err(Error::new(ErrorKind::Io, "the cache", "there is no home folder: set HF_HOME"));
        };
        let endpoint = text("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
        if !["https://", "http://"].iter().any(|scheme| endpoint.starts_with(scheme)) {
            return Err(Error::new(ErrorKind::Argument, "HF_ENDPOINT", "it must start with https:// or http://"));
        }
        let token = text("HF_TOKEN").or_else(|| fs::read_to_string(home?.join("token")).ok());
        let is_on = |value: String| ["1", "true", "yes", "on"].contains(&&*value.to_lowercase());
        let seconds = text("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse::<u32>().ok());
        Ok(Self {
            cache,
            endpoint: endpoint.trim_end_matches('/').into(),
            token: token.map(|token| token.trim().to_owned()).filter(|token| !token.is_empty()),
            offline: text("HF_HUB_OFFLINE").is_some_and(is_on),
            patience: Duration::from_secs(seconds.unwrap_or(20).max(1).into()),
            pause: Duration::from_millis(500),
        })
    }
}

/// Without the token.
impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings").field("cache", &self.cache).field("offline", &self.offline).finish_non_exhaustive()
    }
}
