//! A Python client as a trainer: at a simulation's worker, or at a site.

use std::cell::OnceCell;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fedra::{ClippedSum, Context, Report, Trainer, TrainerError, Weights};
use fedra_site::{OwnTrainer, Site};
use fedra_store::model_file;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;
use serde_json::Value;

use crate::arrays::{Incoming, from_python, to_python};
use crate::{Interrupt, error, message};

/// A client's weights, examples, single metrics with how they combine, summed metrics and state.
type Answer = (Incoming, usize, Vec<(String, String, f64)>, Vec<(String, Vec<usize>, Vec<f64>)>, Incoming);

/// What the turns of one order share.
#[derive(Default)]
struct Shared {
    /// The `[training]` and `[config]` tables as JSON, to evaluate and to fit. They differ where an evaluation tunes first.
    tables: [OnceCell<String>; 2],
    /// An exception that is no client's failure, such as Ctrl-C.
    escaped: OnceCell<PyErr>,
    cancelled: AtomicBool,
}

struct PyTrainer<'a> {
    /// Called with the client's index, the kind of task, the weights, the context and the people.
    turn: &'a Py<PyAny>,
    index: usize,
    shared: Option<&'a Shared>,
    /// As the client last named them.
    frozen: Vec<String>,
}

impl PyTrainer<'_> {
    fn call<T: for<'a, 'py> FromPyObject<'a, 'py, Error = PyErr>>(
        &self,
        kind: &str,
        work: Option<(&Weights, &Context)>,
        people: &[usize],
    ) -> Result<T, TrainerError> {
        let alone = Shared::default();
        let shared = self.shared.unwrap_or(&alone);
        if shared.escaped.get().is_some() {
            return Err("interrupted".into());
        }
        let own = OnceCell::new();
        let tables = if work.is_some_and(|(_, it)| it.has_own_config()) {
            &own
        } else {
            &shared.tables[usize::from(kind == "fit")]
        };
        if let Some((_, context)) = work.filter(|_| tables.get().is_none()) {
            let _ = tables.set(Value::from([context.training::<Value>()?, context.config()?]).to_string());
        }
        Python::attach(|py| {
            let context = work.map(|(_, it)| {
                let (seed, state) = (it.seed() >> 33, to_python(py, &it.state()));
                let correction = if kind == "fit" { to_python(py, &it.correction()) } else { Vec::new() };
                (
                    it.round(),
                    it.name(),
                    seed,
                    it.learning_rate(),
                    tables.get(),
                    state,
                    it.secret_seed() >> 1,
                    it.run_id() >> 1,
                    correction,
                )
            });
            let weights = work.map_or(Vec::new(), |(weights, _)| to_python(py, weights));
            let answer = self.turn.call1(py, (self.index, kind, weights, context, people));
            answer.and_then(|answer| answer.extract(py)).map_err(|exception| {
                if !exception.is_instance_of::<PyException>(py) {
                    shared.cancelled.store(true, Ordering::Relaxed);
                    let _ = shared.escaped.set(exception.clone_ref(py));
                }
                message(py, exception).into()
            })
        })
    }

    fn take_turn(
        &self,
        kind: &str,
        weights: &Weights,
        context: &Context,
    ) -> Result<(Weights, Report), TrainerError> {
        let (trained, examples, singles, sums, state): Answer =
            self.call(kind, Some((weights, context)), &[])?;
        context.keep_state(
            from_python(state, &Weights::new()).map_err(|problem| format!("in its state, {problem}"))?,
        );
        let report =
            singles.into_iter().fold(Report::new(examples), |report, (name, kind, value)| match &*kind {
                "max" => report.max(name, value),
                "min" => report.min(name, value),
                _ => report.metric(name, value),
            });
        let report =
            sums.into_iter().fold(report, |report, (name, shape, values)| report.sum(name, &shape, &values));
        Ok((from_python(trained, weights)?, report))
    }
}

impl Trainer for PyTrainer<'_> {
    fn fit(&mut self, weights: &mut Weights, context: &Context) -> Result<Report, TrainerError> {
        let report;
        (*weights, report) = self.take_turn("fit", weights, context)?;
        Ok(report)
    }

    fn evaluate(&mut self, weights: &Weights, context: &Context) -> Result<Report, TrainerError> {
        Ok(self.take_turn("evaluate", weights, context)?.1)
    }

    fn people(&mut self) -> Result<usize, TrainerError> {
        let people;
        (people, self.frozen) = self.call("people", None, &[])?;
        Ok(people)
    }

    fn gradients(
        &mut self,
        weights: &Weights,
        people: &[usize],
        sum: &mut ClippedSum,
        context: &Context,
    ) -> Result<(), TrainerError> {
        let arrays: Vec<(String, PyBackedBytes)> =
            self.call("gradients", Some((weights, context)), people)?;
        let floats =
            arrays.iter().map(|(name, bytes)| Some((&**name, bytemuck::try_cast_slice(bytes).ok()?)));
        sum.add(&Vec::from_iter(floats.flatten()))
    }

    fn is_frozen(&self, tensor: &str) -> bool {
        self.frozen.iter().any(|name| name == tensor)
    }

    /// The client does not exist until its turn, so Python asks it then.
    fn implements(&self, _algorithm: &str) -> bool {
        true
    }
}

/// Carries out a simulation's orders.
#[pyclass(frozen)]
pub struct Worker(fedra_coordinator::Worker);

#[pymethods]
impl Worker {
    #[new]
    fn new(job: &str) -> PyResult<Worker> {
        fedra_coordinator::Worker::new(job).map(Worker).map_err(error)
    }

    fn work<'py>(
        &self,
        py: Python<'py>,
        model: &[u8],
        order: &[u8],
        turn: Py<PyAny>,
    ) -> PyResult<Bound<'py, PyBytes>> {
        let outcome = py.detach(|| {
            let shared = Shared::default();
            let make = |index| PyTrainer { turn: &turn, index, shared: Some(&shared), frozen: Vec::new() };
            let outcome = self.0.work(model, order, &shared.cancelled, make).map_err(error);
            shared.escaped.into_inner().map_or(outcome, Err)
        });
        Ok(PyBytes::new(py, &outcome?))
    }
}

/// The attributes of `_site._Place`.
#[derive(FromPyObject)]
pub struct Place {
    invitation: Option<String>,
    home: PathBuf,
    out: Option<PathBuf>,
    job: Option<String>,
    stay: bool,
    /// In seconds.
    patience: Option<f64>,
}

/// Takes part in a run, or in one after another. `on_run` gets the site's folder, its summary as JSON, and the final weights.
#[pyfunction]
pub fn join(
    py: Python,
    place: Place,
    turn: Py<PyAny>,
    on_run: Py<PyAny>,
    interrupt: &Interrupt,
) -> PyResult<()> {
    crate::log::start();
    let joined = py.detach(|| {
        let mut site = Site::new(
            place.home,
            OwnTrainer(PyTrainer { turn: &turn, index: 0, shared: None, frozen: Vec::new() }),
        );
        (site.invitation, site.out, site.only_job, site.interrupt) =
            (place.invitation, place.out, place.job, interrupt.0.clone());
        let patience =
            place.patience.map(|seconds| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX));
        site.patience = patience.unwrap_or(if place.stay { Duration::MAX } else { site.patience });
        let hand_over = |run: fedra::SiteRun| {
            let (weights, summary) = (
                model_file::read(&model_file::to_use(&run.folder))?.weights,
                serde_json::to_string(&run).expect("plain data"),
            );
            Python::attach(|py| {
                on_run
                    .call1(py, (run.folder, summary, to_python(py, &weights)))
                    .map(drop)
                    .map_err(|it| fedra::Error::new(message(py, it)))
            })
        };
        if place.stay { site.stay(hand_over) } else { site.join().and_then(hand_over) }
    });
    joined.map_err(error)
}
