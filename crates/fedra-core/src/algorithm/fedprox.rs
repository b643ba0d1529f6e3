//! FedProx: Li et al., "Federated Optimization in Heterogeneous Networks", 2020.
//!
//! A client minimises its loss plus μ/2 ‖w − w₀‖², which holds it near the model w₀ that it was given.

/// The term's gradient μ(w − w₀), as more weight decay and a constant to add to each gradient.
pub fn proximal_term(mu: f64, start: &[f32]) -> (f32, Vec<f32>) {
    (mu as f32, start.iter().map(|start| -(mu as f32) * start).collect())
}
