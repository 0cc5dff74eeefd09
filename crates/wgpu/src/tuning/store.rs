//! The files that hold what the probe and `tune` found, for one adapter and driver.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tinsmith_graph::{Error, ErrorKind, Result};

use super::text::checksum;

/// A tuning takes a few kilobytes.
const MOST_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug)]
pub(super) struct Store {
    folder: Option<PathBuf>,
    key: String,
}

impl Store {
    pub fn new(cache_folder: Option<&Path>, identity: &str) -> Self {
        Self { folder: cache_folder.map(|folder| folder.join("tuning")), key: format!("{:016x}", checksum(identity)) }
    }

    pub fn path(&self, kind: &str) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join(format!("{}.{kind}", self.key)))
    }

    /// `None` if there is no such file. Bytes that are not text are left for the checksum to find.
    pub fn read(&self, kind: &str) -> Option<String> {
        let mut bytes = Vec::new();
        let file = File::open(self.path(kind).filter(|path| path.is_file())?).ok()?;
        file.take(MOST_BYTES).read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Replaces the file whole, so that a process that reads it meanwhile gets the old one or the new.
    pub fn write(&self, kind: &str, text: &str) -> Result<PathBuf> {
        let advice = "TINSMITH_CACHE can name a folder for it";
        let Some((folder, path)) = self.folder.as_ref().zip(self.path(kind)) else {
            return Err(Error::new(ErrorKind::Io, "there is no cache folder", advice));
        };
        let attempt = || -> io::Result<()> {
            fs::create_dir_all(folder)?;
            // Not `tempfile`'s own, which only its owner could read.
            let mut file = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
            file.write_all(text.as_bytes())?;
            Ok(file.persist(&path).map(drop)?)
        };
        attempt().map_err(|error| Error::new(ErrorKind::Io, path.display(), format!("{error}. {advice}")))?;
        Ok(path)
    }

    /// Waits until no other process measures this adapter, and keeps them waiting until the result is dropped. With no
    /// file to lock, or after `patience`, it goes on without. `meanwhile` can end the wait with an error.
    pub fn take_turn(
        &self,
        kind: &str,
        patience: Duration,
        mut meanwhile: impl FnMut() -> Result<()>,
    ) -> Result<Option<File>> {
        _ = self.folder.as_ref().map(fs::create_dir_all);
        let spare = std::env::temp_dir().join(format!("tinsmith-{}.{kind}.lock", self.key));
        // An old file is only read, since anyone may have put a link in a shared folder.
        let open = |path: PathBuf| {
            File::create_new(&path).ok().or_else(|| path.is_file().then(|| File::open(&path).ok()).flatten())
        };
        let Some(file) = self.path(&format!("{kind}.lock")).into_iter().chain([spare]).find_map(open) else {
            return Ok(None);
        };
        let start = Instant::now();
        while matches!(file.try_lock(), Err(TryLockError::WouldBlock)) && start.elapsed() < patience {
            meanwhile()?;
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(Some(file))
    }
}
