//! The flags that say where the data is and how a table is read.

use std::path::{Path, PathBuf};

use tinsmith::data::Contents;
use tinsmith::prelude::*;
use tinsmith::tensor::{Error, ErrorKind};

use crate::output::tell;

#[derive(clap::Args)]
pub struct Data {
    /// An .npz, .npy or idx file, a CSV or TSV table, or a folder of images by class
    #[arg(long, value_name = "FILE")]
    pub data: PathBuf,
    /// A table's column of targets. Repeat it for several
    #[arg(long, value_name = "COLUMN")]
    label: Vec<String>,
    /// A table's column that is not an input. Repeat it for several
    #[arg(long, value_name = "COLUMN")]
    ignore: Vec<String>,
    /// A table's column that holds categories, though they look like numbers. Repeat it for several
    #[arg(long, value_name = "COLUMN")]
    categorical: Vec<String>,
}

impl Data {
    pub fn reader(&self, reader: Reader) -> Reader {
        let reader = self.label.iter().fold(reader, Reader::label);
        self.categorical.iter().fold(self.ignore.iter().fold(reader, Reader::ignore), Reader::categorical)
    }
}

/// Reads a file or folder, and tells the user what the reader noticed.
pub fn open(reader: &Reader, path: &Path, purpose: Purpose) -> Result<Contents> {
    let contents = reader.open(path, purpose)?;
    contents.notes.iter().for_each(|note| tell(format_args!("note: {}: {note}", path.display())));
    Ok(contents)
}

/// Names the file in an error that its samples caused once the model had met them, such as a label out of range.
pub fn blame(error: Error, path: &Path) -> Error {
    if matches!(error.kind(), ErrorKind::Index | ErrorKind::Shape) { error.within(path.display()) } else { error }
}
