//! `fedra._native`: converts arrays, maps errors and releases the interpreter lock. The rest is in Python.

mod arrays;
mod coordinator;
mod job;
mod log;
mod model;
mod trainer;

use std::ffi::OsString;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use pyo3::prelude::*;

pyo3::create_exception!(
    fedra,
    Error,
    pyo3::exceptions::PyException,
    "Why Fedra could not do what was asked."
);

/// The error as an exception, with its kind in `kind`.
fn error(cause: fedra::Error) -> PyErr {
    let (exception, kind) = (Error::new_err(cause.to_string()), serde_json::json!(cause.kind()));
    Python::attach(|py| exception.value(py).setattr("kind", kind.as_str()).err().unwrap_or(exception))
}

/// An exception's own words, without its type.
fn message(py: Python, exception: PyErr) -> String {
    exception.value(py).to_string()
}

/// Calls off work that runs on another thread.
#[pyclass(frozen)]
#[derive(Default)]
struct Interrupt(Arc<AtomicBool>);

#[pymethods]
impl Interrupt {
    #[new]
    fn new() -> Interrupt {
        Interrupt::default()
    }

    fn set(&self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Runs the `fedra` command.
#[pyfunction]
fn command(py: Python, arguments: Vec<OsString>) -> u8 {
    py.detach(|| fedra::cli::run(arguments))
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.py().get_type::<Error>().setattr("kind", "other")?;
    module.add("Error", module.py().get_type::<Error>())?;
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<Interrupt>()?;
    module.add_class::<model::Saved>()?;
    module.add_class::<trainer::Worker>()?;
    module.add_function(wrap_pyfunction!(job::partition, module)?)?;
    module.add_function(wrap_pyfunction!(command, module)?)?;
    module.add_function(wrap_pyfunction!(coordinator::simulate, module)?)?;
    module.add_function(wrap_pyfunction!(coordinator::serve, module)?)?;
    module.add_function(wrap_pyfunction!(trainer::join, module)?)
}
