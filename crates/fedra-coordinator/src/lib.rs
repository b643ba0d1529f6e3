//! The drivers on the coordinator's side: the server for real sites, the simulator, and what both store.
//!
//! This crate is internal to Fedra and makes no promise of stability; depend on `fedra` instead.

mod database;
mod federation;
mod run;
mod serve;
mod simulate;
mod study;
mod training;

pub use federation::Federation;
pub use fedra_net::server::DashboardPort;
pub use run::{OnRound, Response, Run, explain};
pub use serve::{DEFAULT_ADDRESS, Service};
pub use simulate::{Driver, Executor, Memories, Population, Simulator};
pub use study::StudySites;
pub use training::{Attack, Simulation, Sites, Trainers, Worker, deal, serve_job, trainees};
