//! Figures on a known scale, as two integers each. Masked, one takes 16 bytes where a figure of any magnitude takes 80.
//!
//! They reach 2⁴⁰ in steps of 2⁻⁶⁶, and add exactly for up to [`MAX_SITES`].

pub const MAX_SITES: usize = 1000;
/// Integers per figure.
pub const WORDS: usize = 2;

const REACH: f64 = (1u64 << 40) as f64;
const WORD: f64 = (1u64 << 53) as f64;

/// Whether it is a number, and within reach.
pub fn fits(figure: f64) -> bool {
    figure.abs() < REACH
}

/// The integers of a figure that [`fits`].
pub fn split(figure: f64) -> [i64; WORDS] {
    let scaled = figure * (WORD / REACH);
    [scaled as i64, (scaled.fract() * WORD) as i64]
}

/// The figures that these integers, or their sums, stand for.
pub fn join(words: &[i64]) -> Vec<f64> {
    let whole = |&[high, low]: &[i64; WORDS]| ((i128::from(high) << 53) + i128::from(low)) as f64;
    words.as_chunks().0.iter().map(|words| whole(words) * (REACH / WORD / WORD)).collect()
}
