//! The idx format, in which MNIST and its relatives come.

use std::io::Read;
use std::panic::Location;
use std::path::Path;

use tinsmith_tensor::{Error, ErrorKind, Result};

use crate::bytes::{exactly, open_maybe_gzipped, up_to};
use crate::{Array, Number};

/// The most bytes of elements that a file may claim.
const MAX_BYTES: usize = 1 << 31;

/// Reads an idx file of any element type, gzipped or not.
///
/// A file may hold up to 2 GiB of elements. Memory is taken as they arrive, never on the header's word.
#[track_caller]
pub fn read(path: impl AsRef<Path>) -> Result<Array> {
    let (path, here) = (path.as_ref(), Location::caller());
    load(path).map_err(|error| error.within(path.display()).at(here))
}

pub(crate) fn load(path: &Path) -> Result<Array> {
    parse(open_maybe_gzipped(path)?)
}

fn parse(mut file: Box<dyn Read>) -> Result<Array> {
    let file = &mut *file;
    let magic = exactly(file, 4, "header")?;
    let [0, 0, code @ (0x08 | 0x09 | 0x0b..=0x0e), rank @ 1..=255] = magic[..] else {
        return Err(Error::new(ErrorKind::Data, "not an idx file", format!("it starts with the bytes {magic:02x?}")));
    };
    let sizes = exactly(file, 4 * usize::from(rank), "shape")?;
    let shape: Vec<_> = sizes.as_chunks().0.iter().map(|&size| u32::from_be_bytes(size) as usize).collect();
    match code {
        0x08 => Array::from_vec(elements(file, &shape, 1)?, &shape),
        0x09 => decode(file, &shape, i8::from_be_bytes),
        0x0b => decode(file, &shape, i16::from_be_bytes),
        0x0c => decode(file, &shape, i32::from_be_bytes),
        0x0d => decode(file, &shape, f32::from_be_bytes),
        _ => decode(file, &shape, f64::from_be_bytes),
    }
}

fn decode<T: Number, const N: usize>(file: &mut dyn Read, shape: &[usize], one: fn([u8; N]) -> T) -> Result<Array> {
    Array::from_vec(elements(file, shape, N)?.as_chunks().0.iter().map(|&bytes| one(bytes)).collect(), shape)
}

/// The rest of the file, which must be just what the shape calls for.
fn elements(file: &mut dyn Read, shape: &[usize], width: usize) -> Result<Vec<u8>> {
    // An axis of size 0 must not excuse the others.
    let extent = shape.iter().try_fold(width, |bytes, &size| bytes.checked_mul(size.max(1)));
    let Some(extent) = extent.filter(|&bytes| bytes <= MAX_BYTES) else {
        let reason = format!("its header claims the shape {shape:?}, past the limit of {MAX_BYTES} bytes");
        return Err(Error::new(ErrorKind::Data, "too large", reason));
    };
    let bytes = exactly(file, if shape.contains(&0) { 0 } else { extent }, &format!("elements, of shape {shape:?}"))?;
    // Reading on to the end also has gzip's checksum checked.
    if !up_to(file, 1)?.is_empty() {
        return Err(Error::new(
            ErrorKind::Data,
            "too long",
            format!("it goes on after its elements, of shape {shape:?}"),
        ));
    }
    Ok(bytes)
}
