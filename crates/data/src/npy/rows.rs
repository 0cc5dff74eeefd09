//! Writing rows as they come.

use std::io::{self, BufWriter, Seek, Write};
use std::path::{Path, absolute};

use tinsmith_formats::write_atomically;
use tinsmith_tensor::{Error, ErrorKind, Result};

use super::write::write_header;

/// Writes an array `[rows, width]` without holding it, and returns the number of rows. The file is replaced whole, or
/// after an error, in the rows too, left as it was.
#[track_caller]
pub fn write_rows(
    path: impl AsRef<Path>,
    width: usize,
    rows: impl IntoIterator<Item = Result<impl AsRef<[f32]>>>,
) -> Result<usize> {
    let path = path.as_ref();
    let failed = |error: io::Error| Error::new(ErrorKind::Io, path.display(), error);
    // A file with no name, so that nothing is left of it if the process is killed.
    let spool = absolute(path).and_then(|path| tempfile::tempfile_in(path.parent().unwrap_or(&path)));
    let (mut spool, mut count) = (BufWriter::new(spool.map_err(failed)?), 0);
    for row in rows {
        let row = row?;
        if row.as_ref().len() != width {
            let reason = format!("row {count} has {} numbers, not {width}", row.as_ref().len());
            return Err(Error::new(ErrorKind::Shape, path.display(), reason));
        }
        row.as_ref().iter().try_for_each(|value| spool.write_all(&value.to_le_bytes())).map_err(failed)?;
        count += 1;
    }
    write_atomically(path, |file| {
        let mut spool = spool.into_inner()?;
        spool.rewind()?;
        write_header(file, &[count, width])?;
        io::copy(&mut spool, file).map(drop)
    })?;
    Ok(count)
}
