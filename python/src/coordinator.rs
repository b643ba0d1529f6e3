//! `simulate` and `serve`, with Python's functions as their hooks and their executor.

use fedra_stats::Findings;
use std::path::PathBuf;

use fedra::{Metrics, Run, Weights};
use fedra_coordinator::{Executor, Service, Simulation, Trainers, serve_job};
use fedra_job::Job;
use fedra_learn::Hooks;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;

use crate::arrays::{Incoming, Outgoing, from_python, to_python};
use crate::job::{read_job, toml_of};
use crate::{Interrupt, error, message};

/// A run's folder, its summary and rounds as JSON, its weights, and a study's tables as JSON.
type Finished = (PathBuf, String, Vec<String>, Outgoing, String);

/// The attributes of `_coordinator._Settings`.
#[derive(FromPyObject)]
pub struct Settings {
    path: Option<PathBuf>,
    json: String,
    buffers: Vec<String>,
    initial: Option<Incoming>,
    out: Option<PathBuf>,
    configure: Option<Py<PyAny>>,
    evaluate: Option<Py<PyAny>>,
    aggregate: Option<Py<PyAny>>,
    on_round: Option<Py<PyAny>>,
}

struct Options {
    job: Job,
    initial: Option<Weights>,
    out: Option<PathBuf>,
    hooks: Hooks,
    /// Returns whether the run goes on.
    on_round: Box<dyn FnMut(&fedra::Round) -> bool + Send>,
}

#[pyfunction]
pub fn simulate(
    py: Python,
    settings: Settings,
    clients: Option<(usize, Py<PyAny>, Py<PyAny>)>,
    resume: bool,
    interrupt: &Interrupt,
) -> PyResult<Finished> {
    let Options { job, initial, out, hooks, on_round } = settings.into_options()?;
    let clients =
        clients.map(|(count, start, run)| (count, Trainers::Elsewhere(Box::new(PyExecutor { start, run }))));
    let mut simulation = Simulation { initial, hooks, clients, ..Simulation::new(&job) };
    let simulator = &mut simulation.simulator;
    (simulator.out, simulator.resume, simulator.interrupt) = (out, resume, interrupt.0.clone());
    (simulator.on_round, simulator.on_warning) =
        (on_round, Box::new(|warning: &str| tracing::warn!("{warning}")));
    let run = py.detach(|| simulation.run());
    run.and_then(|run| finished(py, run)).map_err(error)
}

#[pyfunction]
pub fn serve(
    py: Python,
    settings: Settings,
    home: PathBuf,
    listen: String,
    interrupt: &Interrupt,
) -> PyResult<Finished> {
    let Options { job, initial, out, hooks, on_round } = settings.into_options()?;
    let service =
        Service { out, listen, on_round, interrupt: interrupt.0.clone(), ..Service::new(job, home) };
    let run = py.detach(|| serve_job(service, initial, hooks));
    run.and_then(|run| finished(py, run)).map_err(error)
}

fn finished(py: Python, run: Run) -> Result<Finished, fedra::Error> {
    let rounds = run.rounds.iter().map(fedra::Round::log_line).collect();
    let findings =
        (!run.summary.analyses.is_empty()).then(|| Findings::read(&run.folder)).transpose()?.flatten();
    let tables =
        serde_json::json!(findings.map(|findings| findings.tables()).unwrap_or_default()).to_string();
    Ok((run.folder.clone(), run.summary.to_json(), rounds, to_python(py, &run.weights()), tables))
}

/// Runs `call` under the interpreter lock, and gives an exception as its message.
fn attached<T>(call: impl FnOnce(Python) -> PyResult<T>) -> Result<T, String> {
    Python::attach(|py| call(py).map_err(|exception| message(py, exception)))
}

impl Settings {
    fn into_options(self) -> PyResult<Options> {
        crate::log::start();
        let Settings { path, json, buffers, initial, out, configure, evaluate, aggregate, on_round } = self;
        let job = toml_of(&json).and_then(|toml| read_job(path.as_deref(), &toml, buffers));
        let initial = initial.map(|arrays| from_python(arrays, &Weights::new())).transpose();
        let configure = configure.map(|hook| {
            Box::new(move |round| {
                let json: String = attached(|py| hook.call1(py, (round,))?.extract(py))?;
                toml_of(&json).map_err(|problem| format!("in the `configure` hook, {problem}"))
            }) as _
        });
        let evaluate = evaluate.map(|hook| {
            Box::new(move |weights| {
                attached(|py| hook.call1(py, (to_python(py, &weights),))?.extract::<Metrics>(py))
            }) as _
        });
        let aggregate = aggregate.map(|hook| {
            Box::new(move |trained: Vec<(Weights, u64)>| {
                let (like, (updates, counts)): (_, (Vec<_>, Vec<_>)) =
                    (trained[0].0.clone(), trained.into_iter().unzip());
                let arrays = attached(|py| {
                    let updates: Vec<_> =
                        updates.into_iter().map(|weights| to_python(py, &weights)).collect();
                    hook.call1(py, (updates, counts))?.extract(py)
                });
                from_python(arrays?, &like)
            }) as _
        });
        // When the hook fails, Python has interrupted the run, which leaves it ready to resume.
        let on_round = Box::new(move |round: &fedra::Round| {
            let stops = |hook: &Py<PyAny>| attached(|py| hook.call1(py, (round.log_line(),))?.extract(py));
            on_round.as_ref().map(stops) != Some(Ok(true))
        });
        Ok(Options {
            job: job.map_err(error)?,
            initial: initial.map_err(|problem| error(fedra::Error::new(format!("the initial {problem}"))))?,
            out,
            hooks: Hooks { configure, evaluate, aggregate },
            on_round,
        })
    }
}

struct PyExecutor {
    start: Py<PyAny>,
    run: Py<PyAny>,
}

impl Executor for PyExecutor {
    fn start(&self, job: &str) -> Result<usize, String> {
        attached(|py| self.start.call1(py, (job,))?.extract(py))
    }

    fn run(&self, model: &[u8], orders: Vec<Vec<u8>>) -> Result<Vec<Option<Vec<u8>>>, String> {
        let outcomes: Vec<Option<PyBackedBytes>> = attached(|py| {
            let orders: Vec<_> = orders.iter().map(|order| PyBytes::new(py, order)).collect();
            self.run.call1(py, (PyBytes::new(py, model), orders))?.extract(py)
        })?;
        Ok(outcomes.into_iter().map(|outcome| outcome.map(|bytes| bytes.to_vec())).collect())
    }
}
