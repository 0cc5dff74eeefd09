//! Tells whether dictionaries and lists still hold the very same objects, which a replay asks before every run.
//!
//! A large model has over 50,000 attributes. Python would take milliseconds over them, since it writes to the count of
//! each object that it looks at. This reads only their addresses.

use std::ptr::null_mut;

use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};

use crate::add_functions;

#[pyfunction]
fn contents<'py>(containers: &Bound<'py, PyList>) -> PyResult<Vec<Bound<'py, PyAny>>> {
    let mut all = Vec::new();
    for container in containers {
        match container.cast::<PyDict>() {
            Ok(dict) => all.extend(dict.iter().flat_map(<[_; 2]>::from)),
            Err(_) => all.extend(container.cast::<PyList>()?),
        }
        all.push(container);
    }
    Ok(all)
}

#[pyfunction]
fn have_contents(containers: &Bound<'_, PyList>, contents: &Bound<'_, PyList>) -> PyResult<bool> {
    let mut expected = items(contents);
    for container in containers {
        let mut is_next = |address| expected.next() == Some(address);
        let is_same = match container.cast::<PyDict>() {
            Ok(dict) => entries(dict).all(|(key, value)| is_next(key) && is_next(value)),
            Err(_) => items(container.cast()?).all(&mut is_next),
        };
        if !(is_same && is_next(container.as_ptr())) {
            return Ok(false);
        }
    }
    Ok(expected.next().is_none())
}

#[allow(unsafe_code)]
fn entries(dict: &Bound<'_, PyDict>) -> impl Iterator<Item = (*mut PyObject, *mut PyObject)> {
    let mut position = 0;
    std::iter::from_fn(move || {
        let (mut key, mut value) = (null_mut(), null_mut());
        // SAFETY: it is a dictionary, and the interpreter's lock keeps it as it is.
        (unsafe { ffi::PyDict_Next(dict.as_ptr(), &mut position, &mut key, &mut value) } != 0).then_some((key, value))
    })
}

#[allow(unsafe_code)]
fn items(list: &Bound<'_, PyList>) -> impl Iterator<Item = *mut PyObject> {
    // SAFETY: it is a list, and the interpreter's lock keeps it at this length.
    (0..list.len()).map(|index| unsafe { ffi::PyList_GetItem(list.as_ptr(), index as ffi::Py_ssize_t) })
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    add_functions!(module: contents have_contents);
    Ok(())
}
