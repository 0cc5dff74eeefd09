//! The flags that say where the data is and how a table is read.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use tinsmith::data::Contents;
use tinsmith::prelude::*;
use tinsmith::tensor::{Error, ErrorKind};

use crate::output::tell_notes;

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
    tell_notes(path, &contents.notes);
    Ok(contents)
}

/// Names the file in an error that its samples caused once the model had met them, such as a label out of range.
pub fn blame(error: Error, path: &Path) -> Error {
    if matches!(error.kind(), ErrorKind::Index | ErrorKind::Shape) { error.within(path.display()) } else { error }
}

/// A text file's lines, empty ones too, read as they are asked for.
pub fn lines(path: &Path) -> Result<impl Iterator<Item = Result<String>>> {
    let unreadable = move |error| Error::new(ErrorKind::Io, path.display(), format!("cannot read it: {error}"));
    let mut lines = BufReader::new(File::open(path).map_err(unreadable)?).split(b'\n').zip(1u64..).peekable();
    let text = move |line: io::Result<Vec<u8>>, number: u64, is_alone: bool| {
        let bad = |reason: String| Error::new(ErrorKind::Data, path.display(), reason);
        let line = String::from_utf8(line.map_err(unreadable)?);
        let line = line.map_err(|_| bad(format!("line {number} is not text in UTF-8")))?;
        let line = line.strip_prefix('\u{feff}').filter(|_| number == 1).unwrap_or(&line);
        match line.strip_suffix('\r').unwrap_or(line) {
            all if is_alone && all.contains('\r') => {
                Err(bad("its lines end in carriage returns alone; save it with Unix or Windows line ends".into()))
            }
            line => Ok(line.to_owned()),
        }
    };
    Ok(std::iter::from_fn(move || {
        let (line, number) = lines.next()?;
        Some(text(line, number, number == 1 && lines.peek().is_none()))
    }))
}
