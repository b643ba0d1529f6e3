//! How wide a grid must be. Under secure aggregation all clients share one, so each sends the range
//! that it needed through the secure sum, and the coordinator sets the next round's from the totals.

use crate::numbers::Real;
use crate::plan::Compression;
use crate::update::{Shape, Totals, Update, Values};

/// The second and fourth powers of the range that a client needed.
pub const NEEDS: (&str, Shape) = ("range", Shape::Reals(2));
/// The number of values that lay outside the range.
pub const SATURATED: (&str, Shape) = ("saturated", Shape::Counts(1));

/// Fourth powers of these stay within what a figure holds.
const SMALLEST: f64 = 1.0 / (1u64 << 45) as f64;
const LARGEST: f64 = (1u64 << 49) as f64;
/// Without compression there are bits to spare, so the range leaves room for this much growth.
const HEADROOM: f64 = 16.0;
/// A range narrows by at most this factor in a round, since the next cohort may need more again.
const MAX_NARROWING: f64 = 4.0;

/// The range that suits `values`. One that is `shared` must also suit the next round's.
pub fn needed(values: &[f32], compression: &Compression, is_shared: bool) -> f64 {
    let peak = f32::peak(values);
    let Some(bits) = compression.bits else { return peak };
    let spare_bits =
        |from: u8| if is_shared { 2f64.powf(f64::from(bits.saturating_sub(from)) / 3.0) } else { 1.0 };
    if !compression.rotate || !(is_shared || compression.error_feedback) {
        return peak * spare_bits(7);
    }
    // Rotated values are close to normal, and with few levels it pays to clip the tails.
    let deviations = match (bits, compression.error_feedback) {
        (..=4, true) => [0.8, 1.5, 2.05, 2.5][usize::from(bits) - 1],
        (..=4, false) => [2.0, 2.5, 3.0, 3.5][usize::from(bits) - 1],
        _ => 3.5 * spare_bits(4),
    };
    let mean_square = values.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>() / values.len() as f64;
    deviations * mean_square.sqrt()
}

pub fn report(update: Update, needed: f64) -> Update {
    let square = needed.min(LARGEST).powi(2);
    update.with(NEEDS.0, Values::Reals(vec![square, square * square]))
}

/// The shared range after a sum with these `totals`. It stays unknown while every delta is zero.
pub fn adapt(range: Option<f64>, totals: &Totals, compression: &Compression) -> Option<f64> {
    let &[squares, fourths] = totals.reals(NEEDS.0) else { return range };
    if squares <= 0.0 {
        return range;
    }
    let fitting = match compression.bits {
        // At least the largest need.
        None => HEADROOM * fourths.abs().powf(0.25),
        // A mean that leans to the clients who weigh most in the sum.
        Some(_) => (fourths.abs() / squares).sqrt(),
    };
    Some(fitting.max(range.unwrap_or(0.0) / MAX_NARROWING).max(SMALLEST))
}

/// The share of values that a grid of these settings is expected to clip at most.
pub fn tolerated_saturation(compression: &Compression) -> f64 {
    match compression.bits {
        Some(_) if compression.error_feedback => 0.6,
        Some(..=4) if compression.rotate => 0.1,
        Some(_) => 0.001,
        None => 0.0,
    }
}
