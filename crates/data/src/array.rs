//! Samples on the host or in a file, and their copy on a device.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tinsmith_tensor::{DType, Device, Error, ErrorKind, Kept, Result, Tensor};

use crate::Number;
use crate::values::{Stream, Values};

/// The most bytes of one array to keep on a device, which must also have room for the model.
const MAX_RESIDENT_BYTES: usize = 1 << 30;

/// The same for the CPU, where the copy is in the memory that holds the array already, and saves little time.
const MAX_RESIDENT_CPU_BYTES: usize = 16 << 20;

/// About how many elements a scan holds at a time.
const SCAN_ELEMENTS: usize = 1 << 16;

/// Samples of at least this many bytes stay bytes on the device. Smaller ones would not repay the operation that widens them.
const MIN_BYTE_WIDTH: usize = 64;

/// Samples along a first axis, kept on the host as compactly as they came, or left in their files if they are many.
/// Clones share them.
#[derive(Clone)]
pub struct Array(Arc<Shared>);

struct Shared {
    view: View,
    shape: Vec<usize>,
    /// The last device that wanted it, with its copy there if it fitted.
    resident: Mutex<Option<(Device, Option<Kept>)>>,
    /// The greatest element, once all are known to be class numbers.
    greatest_label: OnceLock<f64>,
}

#[derive(Clone)]
struct View {
    store: Store,
    rows: Rows,
    /// If set, the elements are floats: the stored values divided by this.
    divisor: Option<f32>,
}

#[derive(Clone)]
enum Store {
    Memory(Arc<Values>),
    Stream(Arc<dyn Stream>),
}

/// Where each sample is in the store.
#[derive(Clone)]
enum Rows {
    From(usize),
    Listed(Arc<[usize]>),
}

impl Rows {
    fn of(&self, sample: usize) -> usize {
        match self {
            Self::From(first) => first + sample,
            Self::Listed(rows) => rows[sample],
        }
    }
}

impl Array {
    /// An array of these elements, in row-major order.
    #[track_caller]
    pub fn from_vec<T: Number>(values: Vec<T>, shape: impl AsRef<[usize]>) -> Result<Self> {
        let shape = shape.as_ref();
        if shape.is_empty() {
            return Err(Error::new(ErrorKind::Shape, "array", "it needs a first axis, which counts the samples"));
        }
        if shape.iter().rev().try_fold(1, |size: usize, &axis| size.checked_mul(axis)) != Some(values.len()) {
            let reason = format!("{} elements cannot have the shape {shape:?}", values.len());
            return Err(Error::new(ErrorKind::Shape, "array", reason));
        }
        match T::pack(values) {
            Ok(values) => Ok(Self::from_values(values, shape)),
            Err(value) => Err(Error::new(ErrorKind::DType, "array", format!("{value} does not fit in an i32"))),
        }
    }

    pub(crate) fn from_values(values: Values, shape: &[usize]) -> Self {
        Self::viewing(View { store: Store::Memory(Arc::new(values)), rows: Rows::From(0), divisor: None }, shape)
    }

    pub(crate) fn from_stream(stream: impl Stream + 'static, shape: &[usize]) -> Self {
        Self::viewing(View { store: Store::Stream(Arc::new(stream)), rows: Rows::From(0), divisor: None }, shape)
    }

    fn viewing(view: View, shape: &[usize]) -> Self {
        let (resident, greatest_label) = Default::default();
        Self(Arc::new(Shared { view, shape: shape.to_vec(), resident, greatest_label }))
    }

    /// The number of samples, and then the shape of one.
    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    /// The number of samples.
    pub fn len(&self) -> usize {
        self.0.shape[0]
    }

    /// Whether there are no samples.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the samples stay in their files, and are read again for each batch.
    pub fn is_streamed(&self) -> bool {
        matches!(self.0.view.store, Store::Stream(_))
    }

    /// The elements as floats, divided by a number such as 255. Nothing is copied.
    #[must_use]
    pub fn divided_by(&self, divisor: f32) -> Self {
        let divisor = Some(self.0.view.divisor.unwrap_or(1.0) * divisor);
        Self::viewing(View { divisor, ..self.0.view.clone() }, self.shape())
    }

    /// The same samples, each under another shape, such as `[28, 28, 1]`. Nothing is copied.
    #[track_caller]
    pub fn reshape_samples(&self, shape: impl AsRef<[usize]>) -> Result<Self> {
        let shape = shape.as_ref();
        if shape.iter().rev().try_fold(1, |size: usize, &axis| size.checked_mul(axis)) != Some(self.width()) {
            let reason = format!("samples {:?} cannot become {shape:?}", &self.shape()[1..]);
            return Err(Error::new(ErrorKind::Shape, "reshape_samples", reason));
        }
        Ok(Self::viewing(self.0.view.clone(), &[&[self.len()], shape].concat()))
    }

    /// Class numbers as one-hot floats along a new last axis, which replaces a last axis of size 1.
    #[track_caller]
    pub fn one_hot(&self, classes: usize) -> Result<Self> {
        self.check_labels(classes)?;
        let labels = self.len() * self.width();
        let mut hot = Vec::new();
        if labels.checked_mul(classes).is_none_or(|size| hot.try_reserve_exact(size).is_err()) {
            let reason = format!("{labels} labels of {classes} classes do not fit in memory");
            return Err(Error::new(ErrorKind::Memory, "one_hot", reason));
        }
        hot.resize(labels * classes, 0u8);
        self.find(|at, label| {
            hot[at * classes + label as usize] = 1;
            false
        })?;
        let sample = &self.shape()[1..];
        let shape = [&[self.len()], sample.strip_suffix(&[1]).unwrap_or(sample), &[classes]].concat();
        Ok(Self::from_values(Values::U8(hot), &shape).divided_by(1.0))
    }

    /// A range of the samples, on the current device. Floats are `f32`s, and everything else `i32`s.
    #[track_caller]
    pub fn rows(&self, rows: Range<usize>) -> Result<Tensor> {
        if rows.start > rows.end || rows.end > self.len() {
            let reason = format!("{rows:?} is not within the {} samples", self.len());
            return Err(Error::new(ErrorKind::Index, "rows", reason));
        }
        self.widen(match self.resident()? {
            Some(all) => all.slice(0, rows)?,
            None => self.read_for_upload(rows.clone())?.upload(&self.shape_of(rows.len()))?,
        })
    }

    /// Internal: the first few samples on the current device, which gets no copy of the rest.
    #[doc(hidden)]
    pub fn first(&self, samples: usize) -> Result<Tensor> {
        let samples = samples.min(self.len());
        self.read(0..samples)?.upload(&self.shape_of(samples))
    }

    /// Internal: the elements of some samples that are spread evenly over it, by which to know it again.
    #[doc(hidden)]
    pub fn glimpse(&self) -> Result<Vec<f64>> {
        let samples = (SCAN_ELEMENTS / self.width().max(1)).max(4);
        Ok(self.read((0..self.len()).step_by(self.len().div_ceil(samples).max(1)))?.into_f64())
    }

    /// A range of the samples, which are not copied.
    pub(crate) fn slice(&self, samples: Range<usize>) -> Self {
        let rows = match &self.0.view.rows {
            Rows::From(first) => Rows::From(first + samples.start),
            Rows::Listed(rows) => Rows::Listed(rows[samples.clone()].into()),
        };
        Self::viewing(View { rows, ..self.0.view.clone() }, &self.shape_of(samples.len()))
    }

    /// These samples in this order, which are not copied.
    pub(crate) fn select(&self, samples: &[usize]) -> Self {
        let rows = Rows::Listed(samples.iter().map(|&sample| self.0.view.rows.of(sample)).collect());
        Self::viewing(View { rows, ..self.0.view.clone() }, &self.shape_of(samples.len()))
    }

    /// The whole array on the current device, if it fits there. Its samples have yet to be [widened](Self::widen).
    #[track_caller]
    pub(crate) fn resident(&self) -> Result<Option<Tensor>> {
        let (device, mut resident) = (Device::current(), self.0.resident.lock());
        if let Some((holder, copy)) = &*resident
            && *holder == device
        {
            return Ok(copy.as_ref().and_then(Kept::get));
        }
        *resident = None;
        let is_bytes = matches!(&self.0.view.store, Store::Memory(values) if self.stays_bytes(values));
        let bytes = (self.len() * self.width()).saturating_mul(if is_bytes { 1 } else { size_of::<f32>() });
        let limit = if device.is_gpu() { MAX_RESIDENT_BYTES } else { MAX_RESIDENT_CPU_BYTES };
        let copy = match !self.is_streamed() && bytes <= limit {
            true => device.keep(bytes, || self.read_for_upload(0..self.len())?.upload(self.shape()))?,
            false => None,
        };
        Ok(resident.insert((device, copy)).1.as_ref().and_then(Kept::get))
    }

    /// Picks samples on the host.
    pub(crate) fn read(&self, samples: impl Iterator<Item = usize>) -> Result<Values> {
        Ok(self.read_stored(samples)?.widen(self.0.view.divisor))
    }

    /// As [`read`](Self::read), but images stay bytes, to be [widened](Self::widen) on the device.
    pub(crate) fn read_for_upload(&self, samples: impl Iterator<Item = usize>) -> Result<Values> {
        let values = self.read_stored(samples)?;
        Ok(if self.stays_bytes(&values) { values } else { values.widen(self.0.view.divisor) })
    }

    fn read_stored(&self, samples: impl Iterator<Item = usize>) -> Result<Values> {
        let View { store, rows, .. } = &self.0.view;
        let rows: Vec<_> = samples.map(|sample| rows.of(sample)).collect();
        match store {
            Store::Memory(values) => Ok(values.pick(&rows, self.width())),
            Store::Stream(stream) => stream.read(&rows),
        }
    }

    fn stays_bytes(&self, values: &Values) -> bool {
        matches!(values, Values::U8(_)) && self.width() >= MIN_BYTE_WIDTH
    }

    /// Makes `f32`s or `i32`s of samples that were uploaded as bytes.
    #[track_caller]
    pub(crate) fn widen(&self, samples: Tensor) -> Result<Tensor> {
        match (samples.dtype(), self.0.view.divisor) {
            (DType::U8, Some(divisor)) => samples / divisor,
            (DType::U8, None) => samples.cast(DType::I32),
            _ => Ok(samples),
        }
    }

    /// If it is [`ragged`](Self::ragged), the greatest length among these samples.
    pub(crate) fn longest(&self, samples: impl IntoIterator<Item = usize>) -> Option<usize> {
        let Store::Stream(stream) = &self.0.view.store else { return None };
        samples.into_iter().map_while(|sample| stream.length(self.0.view.rows.of(sample))).max()
    }

    /// The shape of this many of the samples.
    pub(crate) fn shape_of(&self, samples: usize) -> Vec<usize> {
        [&[samples], &self.shape()[1..]].concat()
    }

    /// The number of elements in one sample.
    pub(crate) fn width(&self) -> usize {
        self.0.shape[1..].iter().rev().product()
    }

    /// Goes through the elements in row-major order, as far as the first that is wanted, and gives it with its place.
    #[doc(hidden)]
    pub fn find(&self, mut wanted: impl FnMut(usize, f64) -> bool) -> Result<Option<(usize, f64)>> {
        let Some(step) = SCAN_ELEMENTS.checked_div(self.width()).map(|step| step.max(1)) else { return Ok(None) };
        for start in (0..self.len()).step_by(step) {
            let values = self.read(start..self.len().min(start + step))?.into_f64();
            if let Some(found) = (start * self.width()..).zip(values).find(|&(at, value)| wanted(at, value)) {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// Internal: checks that every element is a whole number in `0..classes`. Only the first call reads them.
    #[doc(hidden)]
    #[track_caller]
    pub fn check_labels(&self, classes: usize) -> Result<()> {
        if self.0.greatest_label.get().is_some_and(|&greatest| greatest < classes as f64) {
            return Ok(());
        }
        let mut greatest = 0f64;
        let bad = self.find(|_, label| {
            greatest = greatest.max(label);
            !(label >= 0.0 && label.fract() == 0.0 && label < classes as f64)
        })?;
        let Some((at, label)) = bad else {
            self.0.greatest_label.get_or_init(|| greatest);
            return Ok(());
        };
        let (subject, reason) = (
            format!("sample {}", at / self.width()),
            match label.fract() == 0.0 {
                true => format!("label {label} is outside the range 0..{classes}"),
                false => format!("label {} is not a whole number", label as f32),
            },
        );
        Err(Error::new(ErrorKind::Index, subject, reason))
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Array {:?}", self.shape())
    }
}
