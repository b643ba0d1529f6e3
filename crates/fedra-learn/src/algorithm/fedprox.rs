//! FedProx: Li et al., "Federated Optimization in Heterogeneous Networks", 2020.
//!
//! A client minimises its loss plus μ/2 ‖w − w₀‖², which holds it near the model w₀ that it was given.

use fedra_core::Turn;

use super::Variant;
use crate::local::GradientTerm;

#[derive(Debug)]
pub struct FedProx {
    pub mu: f64,
}

impl Variant for FedProx {
    fn trainers_part(&self) -> Option<(&'static str, &'static str)> {
        Some(("fedprox", "proximal term"))
    }

    /// μ(w − w₀).
    fn gradient_term(&self, turn: &Turn) -> Option<GradientTerm> {
        let (mu, start) = (self.mu as f32, &turn.model.values().narrow);
        (self.mu > 0.0)
            .then(|| GradientTerm { decay: mu, offset: start.iter().map(|start| -mu * start).collect() })
    }
}
