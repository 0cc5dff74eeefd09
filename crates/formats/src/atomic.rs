//! Writing a file whole or not at all.

use std::fs::{self, File};
use std::io::{BufWriter, Error, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex, PoisonError};

use crate::{Result, within};

const SUFFIX: &str = ".partial";

/// Replaces a file with what `write` gives, once all of it is on the disk. A failure leaves the old file as it was.
pub fn write_atomically(path: impl AsRef<Path>, write: impl FnOnce(&mut BufWriter<&File>) -> Result<()>) -> Result<()> {
    let (path, _saving) = (path.as_ref(), Saving::start());
    let attempt = || {
        let target = target(path);
        check_kind(&target)?;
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
        sync_file(writer.into_inner()?)?;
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
    reserve_room(path, 0).map(drop)
}

/// Checks that [`write_atomically`] could write a file of this size here. The room stays taken until the result, a
/// file with no name, is dropped.
///
/// Only writing the bytes shows every limit: free space, quotas, and the largest file of a disk or of the process.
pub fn reserve_room(path: &Path, bytes: u64) -> Result<File> {
    let attempt = || {
        let target = target(path);
        check_kind(&target)?;
        if fs::metadata(&target).is_ok_and(|old| old.permissions().readonly()) {
            return Err(Error::new(ErrorKind::PermissionDenied, "it is read-only"));
        }
        let mut file = tempfile::tempfile_in(folder(&target))?;
        let no_room = |error| within(format_args!("there is no room for its {:.1} MB", bytes as f64 / 1e6), error);
        fill(&mut file, bytes).map_err(no_room).map(|()| file)
    };
    attempt().map_err(|error| within(path.display(), error))
}

/// With noise, since a disk that compresses would store zeros in no room at all.
fn fill(file: &mut File, bytes: u64) -> Result<()> {
    const BLOCK: u64 = 1 << 20;
    let states =
        std::iter::successors(Some(1u64), |state| Some(state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1)));
    let block = Vec::from_iter(states.map(|state| (state >> 56) as u8).take(bytes.min(BLOCK) as usize));
    (0..bytes).step_by(BLOCK as usize).try_for_each(|done| file.write_all(&block[..(bytes - done).min(BLOCK) as usize]))
}

/// Only a plain file is replaced, never a device or a pipe. Looking it up also finds a name that is too long.
fn check_kind(target: &Path) -> Result<()> {
    match fs::metadata(target) {
        Ok(old) if old.is_dir() => Err(Error::new(ErrorKind::IsADirectory, "it is a folder")),
        Ok(old) if !old.is_file() => Err(Error::new(ErrorKind::InvalidInput, "it is not a plain file")),
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        Err(_) if target.to_string_lossy().ends_with(std::path::is_separator) => {
            Err(Error::new(ErrorKind::IsADirectory, "it is the name of a folder"))
        }
        _ => Ok(()),
    }
}

/// Waits until a file's contents are on the disk, as far as its file system can promise that.
pub fn sync_file(file: &File) -> Result<()> {
    // On Apple's systems `sync_all` is `F_FULLFSYNC` alone, which a network share refuses.
    #[cfg(unix)]
    let plain = || Ok(rustix::fs::fsync(file)?);
    #[cfg(not(unix))]
    let plain = || Ok(());
    first_supported(&[&|| file.sync_all(), &plain])
}

/// The outcome of the first way that the file system knows. If it knows none, there is nothing to wait for.
fn first_supported(ways: &[&dyn Fn() -> Result<()>]) -> Result<()> {
    ways.iter().map(|way| way()).find(|outcome| !outcome.as_ref().is_err_and(is_unsupported)).unwrap_or(Ok(()))
}

fn is_unsupported(error: &Error) -> bool {
    #[cfg(unix)]
    let codes = {
        use rustix::io::Errno;
        [Errno::NOTSUP, Errno::OPNOTSUPP, Errno::NOTTY, Errno::INVAL].map(Errno::raw_os_error)
    };
    // ERROR_INVALID_FUNCTION and ERROR_NOT_SUPPORTED.
    #[cfg(not(unix))]
    let codes = [1, 50];
    error.kind() == ErrorKind::Unsupported || error.raw_os_error().is_some_and(|code| codes.contains(&code))
}

/// How many saves are under way. It is the process's, as a signal is.
static SAVES: (Mutex<usize>, Condvar) = (Mutex::new(0), Condvar::new());

/// A save under way, which [`Saving::after_all`] waits for until this is dropped.
#[derive(Debug)]
#[must_use]
pub struct Saving(());

impl Saving {
    /// Marks the start of a save. Saves may nest.
    pub fn start() -> Self {
        *SAVES.0.lock().unwrap_or_else(PoisonError::into_inner) += 1;
        Self(())
    }

    /// Waits until nothing is being saved, and lets no save start while `then` runs. A signal ends the process so.
    pub fn after_all(then: impl FnOnce()) {
        let _none = SAVES.1.wait_while(SAVES.0.lock().unwrap_or_else(PoisonError::into_inner), |saves| *saves > 0);
        then();
    }
}

impl Drop for Saving {
    fn drop(&mut self) {
        *SAVES.0.lock().unwrap_or_else(PoisonError::into_inner) -= 1;
        SAVES.1.notify_all();
    }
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

#[cfg(all(test, unix))]
mod tests {
    use rustix::io::Errno;

    use super::*;

    #[test]
    fn only_a_sync_that_is_unsupported_is_passed_over() {
        let fails = |code: Errno| move || Err(Error::from(code));
        let code =
            |ways: &[&dyn Fn() -> Result<()>]| first_supported(ways).map_err(|error| Errno::from_io_error(&error));
        for unsupported in [Errno::NOTSUP, Errno::OPNOTSUPP, Errno::NOTTY, Errno::INVAL].map(fails) {
            assert_eq!(code(&[&unsupported, &|| Ok(())]), Ok(()));
            assert_eq!(code(&[&unsupported, &unsupported]), Ok(()));
            assert_eq!(code(&[&unsupported, &fails(Errno::NOSPC)]), Err(Some(Errno::NOSPC)));
        }
        assert_eq!(code(&[&fails(Errno::IO), &|| Ok(())]), Err(Some(Errno::IO)));
    }

    /// A pipe refuses to be synced, as a share does.
    #[test]
    fn a_file_that_cannot_be_synced_is_no_error() -> Result<()> {
        let (_reader, writer) = std::io::pipe()?;
        let file = File::from(std::os::fd::OwnedFd::from(writer));
        assert!(file.sync_all().is_err());
        sync_file(&file)
    }
}
