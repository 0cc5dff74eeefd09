//! The engine's operations as functions. NumPy's and Keras's conventions are Python's part.

mod array;
mod elementwise;
mod nn;
mod random;
mod shared;

use pyo3::prelude::*;

/// Declares functions of one tensor that give one, and a function that adds them to a module.
macro_rules! functions {
    ($register:ident: $($name:ident($x:ident $(, $argument:ident: $type:ty)*) = $body:expr;)*) => {
        $(#[pyfunction]
        fn $name($x: &PyTensor $(, $argument: $type)*) -> Result<PyTensor> {
            let $x = &$x.0;
            wrap($body)
        })*

        fn $register(module: &Bound<'_, PyModule>) -> PyResult<()> {
            crate::add_functions!(module: $($name)*);
            Ok(())
        }
    };
}
use functions;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    array::register(module)?;
    elementwise::register(module)?;
    nn::register(module)?;
    random::register(module)?;
    shared::register(module)
}
