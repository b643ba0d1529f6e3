//! The sigmoid and tanh, without calls or branches, so that loops over them vectorise.

/// The sigmoid is flat beyond this, to an f32. Going on would only breed slow subnormal products.
const REACH: f32 = 20.0;

/// Within 2·10⁻⁷ of the true value. NaN stays NaN.
#[inline(always)]
pub fn sigmoid(value: f32) -> f32 {
    1.0 / (1.0 + exp(-value.clamp(-REACH, REACH)))
}

#[inline(always)]
pub fn tanh(value: f32) -> f32 {
    2.0 * sigmoid(2.0 * value) - 1.0
}

/// Splits eˣ into 2ⁿ, which is an exponent field, and eʳ with |r| ≤ ½ ln 2, which is a short series.
#[inline(always)]
fn exp(value: f32) -> f32 {
    // Adding this rounds to a whole number, and leaves that number's biased exponent in the lowest bits.
    const ROUNDER: f32 = (3 << 22) as f32 + 127.0;
    let shifted = value * std::f32::consts::LOG2_E + ROUNDER;
    let r = value - (shifted - ROUNDER) * std::f32::consts::LN_2;
    let tail = 1.0 / 6.0 + r * (1.0 / 24.0 + r * (1.0 / 120.0 + r * (1.0 / 720.0)));
    (1.0 + r * (1.0 + r * (0.5 + r * tail))) * f32::from_bits(shifted.to_bits() << 23)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_are_close_everywhere_and_keep_nan() {
        for value in (-30_000..30_000).map(|step| step as f32 / 1e3).chain([f32::MIN, f32::INFINITY]) {
            let exact = f64::from(value);
            assert!((f64::from(sigmoid(value)) - 1.0 / (1.0 + (-exact).exp())).abs() < 2e-7, "{value}");
            assert!((f64::from(tanh(value)) - exact.tanh()).abs() < 4e-7, "{value}");
        }
        assert!(sigmoid(f32::NAN).is_nan() && tanh(f32::NAN).is_nan());
    }
}
