//! Samples on the host, and their copy on a device.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tinsmith_tensor::{Device, Error, ErrorKind, Result, Tensor};

use crate::Number;

/// The most bytes of one array to keep on a device, which must also have room for the model.
const MAX_RESIDENT_BYTES: usize = 1 << 30;

/// Samples along a first axis, kept on the host as compactly as they came. Clones share them.
#[derive(Clone)]
pub struct Array(Arc<Shared>);

struct Shared {
    values: Arc<Values>,
    shape: Vec<usize>,
    /// If set, the elements are floats: the values divided by this.
    divisor: Option<f32>,
    /// The last device that wanted it, with its copy there if it fitted.
    resident: Mutex<Option<(Device, Option<Tensor>)>>,
    /// The greatest element, if all are class numbers.
    greatest_label: OnceLock<Option<f64>>,
}

pub enum Values {
    U8(Vec<u8>),
    I32(Vec<i32>),
    F32(Vec<f32>),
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
            Ok(values) => Ok(Self::holding(Arc::new(values), shape, None)),
            Err(value) => Err(Error::new(ErrorKind::DType, "array", format!("{value} does not fit in an i32"))),
        }
    }

    fn holding(values: Arc<Values>, shape: &[usize], divisor: Option<f32>) -> Self {
        let (resident, greatest_label) = Default::default();
        Self(Arc::new(Shared { values, shape: shape.to_vec(), divisor, resident, greatest_label }))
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

    /// The elements as floats, divided by a number such as 255. Nothing is copied.
    #[must_use]
    pub fn divided_by(&self, divisor: f32) -> Self {
        Self::holding(self.0.values.clone(), self.shape(), Some(self.0.divisor.unwrap_or(1.0) * divisor))
    }

    /// The same samples, each under another shape, such as `[28, 28, 1]`. Nothing is copied.
    #[track_caller]
    pub fn reshape_samples(&self, shape: impl AsRef<[usize]>) -> Result<Self> {
        let shape = shape.as_ref();
        if shape.iter().rev().try_fold(1, |size: usize, &axis| size.checked_mul(axis)) != Some(self.width()) {
            let reason = format!("samples {:?} cannot become {shape:?}", &self.shape()[1..]);
            return Err(Error::new(ErrorKind::Shape, "reshape_samples", reason));
        }
        Ok(Self::holding(self.0.values.clone(), &[&[self.len()], shape].concat(), self.0.divisor))
    }

    /// A range of the samples, on the current device. Floats are `f32`s, and everything else `i32`s.
    #[track_caller]
    pub fn rows(&self, rows: Range<usize>) -> Result<Tensor> {
        if rows.start > rows.end || rows.end > self.len() {
            let reason = format!("{rows:?} is not within the {} samples", self.len());
            return Err(Error::new(ErrorKind::Index, "rows", reason));
        }
        match self.resident()? {
            Some(all) => all.slice(0, rows),
            None => self.upload(rows),
        }
    }

    /// The whole array on the current device, if it fits there.
    #[track_caller]
    pub(crate) fn resident(&self) -> Result<Option<Tensor>> {
        let (device, mut resident) = (Device::current(), self.0.resident.lock());
        if let Some((holder, copy)) = &*resident
            && *holder == device
        {
            return Ok(copy.clone());
        }
        let is_small = self.len() * self.width() <= MAX_RESIDENT_BYTES / size_of::<f32>();
        let copy = match is_small.then(|| self.upload(0..self.len())).transpose() {
            Err(error) if error.kind() == ErrorKind::Memory => None,
            copy => copy?,
        };
        *resident = Some((device, copy.clone()));
        Ok(copy)
    }

    /// Picks samples on the host, and copies them to the current device.
    #[track_caller]
    pub(crate) fn upload(&self, rows: impl ExactSizeIterator<Item = usize>) -> Result<Tensor> {
        fn pick<A: Copy, B>(
            values: &[A],
            width: usize,
            rows: impl ExactSizeIterator<Item = usize>,
            convert: impl Fn(A) -> B,
        ) -> Vec<B> {
            let mut picked = Vec::with_capacity(rows.len() * width);
            rows.for_each(|row| picked.extend(values[row * width..][..width].iter().map(|&value| convert(value))));
            picked
        }
        let (shape, width) = ([&[rows.len()], &self.shape()[1..]].concat(), self.width());
        match (&*self.0.values, self.0.divisor) {
            (Values::U8(values), None) => Tensor::from_vec(pick(values, width, rows, i32::from), shape),
            (Values::I32(values), None) => Tensor::from_vec(pick(values, width, rows, |x| x), shape),
            (Values::F32(values), None) => Tensor::from_vec(pick(values, width, rows, |x| x), shape),
            (Values::U8(values), Some(by)) => Tensor::from_vec(pick(values, width, rows, |x| f32::from(x) / by), shape),
            (Values::I32(values), Some(by)) => Tensor::from_vec(pick(values, width, rows, |x| x as f32 / by), shape),
            (Values::F32(values), Some(by)) => Tensor::from_vec(pick(values, width, rows, |x| x / by), shape),
        }
    }

    /// The number of elements in one sample.
    pub(crate) fn width(&self) -> usize {
        self.0.shape[1..].iter().rev().product()
    }

    /// Every element, in row-major order.
    pub(crate) fn elements(&self) -> impl Iterator<Item = f64> {
        (0..self.len() * self.width()).map(|at| {
            let value = match &*self.0.values {
                Values::U8(values) => f64::from(values[at]),
                Values::I32(values) => f64::from(values[at]),
                Values::F32(values) => f64::from(values[at]),
            };
            self.0.divisor.map_or(value, |divisor| f64::from(value as f32 / divisor))
        })
    }

    /// Internal: checks that every element is a whole number in `0..classes`. Only the first call reads them.
    #[doc(hidden)]
    #[track_caller]
    pub fn check_labels(&self, classes: usize) -> Result<()> {
        let is_label = |value: f64| value >= 0.0 && value.fract() == 0.0;
        let greatest = || self.elements().try_fold(0f64, |most, value| is_label(value).then(|| most.max(value)));
        if self.0.greatest_label.get_or_init(greatest).is_some_and(|greatest| greatest < classes as f64) {
            return Ok(());
        }
        let Some((at, label)) = self.elements().enumerate().find(|&(_, x)| !is_label(x) || x >= classes as f64) else {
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
