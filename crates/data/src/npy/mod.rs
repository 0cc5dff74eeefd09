//! NumPy's `.npy` format.

mod header;
mod rows;
mod stream;
mod write;

use std::fs::File;
use std::io::{self, Read};
use std::panic::Location;
use std::path::Path;

use tinsmith_tensor::ndarray::{ArrayView, IxDyn, ShapeBuilder};
use tinsmith_tensor::{Error, ErrorKind, Result};

use self::header::Header;
pub use self::rows::write_rows;
use self::stream::Streamed;
pub(crate) use self::write::encode;
pub use self::write::write;
use crate::Array;
use crate::bytes::{exactly, unreadable, up_to};
use crate::reader::STREAM_ABOVE;
use crate::values::Values;

/// The most bytes that an array may take in memory if it is compressed, and so cannot stream.
const MAX_UNPACKED_BYTES: u64 = 4 << 30;

const CHUNK_BYTES: u64 = 1 << 20;

/// Reads an array of booleans, integers or floats, in either order and either byte order. One that would take over
/// 1 GiB of memory stays in its file.
///
/// Floats become `f32`s and the rest `i32`s; a value that does not fit is an error. Pickled objects are refused.
#[track_caller]
pub fn read(path: impl AsRef<Path>) -> Result<Array> {
    let (path, here) = (path.as_ref(), Location::caller());
    open(path, STREAM_ABOVE).map_err(|error| error.within(path.display()).at(here))
}

pub(crate) fn open(path: &Path, stream_above: u64) -> Result<Array> {
    let mut file = File::open(path).map_err(unreadable)?;
    let length = file.metadata().map_err(unreadable)?.len();
    let place = Place { path, name: path.display().to_string(), start: 0, has_checksum: false };
    parse(&mut file, length, Some(place), stream_above)
}

/// Where an array lies uncompressed, so that it can stream.
pub(crate) struct Place<'a> {
    pub path: &'a Path,
    /// What errors call it.
    pub name: String,
    pub start: u64,
    /// Whether reading the array to its end checks it.
    pub has_checksum: bool,
}

/// Reads an array that is said to be `length` bytes long.
pub(crate) fn parse(file: &mut dyn Read, length: u64, place: Option<Place<'_>>, stream_above: u64) -> Result<Array> {
    let header = Header::read(file, length)?;
    let (shape, kept, mut left) =
        (header.shape.clone(), header.count() * header.dtype.kept_size(), length - header.bytes);
    match place {
        Some(Place { path, name, start, has_checksum }) if kept > stream_above => {
            if has_checksum {
                io::copy(file, &mut io::sink()).map_err(unreadable)?;
            }
            let file = File::open(path).map_err(unreadable)?.into();
            return Ok(Array::from_stream(Streamed { name, file, start: start + header.bytes, header }, &shape));
        }
        None if kept > MAX_UNPACKED_BYTES => {
            let reason = format!(
                "the shape {shape:?} is past the limit of 4 GiB for a compressed array; \
                 save it with `np.savez` or `np.save`, so that it can stream"
            );
            return Err(Error::new(ErrorKind::Data, "too large", reason));
        }
        _ => {}
    }
    let mut values = header.dtype.empty();
    while left > 0 {
        let mut bytes = exactly(file, left.min(CHUNK_BYTES) as usize, "next elements")?;
        left -= bytes.len() as u64;
        header.dtype.decode(&mut bytes, &mut values)?;
    }
    // Reading on to the end also has an archive's checksum checked.
    if !up_to(file, 1)?.is_empty() {
        return Err(Error::new(
            ErrorKind::Data,
            "too long",
            format!("it goes on after its elements, of shape {shape:?}"),
        ));
    }
    Ok(Array::from_values(if header.is_fortran { to_row_major(&values, &shape) } else { values }, &shape))
}

/// Reorders all the elements of this shape, which are in Fortran order.
fn to_row_major(values: &Values, shape: &[usize]) -> Values {
    fn reorder<T: Copy>(values: &[T], shape: &[usize]) -> Vec<T> {
        let view = ArrayView::from_shape(IxDyn(shape).f(), values).expect("the elements were counted by their shape");
        view.iter().copied().collect()
    }
    match values {
        Values::U8(values) => Values::U8(reorder(values, shape)),
        Values::I32(values) => Values::I32(reorder(values, shape)),
        Values::F32(values) => Values::F32(reorder(values, shape)),
    }
}
