//! Writing an array of floats.

use std::io::{self, Write};
use std::path::Path;

use tinsmith_formats::write_atomically;
use tinsmith_tensor::Result;
use tinsmith_tensor::ndarray::{ArrayBase, Data, Dimension};

use super::header::MAGIC;

/// Writes an array as NumPy's `save` would. The file is replaced whole, or else left as it was.
#[track_caller]
pub fn write(path: impl AsRef<Path>, array: &ArrayBase<impl Data<Elem = f32>, impl Dimension>) -> Result<()> {
    Ok(write_atomically(path.as_ref(), |file| encode(file, array))?)
}

pub(crate) fn encode(
    file: &mut impl Write,
    array: &ArrayBase<impl Data<Elem = f32>, impl Dimension>,
) -> io::Result<()> {
    write_header(file, array.shape())?;
    array.iter().try_for_each(|value| file.write_all(&value.to_le_bytes()))
}

pub(super) fn write_header(file: &mut impl Write, shape: &[usize]) -> io::Result<()> {
    let sizes = Vec::from_iter(shape.iter().map(usize::to_string)).join(", ");
    let comma = if shape.len() == 1 { "," } else { "" };
    let header = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({sizes}{comma}), }}");
    // The elements start at a multiple of 64 bytes, after the magic, the version, the length and this with its newline.
    let before = MAGIC.len() + 4;
    let length = (before + header.len() + 1).next_multiple_of(64) - before;
    let counted = u16::try_from(length).map_err(|_| tinsmith_formats::invalid("the array has too many axes"))?;
    file.write_all(&[MAGIC, &[1, 0], &counted.to_le_bytes()].concat())?;
    writeln!(file, "{header:width$}", width = length - 1)
}
