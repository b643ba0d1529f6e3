//! `simulate` and `serve`, with Python's functions as their hooks and their executor.

use std::path::PathBuf;
use std::sync::Arc;

use fedra::{Metrics, Run, Weights};
use fedra_coordinator::{
    DashboardPort, Executor, OnRound, Response, Service, Simulation, Trainers, serve_job,
};
use fedra_core::Model;
use fedra_job::Job;
use fedra_learn::Hooks;
use fedra_stats::Findings;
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
    extend: Option<PathBuf>,
    dashboard: Option<String>,
    /// The hooks that take the model beside their usual arguments.
    want_weights: Vec<String>,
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
    on_round: OnRound<'static>,
    extend: Option<PathBuf>,
    dashboard: Option<DashboardPort>,
}

#[pyfunction]
pub fn simulate(
    py: Python,
    settings: Settings,
    clients: Option<(usize, Py<PyAny>, Py<PyAny>)>,
    resume: bool,
    interrupt: &Interrupt,
) -> PyResult<Finished> {
    let Options { job, initial, out, hooks, on_round, extend, dashboard } = settings.into_options()?;
    let clients =
        clients.map(|(count, start, run)| (count, Trainers::Elsewhere(Box::new(PyExecutor { start, run }))));
    let mut simulation = Simulation { initial, hooks, extend, clients, ..Simulation::new(&job) };
    let simulator = &mut simulation.simulator;
    simulator.dashboard = dashboard;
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
    let Options { job, initial, out, hooks, on_round, extend, dashboard } = settings.into_options()?;
    let service = Service {
        out,
        extend,
        dashboard,
        listen,
        on_round,
        interrupt: interrupt.0.clone(),
        ..Service::new(job, home)
    };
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
        let Settings {
            path,
            json,
            buffers,
            initial,
            out,
            extend,
            dashboard,
            want_weights,
            configure,
            evaluate,
            aggregate,
            on_round,
        } = self;
        let weights_for = |hook: &str| {
            let is_wanted = want_weights.iter().any(|name| name == hook);
            move |py: Python, model: &Model| is_wanted.then(|| to_python(py, &model.to_weights()))
        };
        let job = toml_of(&json).and_then(|toml| read_job(path.as_deref(), &toml, buffers));
        let initial = initial.map(|arrays| from_python(arrays, &Weights::new())).transpose();
        if configure.is_some() && job.as_ref().is_ok_and(|job| !job.is_external()) {
            tracing::warn!(
                "a built-in model does not read what `configure` returns; for its learning rate, use `training.schedule`"
            );
        }
        let configure = configure.map(|hook| {
            let weights = weights_for("configure");
            Box::new(move |(round, model): (u32, Arc<Model>)| {
                let json: String = attached(|py| hook.call1(py, (round, weights(py, &model)))?.extract(py))?;
                toml_of(&json).map_err(|problem| format!("in the `configure` hook, {problem}"))
            }) as _
        });
        let evaluate = evaluate.map(|hook| {
            Box::new(move |(round, weights): (u32, Weights)| {
                attached(|py| hook.call1(py, (round, to_python(py, &weights)))?.extract::<Metrics>(py))
            }) as _
        });
        let aggregate = aggregate.map(|hook| {
            let weights = weights_for("aggregate");
            Box::new(move |(round, model, trained): (u32, Arc<Model>, Vec<(Weights, u64)>)| {
                let (like, (updates, counts)): (_, (Vec<_>, Vec<_>)) =
                    (trained[0].0.clone(), trained.into_iter().unzip());
                let arrays = attached(|py| {
                    let updates: Vec<_> =
                        updates.into_iter().map(|weights| to_python(py, &weights)).collect();
                    hook.call1(py, (round, weights(py, &model), updates, counts))?.extract(py)
                });
                from_python(arrays?, &like)
            }) as _
        });
        let weights = weights_for("on_round");
        let on_round = Box::new(move |round: &fedra::Round, model: &Model| {
            let stops = |hook: &Py<PyAny>| {
                attached(|py| {
                    hook.call1(py, (round.round, weights(py, model), round.log_line()))?.extract(py)
                })
            };
            match on_round.as_ref().map(stops) {
                None | Some(Ok(false)) => Response::GoOn,
                Some(Ok(true)) => Response::Stop,
                Some(Err(_)) => Response::Failed,
            }
        });
        let dashboard = dashboard.map(|address| {
            let address = address.parse().map_err(|_| {
                fedra::Error::new("`dashboard` must be True, or an address such as \"127.0.0.1:7444\"")
            })?;
            DashboardPort::bind(address, Vec::new(), |url| tracing::warn!("the dashboard is at {url}"))
        });
        Ok(Options {
            job: job.map_err(error)?,
            initial: initial.map_err(|problem| error(fedra::Error::new(format!("the initial {problem}"))))?,
            out,
            extend,
            dashboard: dashboard.transpose().map_err(error)?,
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
