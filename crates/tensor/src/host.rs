//! Moving elements between the host and devices.

use std::any::type_name;

use ndarray::{ArrayBase, ArrayD, Dimension};
use tinsmith_graph::backend::HostData;
use tinsmith_graph::layout::Layout;

use crate::create::count;
use crate::element::{pack, unpack};
use crate::quantize::require_whole_blocks;
use crate::record::{Call, noted, paused};
use crate::tensor::Data;
use crate::{DType, Device, Element, Error, ErrorKind, Result, Tensor, runtime};

impl Tensor {
    /// A tensor of these elements in row-major order, on the [current device](Device::current).
    #[track_caller]
    pub fn from_vec<T: Element>(values: Vec<T>, shape: impl AsRef<[usize]>) -> Result<Self> {
        Self::from_vec_as(values, shape, T::DTYPE)
    }

    /// As [`from_vec`](Self::from_vec), held as `dtype`. Floats are rounded to it; a value that an integer type cannot
    /// hold exactly is an error.
    ///
    /// ```
    /// use tinsmith_tensor::{DType, Tensor};
    ///
    /// let pixels = Tensor::from_vec_as(vec![0u8, 100, 200], [3], DType::U8)?;
    /// assert_eq!((&pixels + 100)?.to_vec::<u8>()?, [100, 200, 44]);
    /// # Ok::<(), tinsmith_tensor::Error>(())
    /// ```
    #[track_caller]
    pub fn from_vec_as<T: Element>(values: Vec<T>, shape: impl AsRef<[usize]>, dtype: DType) -> Result<Self> {
        let shape = shape.as_ref();
        let elements = count("from_vec", shape)?;
        if elements != values.len() {
            let reason = format!("{shape:?} has {elements} elements, but {} were given", values.len());
            return Err(Error::new(ErrorKind::Shape, "from_vec", reason));
        }
        if dtype.is_quantized() {
            return Self::from_floats_quantized(
                &unpack(pack("from_vec", values, DType::F32)?).unwrap_or_default(),
                shape,
                dtype,
            );
        }
        Self::upload(&Device::current(), pack("from_vec", values, dtype)?, dtype, shape)
    }

    /// A tensor from the bytes of a packed NumPy array of this type, on the [current device](Device::current).
    /// Elements are in the machine's byte order, and a bool takes one byte. A quantized type's are the blocks of a GGUF
    /// file, which must fill the last axis.
    #[track_caller]
    pub fn from_bytes(bytes: &[u8], shape: impl AsRef<[usize]>, dtype: DType) -> Result<Self> {
        let (shape, is_bool) = (shape.as_ref(), dtype == DType::Bool);
        let elements = count("from_bytes", shape)?;
        let wanted = match dtype.blocks() {
            Some(blocks) => {
                require_whole_blocks(shape, dtype, blocks)?;
                elements / blocks.file_length() * blocks.file_bytes()
            }
            None => if is_bool { DType::U8 } else { dtype }.bytes(elements),
        };
        if bytes.len() != wanted {
            let reason = format!("{shape:?} of {dtype} takes {wanted} bytes, but {} were given", bytes.len());
            return Err(Error::new(ErrorKind::Shape, "from_bytes", reason));
        }
        let data = match dtype.blocks() {
            Some(blocks) => HostData::Blocks(dtype, elements, blocks.from_file(bytes)),
            None if is_bool => HostData::I32(bytes.iter().map(|&byte| (byte != 0).into()).collect()),
            None => HostData::from_bytes(dtype, bytes),
        };
        Self::upload(&Device::current(), data, dtype, shape)
    }

    /// A copy of an `ndarray` array or view, on the [current device](Device::current).
    #[track_caller]
    pub fn from_array<S, D>(array: &ArrayBase<S, D>) -> Result<Self>
    where
        S: ndarray::Data<Elem: Element>,
        D: Dimension,
    {
        count("from_array", array.shape())?;
        Self::from_vec(array.as_slice().map_or_else(|| array.iter().copied().collect(), <[_]>::to_vec), array.shape())
    }

    /// The elements in row-major order. Floats read as any float type and integers as any integer type;
    /// for anything else, [`cast`](Self::cast) first.
    ///
    /// This runs the queued work and waits for it, so on a GPU do not do it at every step.
    #[track_caller]
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        let refuse = |what: String| format!("{what} cannot be read as {}", type_name::<T>());
        if (T::DTYPE.is_float(), T::DTYPE.is_integer()) != (self.dtype.is_float(), self.dtype.is_integer()) {
            return Err(Error::new(ErrorKind::DType, "read", refuse(format!("a tensor of {}", self.dtype))));
        }
        crate::watch::read()?;
        let data =
            if self.dtype.is_quantized() { paused(|| self.cast(DType::F32))?.download() } else { self.download() };
        match unpack(data?) {
            Ok(values) => Ok(values),
            Err(value) => Err(Error::new(ErrorKind::DType, "read", refuse(value.to_string()))),
        }
    }

    /// The elements in row-major order, as [`from_bytes`](Self::from_bytes) takes them; see [`to_vec`](Self::to_vec).
    #[track_caller]
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        crate::watch::read()?;
        if let Some(blocks) = self.dtype.blocks() {
            require_whole_blocks(self.shape(), self.dtype, blocks)?;
        }
        let data = self.download()?;
        Ok(match self.dtype.blocks() {
            Some(blocks) => blocks.to_file(data.bytes(), self.size()),
            None if self.dtype == DType::Bool => data.words().map(|word| word as u8).collect(),
            None => data.bytes().to_vec(),
        })
    }

    /// The elements as an `ndarray` array; see [`to_vec`](Self::to_vec).
    #[track_caller]
    pub fn to_array<T: Element>(&self) -> Result<ArrayD<T>> {
        match ArrayD::from_shape_vec(self.shape(), self.to_vec()?) {
            Ok(array) => Ok(array),
            Err(error) => Err(self.misfit("to_array", error)),
        }
    }

    /// The only element; see [`to_vec`](Self::to_vec).
    #[track_caller]
    pub fn item<T: Element>(&self) -> Result<T> {
        if self.size() != 1 {
            return Err(self.misfit("item", "it must have exactly one element"));
        }
        Ok(self.to_vec()?[0])
    }

    /// The same elements on another device. Gradients flow back across the move.
    #[track_caller]
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        if *device == self.device {
            return Ok(self.clone());
        }
        let moved = match self.data {
            // A quantized matrix can only keep its order in memory.
            Data::Stored(_) if self.is_whole_transposed() && self.dtype.is_narrow_float() => {
                paused(|| self.transpose()?.to_device(device)?.transpose())?
            }
            Data::Stored(_) => Self::upload(device, self.download()?, self.dtype, self.shape())?,
            _ => Self::new(self.data.clone(), self.layout.clone(), self.dtype, device.clone()),
        };
        Ok(noted(Call::Transfer, &[self], moved))
    }

    #[track_caller]
    fn upload(device: &Device, data: HostData, dtype: DType, shape: &[usize]) -> Result<Self> {
        Ok(match shape.iter().product() {
            0 => Self::new(Data::Constant(0), Layout::repeated(shape), dtype, device.clone()),
            elements => {
                let value = runtime::upload(device, data, elements)?;
                Self::new(Data::Stored(value), Layout::packed(shape), dtype, device.clone())
            }
        })
    }

    #[track_caller]
    fn download(&self) -> Result<HostData> {
        if self.dtype.is_quantized() && self.size() > 0 && !self.is_whole() {
            return Err(runtime::only_for_reading("copying a view", self.dtype));
        }
        let packed = paused(|| self.packed())?;
        let part = match &packed.data {
            Data::Stored(value) if self.size() > 0 => {
                Some((&**value, self.dtype, packed.layout.offset..packed.layout.offset + self.size()))
            }
            _ => None,
        };
        Ok(runtime::read(&self.device, part)?.unwrap_or(HostData::I32(Vec::new())))
    }
}
