//! A run: its folder, its durable state and its result.

mod folder;
mod store;
mod summary;

use std::path::PathBuf;
use std::sync::Arc;

use fedra_core::coordinator::{Failure, Round};
use fedra_core::model::{Model, Weights};

pub(crate) use folder::{RunFolder, log_line};
pub(crate) use summary::StoredOutcomes;
#[cfg(feature = "cli")]
pub(crate) use summary::scarce_class;
pub use summary::{Baseline, Baselines, SiteScores, Summary};

use crate::error::Error;
use crate::job::Job;

/// A finished run.
#[non_exhaustive]
pub struct Run {
    /// Where its files are.
    pub folder: PathBuf,
    /// Its result in a few figures.
    pub summary: Summary,
    /// What happened in each round.
    pub rounds: Vec<Round>,
    model: Arc<Model>,
}

impl Run {
    /// The trained model's tensors.
    pub fn weights(&self) -> Weights {
        self.model.to_weights()
    }
}

impl std::fmt::Debug for Run {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Run")
            .field("folder", &self.folder)
            .field("summary", &self.summary)
            .finish_non_exhaustive()
    }
}

/// A coordinator's failure, with what to try.
pub(crate) fn explain(failure: Failure, job: &Job) -> Error {
    let help = match failure {
        Failure::Diverged { .. } => {
            let (key, rate) = match job.plan.aggregation.learning_rate {
                rate if rate > 1.0 => ("aggregation", rate),
                _ => ("training", job.plan.local.learning_rate),
            };
            format!(
                "try a lower learning rate, such as --set {key}.learning_rate={}",
                (rate / 10.0).min(0.1) as f32
            )
        }
        Failure::TooFewReports { .. } if job.plan.secure.is_some() => {
            let simulation = &job.settings.simulation;
            let remedy = match job.plan.is_simulated {
                true if simulation.dropout.is_some_and(|share| share > 0.0) => "lower `simulation.dropout`",
                true if simulation.fleet.is_some() => "lower `simulation.fleet.dropout`",
                _ => "raise `federation.round_timeout` if they are slow",
            };
            format!(
                "a secure sum needs over two thirds of its clients, and at least three: mend those named, {remedy} \
                 or use more clients; the rounds so far are kept"
            )
        }
        Failure::TooFewReports { .. } => {
            "mend the clients named, or lower `federation.min_reports`; the rounds so far are kept".into()
        }
        Failure::NoSuchMetric { .. } => "watch another metric, or hold out rows of every class".into(),
        Failure::Recipe(_) | Failure::Privacy(_) | Failure::Hook(_) => return Error::new(failure),
    };
    Error::of_a_round(failure).help(help)
}
