//! Writing a file whole or not at all.

use std::fs::{self, File};
use std::io::BufWriter;
use std::path::Path;

use crate::{Result, within};

/// Replaces a file with what `write` gives, once all of it is on the disk. A failure leaves the old file as it was.
pub fn write_atomically(path: &Path, write: impl FnOnce(&mut BufWriter<&File>) -> Result<()>) -> Result<()> {
    let attempt = || {
        // A link stays a link, and its target is replaced.
        let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        let folder = target.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        // Not `tempfile`'s own, which only its owner could read.
        let temporary = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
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
