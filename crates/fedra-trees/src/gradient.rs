//! Each row's gradient and Hessian, as integers. Only the four basic operations make them, which give the same bits on
//! every processor.

use serde::{Deserialize, Serialize};

use crate::problem::Loss;

/// Beyond this, a Hessian would be left with too few bits.
pub const MAX_ROWS: u64 = (1 << 27) - 1;
const GRADIENT_BITS: i32 = 30;
/// Magnitudes are told apart by this many powers of two, half of them below 1.
pub const POWERS: usize = 128;

/// A gradient; and a Hessian with a count of rows in its low bits. One instruction adds both.
pub type Pair = [i64; 2];

pub fn plus(one: Pair, other: Pair) -> Pair {
    [one[0].wrapping_add(other[0]), one[1].wrapping_add(other[1])]
}

pub fn minus(one: Pair, other: Pair) -> Pair {
    [one[0].wrapping_sub(other[0]), one[1].wrapping_sub(other[1])]
}

/// The place, among the [`POWERS`], of the least that is not below `magnitude`.
pub fn power_above(magnitude: f32) -> usize {
    let exponent = (magnitude.abs().to_bits().saturating_sub(1) >> 23) as usize + 1;
    (exponent + POWERS / 2).saturating_sub(127).min(POWERS - 1)
}

/// What all sites' rows come to. It sets the finest fixed point at which no sum wraps.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reach {
    pub rows: u32,
    /// The places among the [`POWERS`] that bound the weights and the labels.
    pub weight: u8,
    pub label: u8,
}

/// The fixed point that a [`Reach`] gives.
#[derive(Clone, Copy)]
pub struct Precision {
    count_bits: u32,
    /// What one step of each integer stands for.
    gradient_unit: f64,
    hessian_unit: f64,
    /// The largest residual.
    residual: f32,
}

impl Reach {
    pub fn precision(self, loss: Loss) -> Precision {
        let power = |place: u8| libm::scalbn(1.0, i32::from(place).min(POWERS as i32) - POWERS as i32 / 2);
        let count_bits = u64::from(self.rows).clamp(1, MAX_ROWS).ilog2() + 1;
        let (residual, hessian) = match loss {
            Loss::Logistic => (1.0, 0.25),
            Loss::Softmax(_) => (1.0, 0.5),
            Loss::Squared => (4.0 * power(self.label).max(1.0), 1.0),
        };
        let hessian_bits = GRADIENT_BITS.min(63 - 2 * count_bits as i32);
        Precision {
            count_bits,
            gradient_unit: libm::scalbn(power(self.weight) * residual, -GRADIENT_BITS),
            hessian_unit: libm::scalbn(power(self.weight) * hessian, -hessian_bits),
            residual: residual as f32,
        }
    }
}

impl Precision {
    pub fn gradient(self, sum: Pair) -> f64 {
        sum[0] as f64 * self.gradient_unit
    }

    pub fn hessian(self, sum: Pair) -> f64 {
        (sum[1] >> self.count_bits) as f64 * self.hessian_unit
    }

    pub fn rows(self, sum: Pair) -> i64 {
        sum[1] & ((1 << self.count_bits) - 1)
    }

    /// `value` in steps of the gradient.
    pub fn steps(self, value: f32) -> i64 {
        nearest(f64::from(value) / self.gradient_unit)
    }

    /// Writes the pair of each row, from its gradient and Hessian. A row without weight adds nothing.
    #[inline(always)]
    fn fill(self, pairs: &mut [Pair], weights: &[f32], rows: impl Iterator<Item = [f32; 2]>) {
        let [gradient_steps, hessian_steps] = [self.gradient_unit, self.hessian_unit].map(f64::recip);
        for ((pair, &weight), [gradient, hessian]) in pairs.iter_mut().zip(weights).zip(rows) {
            let hessian = nearest(f64::from(weight * hessian) * hessian_steps).max(1);
            let counted = if weight > 0.0 { hessian << self.count_bits | 1 } else { 0 };
            *pair = [nearest(f64::from(weight * gradient) * gradient_steps), counted];
        }
    }
}

/// Rounds a number below 2⁵¹ in a way that the compiler vectorises.
#[inline(always)]
fn nearest(value: f64) -> i64 {
    const SHIFT: f64 = (3u64 << 51) as f64;
    (value + SHIFT).to_bits().wrapping_sub(SHIFT.to_bits()).cast_signed()
}

/// To about seven digits, by Taylor's series around the nearest power of two.
#[inline(always)]
fn exp(power: f32) -> f32 {
    const SHIFT: f32 = (3u32 << 22) as f32;
    const LN_2_PARTS: [f32; 2] = [0.693_359_4, -2.121_944_4e-4];
    let power = power.clamp(-60.0, 60.0);
    let shifted = power * std::f32::consts::LOG2_E + SHIFT;
    let rest = power - (shifted - SHIFT) * LN_2_PARTS[0] - (shifted - SHIFT) * LN_2_PARTS[1];
    let terms = [720.0f32, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0].map(f32::recip);
    let series = terms.iter().fold(0.0, |sum, term| sum * rest + term);
    series * f32::from_bits(shifted.to_bits().wrapping_add(127) << 23)
}

/// Writes each output's `pairs` at its `margins`, and returns the rows' summed loss.
pub fn differentiate(
    loss: Loss,
    precision: Precision,
    outputs: &mut [(&[f32], &mut [Pair])],
    targets: &[f32],
    weights: &[f32],
) -> f64 {
    pulp::Arch::new().dispatch(
        #[inline(always)]
        || match (loss, outputs) {
            (Loss::Squared, [(margins, pairs)]) => {
                let residuals =
                    Vec::from_iter(margins.iter().zip(targets).map(|(margin, target)| margin - target));
                let bound = precision.residual;
                precision.fill(pairs, weights, residuals.iter().map(|it| [it.clamp(-bound, bound), 1.0]));
                residuals.chunks(8).map(|some| f64::from(some.iter().map(|it| it * it).sum::<f32>())).sum()
            }
            (Loss::Logistic, [(margins, pairs)]) => {
                // The odds against the class that occurred, so that a probability near 1 loses no digits.
                let mut odds = vec![0.0; targets.len()];
                for ((odds, margin), target) in odds.iter_mut().zip(*margins).zip(targets) {
                    *odds = exp(margin * (1.0 - 2.0 * target));
                }
                let rows = odds.iter().zip(targets).map(|(odds, target)| {
                    let hit = 1.0 / (1.0 + odds);
                    [(1.0 - 2.0 * target) * (odds * hit), odds * hit * hit]
                });
                precision.fill(pairs, weights, rows);
                log_product(&odds, |odds| 1.0 + odds)
            }
            (_, outputs) => softmax(precision, outputs, targets, weights),
        },
    )
}

#[inline(always)]
fn softmax(
    precision: Precision,
    outputs: &mut [(&[f32], &mut [Pair])],
    targets: &[f32],
    weights: &[f32],
) -> f64 {
    let (mut highest, mut totals) = (vec![f32::MIN; targets.len()], vec![0.0; targets.len()]);
    for (margins, _) in outputs.iter() {
        highest.iter_mut().zip(*margins).for_each(|(highest, margin)| *highest = highest.max(*margin));
    }
    for (margins, _) in outputs.iter() {
        let terms = margins.iter().zip(&highest).map(|(margin, highest)| exp(margin - highest));
        totals.iter_mut().zip(terms).for_each(|(total, term)| *total += term);
    }
    let (mut shares, mut hits) = (vec![0.0; targets.len()], vec![1.0; targets.len()]);
    for ((margins, pairs), class) in outputs.iter_mut().zip((0u16..).map(f32::from)) {
        for (share, ((margin, highest), total)) in
            shares.iter_mut().zip(margins.iter().zip(&highest).zip(&totals))
        {
            *share = exp(margin - highest) / total;
        }
        let rows = || shares.iter().zip(targets).map(|(&share, &target)| (share, target == class));
        hits.iter_mut()
            .zip(rows())
            .for_each(|(hit, (share, is_own))| *hit = if is_own { share } else { *hit });
        // XGBoost doubles this Hessian too.
        precision.fill(
            pairs,
            weights,
            rows().map(|(share, is_own)| [share - f32::from(is_own), 2.0 * share * (1.0 - share)]),
        );
    }
    -log_product(&hits, |hit| hit)
}

/// One logarithm serves eight factors.
#[inline(always)]
fn log_product(values: &[f32], factor: impl Fn(f32) -> f32) -> f64 {
    values.chunks(8).map(|some| libm::log(some.iter().map(|&it| f64::from(factor(it))).product())).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_exponential_has_six_digits() {
        for power in (-6000..=6000).map(|step| step as f32 / 100.0) {
            assert!((f64::from(exp(power)) / f64::from(power).exp() - 1.0).abs() < 5e-7, "{power}");
        }
    }

    #[test]
    fn the_most_rows_at_the_largest_weight_and_residual_do_not_wrap() {
        for rows in [1, 255, 256, 65_536, MAX_ROWS as u32] {
            let reach = Reach { rows, weight: power_above(8.0) as u8, label: power_above(3.0) as u8 };
            let (precision, mut pairs) = (reach.precision(Loss::Squared), [[0; 2]]);
            differentiate(Loss::Squared, precision, &mut [(&[1e9], &mut pairs)], &[0.0], &[8.0]);
            let (sum, count) = (pairs[0].map(|word| word.checked_mul(rows.into()).unwrap()), f64::from(rows));
            assert_eq!(precision.rows(sum), i64::from(rows));
            assert_eq!([precision.gradient(sum), precision.hessian(sum)], [128.0 * count, 8.0 * count]);
        }
    }
}
