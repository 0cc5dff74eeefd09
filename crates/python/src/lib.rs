//! `tinsmith._native`, the engine as Python sees it. `python/tinsmith/_native.pyi` describes each name.

mod contents;
mod device;
mod error;
mod export;
mod ops;
mod placement;
mod program;
mod tape;
mod tensor;
mod text;
mod variable;
mod watch;

use std::ffi::OsString;

use pyo3::prelude::*;

/// Adds functions to a module.
macro_rules! add_functions {
    ($module:ident: $($name:ident)*) => {
        $($module.add_function(wrap_pyfunction!($name, $module)?)?;)*
    };
}
use add_functions;

#[pyfunction]
fn command(py: Python<'_>, launcher: Vec<OsString>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| tinsmith_cli::main(launcher, arguments))
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    add_functions!(module: command);
    contents::register(module)?;
    device::register(module)?;
    export::register(module)?;
    ops::register(module)?;
    program::register(module)?;
    tape::register(module)?;
    tensor::register(module)?;
    text::register(module)?;
    watch::register(module)?;
    module.add_class::<placement::Placement>()?;
    module.add_class::<variable::Cell>()
}
