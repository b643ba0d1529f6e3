//! Correlated noise against jax-privacy 2.0.0's sensitivities and dp-accounting 0.7.0's ε, for the four buffers in the tests
//! of Google's federated-compute.

use fedra_privacy::SecretRng;
use fedra_privacy::correlated::{Strategy, Turns};
use rand::SeedableRng;
use serde_json::Value;

fn reference() -> (Value, Strategy) {
    let reference: Value = serde_json::from_str(include_str!("correlated.json")).unwrap();
    let buffers = (0..4).map(|at| ["buf_decay", "output_scale"].map(|key| number(&reference[key][at])));
    let strategy = Strategy::new(buffers.collect()).unwrap();
    (reference, strategy)
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

fn turns(case: &Value, most: &str) -> Turns {
    let [rounds, separation, most] = ["rounds", "min_sep", most].map(|key| number(&case[key]) as u32);
    Turns { rounds, separation, most }
}

#[test]
fn sensitivity_gain_and_epsilon_match_the_libraries() {
    let (reference, strategy) = reference();
    for case in reference["cases"].as_array().unwrap() {
        let turns = turns(case, "max_participations");
        let sensitivity = strategy.sensitivity(turns);
        let epsilon =
            super::epsilon(1.0, number(&case["noise_multiplier"]) / sensitivity, 1, number(&case["delta"]));
        let figures = [
            ("sensitivity", sensitivity),
            ("final_noise_gain_over_independent", strategy.gain(turns)),
            ("epsilon", epsilon),
        ];
        for (key, ours) in figures {
            assert!((ours / number(&case[key]) - 1.0).abs() < 2e-5, "{key} is {ours} in {case}");
        }
    }
}

#[test]
fn the_tuned_buffer_does_as_well_as_a_grid_search() {
    for case in reference().0["one_buffer_grid_search"].as_array().unwrap() {
        let turns = turns(case, "k");
        assert!(Strategy::tuned(turns).gain(turns) >= 0.9999 * number(&case["gain"]), "{case}");
    }
}

#[test]
fn no_turns_that_keep_their_distance_move_the_run_further() {
    let (reference, strategy) = reference();
    let coefficient = |lag: u32| number(&reference["strategy_coefs"][lag as usize]);
    let furthest = (1..1u32 << 6).filter(|set| set & (set >> 1) == 0 && set.count_ones() <= 2).map(|set| {
        let moved = |round: u32| {
            (0..=round).filter(|turn| set >> turn & 1 == 1).map(|turn| coefficient(round - turn)).sum()
        };
        (0..6).map(moved).map(|moved: f64| moved * moved).sum::<f64>().sqrt()
    });
    let claimed = strategy.sensitivity(Turns { rounds: 6, separation: 2, most: 2 });
    assert!((furthest.fold(0.0, f64::max) - claimed).abs() < 1e-12);
}

#[test]
fn the_noise_has_the_covariance_of_the_inverse_strategy() {
    const LEN: usize = 200_000;
    let ((reference, strategy), mut state, mut rng) = (reference(), Vec::new(), SecretRng::seed_from_u64(1));
    let noise = [(); 6].map(|()| strategy.release(vec![0; LEN], 1e6, 3.0, 6, &mut state, &mut rng));
    let response = |lag: usize| number(&reference["noise_impulse_response"][lag]);
    for (later, earlier) in (0..6).flat_map(|later| (0..=later).map(move |earlier| (later, earlier))) {
        let measured =
            noise[later].iter().zip(&noise[earlier]).map(|(a, b)| a * b).sum::<f64>() / (LEN as f64 * 9e12);
        let expected: f64 =
            (0..=earlier).map(|source| response(later - source) * response(earlier - source)).sum();
        assert!(
            (measured - expected).abs() < 0.015,
            "rounds {earlier} and {later}: {measured}, not {expected}"
        );
    }
}
