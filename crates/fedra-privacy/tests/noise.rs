//! The sampler against the exact discrete Gaussian.

use fedra_privacy::SecretRng;
use fedra_privacy::noise::DiscreteGaussian;
use rand::SeedableRng;

const SAMPLES: usize = 1_000_000;

fn samples(sigma: f64) -> Vec<i64> {
    let mut values = vec![7; SAMPLES];
    DiscreteGaussian::new(sigma).unwrap().fill(&mut values, &mut SecretRng::seed_from_u64(sigma.to_bits()));
    values
}

/// Pearson's χ² over bins with these weights, as a standard normal score (Wilson and Hilferty).
fn misfit(bins: impl Iterator<Item = usize>, weights: &[f64]) -> f64 {
    let mut counts = vec![0.0; weights.len()];
    bins.for_each(|bin| counts[bin] += 1.0);
    let scale = counts.iter().sum::<f64>() / weights.iter().sum::<f64>();
    let terms =
        counts.iter().zip(weights).map(|(count, weight)| (count - weight * scale).powi(2) / (weight * scale));
    let freedom = (weights.len() - 1) as f64;
    let variance = 2.0 / (9.0 * freedom);
    ((terms.sum::<f64>() / freedom).cbrt() - 1.0 + variance) / variance.sqrt()
}

/// Compares probabilities integer by integer, pooling each tail beyond 4σ.
fn exact_misfit(values: &[i64], sigma: f64) -> f64 {
    let reach = (4.0 * sigma) as i64;
    let bin = |value: i64| (value.clamp(-reach, reach) + reach) as usize;
    let mut weights = vec![0.0; bin(reach) + 1];
    for value in -4 * reach..=4 * reach {
        weights[bin(value)] += (-(value as f64 / sigma).powi(2) / 2.0).exp();
    }
    misfit(values.iter().copied().map(bin), &weights)
}

#[test]
fn narrow_noise_fits_the_exact_distribution() {
    for sigma in [0.5, 1.0, 1.41, 1.42, 4.0, 27.3] {
        let score = exact_misfit(&samples(sigma), sigma);
        assert!(score.abs() < 4.0, "{score} at {sigma}");
    }
}

#[test]
fn the_fit_would_notice_one_percent_too_little_noise() {
    assert!(exact_misfit(&samples(3.96), 4.0) > 6.0);
}

#[test]
fn wide_noise_fits_in_its_high_and_low_bits() {
    for sigma in [1_048_576.0, 16_777_216.0, 23_456_789.5, 2f64.powi(40)] {
        let values = samples(sigma);
        // At this width, a sum over integers equals the integral to twelve digits.
        let width = (sigma / 8.0) as i64;
        let above = |bin: i64| match bin {
            0 => 1.0,
            66 => 0.0,
            _ => libm::erfc((((bin - 33) * width) as f64 - 0.5) / sigma / 2f64.sqrt()) / 2.0,
        };
        let weights: Vec<f64> = (0..66).map(|bin| above(bin) - above(bin + 1)).collect();
        let high =
            misfit(values.iter().map(|value| (value.div_euclid(width) + 33).clamp(0, 65) as usize), &weights);
        let low = misfit(values.iter().map(|value| (value & 255) as usize), &[1.0; 256]);
        assert!(high.abs() < 4.0 && low.abs() < 4.0, "{high} and {low} at {sigma}");
    }
}

#[test]
fn neighbouring_samples_are_independent() {
    let values = samples(3.0);
    let bin = |value: i64| (value.clamp(-4, 4) + 4) as usize;
    let mut weights = [0.0; 9];
    (-40..=40).for_each(|value| weights[bin(value)] += (-(value * value) as f64 / 18.0).exp());
    let joint: Vec<f64> = weights.iter().flat_map(|first| weights.map(|second| first * second)).collect();
    let score = misfit(values.chunks(2).map(|pair| 9 * bin(pair[0]) + bin(pair[1])), &joint);
    assert!(score.abs() < 4.0, "{score}");
}

#[test]
fn adding_wraps() {
    let noise = DiscreteGaussian::new(100.0).unwrap();
    let rng = || SecretRng::seed_from_u64(1);
    let (mut drawn, mut sums) = ([0; 64], [i64::MAX; 64]);
    noise.fill(&mut drawn, &mut rng());
    noise.add_to(&mut sums, &mut rng());
    assert_eq!(sums, drawn.map(|value| value.wrapping_add(i64::MAX)));
    assert_eq!(noise.sample(&mut rng()), drawn[0]);
}

#[test]
fn a_sigma_out_of_range_is_refused() {
    for sigma in [f64::NAN, f64::INFINITY, -1.0, 0.0, 0.49, 2e12] {
        assert!(DiscreteGaussian::new(sigma).is_err(), "{sigma}");
    }
}

#[test]
fn each_step_of_the_laplace_distribution_costs_its_epsilon() {
    use rand::SeedableRng;
    for (wanted, epsilon, reach) in [(0.3, 0.25, 12), (2.2, 2.0, 4i64)] {
        let (noise, mut rng) = (
            fedra_privacy::noise::DiscreteLaplace::near(wanted),
            fedra_privacy::SecretRng::from_seed([7; 32]),
        );
        assert_eq!(noise.epsilon(), epsilon);
        let samples: Vec<i64> = (0..200_000).map(|_| noise.sample(&mut rng)).collect();
        for value in -reach..=reach {
            let expected = 200_000.0 * f64::tanh(epsilon / 2.0) * (-epsilon * value.abs() as f64).exp();
            let seen = samples.iter().filter(|&&sample| sample == value).count() as f64;
            assert!((seen - expected).abs() < 4.0 * expected.sqrt(), "{value}: {seen} for {expected}");
        }
    }
}
