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
//! Or bring your own model, by implementing [`Trainer`]. A [`Site`] takes it into a real federation.
//! An app on a device needs only that, with [`DeviceState`], [`Participation`] and [`Fetch`].

#[cfg(feature = "cli")]
mod audit;
#[cfg(feature = "models")]
mod builtin;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod clock;
#[cfg(feature = "coordinator")]
mod database;
#[cfg(feature = "coordinator")]
mod disclosure;
#[cfg(feature = "coordinator")]
#[doc(hidden)]
pub mod embed;
mod error;
mod external;
#[cfg(feature = "coordinator")]
#[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only the command manages members"))]
mod federation;
mod files;
#[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "a device only reads a guarantee"))]
mod guarantee;
#[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "a device only reads a job"))]
mod job;
mod keys;
mod ledger;
mod model_file;
mod names;
#[cfg(feature = "coordinator")]
mod report;
#[cfg(feature = "coordinator")]
mod run;
#[cfg(feature = "coordinator")]
mod serve;
#[cfg(feature = "coordinator")]
mod simulate;
mod site;
mod states;
mod verify;

#[cfg(feature = "models")]
pub use builtin::{Examples, Prediction, Predictor};
pub use error::Error;
pub use external::{Context, Report, Trainer, TrainerError};
pub use fedra_core::coordinator::{Rejected, Round};
pub use fedra_core::fleet::Condition;
pub use fedra_core::metrics::Metrics;
pub use fedra_core::model::{Dtype, Element, Tensor, Weights};
pub use guarantee::Guarantee;
pub use job::Job;
#[cfg(feature = "coordinator")]
pub use run::{Baseline, Baselines, Run, SiteScores, Summary};
#[cfg(feature = "coordinator")]
pub use simulate::Simulation;
pub use site::{DeviceState, Fetch, Fetched, Participation, Site, SiteRun};
