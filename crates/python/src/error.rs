//! Errors as exceptions, and exceptions on their way through the engine.

use std::cell::RefCell;

use pyo3::exceptions::{
    PyFloatingPointError, PyIndexError, PyKeyboardInterrupt, PyMemoryError, PyOSError, PyRuntimeError, PyTypeError,
    PyValueError,
};
use pyo3::prelude::*;
use tinsmith::tensor::{Error, ErrorKind};

pub type Result<T> = std::result::Result<T, Exception>;

pub struct Exception(PyErr);

// What a Python callback raised, while an `Error` that stands for it returns through the engine.
thread_local!(static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) });

/// An error that becomes this very exception again when it reaches Python.
pub fn carried(exception: PyErr) -> Error {
    let error = Error::new(ErrorKind::Interrupted, "Python", &exception);
    RAISED.set(Some(exception));
    error
}

impl From<Error> for Exception {
    fn from(error: Error) -> Self {
        // The Rust line is left out: the traceback has the user's own.
        let (message, raised) = (error.message().to_owned(), RAISED.take());
        Self(match error.kind() {
            ErrorKind::Interrupted => raised.unwrap_or_else(|| PyKeyboardInterrupt::new_err(message)),
            ErrorKind::DType => PyTypeError::new_err(message),
            ErrorKind::Index => PyIndexError::new_err(message),
            ErrorKind::Memory => PyMemoryError::new_err(message),
            ErrorKind::Device => PyRuntimeError::new_err(message),
            ErrorKind::Io => PyOSError::new_err(message),
            ErrorKind::NotFinite => PyFloatingPointError::new_err(message),
            _ => PyValueError::new_err(message),
        })
    }
}

impl From<PyErr> for Exception {
    fn from(exception: PyErr) -> Self {
        Self(exception)
    }
}

impl From<Exception> for PyErr {
    fn from(exception: Exception) -> Self {
        exception.0
    }
}

pub fn invalid(message: String) -> Exception {
    Exception(PyValueError::new_err(message))
}
