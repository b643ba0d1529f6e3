//! Federated learning: many parties train one model while their data stays where it is.
//!
//! Run a job file, as `fedra simulate` does:
//!
//! ```no_run
//! let job = fedra::Job::read("examples/hospitals/job.toml")?;
//! let run = fedra::Simulation::new(job).out("runs/hospitals").run()?;
//! println!("AUC {:.3}", run.summary.metrics["auc"]);
//! # Ok::<(), fedra::Error>(())
//! ```
//!
//! Or bring your own model, by implementing [`Trainer`]. A [`Server`] and its [`Site`]s make a real federation.
//! An app on a device needs only that, with [`DeviceState`], [`Participation`] and [`Fetch`].

#![warn(missing_docs)]

#[cfg(feature = "models")]
mod builtin;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "coordinator")]
mod coordinator;
mod job;
mod site;
#[cfg(feature = "tables")]
mod study;

pub use fedra_core::metrics::Metrics;
pub use fedra_core::{Condition, Dtype, Element, Error, ErrorKind, Rejected, Round, Tensor, Weights};
pub use fedra_job::Guarantee;
pub use fedra_learn::{ClippedSum, Context, Report, Trainer, TrainerError};
pub use fedra_site::{DeviceState, Fetched, Participation, SiteRun};
pub use job::Job;
pub use site::{Fetch, Site};
#[cfg(feature = "models")]
pub use {
    builtin::Predictor,
    fedra_models::{Examples, Prediction},
};
#[cfg(feature = "coordinator")]
pub use {
    coordinator::{Server, Simulation},
    fedra_coordinator::Run,
    fedra_core::Calibration,
    fedra_report::{Baseline, Baselines, RowsLeft, SiteScores, Summary},
};
