//! What the Python package and the benchmarks need beyond the public API. It makes no promise of stability.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use fedra_core::algorithm::{Algorithm, Rule};
pub use fedra_core::coordinator::Hooks;
pub use fedra_core::model::tensor_from_bytes;
use fedra_core::privacy::Mechanism;

use crate::error::{Error, Result};
pub use crate::job::name_run;
use crate::job::source::Source;
use crate::serve::Service;
pub use crate::simulate::{Executor, Worker};
use crate::{Job, Round, Run, Simulation, Weights};

/// What a simulation and a served run both take.
#[allow(missing_docs)]
pub struct Options {
    pub job: Job,
    pub initial: Option<Weights>,
    pub out: Option<PathBuf>,
    pub hooks: Hooks,
    /// Returns whether the run goes on.
    pub on_round: Box<dyn FnMut(&Round) -> bool + Send>,
    pub interrupt: Arc<AtomicBool>,
}

/// Reads a job from its file, or else from its `toml`. One with no `[data]` and no kind of model is external.
pub fn read_job(path: Option<&Path>, toml: &str, buffers: Vec<String>) -> Result<Job> {
    let given = || Ok(Source { name: "job".into(), text: toml.into(), overrides: Vec::new() });
    let mut source = path.map_or_else(given, |path| Source::read(path, Vec::new()))?;
    let tables: toml::Table = source.parse()?;
    let model = |key: &str| tables.get("model").and_then(|model| model.get(key));
    if !tables.contains_key("data") && model("kind").is_none() {
        source.overrides.push("model.kind=external".into());
    }
    if !buffers.is_empty() {
        if model("buffers").is_some() {
            return Err(source.error("model.buffers", "is set, and `buffers` were given too"));
        }
        source.overrides.push(format!("model.buffers={}", toml::Value::from(buffers)));
    }
    Job::new(source, path.and_then(Path::parent).unwrap_or(Path::new("")))
}

/// A JSON object as TOML.
pub fn toml_of(json: &str) -> Result<String> {
    let table = serde_json::from_str::<toml::Table>(json);
    table
        .map(|table| table.to_string())
        .map_err(|cause| Error::new(format!("a job can hold only what TOML can: {cause}")))
}

/// Simulates a built-in model, or an external one with so many clients on an executor. Warnings are logged.
pub fn simulate(options: Options, clients: Option<(usize, Box<dyn Executor>)>, resume: bool) -> Result<Run> {
    options.check()?;
    let Options { job, initial, out, hooks, on_round, interrupt } = options;
    let mut simulation = Simulation::new(job).interrupt(interrupt).resume(resume);
    (simulation.initial, simulation.out, simulation.hooks) = (initial, out, hooks);
    (simulation.executor, simulation.on_round) = (clients, on_round);
    simulation.on_warning(|warning| tracing::warn!("{warning}")).run()
}

/// Coordinates a job for real sites.
pub fn serve(options: Options, home: PathBuf, listen: String) -> Result<Run> {
    options.check()?;
    let Options { job, initial, out, hooks, mut on_round, interrupt } = options;
    Service { job, initial, hooks, home, out, listen, dashboard: None, linger: Default::default() }
        .run(&interrupt, &mut *on_round)
}

/// The weights that a site ended with: its personal ones, if it has any.
pub fn final_weights(folder: &Path) -> Result<Weights> {
    Ok(crate::model_file::read(&crate::model_file::to_use(folder))?.weights)
}

/// What a client needs of a job, for the load generator.
pub fn plan_of(job: &Job) -> Arc<fedra_core::plan::Plan> {
    job.plan.clone()
}

/// A round as its line in `rounds.jsonl` has it.
pub fn round_json(round: &Round) -> String {
    crate::run::log_line(round)
}

/// A run's summary as its file has it.
pub fn summary_json(run: &Run) -> String {
    run.summary.to_json()
}

impl Options {
    fn check(&self) -> Result<()> {
        let plan = &self.job.plan;
        let (key, problem) = match plan.mechanism() {
            _ if self.hooks.aggregate.is_none() => return Ok(()),
            _ if plan.aggregation.rule != Rule::Mean => {
                ("aggregation.rule", "would be replaced by `aggregate`")
            }
            _ if matches!(plan.local.algorithm, Algorithm::Scaffold | Algorithm::FedNova) => {
                ("training.algorithm", "needs the mean, not `aggregate`")
            }
            _ if plan.fleet.buffer.is_some() => (
                "federation.buffer",
                "mixes updates of different models, which `aggregate` cannot tell apart",
            ),
            _ if plan.secure.is_some() => {
                ("secure_aggregation", "hides the single updates that `aggregate` needs")
            }
            Some(mechanism) if mechanism != Mechanism::Record => {
                ("privacy", "accounts for a mean, not for `aggregate`")
            }
            _ => return Ok(()),
        };
        Err(self.job.error(key, problem).help("do without one of the two"))
    }
}
