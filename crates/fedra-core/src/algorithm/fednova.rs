//! FedNova: Wang et al., "Tackling the Objective Inconsistency Problem in Heterogeneous Federated
//! Optimization", 2020.
//!
//! A client that takes more steps would pull the mean further its own way. So each divides its delta by its
//! steps, and the coordinator multiplies the mean by the mean number of steps.

use super::fedavg;
use crate::model::Flat;
use crate::plan::LocalTraining;

/// The client's half. Returns the paper's ‖a‖₁: its steps, each counted as often as momentum applies it.
pub fn normalise(local: &LocalTraining, examples: usize, delta: &mut Flat) -> f64 {
    let (steps, momentum) = (fedavg::steps(local, examples).max(1) as f64, local.momentum);
    let effort = (steps - momentum * (1.0 - momentum.powf(steps)) / (1.0 - momentum)) / (1.0 - momentum);
    delta.scale(effort.recip());
    effort
}

/// The coordinator's half, given the weighted mean of what [`normalise`] returned.
pub fn restore(mean_effort: f64, mean_delta: &mut Flat) {
    mean_delta.scale(mean_effort);
}
