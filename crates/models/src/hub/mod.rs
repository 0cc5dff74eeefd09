//! A model on the Hugging Face hub, and its place in the cache that `huggingface_hub` keeps:
//!
//! | In `models--OWNER--NAME` | |
//! |---|---|
//! | `refs/main` | the latest commit |
//! | `blobs/HASH` | a file's contents |
//! | `snapshots/COMMIT/FILE` | a link to them |
//! | `.no_exist/COMMIT/FILE` | a mark that the commit has no such file |

mod client;
mod progress;
mod settings;
#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tinsmith_formats::write_atomically;
use tinsmith_layers::tensor::{Error, ErrorKind, Result};

pub(crate) use settings::Settings;

use crate::pretrained::CONFIG;
use client::{ATTEMPTS, Client, Failure, Listing};

/// One commit of a model, so that its files fit each other.
#[derive(Clone, Debug)]
pub(crate) struct Repository {
    name: String,
    folder: PathBuf,
    commit: String,
    /// `None` when offline.
    client: Option<Client>,
}

/// Whether what the server calls something can be the name of a file.
fn is_hash(text: &str) -> bool {
    (1..=128).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

fn unwritable(error: io::Error) -> Error {
    Error::new(ErrorKind::Io, "cannot write to the cache", error)
}

fn make_parent(path: &Path) -> io::Result<&Path> {
    path.parent().map_or(Ok(()), fs::create_dir_all).map(|()| path)
}

impl Repository {
    /// The latest commit, or the cached one if the hub is not to be asked or cannot be reached.
    pub fn open(name: &str, settings: Settings) -> Result<Self> {
        let folder = settings.cache.join(format!("models--{}", name.replace('/', "--")));
        let latest = folder.join("refs/main");
        let cached = fs::read_to_string(&latest).ok().map(|commit| commit.trim().to_owned()).filter(|c| is_hash(c));
        let at = |commit, client| Self { name: name.into(), folder: folder.clone(), commit, client };
        if settings.offline {
            let reason = format!("it is not a folder, nor in {}, and HF_HUB_OFFLINE is set", settings.cache.display());
            return Ok(at(cached.ok_or_else(|| Error::new(ErrorKind::Io, "cannot open it", reason))?, None));
        }
        let url = format!("{}/{name}/resolve/main/{CONFIG}", settings.endpoint);
        let client = Client::new(settings);
        let commit = match (client.list(&url, if cached.is_some() { 1 } else { ATTEMPTS }), &cached) {
            (Ok(listing), _) => listing.commit.filter(|commit| is_hash(commit)).ok_or_else(|| {
                Error::new(ErrorKind::Data, "cannot download it", "the server names no commit; is HF_ENDPOINT a hub?")
            })?,
            (Err(failure), Some(commit)) => {
                progress::note(format_args!("{name}: {}; using the cached copy", Error::from(failure).message()));
                return Ok(at(commit.clone(), None));
            }
            (Err(Failure::Status(404)), None) => {
                return Err(Error::new(
                    ErrorKind::Io,
                    "cannot open it",
                    "it is neither a folder nor a model on the hub",
                ));
            }
            (Err(failure), None) => return Err(failure.into()),
        };
        let repository = at(commit, Some(client));
        if cached.as_ref() != Some(&repository.commit) {
            repository.file(CONFIG)?;
            let write = |path| write_atomically(path, |file| file.write_all(repository.commit.as_bytes()));
            make_parent(&latest).and_then(write).map_err(unwritable)?;
        }
        Ok(repository)
    }

    pub fn is_offline(&self) -> bool {
        self.client.is_none()
    }

    /// The file in the cache, fetched if need be, or `None` if there is no such file.
    pub fn file(&self, name: &str) -> Result<Option<PathBuf>> {
        let [path, mark] = ["snapshots", ".no_exist"].map(|kind| self.folder.join(kind).join(&self.commit).join(name));
        if path.is_file() {
            return Ok(Some(path));
        }
        let Some(client) = self.client.as_ref().filter(|_| !mark.exists()) else { return Ok(None) };
        let url = format!("{}/{}/resolve/{}/{name}", client.settings.endpoint, self.name, self.commit);
        let listing = match client.list(&url, ATTEMPTS) {
            Err(Failure::Status(404)) => {
                // It only saves asking again.
                _ = make_parent(&mark).and_then(File::create);
                return Ok(None);
            }
            listing => listing?,
        };
        let Some(hash) = listing.etag.as_deref().filter(|etag| is_hash(etag)) else {
            return Err(Error::new(ErrorKind::Data, "cannot download it", "the server gives it no usable ETag"));
        };
        // Another process may be fetching it, and `huggingface_hub` takes the same lock.
        let locks = client.settings.cache.join(".locks").join(self.folder.file_name().unwrap_or_default());
        let lock = make_parent(&locks.join(format!("{hash}.lock"))).and_then(File::create).map_err(unwritable)?;
        if lock.try_lock().is_err() {
            progress::note(format_args!("waiting for another download of {name}"));
            lock.lock().map_err(unwritable)?;
        }
        if !path.is_file() {
            let blob = self.folder.join("blobs").join(hash);
            if !blob.is_file() {
                fetch(client, &url, &listing, &blob, &format!("{}/{name}", self.name))?;
            }
            let up = "../".repeat(Path::new(name).components().count() + 1);
            make_parent(&path).and_then(|path| link(&blob, &format!("{up}blobs/{hash}"), path)).map_err(unwritable)?;
        }
        Ok(Some(path))
    }
}

/// The blob gets its name only once it is whole. If the process is killed before, the next one goes on from there.
fn fetch(client: &Client, url: &str, listing: &Listing, blob: &Path, label: &str) -> Result<()> {
    let partial = blob.with_extension("incomplete");
    let open = |path| File::options().read(true).write(true).create(true).truncate(false).open(path);
    let mut file = make_parent(&partial).and_then(open).map_err(unwritable)?;
    let outcome = client.download(url, listing, &mut file, label).map_err(Error::from);
    let outcome = outcome.and_then(|()| file.sync_all().map_err(unwritable));
    drop(file);
    outcome.and_then(|()| fs::rename(&partial, blob).map_err(unwritable)).inspect_err(|_| _ = fs::remove_file(&partial))
}

/// Where there are no symbolic links, the blob itself moves into the snapshot, as `huggingface_hub` does it.
fn link(blob: &Path, relative: &str, path: &Path) -> io::Result<()> {
    // A link whose blob was deleted.
    _ = fs::remove_file(path);
    #[cfg(unix)]
    let linked = std::os::unix::fs::symlink(relative, path);
    #[cfg(windows)]
    let linked = std::os::windows::fs::symlink_file(relative.replace('/', "\\"), path);
    linked.or_else(|_| fs::rename(blob, path))
}
