//! The learning algorithms, one to a file. Selection, retries and transport live elsewhere.

pub mod dpsgd;
pub mod fedavg;
mod fedopt;

pub use fedopt::{Moments, Optimizer};
