//! Attacks on a simulation of the user's own job, to show what it gives away.
//!
//! This crate is internal to Fedra and makes no promise of stability; depend on `fedra` instead.

mod audit;
mod canaries;
mod inversion;
mod lab;
mod lineup;
mod membership;
mod outcome;
mod planted;
mod protected;
mod reconstruct;
mod records;
mod rig;
mod secret;

pub use audit::Audit;
pub use canaries::Canaries;
pub use inversion::{Attack, Inversion, Target};
pub use lineup::{CANDIDATES, Exhibit};
pub use membership::Membership;
pub use outcome::Outcome;
pub use secret::{Extraction, Secret};
