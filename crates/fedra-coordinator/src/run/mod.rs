//! A run: its folder, its durable state and its result.

mod earlier;
mod folder;
pub(crate) mod identity;
mod store;
mod telling;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use earlier::Earlier;
use fedra_core::{Error, ErrorKind, Failure, Model, Round, Weights};
use fedra_job::Job;
use fedra_report::{RunData, Summary, write_page};
use fedra_store::names;
pub use folder::{CLIENT_STATES, OBSERVED, RunFolder};
pub use telling::{OnRound, Response};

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

/// Writes the page of the run in `folder`, finished or not.
pub fn write_report(folder: &Path) -> Result<(), Error> {
    write_page(&RunData::read(folder)?, &folder.join(names::REPORT))
}

/// A coordinator's failure, with what to try.
pub fn explain(failure: Failure, job: &Job) -> Error {
    let help = match failure {
        Failure::Diverged { .. } => {
            let (key, rate) = match job.training.server_learning_rate {
                rate if rate > 1.0 => ("aggregation", rate),
                _ => ("training", job.training.local.learning_rate),
            };
            format!(
                "try a lower learning rate, such as --set {key}.learning_rate={}",
                (rate / 10.0).min(0.1) as f32
            )
        }
        Failure::TooFewReports { .. } if job.plan.has_fixed_cohort => {
            "every site is in every sum of this job: bring back or mend those named, and the same command goes on; \
             to do without one, revoke it and start a new run with another --out"
                .into()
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
        Failure::TooFewReports { .. } if failure.is_lateness() && !job.plan.is_simulated => {
            "raise `federation.round_timeout` if the clients named are slow; otherwise mend them, or lower \
 `federation.min_reports`; the rounds so far are kept"
                .into()
        }
        Failure::TooFewReports { .. } => {
            "mend the clients named, or lower `federation.min_reports`; the rounds so far are kept".into()
        }
        Failure::Other(error) => return error,
    };
    Error::of(ErrorKind::RunFailed, failure).help(help)
}
