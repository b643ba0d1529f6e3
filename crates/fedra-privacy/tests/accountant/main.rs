//! The accountant against other libraries' values, closed forms and its own laws.

mod correlated;

use fedra_privacy::accountant::{Accountant, AccountingError};
use serde::Deserialize;

/// The PLD and RDP values are from dp-accounting 0.6.0, on grids of 1e-4 and (`fine`) 1e-5.
#[derive(Debug, Deserialize)]
struct Reference {
    sampling_rate: f64,
    noise_multiplier: f64,
    steps: u64,
    delta: f64,
    epsilon_pld: f64,
    epsilon_pld_fine: Option<f64>,
    epsilon_exact: Option<f64>,
    epsilon_rdp: f64,
    epsilon_rdp_quadrature: f64,
}

fn epsilon(rate: f64, noise: f64, steps: u64, delta: f64) -> f64 {
    Accountant::new(rate, steps, delta).unwrap().epsilon(noise).unwrap()
}

fn tail(x: f64) -> f64 {
    libm::erfc(x / 2f64.sqrt()) / 2.0
}

/// The δ of removing a unit from one step, for any real ε.
fn one_step_delta(rate: f64, noise: f64, epsilon: f64) -> f64 {
    let ratio = 1.0 + epsilon.exp_m1() / rate;
    if ratio <= 0.0 {
        return -epsilon.exp_m1();
    }
    let x = noise * ratio.ln() + 0.5 / noise;
    rate * (tail(x - 1.0 / noise) - ratio * tail(x))
}

/// The δ of two steps, by integrating over the first one's output.
fn two_step_delta(rate: f64, noise: f64, epsilon: f64) -> f64 {
    let spacing = 1e-3;
    let terms = (-12_000..24_000).map(|point| {
        let x = f64::from(point) * spacing;
        let ratio = 1.0 + rate * ((x - 0.5 / noise) / noise).exp_m1();
        ratio * (-x * x / 2.0).exp() * one_step_delta(rate, noise, epsilon - ratio.ln())
    });
    terms.sum::<f64>() * spacing / std::f64::consts::TAU.sqrt()
}

#[test]
fn the_reference_cases_are_met() {
    let cases: Vec<Reference> = serde_json::from_str(include_str!("reference.json")).unwrap();
    for case in cases {
        let accountant = Accountant::new(case.sampling_rate, case.steps, case.delta).unwrap();
        let pld = accountant.epsilon(case.noise_multiplier).unwrap();
        let best = case.epsilon_exact.or(case.epsilon_pld_fine).unwrap_or(case.epsilon_pld);
        assert!((0.995 * best..=1.002 * best).contains(&pld), "{pld} for {case:?}");
        assert!(case.epsilon_exact.is_none_or(|exact| pld >= exact * (1.0 - 1e-11)), "{pld} for {case:?}");
        let rdp = accountant.epsilon_rdp(case.noise_multiplier).unwrap();
        assert!((rdp / case.epsilon_rdp_quadrature - 1.0).abs() < 1e-6, "{rdp} for {case:?}");
        assert!(rdp <= 1.001 * case.epsilon_rdp, "{rdp} for {case:?}");
    }
}

#[test]
fn one_and_two_steps_are_bounded_tightly_from_above() {
    for (rate, noise) in [(0.9, 0.3), (0.5, 1.0), (0.2, 300.0), (0.01, 0.6), (1e-4, 2.0)] {
        for delta in [1e-6, 1e-12, 1e-20] {
            for (steps, exact) in [(1, one_step_delta as fn(f64, f64, f64) -> f64), (2, two_step_delta)] {
                let found = epsilon(rate, noise, steps, delta);
                let case = format!("{found} for {:?}", (rate, noise, steps, delta));
                assert!(exact(rate, noise, found) <= delta, "too low: {case}");
                assert!(exact(rate, noise, found * 0.995) > delta, "too high: {case}");
            }
        }
    }
}

#[test]
fn long_compositions_never_undercut_the_closed_form() {
    for (noise, steps, delta) in
        [(0.02, 3, 1e-5), (1.0, 1000, 1e-30), (1000.0, 1_000_000, 1e-12), (1e6, 10_000, 1e-9), (2.0, 10, 0.3)]
    {
        let (nearly_all, all) =
            (epsilon(1.0 - 1e-12, noise, steps, delta), epsilon(1.0, noise, steps, delta));
        assert!(nearly_all >= all * (1.0 - 1e-9), "{nearly_all} < {all}");
    }
}

#[test]
fn a_million_small_steps_approach_the_central_limit() {
    for (rate, noise, delta) in [(1e-3, 5.0f64, 1e-12), (1e-7, 3.0, 1e-9), (0.1, 1e4, 1e-6)] {
        let distance = rate * (1e6 * noise.powi(-2).exp_m1()).sqrt();
        let ratio = epsilon(rate, noise, 1_000_000, delta) / epsilon(1.0, 1.0 / distance, 1, delta);
        assert!((1.0..1.005).contains(&ratio), "{ratio} for {:?}", (rate, noise, delta));
    }
}

#[test]
fn a_tiny_delta_is_not_lost_in_rounding() {
    // So far into the tail, ε is decided by one unlucky step among the many.
    let found = epsilon(1e-4, 1.0, 10_000, 1e-20);
    let delta_at = |epsilon| 1e4 * one_step_delta(1e-4, 1.0, epsilon);
    assert!(delta_at(found) <= 1e-20 && delta_at(0.98 * found) > 1e-20, "{found}");
}

#[test]
fn epsilon_grows_with_everything_that_reveals_more() {
    let rises = |epsilons: &[f64]| assert!(epsilons.is_sorted_by(|a, b| a < b), "{epsilons:?}");
    rises(&[1e-4, 1e-3, 0.01, 0.1, 0.5, 0.99, 1.0].map(|rate| epsilon(rate, 1.5, 100, 1e-6)));
    rises(&[1e4, 100.0, 5.0, 1.01, 1.0, 0.3, 0.04].map(|noise| epsilon(0.05, noise, 100, 1e-6)));
    rises(&[1, 2, 3, 100, 101, 10_000].map(|steps| epsilon(0.05, 1.5, steps, 1e-6)));
    rises(&[0.01, 1e-5, 1e-9, 1e-12, 1e-30].map(|delta| epsilon(0.05, 1.5, 100, delta)));
}

#[test]
fn the_corners_of_the_domain_have_answers() {
    for (rate, noise, steps, delta) in [
        (f64::MIN_POSITIVE, 1e-3, 1, 1e-30),
        (1e-15, 1e7, 1_000_000_000, 1e-30),
        (1f64.next_down(), 1e-3, 1_000_000_000, 1f64.next_down()),
        (0.5, 1e7, 1, 0.5),
    ] {
        let found = epsilon(rate, noise, steps, delta);
        assert!(found.is_finite() && found >= 0.0, "{found} for {:?}", (rate, noise, steps, delta));
    }
}

#[test]
fn calibration_finds_the_least_noise_within_the_target() {
    for (rate, steps, target) in [(1.0, 50, 0.01), (0.1, 100, 2.0), (0.02, 500, 8.0)] {
        let accountant = Accountant::new(rate, steps, 1e-5).unwrap();
        let noise = accountant.calibrate(target).unwrap();
        assert!(accountant.epsilon(noise).unwrap() <= target);
        assert!(accountant.epsilon(noise * 0.9998).unwrap() > target);
    }
}

#[test]
fn invalid_input_is_refused() {
    use AccountingError::*;
    let accountant = Accountant::new(1.0, 1000, 1e-12).unwrap();
    for bad in [f64::NAN, f64::INFINITY, -1.0, 0.0] {
        assert!(matches!(Accountant::new(bad, 1, 1e-5), Err(SamplingRate(_))));
        assert!(matches!(Accountant::new(0.5, 1, bad), Err(Delta(_))));
        assert!(matches!(accountant.epsilon(bad), Err(NoiseMultiplier(_))));
        assert!(matches!(accountant.epsilon_rdp(bad), Err(NoiseMultiplier(_))));
        assert!(matches!(accountant.calibrate(bad), Err(Epsilon(_))));
    }
    assert_eq!(Accountant::new(1.1, 1, 1e-5), Err(SamplingRate(1.1)));
    assert_eq!(Accountant::new(0.5, 0, 1e-5), Err(Steps(0)));
    assert_eq!(Accountant::new(0.5, u64::MAX, 1e-5), Err(Steps(u64::MAX)));
    assert_eq!(Accountant::new(0.5, 1, 1.0), Err(Delta(1.0)));
    assert_eq!(Accountant::new(0.5, 1, 1e-31), Err(Delta(1e-31)));
    assert_eq!(accountant.calibrate(1e-9), Err(Unreachable(1e-9)));
}
