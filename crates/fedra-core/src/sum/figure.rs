//! Figures of any magnitude as integers that add exactly.
//!
//! A survey sums squares of timestamps and of micro-units alike, so no single fixed point serves.
//! A figure is split into limbs of 40 bits, spanning 2⁻²⁰⁰ to 2²⁰⁰. Limbs add without carrying
//! for up to 2²³ clients.

/// Figures must be smaller than this in magnitude.
pub const MAX_FIGURE: f64 = power_of_two(200);
/// Integers per figure.
pub const LIMBS: usize = 10;

const LIMB_BITS: i32 = 40;

const fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// The limbs of `figure`, most significant first.
pub fn split(figure: f64) -> [i64; LIMBS] {
    let mut rest = figure / MAX_FIGURE;
    std::array::from_fn(|_| {
        rest *= power_of_two(LIMB_BITS);
        let limb = rest as i64;
        rest -= limb as f64;
        limb
    })
}

/// The figure that these limbs, or sums of limbs, stand for.
pub fn join(limbs: &[i64]) -> f64 {
    limbs.iter().fold(0.0, |total, &limb| total * power_of_two(LIMB_BITS) + limb as f64) / MAX_FIGURE
}
