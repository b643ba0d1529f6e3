//! Rényi differential privacy of the subsampled Gaussian (Mironov, Talwar and Zhang 2019).
//!
//! The divergence of order α is ln(A)/(α − 1), where A is the α-th moment of the likelihood ratio for
//! removing a unit; adding one never costs more. A is often within rounding of 1, so the functions here
//! give the logarithm of its excess, A − 1, as a sum of positive terms.

use super::numeric::log_sum_exp;

/// Covers rounding and the quadrature's error, both of which are far smaller.
const MARGIN: f64 = 1.0 + 1e-9;
/// With less noise the quadrature needs too many points, and convexity gives nearly the same.
const MIN_QUADRATURE_NOISE: f64 = 0.05;

/// The best ε among the orders that other accountants customarily try.
pub fn epsilon(rate: f64, noise: f64, steps: u64, delta: f64) -> f64 {
    let fractional = (11..110).map(|tenths| f64::from(tenths) / 10.0);
    let orders = fractional.chain((11..64).chain([128, 256, 512, 1024]).map(f64::from));
    let epsilons = orders.map(|order| {
        let divergence = steps as f64 * log_moment(rate, noise, order) / (order - 1.0) * MARGIN;
        (divergence + (-1.0 / order).ln_1p() - (order * delta).ln() / (order - 1.0)).max(0.0)
    });
    epsilons.fold(f64::INFINITY, f64::min)
}

fn log_moment(rate: f64, noise: f64, order: f64) -> f64 {
    let log_excess = if rate < 1.0 && order.fract() == 0.0 {
        binomial_excess(rate, noise, order)
    } else if rate < 1.0 && noise >= MIN_QUADRATURE_NOISE {
        integrated_excess(rate, noise, order)
    } else {
        // A bound by convexity, which is exact without sampling.
        rate.ln() + unsampled_excess(noise, order)
    };
    log_excess.max(0.0) + (-log_excess.abs()).exp().ln_1p()
}

fn unsampled_excess(noise: f64, order: f64) -> f64 {
    let exponent = order * (order - 1.0) / (2.0 * noise * noise);
    exponent + (-(-exponent).exp_m1()).ln()
}

fn binomial_excess(rate: f64, noise: f64, order: f64) -> f64 {
    let mut log_choices = order.ln();
    let terms = (2..=order as u32).map(f64::from).map(|taken| {
        log_choices += ((order - taken + 1.0) / taken).ln();
        log_choices + taken * rate.ln() + (order - taken) * (-rate).ln_1p() + unsampled_excess(noise, taken)
    });
    log_sum_exp(terms.collect::<Vec<_>>().into_iter())
}

/// The trapezoid rule converges geometrically here: the integrand is analytic within π·`noise` of the axis.
fn integrated_excess(rate: f64, noise: f64, order: f64) -> f64 {
    const REACH: f64 = 13.0;
    let spacing = noise.min(1.0) / 2.0;
    let points = ((order.max(2.0) / noise + 2.0 * REACH) / spacing) as u32;
    let terms = (0..=points).map(|point| {
        let x = f64::from(point) * spacing - REACH;
        let log_ratio = (x - 0.5 / noise) / noise;
        let log_power = if log_ratio > 200.0 {
            order * (log_ratio + rate.ln())
        } else {
            log_above_tangent(rate * log_ratio.exp_m1(), order)
        };
        log_power - x * x / 2.0
    });
    log_sum_exp(terms.collect::<Vec<_>>().into_iter()) + (spacing / std::f64::consts::TAU.sqrt()).ln()
}

/// ln((1 + u)^α − 1 − αu). The linear term has mean zero, and dropping it leaves nothing to cancel.
fn log_above_tangent(u: f64, order: f64) -> f64 {
    let log_power = order * u.ln_1p();
    if log_power > 500.0 {
        return log_power;
    }
    if u.abs() > 1e-3 {
        return (log_power.exp_m1() - order * u).ln();
    }
    let series = (2..7).rev().map(f64::from).fold(1.0, |rest, k| 1.0 + rest * u * (order - k) / (k + 1.0));
    (order * (order - 1.0) / 2.0 * u * u * series).ln()
}
