//! The learning algorithms, one to a file. Selection, retries and transport live elsewhere.

pub mod dpsgd;
pub mod fedavg;
pub(crate) mod fednova;
mod fedopt;
pub mod fedprox;
mod krum;
mod rule;
pub mod scaffold;
mod trimmed_mean;

pub use fedopt::{Moments, Optimizer};
pub use rule::{MAX_HELD_BYTES, Rule};

/// What a client does beyond plain SGD.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Algorithm {
    FedAvg,
    /// With this μ.
    FedProx(f64),
    Scaffold,
    FedNova,
}
