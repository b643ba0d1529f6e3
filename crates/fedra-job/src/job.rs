//! A job, read once into checked settings and a plan.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use fedra_core::metrics::Metrics;
use fedra_core::{Error, Plan, Result, closest};
use fedra_learn::{Hooks, JobTables, Training};
use fedra_privacy::Digest;
use fedra_store::files;

use crate::kinds::Kind;
use crate::rules::metrics_of;
use crate::settings::Settings;
use crate::source::{Source, typed};
use crate::{plan, rules};

/// A job whose settings have been checked, with the plan and the training that they give.
#[derive(Clone, Debug)]
pub struct Job {
    source: Source,
    pub settings: Settings,
    pub plan: Arc<Plan>,
    pub training: Arc<Training>,
    /// The run that it is part of, where a trainer may ask.
    pub run: Digest,
}

impl Job {
    /// Reads a job file with `overrides`, each `table.key=value`. Its paths are relative to its own folder.
    pub fn read(path: &Path, overrides: Vec<String>) -> Result<Job> {
        Job::new(Source::read(path, overrides)?, path.parent().unwrap_or(path))
    }

    /// Reads a job that a peer sent. Its text may be shown, so no name or value in it can steer a terminal.
    pub fn from_peer(text: &str) -> Result<Job> {
        let mut job: Job = text.parse()?;
        let mut tables = toml::Table::try_from(Settings {
            config: Default::default(),
            sites: Default::default(),
            ..job.settings.clone()
        })
        .expect("settings came from TOML");
        tables.iter_mut().for_each(|(_, table)| without_control_characters(table));
        job.settings = Settings {
            config: job.settings.config,
            sites: job.settings.sites,
            ..typed(tables).map_err(Error::new)?
        };
        #[cfg(feature = "data")]
        crate::reading::check(&job.settings, &job.source)?;
        job.with_settings(job.settings.clone())
    }

    pub fn new(source: Source, folder: &Path) -> Result<Job> {
        let mut settings: Settings = source.parse()?;
        if let Some(kind) = Kind::of(settings.is_study(), settings.has_trees()) {
            let tables = source.tables()?;
            if settings.has_trees() && tables.get("training").and_then(|it| it.get("rounds")).is_none() {
                settings.training.rounds = crate::settings::TREES_ROUNDS;
            }
            kind.check_keys(tables).map_err(|conflict| source.locate(conflict))?;
        }
        settings.fill_defaults();
        rules::check(&settings).map_err(|conflict| source.locate(conflict))?;
        settings.paths_mut().for_each(|path| *path = folder.join(&path));
        let job = Job::planned(source, plan::training(&settings), settings)?;
        rules::check_against_plan(&job.settings, &job.plan)
            .map_err(|conflict| job.source.locate(conflict))?;
        #[cfg(feature = "data")]
        crate::reading::check(&job.settings, &job.source)?;
        Ok(job)
    }

    fn planned(source: Source, training: Training, settings: Settings) -> Result<Job> {
        let plan = training.plan(plan::choices(&settings)).map_err(|conflict| source.locate(conflict))?;
        Ok(Job { source, settings, plan: plan.into(), training: training.into(), run: Digest::default() })
    }

    /// This job with other settings, which must still make a plan.
    pub fn with_settings(&self, settings: Settings) -> Result<Job> {
        Ok(Job::planned(self.source.clone(), plan::training(&settings), settings)?.run_like(self))
    }

    /// This job as the extension of a finished run.
    pub fn extending(&self, earlier: crate::settings::Extends) -> Result<Job> {
        if self.is_study() || self.has_trees() {
            return Err(Error::new("only a run that trains by gradient descent can be extended")
                .help("run the longer job from the start"));
        }
        let settings = Settings { extends: Some(earlier), ..self.settings.clone() };
        rules::check(&settings).map_err(|conflict| self.source.locate(conflict))?;
        self.with_settings(settings)
    }

    /// This job as it runs with the user's `hooks`, if they go with it.
    pub fn with_hooks(&self, hooks: &Hooks) -> Result<Job> {
        let training =
            Training { has_custom_rule: hooks.aggregate.is_some(), ..Training::clone(&self.training) };
        Ok(Job::planned(self.source.clone(), training, self.settings.clone())?.run_like(self))
    }

    /// This job as a simulation runs it: its secrets follow the seed.
    pub fn simulated(&self) -> Job {
        self.run_as(true)
    }

    pub fn deployed(&self) -> Job {
        self.run_as(false)
    }

    /// This job for a run that [counts exactly](fedra_core::Choices::counts_exactly).
    pub fn counting_exactly(&self) -> Job {
        Job { plan: self.plan.counting_exactly().into(), ..self.clone() }
    }

    fn run_like(self, other: &Job) -> Job {
        let job = if other.plan.counts_exactly { self.counting_exactly() } else { self };
        Job { run: other.run, ..job.run_as(other.plan.is_simulated) }
    }

    fn run_as(&self, is_simulated: bool) -> Job {
        Job { plan: self.plan.run_as(is_simulated).into(), ..self.clone() }
    }

    /// An error about the dotted `key`, which points at its line.
    pub fn error(&self, key: &str, problem: impl Display) -> Error {
        self.source.error(key, problem)
    }

    /// A word for this job, to name its runs by.
    pub fn short_name(&self) -> String {
        let name = if self.source.name == Source::GENERATED { "job" } else { &self.source.name };
        let path = std::path::absolute(name).unwrap_or_default();
        let named = path.file_stem().filter(|stem| *stem != "job").or_else(|| path.parent()?.file_name());
        named.map_or("job".into(), |name| name.to_string_lossy().into_owned())
    }

    pub fn is_study(&self) -> bool {
        self.settings.is_study()
    }

    /// The rounds to show progress against. It is 0 for a study, which takes as many as it turns out to need.
    pub fn expected_rounds(&self) -> u32 {
        if self.is_study() { 0 } else { self.plan.rounds }
    }

    pub fn has_trees(&self) -> bool {
        self.settings.has_trees()
    }

    pub fn is_external(&self) -> bool {
        self.training.is_external
    }

    /// Whether it is private, and yet sends the scores of models that sites train without noise.
    pub fn exposes_personal_models(&self) -> bool {
        self.training.personal.is_on() && self.plan.privacy.as_ref().is_some_and(|it| it.shares_metrics)
    }

    /// Whether it may start without some sites, whose rows are then not counted.
    pub fn admits_latecomers(&self) -> bool {
        !self.plan.is_simulated && (self.plan.is_fleet() || self.plan.patience.min_clients.is_some())
    }

    /// Whether it asks the member of this name.
    pub fn asks(&self, site: &str) -> bool {
        self.settings.federation.sites.as_ref().is_none_or(|sites| sites.0.iter().any(|name| name == site))
    }

    /// Fails if it asks or configures a site that is not among the `known` ones.
    pub fn check_sites<'a>(&self, known: impl Iterator<Item = &'a str> + Clone) -> Result<()> {
        let asked = self
            .settings
            .federation
            .sites
            .iter()
            .flat_map(|sites| &sites.0)
            .map(|name| ("federation.sites", name));
        let mut named = asked.chain(self.settings.sites.keys().map(|name| ("sites", name)));
        let Some((key, stranger)) = named.find(|(_, name)| !known.clone().any(|it| it == *name)) else {
            return Ok(());
        };
        let error = self.error(key, format!("names `{stranger}`, which is not one of the sites"));
        Err(closest(stranger, known)
            .into_iter()
            .fold(error, |error, meant| error.help(format!("did you mean `{meant}`?"))))
    }

    /// Whether its sums are masked, and no choice of it exposes a site's own.
    pub fn hides_sites(&self) -> bool {
        self.plan.secure.is_some() && self.singles_out_sites().is_none()
    }

    /// Why a secure sum does not hide a site's own figures in this job, if it does not.
    pub fn singles_out_sites(&self) -> Option<&'static str> {
        let Settings { federation, evaluation, analysis, .. } = &self.settings;
        #[cfg(feature = "data")]
        let has_site = crate::subjects(&self.settings).iter().any(crate::Subject::has_site);
        #[cfg(not(feature = "data"))]
        let has_site = false;
        let reasons = [
            (
                federation.sites.is_some(),
                "it asks only some sites, so its totals can be subtracted from those of a job that asks more",
            ),
            (
                evaluation.folds == Some(crate::values::Folds::Sites),
                "it leaves out each site in turn, so a fold's scores are one site's, and totals can be subtracted",
            ),
            (has_site, "it has `site` as a term or a group, whose sums are one site's own"),
            (analysis.iter().any(|it| it.per_site == Some(true)), "it asks for each site's own estimates"),
        ];
        reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
    }

    /// Whether its number of training examples is a sum of noisy counts of people.
    pub fn counts_with_noise(&self) -> bool {
        (!self.plan.is_simulated || self.is_external())
            && (self.plan.count_noise().is_some() || self.plan.shares_noise())
    }

    /// The job as run: defaults filled in, and paths that work from any folder.
    pub fn as_run(&self) -> String {
        let mut settings = self.settings.clone();
        for path in settings.paths_mut() {
            // TOML holds only Unicode.
            *path = std::path::absolute(&path).unwrap_or(path.clone()).to_string_lossy().as_ref().into();
        }
        settings.to_table().to_string()
    }

    /// The job with each path replaced by its file's digest: equal texts mean equal runs.
    pub fn identity(&self) -> Result<String> {
        with_digests(self.settings.clone())
    }

    /// The job as sites get it, and as its hash covers it: no path, and nothing about simulating.
    pub fn for_sites(&self) -> Result<String> {
        let mut settings = self.settings.clone();
        let partition = std::mem::take(&mut settings.simulation).partition;
        if settings.data.features.is_none() && settings.data.text.is_none() && !settings.is_study() {
            settings.data.ignore.0.extend(partition.into_iter().flat_map(|partition| partition.by.0));
        }
        with_digests(settings)
    }

    /// The names of the `metrics` that are worth a column, in their order.
    pub fn metrics_to_show<'a>(&self, metrics: &'a Metrics) -> Vec<&'a str> {
        let known = self.settings.data.task.map(|task| metrics_of(task).to_vec());
        let mut names = known.unwrap_or_else(|| metrics.keys().map(String::as_str).collect());
        names.retain(|name| *name != "prevalence");
        names
    }

    /// Each column that `data.reference` names, with its level.
    pub fn references(&self) -> Vec<(&str, &str)> {
        self.settings
            .data
            .reference
            .iter()
            .filter_map(|(column, level)| Some((&**column, &**level.0.first()?)))
            .collect()
    }

    /// The metric to lead with.
    pub fn headline<'a>(&self, metrics: &'a Metrics) -> Option<(&'a str, f64)> {
        let preferred = self.settings.data.task.map_or(&["accuracy", "loss"][..], metrics_of);
        let found =
            preferred.iter().find_map(|name| metrics.get_key_value(*name)).or(metrics.first_key_value());
        found.map(|(name, value)| (name.as_str(), *value))
    }
}

impl JobTables for Job {
    fn training(&self) -> &Training {
        &self.training
    }

    fn training_table(&self, is_tuning: bool) -> toml::Table {
        let mut training = self.settings.training.clone();
        if is_tuning {
            (training.epochs, training.steps) = (training.finetune_epochs, None);
            training.batch_size.get_or_insert(crate::values::BatchSize::Rows(32));
            training.proximal_mu.take().into_iter().for_each(|_| training.algorithm = Default::default());
        }
        toml::Table::try_from(training).expect("settings came from TOML")
    }

    fn config_tables(&self, client: &str) -> (&toml::Table, Option<&toml::Table>) {
        (&self.settings.config, self.settings.sites.get(client).map(|site| &site.config))
    }

    fn run(&self) -> Digest {
        self.run
    }

    fn error_at(&self, key: &str, problem: &str) -> Error {
        self.error(key, problem)
    }
}

/// What secure sums are bound to: one run of one job.
pub fn name_run(run: Digest, job_hash: Digest) -> Digest {
    Digest::of([&run.0[..], &job_hash.0])
}

/// Names and values are compared with a space for each of these, so their meaning stays.
fn without_control_characters(value: &mut toml::Value) {
    match value {
        toml::Value::String(text) => *text = text.replace(char::is_control, " "),
        toml::Value::Array(items) => items.iter_mut().for_each(without_control_characters),
        toml::Value::Table(table) => {
            table.iter_mut().for_each(|(_, value)| without_control_characters(value));
            *table = std::mem::take(table)
                .into_iter()
                .map(|(key, value)| (key.replace(char::is_control, " "), value))
                .collect();
        }
        _ => {}
    }
}

/// Checkpoints change no result, and concern only the coordinator.
fn with_digests(mut settings: Settings) -> Result<String> {
    settings.checkpoints = None;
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
