//! A checkpoint's safetensors files. A band of one tensor is mapped at a time, so a file never adds to resident memory.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use memmap2::{Mmap, MmapOptions};
use safetensors::{Dtype, SafeTensors};
use tinsmith_layers::tensor::{DType, Device, Element, Error, ErrorKind, Result, Tensor};

use super::files::{Files, unreadable};
use super::names::WeightMapping;

pub(super) const WEIGHTS: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";

/// The elements in a band, unless one row has more.
const BAND: usize = 1 << 20;
/// The rows that are transposed together, which fill a cache line.
const TOGETHER: usize = 16;
/// So many weights take under a gigabyte in `f32`.
const FEW_WEIGHTS: usize = 250_000_000;

pub(super) struct Stored {
    pub name: String,
    pub shape: Vec<usize>,
    dtype: Dtype,
    file: Rc<File>,
    start: u64,
}

/// Every tensor of the one file, or of the shards.
pub(super) fn list(files: &Files) -> Result<Vec<Stored>> {
    if let Some(path) = files.find(WEIGHTS)? {
        return list_file(&path).map_err(|error| error.within(WEIGHTS));
    }
    let Some(index) = files.json(INDEX)? else {
        return Err(files.missing(WEIGHTS, "; weights in other forms, such as pytorch_model.bin, are not read"));
    };
    let places = index.get("weight_map").and_then(|map| map.as_object());
    let shards: Option<BTreeSet<_>> = places.and_then(|map| map.values().map(|shard| shard.as_str()).collect());
    let shards = shards.ok_or_else(|| Error::new(ErrorKind::Data, INDEX, "its `weight_map` must name files"))?;
    let mut all = Vec::new();
    for shard in shards {
        all.extend(list_file(&files.need(shard)?).map_err(|error| error.within(shard))?);
    }
    Ok(all)
}

pub(super) fn list_file(path: &Path) -> Result<Vec<Stored>> {
    let file = Rc::new(File::open(path).map_err(unreadable)?);
    let length = file.metadata().map_err(unreadable)?.len();
    // This touches the header alone, and checks that the tensors cover the rest exactly.
    let header = SafeTensors::read_metadata(&map(&file, 0, length as usize).map_err(unreadable)?);
    let (header_bytes, header) =
        header.map_err(|error| Error::new(ErrorKind::Data, "it is damaged, cut short or not safetensors", error))?;
    let tensors = BTreeMap::from_iter(header.tensors()).into_iter().map(|(name, info)| {
        let start = (size_of::<u64>() + header_bytes + info.data_offsets.0) as u64;
        Stored { name, shape: info.shape.clone(), dtype: info.dtype, file: file.clone(), start }
    });
    Ok(tensors.collect())
}

#[expect(unsafe_code, reason = "the system's call to map a file")]
fn map(file: &File, start: u64, bytes: usize) -> io::Result<Mmap> {
    // SAFETY: the map is only read, as plain bytes, and for a moment. It is sound unless the file is changed in place
    // meanwhile, and checkpoints are replaced by renaming.
    unsafe { MmapOptions::new().offset(start).len(bytes).map(file) }
}

/// `BF16` if there are many weights and most are stored in it, and otherwise `F32`.
pub(super) fn auto_dtype(stored: &[Stored]) -> DType {
    let size = |tensor: &Stored| tensor.shape.iter().product::<usize>();
    let all: usize = stored.iter().map(size).sum();
    let in_bf16: usize = stored.iter().filter(|tensor| tensor.dtype == Dtype::BF16).map(size).sum();
    if all > FEW_WEIGHTS && 2 * in_bf16 > all { DType::BF16 } else { DType::F32 }
}

/// What safetensors calls a type in which weights are held.
pub(super) fn file_type(dtype: DType) -> Result<Dtype> {
    match dtype {
        DType::F32 => Ok(Dtype::F32),
        DType::F16 => Ok(Dtype::F16),
        DType::BF16 => Ok(Dtype::BF16),
        _ => Err(Error::new(ErrorKind::DType, WEIGHTS, format!("weights are floats, not {dtype}"))),
    }
}

/// A type in which weights are held.
trait Float: Element + Default {
    /// `None` if one of them does not fit.
    fn from_singles(values: Vec<f32>) -> Option<Vec<Self>>;
    fn from_halves(values: Vec<f16>) -> Vec<Self>;
}

impl Float for f32 {
    fn from_singles(values: Vec<f32>) -> Option<Vec<Self>> {
        Some(values)
    }

    fn from_halves(values: Vec<f16>) -> Vec<Self> {
        values.to_f32_vec()
    }
}

impl Float for f16 {
    fn from_singles(values: Vec<f32>) -> Option<Vec<Self>> {
        let mut halves = vec![Self::ZERO; values.len()];
        halves.convert_from_f32_slice(&values);
        (!halves.iter().fold(false, |any, half| any | half.is_infinite())).then_some(halves)
    }

    fn from_halves(values: Vec<f16>) -> Vec<Self> {
        values
    }
}

impl Float for bf16 {
    fn from_singles(values: Vec<f32>) -> Option<Vec<Self>> {
        Some(values.into_iter().map(Self::from_f32).collect())
    }

    fn from_halves(values: Vec<f16>) -> Vec<Self> {
        values.into_iter().map(|half| Self::from_f32(half.into())).collect()
    }
}

impl Stored {
    /// A small tensor as it is laid out, on the current device. It must not be empty.
    pub fn to_f32(&self) -> Result<Tensor> {
        let mut all: Vec<f32> = Vec::new();
        self.for_each_row_chunk(|_, values| {
            all.extend_from_slice(&values);
            Ok(())
        })?;
        Tensor::from_vec(all, &self.shape)
    }

    /// Passes `take` the rows along the first axis, a chunk at a time, with their range.
    fn for_each_row_chunk<T: Float>(&self, mut take: impl FnMut(Range<usize>, Vec<T>) -> Result<()>) -> Result<()> {
        const { assert!(cfg!(target_endian = "little")) };
        let (rows, width) = (self.shape[0], self.shape[1..].iter().product::<usize>());
        let (step, row_bytes) = (BAND.div_ceil(width), width * self.dtype.bitsize() / 8);
        let bad = |reason: &str| Error::new(ErrorKind::Data, format!("weight `{}`", self.name), reason);
        if !matches!(self.dtype, Dtype::F32 | Dtype::F16 | Dtype::BF16) {
            return Err(bad(&format!("its type, {}, is not supported, only F32, F16 and BF16", self.dtype)));
        }
        for band in (0..rows).step_by(step).map(|first| first..rows.min(first + step)) {
            let bytes = map(&self.file, self.start + (band.start * row_bytes) as u64, band.len() * row_bytes)?;
            let values = match self.dtype {
                Dtype::F16 => Some(T::from_halves(bytemuck::pod_collect_to_vec(&bytes))),
                Dtype::BF16 => T::from_singles(bytemuck::pod_collect_to_vec::<u8, bf16>(&bytes).to_f32_vec()),
                _ => T::from_singles(bytemuck::pod_collect_to_vec(&bytes)),
            };
            take(band, values.ok_or_else(|| bad("it has numbers too large for f16"))?)?;
        }
        Ok(())
    }
}

/// One of our weights on the current device, from its parts, whose shapes have been checked.
pub(super) fn read(mapping: &WeightMapping, parts: &[&Stored], dtype: DType) -> Result<Tensor> {
    match dtype {
        DType::F16 => read_as::<f16>(mapping, parts, dtype),
        DType::BF16 => read_as::<bf16>(mapping, parts, dtype),
        _ if mapping.offset != 0.0 => read_as::<f32>(mapping, parts, dtype)? + mapping.offset,
        _ => read_as::<f32>(mapping, parts, dtype),
    }
}

fn read_as<T: Float>(mapping: &WeightMapping, parts: &[&Stored], dtype: DType) -> Result<Tensor> {
    let (size, device) = (mapping.shape.iter().product::<usize>(), Device::current());
    if let ([table], false, true) = (parts, mapping.outputs_first, size > 8 * BAND && !device.is_gpu()) {
        // A table can be most of a model, so it is not gathered on the host first.
        let mut whole = Tensor::zeros(&mapping.shape)?.cast(dtype)?;
        table.for_each_row_chunk::<T>(|band, values| {
            let part = Tensor::from_vec_as(values, [&[band.len()], &mapping.shape[1..]].concat(), dtype)?;
            whole = whole.slice_update(0, band.start, &part)?;
            device.flush()
        })?;
        return Ok(whole);
    }
    let mut all: Vec<T> = Vec::new();
    all.try_reserve_exact(size).map_err(|error| Error::new(ErrorKind::Memory, &parts[0].name, error))?;
    if !mapping.outputs_first {
        for part in parts {
            part.for_each_row_chunk(|_, values| {
                all.extend_from_slice(&values);
                Ok(())
            })?;
        }
        return Tensor::from_vec_as(all, &mapping.shape, dtype);
    }
    all.resize(size, T::default());
    let (outputs, mut before) = (mapping.shape[mapping.shape.len() - 1], 0);
    for part in parts {
        let (inputs, window) = (part.shape[1], part.shape[2..].iter().product::<usize>());
        part.for_each_row_chunk(|band, values: Vec<T>| {
            for (group, rows) in values.chunks(TOGETHER * inputs * window).enumerate() {
                let (first, count) = (before + band.start + group * TOGETHER, rows.len() / (inputs * window));
                for at in 0..inputs * window {
                    let ours = &mut all[(at % window * inputs + at / window) * outputs + first..][..count];
                    for (row, value) in ours.iter_mut().enumerate() {
                        *value = rows[row * inputs * window + at];
                    }
                }
            }
            Ok(())
        })?;
        before += part.shape[0];
    }
    Tensor::from_vec_as(all, &mapping.shape, dtype)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_many_weights_in_bf16_stay_in_it() -> Result<()> {
        let file = Rc::new(tempfile::tempfile()?);
        let stored =
            |dtype, size| Stored { name: String::new(), shape: vec![size], dtype, file: file.clone(), start: 0 };
        assert_eq!(auto_dtype(&[stored(Dtype::F32, 4096), stored(Dtype::BF16, FEW_WEIGHTS)]), DType::BF16);
        assert_eq!(auto_dtype(&[stored(Dtype::BF16, FEW_WEIGHTS)]), DType::F32);
        assert_eq!(auto_dtype(&[stored(Dtype::F16, 1 << 30), stored(Dtype::BF16, 4096)]), DType::F32);
        Ok(())
    }
}
