//! Boosted trees, grown a level at a time from sums of integers. The sums are exact, so the trees do not depend on who
//! holds which rows.
//!
//! This crate is internal to Fedra and makes no promise of stability; depend on `fedra` instead.

mod bins;
mod booster;
mod explain;
mod forest;
mod gradient;
mod grower;
mod problem;
mod quantiles;
mod question;
mod search;
mod shard;
mod tree;

pub use bins::Bins;
pub use booster::{Booster, Rows, margins};
pub use explain::{contributions, gains, main_effect};
pub use forest::Forest;
pub use grower::{Grower, grow_alone};
pub use problem::{Loss, Problem};
pub use quantiles::{Quantiles, Window, count_on_grid};
pub use question::Question;
pub use tree::{Node, Rule, Split, Tree};
