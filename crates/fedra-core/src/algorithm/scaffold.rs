//! SCAFFOLD: Karimireddy et al., "Stochastic Controlled Averaging for Federated Learning", 2020, option II.
//!
//! The control c estimates the gradient of all clients, and cᵢ that of one. Adding c − cᵢ to every step
//! steers a client as the whole federation would go. An empty control is zero.

/// What a client adds to each gradient.
pub fn correction(control: &[f32], own: &[f32], len: usize) -> Vec<f32> {
    (0..len).map(|index| at(control, index) - at(own, index)).collect()
}

/// Moves a client's `own` control to its mean gradient over the round, and returns the change. `distance` is its
/// steps times the learning rate.
pub fn client_step(control: &[f32], own: &mut Vec<f32>, delta: &[f32], distance: f64) -> Vec<f32> {
    let change = |(index, delta): (usize, &f32)| -at(control, index) - (f64::from(*delta) / distance) as f32;
    let change: Vec<f32> = delta.iter().enumerate().map(change).collect();
    *own = change.iter().enumerate().map(|(index, change)| at(own, index) + change).collect();
    change
}

/// The next control, from the `mean_change` of so many `reporters`. It stays the mean of all `clients`' controls.
pub fn server_step(control: &[f32], mean_change: &[f32], reporters: u64, clients: usize) -> Vec<f32> {
    let share = reporters as f32 / clients.max(1) as f32;
    mean_change.iter().enumerate().map(|(index, change)| at(control, index) + share * change).collect()
}

fn at(control: &[f32], index: usize) -> f32 {
    control.get(index).copied().unwrap_or(0.0)
}
