//! A site's half of a federation: its home, its policy, its ledger and its session. It is all that a device needs.
//!
//! This crate is internal to Fedra and makes no promise of stability; depend on `fedra` instead.

mod admission;
mod budget;
mod demand;
mod fetch;
mod gate;
mod home;
mod journal;
mod link;
mod memory;
mod offer;
mod outcome;
mod participation;
mod policy;
mod rehearsal;
mod review;
mod session;
mod site;
mod stop;
mod system;
mod training;
mod work;

pub use budget::Budget;
pub use demand::Size;
pub use fetch::{Fetch, Fetched};
pub use gate::DeviceState;
pub use home::{Enrolled, SiteHome};
pub use offer::Offered;
pub use outcome::SiteRun;
pub use participation::Participation;
pub use policy::{Policy, Usage};
pub use rehearsal::Rehearsal;
pub use review::{Decision, Review, Reviews};
pub use site::Site;
pub use training::{OwnTrainer, check_kind, training_work};
pub use work::{Contribution, Holding, SiteLearner, Terms, Work};
