//! A tensor in a checkpoint's file. It is read a band of rows at a time, so a file never adds to resident memory.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use tinsmith_layers::tensor::{DType, Error, ErrorKind, Result, quantize};

use super::dither::dither;
use super::files::unreadable;

/// The elements in a band, unless its rows have more. Its conversions then stay in a core's cache.
const BAND: usize = 1 << 18;

pub(super) struct Stored {
    pub name: String,
    pub shape: Vec<usize>,
    /// Or why it cannot be read, which matters only if it is needed.
    pub dtype: Result<DType, String>,
    pub file: Arc<File>,
    pub start: u64,
    /// The rows of a head, if the file has each pair that rotates together side by side.
    pub interleaved: Option<usize>,
    /// The quantized type whose codes its floats lie close to, if its model was tuned in one.
    pub base: Option<DType>,
}

/// Memory that serves band after band, since fresh pages cost more than filling them does.
#[derive(Default)]
pub(super) struct Scratch {
    words: Vec<u32>,
    floats: Vec<f32>,
}

/// The size of so many elements in a file.
pub(super) fn file_bytes(dtype: DType, elements: usize) -> usize {
    dtype.blocks().map_or_else(|| dtype.bytes(elements), |it| elements / it.file_length() * it.file_bytes())
}

/// So many bytes, aligned for any type.
pub(super) fn aligned(words: &mut Vec<u32>, bytes: usize) -> &mut [u8] {
    words.resize(words.len().max(bytes.div_ceil(4)), 0);
    &mut cast_slice_mut(words)[..bytes]
}

impl Stored {
    pub fn dtype(&self) -> Result<DType> {
        self.dtype.clone().map_err(|reason| Error::new(ErrorKind::Data, format!("weight `{}`", self.name), reason))
    }

    pub fn blame(&self, error: Error) -> Error {
        error.within(format_args!("weight `{}`", self.name))
    }

    /// The elements in a row, which is all but the first axis.
    pub fn width(&self) -> usize {
        self.shape[1..].iter().product()
    }

    /// Its rows in bands, which keep each `together` of them in one.
    pub fn bands(&self, together: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let step = BAND.div_ceil(self.width().max(1)).next_multiple_of(self.interleaved.unwrap_or(together));
        let rows = self.shape[0];
        (0..rows).step_by(step).map(move |first| first..rows.min(first + step))
    }

    /// Fills `out` with one of its bands, as a file would hold that in `dtype`. A head's rows come in our order.
    pub fn read_band(&self, band: Range<usize>, dtype: DType, out: &mut [u8], scratch: &mut Scratch) -> Result<()> {
        const { assert!(cfg!(target_endian = "little")) };
        let (own, width) = (self.dtype()?, self.width());
        let start = self.start + file_bytes(own, band.start * width) as u64;
        let read = |bytes: &mut [u8]| read_at(&self.file, start, bytes).map_err(|error| self.blame(unreadable(error)));
        if own == dtype {
            read(out)?;
        } else {
            let bytes = aligned(&mut scratch.words, file_bytes(own, band.len() * width));
            read(bytes)?;
            scratch.floats.resize(band.len() * width, 0.0);
            decode(bytes, own, &mut scratch.floats);
            dither(&mut scratch.floats, self.base, dtype);
            encode(&scratch.floats, width, dtype, out).map_err(|error| self.blame(error))?;
        }
        if let Some(depth) = self.interleaved {
            transpose_rows(out, file_bytes(dtype, width), [depth / 2, 2]);
        }
        Ok(())
    }

    /// Fills `out` with all of it.
    pub fn read(&self, dtype: DType, out: &mut [u8], scratch: &mut Scratch) -> Result<()> {
        let row = file_bytes(dtype, self.width());
        self.bands(1).try_for_each(|band| {
            self.read_band(band.clone(), dtype, &mut out[band.start * row..band.end * row], scratch)
        })
    }

    /// All of a small one.
    pub fn to_floats(&self) -> Result<Vec<f32>> {
        let mut all = vec![0.0; self.shape.iter().product()];
        self.read(DType::F32, cast_slice_mut(&mut all), &mut Scratch::default()).map(|()| all)
    }
}

/// Takes each run of rows as a grid of this shape, and puts them in the order of its transpose.
pub(super) fn transpose_rows(bytes: &mut [u8], row_bytes: usize, [down, across]: [usize; 2]) {
    let mut before = vec![0; down * across * row_bytes];
    for grid in bytes.chunks_exact_mut(before.len()) {
        before.copy_from_slice(grid);
        for (at, row) in before.chunks(row_bytes).enumerate() {
            grid[(at % across * down + at / across) * row_bytes..][..row_bytes].copy_from_slice(row);
        }
    }
}

/// From a file's bytes, which are aligned, to as many floats.
pub(super) fn decode(bytes: &[u8], dtype: DType, floats: &mut [f32]) {
    match (dtype, dtype.blocks()) {
        (_, Some(blocks)) => {
            let ours = blocks.from_file(bytes);
            floats.iter_mut().enumerate().for_each(|(at, float)| *float = blocks.decode(&ours, at));
        }
        (DType::F16, _) => cast_slice::<u8, f16>(bytes).convert_to_f32_slice(floats),
        (DType::BF16, _) => cast_slice::<u8, bf16>(bytes).convert_to_f32_slice(floats),
        _ => floats.copy_from_slice(cast_slice(bytes)),
    }
}

/// The reverse, for rows of this width.
pub(super) fn encode(floats: &[f32], width: usize, dtype: DType, out: &mut [u8]) -> Result<()> {
    match dtype {
        DType::F32 => out.copy_from_slice(cast_slice(floats)),
        DType::BF16 => cast_slice_mut::<u8, bf16>(out).convert_from_f32_slice(floats),
        DType::F16 => {
            let halves = cast_slice_mut::<u8, f16>(out);
            halves.convert_from_f32_slice(floats);
            if halves.iter().fold(false, |any, half| any | half.is_infinite()) {
                return Err(Error::new(ErrorKind::Data, "its numbers", "some are too large for f16"));
            }
        }
        _ => {
            let mut blocks = Vec::new();
            quantize(floats, width, dtype, &mut blocks)?;
            out.copy_from_slice(&blocks);
        }
    }
    Ok(())
}

/// Several threads may do this with one file.
#[cfg(unix)]
fn read_at(file: &File, start: u64, out: &mut [u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, out, start)
}

#[cfg(windows)]
fn read_at(file: &File, start: u64, out: &mut [u8]) -> io::Result<()> {
    let mut done = 0;
    while done < out.len() {
        match std::os::windows::fs::FileExt::seek_read(file, &mut out[done..], start + done as u64)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            bytes => done += bytes,
        }
    }
    Ok(())
}
