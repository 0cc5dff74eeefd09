//! A checkpoint's folder, which one run at a time may use, and which never loses a checkpoint before it has a newer one.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use tinsmith_formats::{check_writable, remove_partial_files};

use crate::progress::warn;

pub(super) const FILE: &str = "checkpoint.tinsmith";
/// An ended run's checkpoint, until the run that has taken its place has one.
pub(super) const PREVIOUS: &str = "previous.tinsmith";
const LOCK: &str = "checkpoint.lock";

pub(super) struct Folder {
    path: PathBuf,
    /// The system lets go of it when the process ends, however that happens.
    lock: File,
    has_set_aside: bool,
}

impl Folder {
    pub fn open(path: &Path) -> io::Result<Self> {
        let folder = Self { path: path.into(), lock: lock(path)?, has_set_aside: false };
        remove_partial_files(&path.join(FILE))?;
        check_writable(&path.join(FILE))?;
        Ok(folder)
    }

    /// Takes the folder again if it has been removed since it was opened, unless another run has.
    pub fn reclaim(&mut self) -> io::Result<()> {
        if !is_at(&self.lock, &self.path.join(LOCK)) {
            self.lock = lock(&self.path)?;
        }
        Ok(())
    }

    /// Keeps an ended run's checkpoint from passing for this run's, if this one is killed before it has its own.
    pub fn set_aside(&mut self) -> io::Result<()> {
        fs::rename(self.path.join(FILE), self.path.join(PREVIOUS))?;
        self.has_set_aside = true;
        Ok(())
    }

    /// To be called when a new checkpoint is whole.
    pub fn forget_previous(&mut self) {
        self.has_set_aside = false;
        _ = fs::remove_file(self.path.join(PREVIOUS));
    }
}

impl Drop for Folder {
    /// A run that fails before its first checkpoint leaves the folder as it found it.
    fn drop(&mut self) {
        if is_at(&self.lock, &self.path.join(LOCK)) {
            if self.has_set_aside {
                _ = fs::rename(self.path.join(PREVIOUS), self.path.join(FILE));
            }
            _ = fs::remove_file(self.path.join(LOCK));
        }
    }
}

fn lock(folder: &Path) -> io::Result<File> {
    if folder.is_file() {
        return Err(io::Error::new(ErrorKind::NotADirectory, "the checkpoint's folder is a file"));
    }
    fs::create_dir_all(folder)?;
    let file = File::options().create(true).truncate(false).write(true).open(folder.join(LOCK))?;
    match file.try_lock() {
        // The last holder removes the file, and a lock on one that is gone keeps nobody out.
        Ok(()) if is_at(&file, &folder.join(LOCK)) => Ok(file),
        Ok(()) | Err(TryLockError::WouldBlock) => {
            let reason = "another run is using this checkpoint folder: wait for it to end, or use another folder";
            Err(io::Error::new(ErrorKind::ResourceBusy, reason))
        }
        // Some clusters' file systems have no locks.
        Err(TryLockError::Error(error)) => {
            warn(&format!("{} cannot be locked ({error}): see that no other run uses it", folder.display()));
            Ok(file)
        }
    }
}

/// Whether an open file still has this name.
#[cfg(unix)]
fn is_at(file: &File, path: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    let identity = |metadata: io::Result<fs::Metadata>| metadata.ok().map(|metadata| (metadata.dev(), metadata.ino()));
    identity(file.metadata()).is_some_and(|own| identity(fs::metadata(path)) == Some(own))
}

#[cfg(not(unix))]
fn is_at(_: &File, path: &Path) -> bool {
    path.exists()
}
