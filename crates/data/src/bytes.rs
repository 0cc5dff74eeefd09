//! Reading counted bytes from a file that may lie about them.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;
use tinsmith_tensor::{Error, ErrorKind, Result};

pub(crate) fn open_maybe_gzipped(path: &Path) -> Result<Box<dyn Read>> {
    let mut file = BufReader::new(File::open(path).map_err(unreadable)?);
    let is_gzip = file.fill_buf().map_err(unreadable)?.starts_with(&[0x1f, 0x8b]);
    Ok(if is_gzip { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) })
}

/// The next `count` bytes, which are the file's `part`. Memory is taken as they arrive.
pub(crate) fn exactly(file: &mut dyn Read, count: usize, part: &str) -> Result<Vec<u8>> {
    let bytes = up_to(file, count)?;
    if bytes.len() < count {
        return Err(truncated(bytes.len() as u64, count as u64, part));
    }
    Ok(bytes)
}

pub(crate) fn up_to(file: &mut dyn Read, count: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(count as u64).read_to_end(&mut bytes).map_err(unreadable)?;
    Ok(bytes)
}

pub(crate) fn truncated(found: u64, wanted: u64, part: &str) -> Error {
    Error::new(ErrorKind::Data, "truncated", format!("it has only {found} of the {wanted} bytes of its {part}"))
}

pub(crate) fn unreadable(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => Error::new(ErrorKind::Data, "truncated", "it ends early"),
        io::ErrorKind::InvalidInput | io::ErrorKind::InvalidData => Error::new(ErrorKind::Data, "corrupt", error),
        io::ErrorKind::OutOfMemory => Error::new(ErrorKind::Memory, "cannot read it", error),
        _ => Error::new(ErrorKind::Io, "cannot read it", error),
    }
}

pub(crate) fn no_room(error: std::collections::TryReserveError) -> Error {
    Error::new(ErrorKind::Memory, "cannot read it", error)
}
