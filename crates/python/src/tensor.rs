//! The tensor class, and the ways into and out of it.

use pyo3::buffer::PyBuffer;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyByteArray, PyFloat, PyInt, PyTuple};
use tinsmith::tensor::record::{Source, source};
use tinsmith::tensor::{self as engine, DType, Device, Error, ErrorKind, Kept, Tensor};

use crate::add_functions;
use crate::device::{PyDevice, here};
use crate::error::{Result, invalid};

/// Keras hangs masks and logits on tensors, so each has a dictionary.
#[pyclass(name = "Tensor", module = "tinsmith", frozen, dict, weakref, from_py_object)]
#[derive(Clone)]
pub struct PyTensor(pub Tensor);

pub fn wrap(result: engine::Result<Tensor>) -> Result<PyTensor> {
    Ok(PyTensor(result?))
}

pub fn wrap_all(tensors: impl IntoIterator<Item = Tensor>) -> Vec<PyTensor> {
    tensors.into_iter().map(PyTensor).collect()
}

pub fn unwrap_all(tensors: Vec<PyTensor>) -> Vec<Tensor> {
    tensors.into_iter().map(|x| x.0).collect()
}

/// The number that a tensor holds everywhere, if the host knows it.
pub fn constant(x: &Tensor) -> Option<f64> {
    if let Source::Filled(word) = source(x) { Some(x.dtype().class().number(word)) } else { None }
}

#[pymethods]
impl PyTensor {
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.shape())
    }

    #[getter]
    fn dtype(&self) -> &'static str {
        self.0.dtype().numpy_name()
    }

    #[getter]
    fn ndim(&self) -> usize {
        self.0.rank()
    }

    #[getter]
    fn size(&self) -> usize {
        self.0.size()
    }

    #[getter]
    fn device(&self) -> PyDevice {
        PyDevice(self.0.device().clone())
    }

    #[getter]
    fn _id(&self) -> u64 {
        self.0.id()
    }

    #[getter]
    fn _constant(&self) -> Option<f64> {
        constant(&self.0)
    }
}

/// An element type, by NumPy's name for it.
#[derive(Clone, Copy)]
pub struct PyDType(pub DType);

impl FromPyObject<'_, '_> for PyDType {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let name: &str = object.extract()?;
        let unknown = || invalid(format!("Tinsmith has no tensors of {name}")).into();
        DType::all().find(|dtype| dtype.numpy_name() == name).map(Self).ok_or_else(unknown)
    }
}

/// A tensor, or a Python number, which takes the type of the tensor beside it where that is of its kind.
pub enum Operand {
    Tensor(Tensor),
    /// With the type that it has alone.
    Number(f64, DType),
}

impl FromPyObject<'_, '_> for Operand {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if let Ok(tensor) = object.cast_exact::<PyTensor>() {
            return Ok(Self::Tensor(tensor.get().0.clone()));
        }
        let dtype = match () {
            () if object.is_instance_of::<PyFloat>() => DType::F32,
            () if object.is_instance_of::<PyBool>() => DType::Bool,
            () if object.is_instance_of::<PyInt>() => DType::I32,
            () => return Err(PyTypeError::new_err(format!("{} is not a tensor or a number", object.get_type()))),
        };
        Ok(Self::Number(object.extract()?, dtype))
    }
}

impl Operand {
    pub fn tensor(&self) -> Option<&Tensor> {
        if let Self::Tensor(tensor) = self { Some(tensor) } else { None }
    }

    pub fn beside(&self, like: Option<&Tensor>) -> engine::Result<Tensor> {
        let (number, own) = match self {
            Self::Tensor(tensor) => return Ok(tensor.clone()),
            Self::Number(number, own) => (*number, *own),
        };
        let Some(like) = like else { return filled(&here()?, &[], number, own) };
        let dtype = like.dtype();
        if dtype.is_float() {
            // The engine keeps such a number's 32 bits, so that an epsilon beside halves does not become zero.
            return like.beside_number(number as f32);
        }
        let fits = own != DType::F32 && dtype.is_integer() && dtype.range().contains(&number);
        filled(like.device(), &[], number, if fits { dtype } else { own })
    }
}

fn filled(device: &Device, shape: &[usize], number: f64, dtype: DType) -> engine::Result<Tensor> {
    if dtype.is_integer() && !(f64::from(i32::MIN)..=f64::from(u32::MAX)).contains(&number)
        || dtype == DType::I32 && number > f64::from(i32::MAX)
    {
        return Err(Error::new(ErrorKind::Argument, number, format!("it does not fit {}", dtype.numpy_name())));
    }
    let wide = || {
        if dtype.is_integer() { Tensor::full(shape, number as i64 as i32) } else { Tensor::full(shape, number as f32) }
    };
    device.scope(wide)?.cast(dtype)
}

#[pyfunction]
fn full(shape: Vec<usize>, value: f64, dtype: PyDType) -> Result<PyTensor> {
    wrap(filled(&here()?, &shape, value, dtype.0))
}

#[pyfunction]
fn arange(end: usize) -> Result<PyTensor> {
    wrap(here()?.scope(|| Tensor::arange(end)))
}

#[pyfunction]
#[allow(unsafe_code)]
fn from_bytes(bytes: PyBuffer<u8>, shape: Vec<usize>, dtype: PyDType) -> Result<PyTensor> {
    if !bytes.is_c_contiguous() {
        return Err(invalid("the bytes of a tensor must be contiguous".into()));
    }
    let bytes = match bytes.len_bytes() {
        0 => &[],
        // SAFETY: the buffer is contiguous and held to the end, and the interpreter's lock keeps Python from writing it.
        length => unsafe { std::slice::from_raw_parts(bytes.buf_ptr().cast::<u8>(), length) },
    };
    wrap(here()?.scope(|| Tensor::from_bytes(bytes, shape, dtype.0)))
}

#[pyfunction]
fn to_bytes<'py>(py: Python<'py>, x: &PyTensor) -> Result<Bound<'py, PyByteArray>> {
    Ok(PyByteArray::new(py, &py.detach(|| x.0.to_bytes())?))
}

#[pyfunction]
fn to_device(x: &PyTensor, device: &PyDevice) -> Result<PyTensor> {
    wrap(x.0.to_device(&device.0))
}

/// A copy of some data, which its device lets go of when work needs the room.
#[pyclass(name = "Kept", module = "tinsmith._native", frozen)]
struct PyKept(Kept);

#[pymethods]
impl PyKept {
    fn get(&self) -> Option<PyTensor> {
        self.0.get().map(PyTensor)
    }
}

#[pyfunction]
fn keep(bytes: usize, make: &Bound<'_, PyAny>) -> Result<Option<PyKept>> {
    let make = || make.call0().and_then(|x| Ok(x.extract::<PyTensor>()?.0)).map_err(crate::error::carried);
    Ok(here()?.keep(bytes, make)?.map(PyKept))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    add_functions!(module: full arange from_bytes to_bytes to_device keep);
    module.add_class::<PyKept>()?;
    module.add_class::<PyTensor>()
}
