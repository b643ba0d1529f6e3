//! Files that survive a crash, and the formats that a site and a coordinator share.
//!
//! This crate is internal to Fedra and makes no promise of stability; depend on `fedra` instead.

pub mod clock;
pub mod files;
pub mod keys;
mod ledger;
mod log;
pub mod model_file;
pub mod names;
mod states;
mod verify;
#[cfg(windows)]
mod windows;

pub use ledger::Ledger;
pub use log::Log;
pub use states::{States, storage_fault};
pub use verify::Verified;
