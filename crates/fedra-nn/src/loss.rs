//! Each objective's loss and its gradient.

use crate::network::Objective;

/// Odds below e to this power count as zero. They could not move a weight, and their products would
/// sink into the subnormal range, where arithmetic is many times slower.
const NEGLIGIBLE_LOG_ODDS: f32 = -40.0;

/// Returns one example's weighted loss, and writes its gradient for `outputs`, times `scale`.
pub fn differentiate(
    objective: Objective,
    outputs: &[f32],
    target: f32,
    class_weights: Option<&[f32]>,
    scale: f32,
    gradient: &mut [f32],
) -> f64 {
    let weight = match class_weights {
        Some(weights) if objective != Objective::Regression => weights[target as usize],
        _ => 1.0,
    };
    let loss = match objective {
        Objective::Binary => binary_cross_entropy(outputs[0], target, &mut gradient[0]),
        Objective::Multiclass { .. } => cross_entropy(outputs, target as usize, gradient),
        Objective::Regression => squared_error(outputs[0], target, &mut gradient[0]),
    };
    gradient.iter_mut().for_each(|gradient| *gradient *= weight * scale);
    f64::from(weight) * loss
}

fn binary_cross_entropy(logit: f32, target: f32, gradient: &mut f32) -> f64 {
    // Working from the less likely class's odds avoids both overflow and cancellation.
    let odds = odds(-logit.abs());
    let unlikely = odds / (1.0 + odds);
    let (missed, correction) = if logit > 0.0 { (1.0 - target, -unlikely) } else { (-target, unlikely) };
    *gradient = missed + correction;
    f64::from(logit * missed + odds.ln_1p())
}

fn cross_entropy(logits: &[f32], class: usize, gradient: &mut [f32]) -> f64 {
    let highest = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let mut total = 0.0;
    for (gradient, logit) in gradient.iter_mut().zip(logits) {
        *gradient = odds(logit - highest);
        total += *gradient;
    }
    gradient.iter_mut().for_each(|gradient| *gradient /= total);
    gradient[class] -= 1.0;
    f64::from(total.ln()) + f64::from(highest - logits[class])
}

fn squared_error(value: f32, target: f32, gradient: &mut f32) -> f64 {
    let error = value - target;
    *gradient = 2.0 * error;
    f64::from(error) * f64::from(error)
}

fn odds(log_odds: f32) -> f32 {
    if log_odds < NEGLIGIBLE_LOG_ODDS { 0.0 } else { log_odds.exp() }
}
