//! The Gaussian mechanism without sampling, in closed form (Balle and Wang 2018).

use super::numeric::{least, normal_tail, normal_tail_error};

/// The ε of telling apart two normal distributions whose means are `distance` standard deviations apart.
pub fn epsilon(distance: f64, delta: f64) -> f64 {
    let enough = |epsilon: f64| delta_at(distance, epsilon) <= delta;
    if enough(0.0) {
        return 0.0;
    }
    // The loss is normal, and exceeds its mean by 13 deviations less often than the smallest δ allowed.
    least(0.0, distance * (distance / 2.0 + 13.0), enough) * (1.0 + 1e-12)
}

fn delta_at(distance: f64, epsilon: f64) -> f64 {
    let near = epsilon / distance - distance / 2.0;
    let far = near + distance;
    let exceeding = normal_tail(near) * (1.0 + normal_tail_error(near));
    let excused = if far < 30.0 {
        epsilon.exp() * normal_tail(far) * (1.0 - normal_tail_error(far))
    } else {
        // Here e^ε overflows as the tail underflows. Their product is a density times Mills' ratio, which
        // this many terms of its series understate.
        let density = (-near * near / 2.0).exp() / std::f64::consts::TAU.sqrt();
        density * (1.0 - far.powi(-2) + 3.0 * far.powi(-4) - 15.0 * far.powi(-6)) / far * (1.0 - 1e-12)
    };
    exceeding - excused
}
