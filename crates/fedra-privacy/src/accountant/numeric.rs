//! The normal distribution, sums of exponentials, and searches in one variable.

use std::f64::consts::FRAC_1_SQRT_2;

/// The probability that a standard normal variable exceeds `x`.
pub fn normal_tail(x: f64) -> f64 {
    0.5 * libm::erfc(x * FRAC_1_SQRT_2)
}

/// A bound on the relative error of [`normal_tail`], most of which comes from rounding its argument.
pub fn normal_tail_error(x: f64) -> f64 {
    // Beyond 40 the tail is exactly 0 or 1.
    (16.0 + 4.0 * x.abs().min(40.0).powi(2)) * f64::EPSILON
}

/// The point beyond which a standard normal variable has this probability.
pub fn normal_quantile(tail: f64) -> f64 {
    least(-40.0, 40.0, |x| normal_tail(x) <= tail)
}

/// ln Σ exp(term), without overflow.
pub fn log_sum_exp(terms: impl Iterator<Item = f64> + Clone) -> f64 {
    let largest = terms.clone().fold(f64::NEG_INFINITY, f64::max);
    if largest.is_infinite() {
        return largest;
    }
    largest + terms.map(|term| (term - largest).exp()).sum::<f64>().ln()
}

/// The least point that is `enough`, approached from above. `high` must be enough.
pub fn least(mut low: f64, mut high: f64, enough: impl Fn(f64) -> bool) -> f64 {
    for _ in 0..80 {
        let middle = low.midpoint(high);
        if enough(middle) { high = middle } else { low = middle }
    }
    high
}

/// Roughly where, up to `limit`, a function of a positive number has its single minimum.
pub fn argmin(limit: f64, function: impl Fn(f64) -> f64) -> f64 {
    let (mut low, mut high) = (limit.ln() - 50.0, limit.ln());
    while high - low > 0.01 {
        let middle = low.midpoint(high);
        if function((middle - 0.002).exp()) < function((middle + 0.002).exp()) {
            high = middle;
        } else {
            low = middle;
        }
    }
    low.exp()
}
