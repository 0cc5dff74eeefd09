//! A model on the Hugging Face hub, and its place in the cache that `huggingface_hub` keeps:
//!
//! | In `models--OWNER--NAME` | |
//! |---|---|
//! | `refs/main` | the latest commit that has loaded |
//! | `blobs/HASH` | a file's contents |
//! | `snapshots/COMMIT/FILE` | a link to them |
//! | `.no_exist/COMMIT/FILE` | a mark that the commit has no such file |

mod checksum;
mod client;
mod progress;
mod settings;
#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tinsmith_formats::{sync_file, write_atomically};
use tinsmith_layers::tensor::{Error, ErrorKind, Result};

pub(crate) use settings::Settings;

use crate::pretrained::CONFIG;
use client::{ATTEMPTS, Client, Failure, FileMetadata, is_hash};

const LATEST: &str = "refs/main";
const SNAPSHOTS: &str = "snapshots";
const MARKS: &str = ".no_exist";

/// One commit of a model, so that its files fit each other.
#[derive(Clone, Debug)]
pub(crate) struct Repository {
    name: String,
    folder: PathBuf,
    commit: String,
    /// The commit that the cache names, if that is an earlier one.
    earlier: Option<String>,
    /// `None` when offline.
    client: Option<Client>,
}

fn unwritable(error: io::Error) -> Error {
    Error::new(ErrorKind::Io, "cannot write to the cache", error)
}

fn make_parent(path: &Path) -> io::Result<&Path> {
    path.parent().map_or(Ok(()), fs::create_dir_all).map(|()| path)
}

impl Repository {
    /// The latest commit, or the cached one if the hub is not to be asked or gives no answer.
    pub fn open(name: &str, settings: Settings) -> Result<Self> {
        let folder = settings.cache.join(format!("models--{}", name.replace('/', "--")));
        let cached = fs::read_to_string(folder.join(LATEST)).ok();
        let cached = cached.map(|commit| commit.trim().to_owned()).filter(|commit| is_hash(commit));
        let at = |commit, earlier, client| Self { name: name.into(), folder: folder.clone(), commit, earlier, client };
        let absent = |reason: &str| {
            Error::new(ErrorKind::Io, "cannot open it", format!("there is no such folder, and {reason}"))
        };
        if settings.offline {
            let reason = format!("it is not in {}, and HF_HUB_OFFLINE is set", settings.cache.display());
            return Ok(at(cached.ok_or_else(|| absent(&reason))?, None, None));
        }
        let client = Client::new(settings);
        match (client.latest(name, if cached.is_some() { 1 } else { ATTEMPTS }), cached) {
            (Ok(commit), Some(cached)) => {
                let earlier = (cached != commit).then_some(cached);
                Ok(at(commit, earlier, Some(client)))
            }
            (Ok(commit), None) => {
                let repository = at(commit, None, Some(client));
                repository.file(CONFIG)?;
                repository.name_commit().map(|()| repository)
            }
            (Err(failure), Some(commit)) => {
                progress::note(format_args!("{name}: {}; using the cached copy", Error::from(failure).message()));
                Ok(at(commit, None, Some(client)))
            }
            (Err(Failure::NoSuchFile), None) => Err(absent(&format!("the hub's model of that name has no {CONFIG}"))),
            // The hub does not tell a model that is absent from one that is private.
            (Err(Failure::Status(status @ (401 | 403 | 404))), None) => Err(absent(&format!(
                "the hub answers {status}: check the path or the name, and for a private or gated model, HF_TOKEN"
            ))),
            (Err(failure), None) => Err(Error::from(failure).within("there is no such folder")),
        }
    }

    /// To be called once the model has loaded. Only then does a new commit take the place of the cached one, so an
    /// update that fails leaves a cache that works offline.
    pub fn adopt(&self) {
        let Some(earlier) = &self.earlier else { return };
        // Other commands may have needed settings that this one has not read.
        let mut names = Vec::new();
        for kind in [SNAPSHOTS, MARKS] {
            settings_in(&self.folder.join(kind).join(earlier), "", &mut names);
        }
        let outcome = names.iter().try_for_each(|name| self.file(name).map(drop)).and_then(|()| self.name_commit());
        if let Err(error) = outcome {
            progress::note(format_args!("{}: {}; offline, the earlier commit is used", self.name, error.message()));
        }
    }

    fn name_commit(&self) -> Result<()> {
        let write = |path| write_atomically(path, |file| file.write_all(self.commit.as_bytes()));
        make_parent(&self.folder.join(LATEST)).and_then(write).map_err(unwritable)
    }

    /// The file in the cache, fetched if need be, or `None` if it is known that there is no such file.
    pub fn file(&self, name: &str) -> Result<Option<PathBuf>> {
        let [snapshot, marks] = [SNAPSHOTS, MARKS].map(|kind| self.folder.join(kind).join(&self.commit));
        let (path, mark) = (snapshot.join(name), marks.join(name));
        if path.is_file() {
            return Ok(Some(path));
        }
        if mark.exists() {
            return Ok(None);
        }
        let Some(client) = &self.client else {
            // `hf download` leaves no marks. Nothing but a download of every file fetches this one.
            if snapshot.join(".gitattributes").exists() && !path.is_symlink() {
                return Ok(None);
            }
            let reason = format!(
                "run once without HF_HUB_OFFLINE or, to use the cached files as they are, name the folder {}",
                snapshot.display()
            );
            return Err(Error::new(ErrorKind::Io, "it is not in the cache, and the hub may have it", reason));
        };
        let Some(listing) = client.list(&self.name, &self.commit, name)? else {
            // Without the mark, only a run that is offline is worse off.
            _ = make_parent(&mark).and_then(File::create);
            return Ok(None);
        };
        let (url, hash) = (client.url(&self.name, &self.commit, name), &listing.etag);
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

/// Adds the names of the small files that loading may read, from a snapshot or from its marks.
fn settings_in(folder: &Path, prefix: &str, names: &mut Vec<String>) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = format!("{prefix}{}", entry.file_name().display());
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            settings_in(&entry.path(), &format!("{name}/"), names);
        } else if [".json", ".txt", ".jinja"].iter().any(|ending| name.ends_with(ending)) {
            names.push(name);
        }
    }
}

/// The blob gets its name only once it is whole. If the process is killed before, the next one goes on from there.
fn fetch(client: &Client, url: &str, listing: &FileMetadata, blob: &Path, label: &str) -> Result<()> {
    let partial = blob.with_extension("incomplete");
    let open = |path| File::options().read(true).write(true).create(true).truncate(false).open(path);
    let mut file = make_parent(&partial).and_then(open).map_err(unwritable)?;
    let outcome = client.download(url, listing, &mut file, label).map_err(Error::from);
    let outcome = outcome.and_then(|()| sync_file(&file).map_err(unwritable));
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
