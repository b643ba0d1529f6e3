//! `policy.toml`: what a site will and will not do, whatever the coordinator asks.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use bytesize::ByteSize;
use fedra_core::{Condition, Error, Identity, Limits, Mechanism, Objection, Peers, Randomness, Result};
use fedra_job::settings::Data;
use fedra_job::{Job, Source};
use fedra_privacy::masking::Graph;
use fedra_privacy::{Digest, PublicKey, SigningKey};
use fedra_store::names;
use serde::Deserialize;

/// An ε above this rules out too little to stand in for the rules on small sets.
const WEAK_EPSILON: f64 = 10.0;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// The only columns that a job may read.
    columns: Option<Vec<String>>,
    /// What the columns of a file without a header really are, in order.
    file_columns: Option<Vec<String>>,
    min_clients: Option<usize>,
    min_rows: usize,
    min_count: u32,
    approval: Approval,
    pub(crate) max_parameters: Option<u64>,
    /// In one turn.
    pub(crate) max_steps: Option<u64>,
    pub(crate) max_memory: Option<ByteSize>,
    /// A figure for the people in the file that is public anyway, and so needs no noise.
    pub(crate) people: Option<u32>,
    share_metrics: Option<bool>,
    require_secure_aggregation: bool,
    /// The most ε to spend, over all jobs.
    pub max_epsilon: Option<f64>,
    /// The most δ. An ε can be near zero while a rare step gives a person away, so this limits the number of jobs.
    max_delta: Option<f64>,
    /// Whether noise that the site cannot vouch for may count against that budget.
    trust_coordinator: bool,
    /// The column that identifies a person, in every job.
    pub subject: Option<String>,
    /// The only sites to take part with, by name.
    peers: Option<BTreeMap<String, PublicKey>>,
    /// When the device may work, on top of what the job requires.
    pub require: Vec<Condition>,
}

/// The columns of a table that a job uses.
#[derive(Clone, Copy)]
pub struct Usage<'a> {
    pub features: &'a [String],
    /// Those of the site's file that it reads for any purpose, expressions included.
    pub read: &'a [String],
}

/// Which jobs wait for the steward.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Approval {
    /// Those that could single people out, under `min_count`.
    #[default]
    WhenNeeded,
    Always,
}

impl Policy {
    pub fn read(home: &Path) -> Result<Option<Policy>> {
        let path = home.join(names::POLICY);
        if !path.try_exists().map_err(Error::cannot("read", &path))? {
            return Ok(None);
        }
        let source = Source::read(&path, Vec::new())?;
        let policy: Policy = source.parse()?;
        if policy.max_epsilon.is_some_and(|most| !(0.0..=f64::MAX).contains(&most)) {
            return Err(source
                .error("max_epsilon", "is out of range")
                .help("it must be a number of at least 0"));
        }
        if policy.max_delta.is_some_and(|most| !(0.0..1.0).contains(&most)) {
            return Err(source
                .error("max_delta", "is out of range")
                .help("it must be at least 0 and below 1"));
        }
        let dependents =
            [("trust_coordinator", policy.trust_coordinator), ("max_delta", policy.max_delta.is_some())];
        if let Some((key, _)) =
            dependents.into_iter().find(|(_, is_set)| *is_set && policy.max_epsilon.is_none())
        {
            return Err(source.error(key, "has no effect without `max_epsilon`").help("remove it"));
        }
        if policy.people == Some(0) {
            return Err(source.error("people", "is out of range").help("it must be at least 1"));
        }
        Ok(Some(policy))
    }

    /// The most ε and δ to spend, if the site has a budget.
    pub fn privacy_limits(&self) -> Option<(f64, f64)> {
        self.max_epsilon.map(|epsilon| (epsilon, self.max_delta.unwrap_or(1e-4)))
    }

    /// Metrics carry no noise, so a site with a budget sends them only if its policy says so.
    pub fn shares_metrics(&self) -> bool {
        self.share_metrics.unwrap_or(self.max_epsilon.is_none())
    }

    pub fn reviews_every_job(&self) -> bool {
        self.approval == Approval::Always
    }

    /// Whether a job that could single people out is held, and not only warned of.
    pub fn guards_sets(&self) -> bool {
        self.min_count > 1
    }

    /// Why the job needs approval at a site that asks for secure aggregation, though it has that.
    pub fn concern_about(&self, job: &Job) -> Option<String> {
        let why = job.singles_out_sites().filter(|_| self.needs_secure_aggregation())?;
        Some(format!("Its secure sums may not hide this site's own figures: {why}."))
    }

    /// Whether the site takes a job's noise to hide its people. Any other job is judged as if it had none.
    pub fn relies_on_noise(&self, job: &Job) -> bool {
        let Some(privacy) = job.plan.privacy.as_ref().filter(|_| !job.plan.trains_in_the_clear()) else {
            return false;
        };
        if job.exposes_personal_models() && self.shares_metrics() {
            return false;
        }
        let is_vouched_for = !job.plan.needs_others_noise() || self.peers.is_some();
        self.max_epsilon.is_some() || (is_vouched_for && privacy.epsilon.is_some_and(|it| it <= WEAK_EPSILON))
    }

    /// The fewest people behind any exact figure of `job`.
    pub fn min_count_for(&self, job: &Job) -> usize {
        self.min_count.max(job.settings.data.min_count.unwrap_or(0)) as usize
    }

    /// The fewest inputs in a secure sum with this site's.
    pub fn min_inputs(&self, own: PublicKey) -> usize {
        // The coordinator picks who is in a sum, so without a floor it could seat this site with two colluders.
        let others = self.peers.iter().flatten().filter(|(_, peer)| **peer != own).count();
        self.min_clients.unwrap_or(self.min_clients().max(Graph::usual_threshold(others as u32 + 1) as usize))
    }

    /// How the site appears in the secure sums of `run`, and what it insists on in them.
    pub fn identity(&self, key: Arc<SigningKey>, run: Digest) -> Identity {
        let peers =
            self.peers.clone().map(|keys| Peers { keys, share_its_minimum: self.min_clients.is_some() });
        Identity {
            min_clients: self.min_inputs(key.public()),
            key,
            run,
            randomness: Randomness::System,
            peers,
        }
    }

    /// Pinned peers mean something only in a secure sum.
    fn needs_secure_aggregation(&self) -> bool {
        self.require_secure_aggregation || self.peers.is_some()
    }

    /// A job's opt-in to a sum of two does not speak for a site that asks for protection.
    fn min_clients(&self) -> usize {
        self.min_clients.unwrap_or(if self.needs_secure_aggregation() { 3 } else { 0 })
    }

    /// Why the site declines this job among this many `sites`, if it does. The coordinator is told.
    pub fn check_job(&self, job: &Job, sites: usize) -> Result<(), String> {
        if self.needs_secure_aggregation() && job.plan.secure.is_none() {
            return Err("its policy requires secure aggregation, and the job does not enable it".into());
        }
        if let Some(peers) = self.peers.as_ref().filter(|peers| peers.len() + 1 < self.min_clients()) {
            return Err(format!(
                "its policy pins {} peers, too few for a sum of {}",
                peers.len(),
                self.min_clients()
            ));
        }
        self.check_threshold(job, sites)?;
        self.check_privacy(job)?;
        let min_count = job.settings.data.min_count;
        if let Some(min_count) = min_count.filter(|&min_count| min_count < self.min_count) {
            return Err(format!(
                "its policy has min_count = {}, and the job has {min_count}",
                self.min_count
            ));
        }
        if job.settings.evaluation.folds.is_some() && !self.shares_metrics() {
            return Err("its policy has share_metrics = false, and the job scores its folds".into());
        }
        if job.plan.rounds == 0 && !self.shares_metrics() {
            return Err("its policy has share_metrics = false, and the job asks for nothing else".into());
        }
        if job.plan.has_rate_by_population() && sites < self.min_clients() {
            let least = self.min_clients();
            return Err(format!("its policy has min_clients = {least}, and the job may start with {sites}"));
        }
        self.check_cohort(job.plan.cohort.size(sites).min(job.training.evaluation.clients))
    }

    /// A lower threshold lets a coordinator and fewer colluders collect both of a site's secrets.
    fn check_threshold(&self, job: &Job, sites: usize) -> Result<(), String> {
        let Some(secure) = job.plan.secure.filter(|_| self.peers.is_some() && !job.plan.has_fixed_cohort)
        else {
            return Ok(());
        };
        let graphs = [sites, job.plan.selected(sites)]
            .into_iter()
            .filter_map(|size| secure.rule.graph(size as u32).ok());
        match graphs.into_iter().find(|graph| graph.threshold < Graph::usual_threshold(graph.size)) {
            Some(Graph { size, threshold, .. }) => Err(format!(
                "its policy pins its peers, which needs a threshold of {} among {size} sites, and the job has {threshold}",
                Graph::usual_threshold(size)
            )),
            None => Ok(()),
        }
    }

    fn check_privacy(&self, job: &Job) -> Result<(), String> {
        let has_subject =
            |subject: &&String| job.settings.data.subject.iter().any(|it| it.eq_ignore_ascii_case(subject));
        let reason = match job.plan.mechanism() {
            None if self.max_epsilon.is_some() => {
                "has max_epsilon, and the job has no differential privacy".into()
            }
            Some(Mechanism::Central) if self.max_epsilon.is_some() && !self.trust_coordinator => {
                "has max_epsilon without trust_coordinator, and in this job the coordinator adds the noise"
                    .into()
            }
            Some(_) if job.plan.needs_others_noise() && self.max_epsilon.is_some() && !self.trust_coordinator && self.peers.is_none() => {
                "has max_epsilon without peers or trust_coordinator, and in this job other sites add most of the noise".into()
            }
            Some(_) if self.max_epsilon.is_some() && job.exposes_personal_models() && self.shares_metrics() => {
                "has max_epsilon, and the job asks for the scores of a personal model, which is trained without noise".into()
            }
            Some(Mechanism::Record) if let Some(subject) = self.subject.as_ref().filter(|it| !has_subject(it)) =>
            {
                format!("has subject = {subject:?}, and the job does not protect people by that column")
            }
            _ => return Ok(()),
        };
        Err(format!("its policy {reason}"))
    }

    pub fn check_cohort(&self, clients: usize) -> Result<(), String> {
        if clients < self.min_clients() {
            return Err(format!(
                "its policy has min_clients = {}, and the job asks {clients} at a time",
                self.min_clients()
            ));
        }
        Ok(())
    }

    /// `usage` is `None` unless the job reads a table. `key` gives the form in which names compare.
    pub fn check_columns(
        &self,
        data: &Data,
        usage: Option<Usage>,
        key: fn(&str) -> String,
    ) -> Result<(), String> {
        self.check_subject(data, usage.map(|it| it.features), key)?;
        let keys = |names: &[String]| names.iter().map(|name| key(name)).collect::<Vec<_>>();
        let by_position = data.columns.as_ref().map(|names| keys(&names.0));
        if by_position.is_some()
            && self.file_columns.as_ref().is_some_and(|real| Some(keys(real)) != by_position)
        {
            return Err("the job's `columns` are not the file_columns of its policy".into());
        }
        let Some(allowed) = self.columns.as_deref().map(keys) else { return Ok(()) };
        let Usage { read: used, .. } =
            usage.ok_or("its policy limits the columns, and the job does not read a table")?;
        let barred = |names: &[String]| {
            names.iter().filter(|name| !allowed.contains(&key(name))).cloned().collect::<Vec<_>>()
        };
        if !barred(used).is_empty() {
            return Err(format!(
                "the job uses columns that its policy does not allow: {}",
                barred(used).join(", ")
            ));
        }
        // A job that names columns by position could give a barred one an allowed name.
        if self.file_columns.is_none() && by_position.is_some_and(|names| !barred(&names).is_empty()) {
            return Err(
                "the job names columns by position, and its policy has no file_columns to check them by"
                    .into(),
            );
        }
        Ok(())
    }

    fn check_subject(
        &self,
        data: &Data,
        features: Option<&[String]>,
        key: fn(&str) -> String,
    ) -> Result<(), String> {
        let Some(features) = features else { return Ok(()) };
        let is_strict = self.guards_sets() || self.max_epsilon.is_some() || self.subject.is_some();
        // The file would fit or not as somebody of that name is in it.
        let subject =
            self.subject.as_ref().or(data.subject.as_ref()).filter(|_| is_strict).map(|name| key(name));
        if data.missing.keys().any(|name| Some(key(name)) == subject) {
            return Err("the job has `missing` values for the column that identifies people".into());
        }
        let Some(name) = &self.subject else { return Ok(()) };
        let is_subject = |column: &String| key(column) == key(name);
        let problem =
            if features.iter().chain(&data.label).chain(&data.text).chain(&data.split).any(is_subject) {
                "the job uses that column for more than telling people apart"
            } else if !data.subject.iter().all(is_subject) {
                "the job tells people apart by another column"
            } else if data.columns.is_some() && self.file_columns.is_none() {
                "no file_columns by which to find it in a job that names columns by position"
            } else {
                return Ok(());
            };
        Err(format!("its policy has subject = {name:?}, and {problem}"))
    }

    /// Declines a job for which the site has fewer `rows` than its policy asks.
    pub fn check_rows(&self, rows: usize) -> Result<(), Objection> {
        self.limits()
            .check_rows(rows)
            .map_err(|reason| Objection::Size { reason, detail: format!("it has {rows}") })
    }

    /// What the guard holds each answer to.
    pub fn limits(&self) -> Limits {
        Limits {
            min_rows: self.min_rows,
            min_count: self.min_count,
            withholds_metrics: !self.shares_metrics(),
            withholds_noisy_metrics: self.share_metrics == Some(false),
            ..Limits::default()
        }
    }
}
