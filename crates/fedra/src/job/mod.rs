//! The job file: read once into validated settings and a plan.

mod fit;
mod plan;
mod rules;
#[cfg(feature = "cli")]
pub(crate) mod schema;
pub(crate) mod settings;
pub(crate) mod source;
pub(crate) mod values;

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use fedra_core::metrics::Metrics;
use fedra_core::plan::Plan;
use fedra_privacy::Digest;

use plan::plan;
pub(crate) use rules::is_site_name;
use rules::metrics_of;
use settings::{ModelKind, Settings};
use source::Source;

use crate::error::{Error, Result};
use crate::files;

/// A job: what to train, how, and on which data. It has been checked, so it can be run.
#[derive(Clone, Debug)]
pub struct Job {
    source: Source,
    pub(crate) settings: Settings,
    pub(crate) plan: Arc<Plan>,
}

impl Job {
    /// Reads a job file. Its paths are relative to its own folder.
    pub fn read(path: impl AsRef<Path>) -> Result<Job> {
        Job::read_with(path, [""; 0])
    }

    /// Reads a job file with overrides, each `table.key=value` as `--set` takes it.
    pub fn read_with(
        path: impl AsRef<Path>,
        overrides: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Job> {
        let path = path.as_ref();
        let overrides = overrides.into_iter().map(|assignment| assignment.as_ref().to_owned()).collect();
        Job::new(Source::read(path, overrides)?, path.parent().unwrap_or(path))
    }

    pub(crate) fn new(source: Source, folder: &Path) -> Result<Job> {
        let mut settings: Settings = source.parse()?;
        settings.fill_defaults();
        rules::check(&settings, &source)?;
        settings.paths_mut().for_each(|path| *path = folder.join(&path));
        let job = Job { plan: Arc::new(plan(&settings)), source, settings };
        #[cfg(feature = "models")]
        crate::builtin::check_table_settings(&job)?;
        Ok(job)
    }

    /// This job as a simulation runs it: its secrets follow the seed.
    pub(crate) fn simulated(&self) -> Job {
        self.run_as(true)
    }

    /// This job as real sites would run it.
    pub(crate) fn deployed(&self) -> Job {
        self.run_as(false)
    }

    fn run_as(&self, is_simulated: bool) -> Job {
        Job { plan: Arc::new(Plan { is_simulated, ..Plan::clone(&self.plan) }), ..self.clone() }
    }

    /// An error about the dotted `key`, which points at its line.
    pub(crate) fn error(&self, key: &str, problem: impl Display) -> Error {
        self.source.error(key, problem)
    }

    /// A word for this job, to name its runs by.
    pub(crate) fn short_name(&self) -> String {
        let path = std::path::absolute(&self.source.name).unwrap_or_default();
        let named = path.file_stem().filter(|stem| *stem != "job").or_else(|| path.parent()?.file_name());
        named.map_or("job".into(), |name| name.to_string_lossy().into_owned())
    }

    pub(crate) fn is_external(&self) -> bool {
        self.settings.model.kind == ModelKind::External
    }

    /// Whether it may start without some sites, whose rows are then not counted.
    #[cfg(feature = "coordinator")]
    pub(crate) fn admits_latecomers(&self) -> bool {
        !self.plan.is_simulated && (self.plan.is_fleet() || self.plan.patience.min_clients.is_some())
    }

    /// The job as run: defaults filled in, and paths that work from any folder.
    pub(crate) fn as_run(&self) -> String {
        let mut settings = self.settings.clone();
        for path in settings.paths_mut() {
            // TOML holds only Unicode.
            *path = std::path::absolute(&path).unwrap_or(path.clone()).to_string_lossy().as_ref().into();
        }
        settings.to_table().to_string()
    }

    /// The job with each path replaced by its file's digest: equal texts mean equal runs.
    pub(crate) fn identity(&self) -> Result<String> {
        with_digests(self.settings.clone())
    }

    /// The job as sites get it, and as its hash covers it: no path, and nothing about simulating.
    pub(crate) fn for_sites(&self) -> Result<String> {
        let mut settings = self.settings.clone();
        let partition = std::mem::take(&mut settings.simulation).partition;
        if settings.data.features.is_none() && settings.data.text.is_none() {
            settings.data.ignore.0.extend(partition.into_iter().flat_map(|partition| partition.by.0));
        }
        with_digests(settings)
    }

    /// The names of the `metrics` that are worth a column, in their order.
    pub(crate) fn metrics_to_show<'a>(&self, metrics: &'a Metrics) -> Vec<&'a str> {
        let known = self.settings.data.task.map(|task| metrics_of(task).to_vec());
        let mut names = known.unwrap_or_else(|| metrics.keys().map(String::as_str).collect());
        names.retain(|name| *name != "prevalence");
        names
    }

    /// The metric to lead with.
    pub(crate) fn headline<'a>(&self, metrics: &'a Metrics) -> Option<(&'a str, f64)> {
        let preferred = self.settings.data.task.map_or(&["accuracy", "loss"][..], metrics_of);
        let found =
            preferred.iter().find_map(|name| metrics.get_key_value(*name)).or(metrics.first_key_value());
        found.map(|(name, value)| (name.as_str(), *value))
    }
}

/// What secure sums are bound to: one run of one job.
pub fn name_run(run: Digest, job_hash: Digest) -> Digest {
    Digest::of([&run.0[..], &job_hash.0])
}

fn with_digests(mut settings: Settings) -> Result<String> {
    for path in settings.paths_mut() {
        *path = format!("sha256:{}", files::digest(path)?).into();
    }
    Ok(settings.to_table().to_string())
}

impl std::str::FromStr for Job {
    type Err = Error;

    /// Reads a job from its text. Its paths are relative to the current folder.
    fn from_str(text: &str) -> Result<Job> {
        Job::new(Source { name: "job".into(), text: text.into(), overrides: Vec::new() }, Path::new(""))
    }
}
