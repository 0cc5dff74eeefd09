//! Files of weights and models. Each is written whole or not at all, and checked as it is read.

mod archive;
mod hdf5;
mod json;
mod safe;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

#[doc(hidden)]
pub use archive::Archive;
pub use archive::Extras;

use crate::{Result, invalid, within, write_atomically};

/// The most bytes of weights that a file may hold: 32 GiB. Its arrays can never be larger than that part of the file.
const MAX_WEIGHT_BYTES: u64 = 32 << 30;
/// Internal: the most bytes of JSON in one entry of an archive: 64 MiB.
#[doc(hidden)]
pub const MAX_JSON_BYTES: u64 = 64 << 20;

/// Arrays by their paths.
pub type Arrays = BTreeMap<String, Array>;

/// Numbers in row-major order.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    /// The size of each axis.
    pub shape: Vec<usize>,
    /// As many as the shape has room for.
    pub values: Values,
}

/// An array's numbers. Floats of any width are read as `f32`s, and integers that fit as `i32`s.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Values {
    /// Floats.
    F32(Vec<f32>),
    /// Integers.
    I32(Vec<i32>),
}

impl Values {
    /// Internal: the numbers as little-endian bytes.
    #[doc(hidden)]
    pub fn to_le_bytes(&self) -> Vec<u8> {
        match self {
            Self::F32(values) => values.iter().flat_map(|value| value.to_le_bytes()).collect(),
            Self::I32(values) => values.iter().flat_map(|value| value.to_le_bytes()).collect(),
        }
    }
}

impl Array {
    /// The number of elements.
    pub fn size(&self) -> usize {
        match &self.values {
            Values::F32(values) => values.len(),
            Values::I32(values) => values.len(),
        }
    }

    fn check(&self) -> Result<()> {
        match self.shape.iter().try_fold(1usize, |size, &axis| size.checked_mul(axis)) {
            Some(size) if size == self.size() => Ok(()),
            _ => Err(invalid(format_args!("{} numbers cannot have the shape {:?}", self.size(), self.shape))),
        }
    }
}

/// Every array of an HDF5 file, such as a `.weights.h5`.
pub fn read_hdf5(path: impl AsRef<Path>) -> Result<Arrays> {
    let path = path.as_ref();
    read_whole(path).and_then(hdf5::decode).map_err(|error| within(path.display(), error))
}

/// Writes an HDF5 file, in which each `/` of a path starts a group.
pub fn write_hdf5(path: impl AsRef<Path>, arrays: &Arrays) -> Result<()> {
    write_atomically(path, |file| hdf5::encode(arrays, file))
}

/// Every array of a safetensors file.
pub fn read_safetensors(path: impl AsRef<Path>) -> Result<Arrays> {
    let path = path.as_ref();
    read_whole(path).and_then(|bytes| safe::decode(&bytes)).map_err(|error| within(path.display(), error))
}

/// Writes a safetensors file.
pub fn write_safetensors(path: impl AsRef<Path>, arrays: &Arrays) -> Result<()> {
    write_atomically(path, |file| file.write_all(&safe::encode(arrays)?))
}

fn read_whole(path: &Path) -> Result<Vec<u8>> {
    let file = File::open(path)?;
    let size = file.metadata()?.len();
    read_exactly(file, size, size, MAX_WEIGHT_BYTES)
}

/// Reads the `claimed` bytes. Beyond the `present` ones, memory is taken only as they turn out to be real.
fn read_exactly(reader: impl Read, claimed: u64, present: u64, limit: u64) -> Result<Vec<u8>> {
    if claimed > limit {
        return Err(invalid(format_args!("its {claimed} bytes are more than the limit of {limit}")));
    }
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(claimed.min(present) as usize + 1)?;
    // One more, so that the reader reaches its end and compares its checksum.
    reader.take(claimed + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 == claimed { Ok(bytes) } else { Err(invalid("it is not as long as it says")) }
}

fn narrowed(values: impl IntoIterator<Item = i64>) -> Result<Values> {
    let narrow = |value| i32::try_from(value).map_err(|_| invalid(format_args!("{value} does not fit in 32 bits")));
    Ok(Values::I32(values.into_iter().map(narrow).collect::<Result<_>>()?))
}
