//! A saved model's predictions for columns in memory.

use std::path::PathBuf;

use fedra_data::{Columns, Stored, column_key};
use fedra_export::{Column, Predicted};
use fedra_models::Supply;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyByteArray;

use crate::error;

#[pyclass(frozen)]
pub struct Saved(fedra_export::Saved);

#[derive(FromPyObject)]
enum Given {
    /// Doubles, and whether they are days.
    Numbers(PyBackedBytes, bool),
    Texts(Vec<String>),
}

#[derive(IntoPyObject)]
enum Returned {
    Numbers(Py<PyByteArray>),
    Texts(Vec<String>),
}

/// The columns by name, and the warnings.
type Table = (Vec<(String, Returned)>, Vec<String>);

#[pymethods]
impl Saved {
    #[new]
    fn new(run: PathBuf, analysis: Option<String>) -> PyResult<Saved> {
        fedra_export::Saved::open(&run, analysis.as_deref()).map(Saved).map_err(error)
    }

    /// Whether it reads each of these columns.
    fn reads(&self, names: Vec<String>) -> PyResult<Vec<bool>> {
        let keys = self.0.reads().map_err(error)?;
        Ok(names.iter().map(|name| keys.contains(&column_key(name))).collect())
    }

    fn predict(
        &self,
        py: Python,
        columns: Vec<(String, Given)>,
        threshold: Option<f64>,
        explain: usize,
    ) -> PyResult<Table> {
        let stored = |given| match given {
            Given::Numbers(bytes, true) => Stored::Dates(bytemuck::pod_collect_to_vec(&bytes)),
            Given::Numbers(bytes, false) => Stored::Numbers(bytemuck::pod_collect_to_vec(&bytes)),
            Given::Texts(texts) => Stored::Texts(texts),
        };
        let table = Columns(columns.into_iter().map(|(name, given)| (name, stored(given))).collect());
        let Predicted { columns, warnings } =
            py.detach(|| self.0.predict(Supply::Columns(&table), &[], threshold, explain)).map_err(error)?;
        let returned = |column| match column {
            Column::Texts(texts) => Returned::Texts(texts),
            Column::Numbers(it) | Column::Singles(it) => {
                Returned::Numbers(PyByteArray::new(py, bytemuck::cast_slice(&it)).unbind())
            }
        };
        Ok((columns.into_iter().map(|(name, column)| (name, returned(column))).collect(), warnings))
    }
}
