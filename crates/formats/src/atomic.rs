//! Writing a file whole or not at all.

use std::fs::{self, File};
use std::io::{BufWriter, Error, ErrorKind};
use std::path::{Path, PathBuf};

use crate::{Result, within};

const SUFFIX: &str = ".partial";

/// Replaces a file with what `write` gives, once all of it is on the disk. A failure leaves the old file as it was.
pub fn write_atomically(path: impl AsRef<Path>, write: impl FnOnce(&mut BufWriter<&File>) -> Result<()>) -> Result<()> {
    let path = path.as_ref();
    let attempt = || {
        let target = target(path);
        let folder = folder(&target);
        // Not `tempfile`'s own, which only its owner could read.
        let temporary = tempfile::Builder::new()
            .prefix(&prefix(&target))
            .suffix(SUFFIX)
            .make_in(folder, |path| File::create_new(path))?;
        if let Ok(old) = fs::metadata(&target) {
            temporary.as_file().set_permissions(old.permissions())?;
        }
        let mut writer = BufWriter::new(temporary.as_file());
        write(&mut writer)?;
        writer.into_inner()?.sync_all()?;
        temporary.persist(&target)?;
        Ok(())
    };
    attempt().map_err(|error| within(path.display(), error))
}

/// Removes what a process that was killed while it wrote this file left beside it.
pub fn remove_partial_files(path: &Path) -> Result<()> {
    let target = target(path);
    let prefix = prefix(&target);
    for entry in fs::read_dir(folder(&target))? {
        let entry = entry?;
        if entry.file_name().to_str().is_some_and(|name| name.starts_with(&prefix) && name.ends_with(SUFFIX)) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

/// Checks that [`write_atomically`] could write this file, before the work that is to fill it.
pub fn check_writable(path: &Path) -> Result<()> {
    let target = target(path);
    let outcome = match target.is_dir() {
        true => Err(Error::new(ErrorKind::IsADirectory, "it is a folder")),
        false => tempfile::tempfile_in(folder(&target)).map(drop),
    };
    outcome.map_err(|error| within(path.display(), error))
}

/// A link stays a link, and its target is replaced.
fn target(path: &Path) -> PathBuf {
    fs::canonicalize(path).unwrap_or_else(|_| path.to_owned())
}

fn folder(file: &Path) -> &Path {
    file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Cut short, since a name may already be as long as names can be.
fn prefix(file: &Path) -> String {
    format!(".{:.40}.", file.file_name().unwrap_or_default().to_string_lossy())
}
