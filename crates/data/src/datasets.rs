//! Well-known data sets.

use std::path::{Path, PathBuf};

use tinsmith_tensor::{Error, ErrorKind, Result};

#[cfg(feature = "download")]
pub use crate::download::Download;
use crate::{Dataset, idx};

/// The training and test sets of MNIST, or of Fashion-MNIST, from a folder with the four idx files, gzipped or not.
///
/// The inputs are `[28, 28]` pixels from 0 to 1, and the targets are class numbers.
#[track_caller]
pub fn mnist(folder: impl AsRef<Path>) -> Result<(Dataset, Dataset)> {
    Ok((mnist_part(folder.as_ref(), "train")?, mnist_part(folder.as_ref(), "t10k")?))
}

#[track_caller]
fn mnist_part(folder: &Path, part: &str) -> Result<Dataset> {
    let paths = [find(folder, &format!("{part}-images"), 3)?, find(folder, &format!("{part}-labels"), 1)?];
    let (images, labels) = (idx::read(&paths[0])?, idx::read(&paths[1])?);
    if !matches!((images.shape(), labels.shape()), ([count, _, _], [other]) if count == other) {
        let subject = format!("{} and {}", paths[0].display(), paths[1].display());
        let reason = format!("{:?} and {:?} are not images with one label each", images.shape(), labels.shape());
        return Err(Error::new(ErrorKind::Data, subject, reason));
    }
    Dataset::new(images.divided_by(255.0), labels)
}

/// Some archivers unpack `train-images-idx3-ubyte.gz` as `train-images.idx3-ubyte`.
#[track_caller]
pub(crate) fn find(folder: &Path, stem: &str, rank: usize) -> Result<PathBuf> {
    let names = [("-", ""), ("-", ".gz"), (".", ""), (".", ".gz")];
    let names = names.map(|(joint, suffix)| format!("{stem}{joint}idx{rank}-ubyte{suffix}"));
    match names.iter().map(|name| folder.join(name)).find(|path| path.is_file()) {
        Some(path) => Ok(path),
        None if folder.is_dir() => {
            Err(Error::new(ErrorKind::Io, folder.display(), format!("it has neither {} nor {}", names[0], names[1])))
        }
        None => Err(Error::new(ErrorKind::Io, folder.display(), "there is no such folder")),
    }
}
