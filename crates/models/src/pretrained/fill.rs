//! Bringing weights from their files to a device, several at a time.

use std::cmp::Reverse;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Condvar, Mutex, PoisonError};
use std::thread;

use bytemuck::{Pod, cast_slice_mut};
use half::{bf16, f16};
use tinsmith_layers::tensor::{DType, Device, Element, Error, ErrorKind, Result, Tensor};

use super::dither::dither;
use super::names::WeightMapping;
use super::stored::{Scratch, Stored, file_bytes};

const MOST_THREADS: usize = 16;
/// Less than this is not worth another thread.
const BYTES_A_THREAD: usize = 8 << 20;
/// Besides the largest weight, the host holds at most an eighth of the model at a time, and at most this.
const MOST_ON_HOST: usize = 256 << 20;
/// A table of more elements goes to the CPU's memory in bands.
const LARGE_TABLE: usize = 1 << 23;
/// The rows that are transposed together, which fill a cache line.
const TOGETHER: usize = 16;

/// One of our weights, with the tensors that make it up, whose shapes have been checked.
pub(super) struct Weight {
    pub mapping: WeightMapping,
    pub parts: Vec<Stored>,
    /// What it is to be held in.
    pub dtype: DType,
}

struct Progress {
    next: usize,
    bytes_on_host: usize,
    failure: Option<Error>,
}

/// Gives each weight its value, on the current device. Whichever thread reads a weight also uploads it.
pub(super) fn fill(weights: &[Weight]) -> Result<()> {
    // While the largest is held twice, little else is held yet.
    let mut weights = Vec::from_iter(weights);
    weights.sort_by_key(|weight| Reverse(weight.bytes()));
    let (device, total) = (Device::current(), weights.iter().map(|weight| weight.bytes()).sum::<usize>());
    let room = weights.first().map_or(0, |largest| largest.bytes()) + (total / 8).min(MOST_ON_HOST);
    let (progress, changed) = (Mutex::new(Progress { next: 0, bytes_on_host: 0, failure: None }), Condvar::new());
    let lock = || progress.lock().unwrap_or_else(PoisonError::into_inner);
    let next = |progress: &Progress| weights.get(progress.next).filter(|_| progress.failure.is_none());
    let take = || {
        let is_full = |it: &mut Progress| next(it).is_some_and(|weight| it.bytes_on_host + weight.bytes() > room);
        let mut progress = changed.wait_while(lock(), is_full).unwrap_or_else(PoisonError::into_inner);
        let weight = next(&progress)?;
        (progress.next, progress.bytes_on_host) = (progress.next + 1, progress.bytes_on_host + weight.bytes());
        Some(weight)
    };
    let work = || {
        let mut scratch = Scratch::default();
        while let Some(weight) = take() {
            let load = || device.scope(|| weight.mapping.param.replace(&weight.read(&mut scratch)?));
            // Even a panic must give its room back, or the other threads could wait for ever.
            let (outcome, mut progress) = (catch_unwind(AssertUnwindSafe(load)), lock());
            progress.bytes_on_host -= weight.bytes();
            changed.notify_all();
            progress.failure = progress.failure.take().or(outcome.unwrap_or_else(|panic| resume_unwind(panic)).err());
        }
    };
    let threads = thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    thread::scope(|scope| {
        // Where no thread can be started, this one does it all.
        (1..threads.min(total / BYTES_A_THREAD)).for_each(|_| _ = thread::Builder::new().spawn_scoped(scope, work));
        work();
    });
    lock().failure.take().map_or(Ok(()), Err)
}

impl Weight {
    pub fn bytes(&self) -> usize {
        self.dtype.bytes(self.size())
    }

    pub fn size(&self) -> usize {
        self.mapping.shape.iter().product()
    }

    fn read(&self, scratch: &mut Scratch) -> Result<Tensor> {
        match self.dtype {
            DType::F16 => self.floats::<f16>(scratch),
            DType::BF16 => self.floats::<bf16>(scratch),
            DType::F32 if self.mapping.offset == 0.0 => self.floats::<f32>(scratch),
            DType::F32 => {
                let stored = self.joined::<f32>(scratch)?.into_iter();
                Tensor::from_vec(stored.map(|scale| scale + self.mapping.offset).collect(), &self.mapping.shape)
            }
            _ => self.quantized(scratch),
        }
    }

    fn floats<T: Element + Pod>(&self, scratch: &mut Scratch) -> Result<Tensor> {
        let WeightMapping { shape, outputs_first, .. } = &self.mapping;
        match (&self.parts[..], &shape[..]) {
            // A narrow matrix is not trained, and a product of few rows reads it best as the file has it.
            (_, &[inputs, outputs]) if *outputs_first && self.dtype.is_narrow() => {
                Tensor::from_vec_as(self.joined::<T>(scratch)?, [outputs, inputs], self.dtype)?.transpose()
            }
            _ if *outputs_first => Tensor::from_vec_as(self.transposed::<T>(self.dtype, scratch)?, shape, self.dtype),
            ([table], _) if self.size() > LARGE_TABLE && !Device::current().is_gpu() => {
                self.in_bands::<T>(table, scratch)
            }
            _ => Tensor::from_vec_as(self.joined::<T>(scratch)?, shape, self.dtype),
        }
    }

    /// Blocks run along a kernel's inputs, and along a table's rows.
    fn quantized(&self, scratch: &mut Scratch) -> Result<Tensor> {
        let (shape, dtype) = (&self.mapping.shape, self.dtype);
        if !self.mapping.is_kernel {
            return Tensor::from_bytes(&self.joined(scratch)?, shape, dtype);
        }
        let by_outputs = match self.mapping.outputs_first {
            true => Tensor::from_bytes(&self.joined(scratch)?, [shape[1], shape[0]], dtype),
            false => {
                let mut floats = self.transposed::<f32>(DType::F32, scratch)?;
                dither(&mut floats, self.parts[0].base, dtype);
                Tensor::from_vec_as(floats, [shape[1], shape[0]], dtype).map_err(|error| self.parts[0].blame(error))
            }
        };
        by_outputs?.transpose()
    }

    /// The system gives such memory as it is first written, so the zeros cost no pass of their own.
    fn zeros<T: Pod>(&self, count: usize) -> Result<Vec<T>> {
        let refusal = |()| self.parts[0].blame(Error::new(ErrorKind::Memory, "out of memory", "the host has no room"));
        bytemuck::try_zeroed_vec(count).map_err(refusal)
    }

    /// The parts' rows, one after another.
    fn joined<T: Pod>(&self, scratch: &mut Scratch) -> Result<Vec<T>> {
        let mut all = self.zeros(file_bytes(self.dtype, self.size()) / size_of::<T>())?;
        let mut rest = cast_slice_mut::<T, u8>(&mut all);
        for part in &self.parts {
            let own;
            (own, rest) = rest.split_at_mut(file_bytes(self.dtype, part.shape.iter().product()));
            part.read(self.dtype, own, scratch)?;
        }
        Ok(all)
    }

    /// The same with the first axis last, and a convolution's window before its inputs.
    fn transposed<T: Pod>(&self, dtype: DType, scratch: &mut Scratch) -> Result<Vec<T>> {
        let (mut all, mut values, mut before) = (self.zeros::<T>(self.size())?, Vec::new(), 0);
        let outputs: usize = self.parts.iter().map(|part| part.shape[0]).sum();
        for part in &self.parts {
            let (inputs, window) = (part.shape[1], part.shape[2..].iter().product::<usize>());
            for band in part.bands(TOGETHER) {
                values.resize(band.len() * inputs * window, T::zeroed());
                part.read_band(band.clone(), dtype, cast_slice_mut(&mut values), scratch)?;
                for (group, rows) in values.chunks(TOGETHER * inputs * window).enumerate() {
                    let (first, count) = (before + band.start + group * TOGETHER, rows.len() / (inputs * window));
                    for at in 0..inputs * window {
                        let ours = &mut all[(at % window * inputs + at / window) * outputs + first..][..count];
                        for (row, value) in ours.iter_mut().enumerate() {
                            *value = rows[row * inputs * window + at];
                        }
                    }
                }
            }
            before += part.shape[0];
        }
        Ok(all)
    }

    /// A table can be most of a model, so it is not gathered on the host first.
    fn in_bands<T: Element + Pod>(&self, table: &Stored, scratch: &mut Scratch) -> Result<Tensor> {
        let mut whole = Tensor::zeros(&table.shape)?.cast(self.dtype)?;
        for band in table.bands(1) {
            let mut values = self.zeros::<T>(band.len() * table.width())?;
            table.read_band(band.clone(), self.dtype, cast_slice_mut(&mut values), scratch)?;
            let part = Tensor::from_vec_as(values, [&[band.len()], &table.shape[1..]].concat(), self.dtype)?;
            whole = whole.slice_update(0, band.start, &part)?;
            whole.device().flush()?;
        }
        Ok(whole)
    }
}
