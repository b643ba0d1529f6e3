//! What a run's folder holds, finished or not.

use std::fs;
use std::path::Path;

use fedra_core::metrics::Metrics;
use fedra_core::{Error, Outcomes, Result, Round, Spending, Weights, error};
use fedra_job::settings::Format;
use fedra_job::{Guarantee, Job};
use fedra_models::Built;
use fedra_stats::Findings;
use fedra_store::{files, model_file, names};
use serde::de::DeserializeOwned;

use crate::audit::Audited;
use crate::notes::Notes;
use crate::summary::{LabelMix, StoredOutcomes, Summary};

pub struct RunData {
    pub name: String,
    pub job: Job,
    pub rounds: Vec<Round>,
    /// `None` until the run is finished.
    pub summary: Option<Summary>,
    pub outcomes: Option<Outcomes>,
    pub clients: Vec<LabelMix>,
    /// A finished model of a table. Its weights are left out where each client kept some.
    pub model: Option<(Built, Weights)>,
    /// Its inputs that training never saw, if they are known.
    pub untrained: Option<Vec<u32>>,
    /// Those of a finished study.
    pub findings: Option<Findings>,
    pub notes: Notes,
    pub audit: Option<Audited>,
}

impl RunData {
    /// An audit holds real records, so it is never read unasked.
    pub fn read(folder: &Path) -> Result<RunData> {
        if !folder.join(names::ROUNDS).exists() {
            let help = match folder.join(names::SENT).exists() {
                true => "this is a site's folder, and only the coordinator's has the rounds",
                false => "give the --out of `fedra simulate` or `fedra serve`",
            };
            return Err(error!("{} is not a run's folder", folder.display()).help(help));
        }
        let job = Job::read(&folder.join(names::JOB), Vec::new())?;
        let simulation = &job.settings.simulation;
        let lacks_data = !job.is_external() && simulation.data.is_none() && simulation.sites.is_empty();
        let job = if lacks_data || folder.join(names::RECORD).exists() { job } else { job.simulated() };
        let mut summary: Option<Summary> = files::read_json(&folder.join(names::SUMMARY))?;
        let mut rounds: Vec<Round> = lines(&folder.join(names::ROUNDS))?;
        rounds.retain(|round| round.fold.is_none());
        // A simulation's folder has what would tell the size of each sample, and a deployment's does not.
        if job.plan.samples_secretly() {
            summary.iter_mut().for_each(|summary| summary.secret = true);
            rounds = rounds.iter().map(Round::without_counts).collect();
        }
        let model_path = folder.join(names::MODEL);
        let has_table_model = job.settings.data.format == Some(Format::Table) && model_path.exists();
        let file = has_table_model.then(|| model_file::read(&model_path)).transpose()?;
        let untrained = file.as_ref().and_then(|file| file.marks.untrained.clone());
        let model = file.and_then(|file| {
            Some((
                Built::parse(&file.description?).ok()?,
                if file.marks.lacks_personal { Weights::new() } else { file.weights },
            ))
        });
        let findings =
            (job.is_study() && summary.is_some()).then(|| Findings::read(folder)).transpose()?.flatten();
        let mut notes = Notes::read(folder);
        if let Some(summary) = &summary {
            (notes.missed, notes.absences, notes.unscored) =
                (summary.missed.clone(), summary.absences.clone(), summary.unscored.clone());
        }
        if !job.plan.is_simulated {
            notes.job = notes.job.or(files::digest(&folder.join(names::JOB)).ok());
        }
        let name = std::path::absolute(folder).unwrap_or_default();
        Ok(RunData {
            name: name.file_name().map_or("run".into(), |name| name.to_string_lossy().into()),
            rounds,
            outcomes: files::read_json(&folder.join(names::OUTCOMES))?.map(|it: StoredOutcomes| it.outcomes),
            clients: lines(&folder.join(names::CLIENTS))?,
            job,
            summary,
            model,
            audit: None,
            untrained,
            findings,
            notes,
        })
    }

    /// The kept model's metrics or, while the run goes on, the latest.
    pub fn metrics(&self) -> Option<&Metrics> {
        match &self.summary {
            Some(summary) => {
                [&summary.metrics, &summary.central_metrics].into_iter().find(|it| !it.is_empty())
            }
            None => self.rounds.iter().rev().find_map(scores),
        }
    }

    /// What a private run has spent, whether or not it is finished.
    pub fn spent(&self) -> Option<Guarantee> {
        if let Some(summary) = &self.summary {
            return summary.privacy.clone();
        }
        let releases = self.notes.releases.max(self.rounds.len() as u32);
        let mut spending = Spending { releases, ..self.notes.spending.clone()? };
        spending.accounts.extend(&self.notes.site_accounts);
        self.job.guarantee(Some(&spending))
    }

    /// The metric to lead with, and its value.
    pub fn headline(&self) -> Option<(&str, f64)> {
        self.job.headline(self.metrics()?)
    }

    /// Whether the coordinator may know anything about one client's data. A simulation knows it anyway.
    pub fn may_single_out(&self) -> bool {
        self.job.plan.secure.is_none() && self.job.plan.privacy.is_none()
    }

    /// What the parties are called.
    pub fn party(&self) -> &'static str {
        match () {
            _ if self.job.plan.is_fleet() => "device",
            _ if self.job.is_study() => "site",
            _ if self.job.plan.is_simulated && self.job.settings.simulation.sites.is_empty() => "client",
            _ => "site",
        }
    }
}

/// A round's metrics on held-out data, from the clients or else from the coordinator's hook.
pub fn scores(round: &Round) -> Option<&Metrics> {
    round.metrics.as_ref().or(round.central_metrics.as_ref())
}

/// The whole lines of a log that may be absent, or still being written.
fn lines<T: DeserializeOwned>(path: &Path) -> Result<Vec<T>> {
    let bytes = if path.exists() { fs::read(path).map_err(Error::cannot("read", path))? } else { Vec::new() };
    let whole =
        bytes.split_inclusive(|&byte| byte == b'\n').zip(1..).filter(|(line, _)| line.ends_with(b"\n"));
    let damaged =
        |number: usize, cause| error!("line {number} of {} cannot be read: {cause}", path.display());
    whole.map(|(line, number)| serde_json::from_slice(line).map_err(|cause| damaged(number, cause))).collect()
}
