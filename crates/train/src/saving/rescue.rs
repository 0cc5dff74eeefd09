//! Saving trained weights elsewhere when their place fails.

use std::path::{Path, PathBuf};

use tinsmith_formats::Saving;
use tinsmith_tensor::{ErrorKind, Result};

/// Calls `save` with a path. If the disk refuses, it tries each of the `spares`, and then a new folder among the system's
/// temporary files. The result is still an error then, which says where the model is.
///
/// [`Trainer::save`](crate::Trainer::save) and [`ModelCheckpoint`](crate::callbacks::ModelCheckpoint) do this already.
pub fn save_or_rescue(
    path: impl AsRef<Path>,
    spares: impl IntoIterator<Item = PathBuf>,
    save: impl Fn(&Path) -> Result<()>,
) -> Result<()> {
    let (path, _saving) = (path.as_ref(), Saving::start());
    let error = match save(path) {
        Err(error) if error.kind() == ErrorKind::Io => error,
        outcome => return outcome,
    };
    let name = path.file_name().unwrap_or("model".as_ref());
    match spares.into_iter().find(|spare| save(spare).is_ok()).or_else(|| in_temporary_folder(name, &save)) {
        Some(spare) => Err(error.within(format_args!("the model was saved as {} instead", spare.display()))),
        None => Err(error),
    }
}

/// Saves under this name in a new folder, which stays if that succeeds.
pub(super) fn in_temporary_folder(name: impl AsRef<Path>, save: impl Fn(&Path) -> Result<()>) -> Option<PathBuf> {
    let mut builder = tempfile::Builder::new();
    // Others share the system's folder.
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    let folder = builder.prefix("tinsmith-rescued-").tempdir().ok()?;
    save(&folder.path().join(&name)).ok()?;
    Some(folder.keep().join(name))
}
