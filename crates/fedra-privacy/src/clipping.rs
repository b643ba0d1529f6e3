//! Bounding what one unit can add to a sum, and hiding it in noise. Sums are integers from the clip onwards.

use rand::Rng;

use crate::SecretRng;
use crate::noise::DiscreteGaussian;

/// Leaves room for the rounding of a norm over billions of values, and of each product.
const SHRINK: f64 = 1.0 - 1e-6;
/// With a σ of this many steps, the discrete Gaussian is accounted as the continuous one.
const FINE_SIGMA: f64 = (1u64 << 20) as f64;
const MAX_SIGMA: f64 = (1u64 << 40) as f64;
/// The steps in a clipping norm, unless σ needs more or allows fewer. Truncation then costs no accuracy.
const USUAL_NORM: f64 = (1u64 << 26) as f64;

/// The L2 norm. It is not finite if any value is not.
#[inline(always)]
pub fn norm(values: &[f32]) -> f64 {
    // Eight running sums, which the compiler may keep in vectors.
    let (eights, rest) = values.as_chunks::<8>();
    let square = |value: f32| f64::from(value) * f64::from(value);
    let sums =
        eights.iter().fold([0.0; 8], |sums, eight| std::array::from_fn(|i| sums[i] + square(eight[i])));
    sums.into_iter().chain(rest.iter().copied().map(square)).sum::<f64>().sqrt()
}

/// Scales `values` down to a norm of at most `bound`, or to zero if one is not finite. Returns whether they were
/// within it already.
pub fn clip(values: &mut [f32], bound: f64) -> bool {
    let norm = norm(values);
    if !norm.is_finite() {
        values.fill(0.0);
    } else if norm > bound * SHRINK {
        let factor = bound * SHRINK / norm;
        values.iter_mut().for_each(|value| *value = (f64::from(*value) * factor) as f32);
    }
    norm <= bound
}

/// A grid so fine that neither truncation nor discrete noise can be told from exact arithmetic.
#[derive(Clone, Copy, Debug)]
pub struct FineGrid {
    /// The clipping norm, in steps.
    norm: f64,
    sigma: f64,
}

impl FineGrid {
    /// For noise of `multiplier` times the clipping norm. The multiplier must be one that the accountant takes.
    pub fn new(multiplier: f64) -> FineGrid {
        let sigma = (multiplier * USUAL_NORM).clamp(FINE_SIGMA, MAX_SIGMA);
        FineGrid { norm: sigma / multiplier, sigma }
    }

    pub fn norm(&self) -> f64 {
        self.norm
    }

    /// The same grid for a part of a vector, which takes this `share` of the squared norm.
    pub fn for_part(self, share: f64) -> FineGrid {
        FineGrid { norm: self.norm * share.sqrt(), ..self }
    }

    /// The same grid for one of so many `parties`, whose noises add up to the whole.
    pub fn shared_by(self, parties: u32) -> FineGrid {
        FineGrid { sigma: self.sigma / f64::from(parties.max(1)).sqrt(), ..self }
    }

    /// Adds `values`, clipped to `bound`, to `sum`. Whatever they are, it moves by at most [`Self::norm`].
    pub fn add(&self, values: &[f32], bound: f64, sum: &mut [i64]) {
        self.add_pieces(&[(0, values)], bound, sum);
    }

    /// The same for one vector in `pieces` that do not overlap, each with its place in `sum`.
    pub fn add_pieces(&self, pieces: &[(usize, &[f32])], bound: f64, sum: &mut [i64]) {
        pulp::Arch::new().dispatch(Clipping { steps: self.norm, pieces, bound, sum });
    }

    pub fn add_noise(&self, sum: &mut [i64], rng: &mut SecretRng) {
        DiscreteGaussian::new(self.sigma).expect("σ was clamped").add_to(sum, rng);
    }

    /// So many `steps`, in units in which the clipping norm is `bound`.
    pub fn value(&self, steps: i64, bound: f64) -> f64 {
        steps as f64 * bound / self.norm
    }

    /// Adds the noise to `sum`, and gives its [values](Self::value).
    pub fn release(&self, sum: &mut [i64], bound: f64, rng: &mut SecretRng) -> Vec<f32> {
        self.add_noise(sum, rng);
        sum.iter().map(|&steps| self.value(steps, bound) as f32).collect()
    }
}

/// A closure in its place is not inlined, and so gets no wide instructions.
struct Clipping<'a> {
    steps: f64,
    pieces: &'a [(usize, &'a [f32])],
    bound: f64,
    sum: &'a mut [i64],
}

impl pulp::WithSimd for Clipping<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: pulp::Simd>(self, _: S) {
        let mut square = 0.0;
        for (_, values) in self.pieces {
            square += norm(values).powi(2);
        }
        let factor = self.steps * SHRINK / square.sqrt().max(self.bound);
        if !(square.is_finite() && factor.is_finite()) {
            return;
        }
        for &(start, values) in self.pieces {
            for (sum, &value) in self.sum[start..].iter_mut().zip(values) {
                *sum += truncated(f64::from(value) * factor);
            }
        }
    }
}

/// Truncating towards zero can only shorten a vector. For a number below 2⁵¹ this is a cast, which would not vectorise.
#[inline(always)]
fn truncated(value: f64) -> i64 {
    const SHIFT: f64 = (3u64 << 51) as f64;
    (value.trunc() + SHIFT).to_bits().wrapping_sub(SHIFT.to_bits()).cast_signed()
}

/// Adds noise of `multiplier` times `sensitivity` to a sum on any grid, which it first refines if need be.
pub fn release(mut sum: Vec<i64>, sensitivity: f64, multiplier: f64, rng: &mut SecretRng) -> Vec<f64> {
    let sigma = sensitivity * multiplier;
    let refinement = (FINE_SIGMA / sigma).ceil();
    sum.iter_mut().for_each(|steps| *steps = steps.wrapping_mul(refinement as i64));
    DiscreteGaussian::new(sigma * refinement)
        .expect("the caller's grid leaves σ in range")
        .add_to(&mut sum, rng);
    sum.into_iter().map(|steps| steps as f64 / refinement).collect()
}

/// The longest that [`round`] lets a vector of `len` values and this `norm` become (Kairouz et al. 2021).
pub fn rounded_norm(norm: f64, len: usize) -> f64 {
    let (len, root) = (len as f64, (len as f64).sqrt());
    (norm + root).min((norm * norm + len / 4.0 + norm + root / 2.0).sqrt())
}

/// Rounds `values` at random, again and again until the result is within [`rounded_norm`]. They must be finite and
/// within `norm`, and then each try succeeds with a probability above a third.
pub fn round(values: &[f64], norm: f64, rng: &mut SecretRng) -> Vec<i64> {
    let limit = rounded_norm(norm, values.len()).powi(2) as u128;
    loop {
        let offset = |rng: &mut SecretRng| f64::from(rng.next_u32()) / (1u64 << 32) as f64;
        let steps: Vec<i64> = values.iter().map(|value| (value + offset(rng)).floor() as i64).collect();
        if steps.iter().map(|step| u128::from(step.unsigned_abs()).pow(2)).sum::<u128>() <= limit {
            return steps;
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn no_vector_moves_a_sum_by_more_than_the_norm() {
        let mut rng = SecretRng::seed_from_u64(1);
        for multiplier in [1e-3, 1.0, 2e7] {
            let grid = FineGrid::new(multiplier);
            for scale in [1e-30, 0.1, 1.0, 3e38, f32::NAN, f32::INFINITY] {
                let values: Vec<f32> = (0..1001).map(|_| scale * rng.random_range(-1.0..1.0)).collect();
                let mut sum = vec![0; values.len()];
                grid.add(&values, 1.0, &mut sum);
                let moved = sum.iter().map(|&steps| (steps as f64).powi(2)).sum::<f64>().sqrt();
                assert!(moved <= grid.norm(), "{scale} moved it by {moved} of {}", grid.norm());
                assert_eq!(moved > 0.99 * grid.norm(), (0.1..=3e38).contains(&scale), "{scale}");
            }
        }
    }

    #[test]
    fn rounding_is_unbiased_and_bounded() {
        let (mut rng, values) = (SecretRng::seed_from_u64(2), vec![2.25; 400]);
        let tries: Vec<_> = (0..200).map(|_| round(&values, 45.0, &mut rng)).collect();
        let squares = |steps: &Vec<i64>| steps.iter().map(|step| step * step).sum::<i64>() as f64;
        assert!(tries.iter().all(|steps| squares(steps) <= 45.0 * 45.0 + 100.0 + 45.0 + 10.0));
        let mean = tries.iter().flatten().sum::<i64>() as f64 / 80_000.0;
        assert!((mean - 2.25).abs() < 0.01, "{mean}");
    }
}
