//! The discrete Gaussian and Laplace distributions, sampled exactly (Canonne, Kamath and Steinke 2020).
//!
//! Floating-point noise betrays its input through the values that it can and cannot take, so every decision
//! here compares integers with random bits. The time taken depends on the values drawn.

use rand::Rng;

use crate::SecretRng;

/// The variance is a multiple of 2^−`PRECISION` times the squared scale.
const PRECISION: u32 = 40;
const MIN_SIGMA: f64 = 0.5;
const MAX_SIGMA: f64 = (1u64 << PRECISION) as f64;
/// Random bits are compared with a fraction this many at a time, so one comparison nearly always decides.
const DIGIT_BITS: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("the noise's standard deviation must be from {MIN_SIGMA} to 2^{PRECISION} steps, not {0:?}")]
pub struct SigmaOutOfRange(pub f64);

/// The distribution that gives each integer x a probability proportional to exp(−x²/2σ²).
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DiscreteGaussian {
    /// Proposals are Laplace with a scale t of 2^`scale_bits`. Any t is exact, and a power of two near σ
    /// needs no division.
    scale_bits: u32,
    /// (σ/t)², in fixed point.
    variance: u64,
}

impl DiscreteGaussian {
    /// σ² is rounded up, by less than one part in 2³⁸, so there is never less noise than was asked for.
    pub fn new(sigma: f64) -> Result<DiscreteGaussian, SigmaOutOfRange> {
        if !(MIN_SIGMA..=MAX_SIGMA).contains(&sigma) {
            return Err(SigmaOutOfRange(sigma));
        }
        let scale_bits = ((sigma * std::f64::consts::SQRT_2) as u64).max(1).ilog2();
        // σ/t is at least a half, so this holds every bit of it.
        let ratio = (sigma * (1u64 << (f64::MANTISSA_DIGITS - scale_bits)) as f64) as u128;
        let variance = (ratio * ratio).div_ceil(1 << (2 * f64::MANTISSA_DIGITS - PRECISION)) as u64;
        Ok(DiscreteGaussian { scale_bits, variance })
    }

    /// One sample. For many, [`fill`](Self::fill) wastes fewer random bits.
    pub fn sample(&self, rng: &mut SecretRng) -> i64 {
        self.draw(&mut Coins::new(rng))
    }

    /// Overwrites each value with an independent sample.
    pub fn fill(&self, values: &mut [i64], rng: &mut SecretRng) {
        values.fill(0);
        self.add_to(values, rng);
    }

    /// Adds an independent sample to each value. The sum wraps, as a secure sum does.
    pub fn add_to(&self, values: &mut [i64], rng: &mut SecretRng) {
        let mut coins = Coins::new(rng);
        for value in values {
            *value = value.wrapping_add(self.draw(&mut coins));
        }
    }

    /// Keeps a Laplace proposal y with probability exp(−(|y| − σ²/t)²/2σ²).
    #[inline(always)]
    fn draw(&self, coins: &mut Coins) -> i64 {
        let denominator = u128::from(self.variance) << (PRECISION + 1);
        loop {
            let magnitude = coins.geometric(self.scale_bits);
            let negative = coins.bits(1) == 1;
            // Zero would otherwise be proposed under both signs.
            if magnitude == 0 && negative {
                continue;
            }
            // Overflowing would take a proposal of 2²³ scales, which has probability e^−8388608.
            let distance = u128::from((magnitude << (PRECISION - self.scale_bits)).abs_diff(self.variance));
            if coins.exp_minus(distance * distance, denominator) {
                return if negative { -(magnitude as i64) } else { magnitude as i64 };
            }
        }
    }
}

/// The distribution that gives each integer x a probability proportional to exp(−ε|x|). Added to a count, it is
/// differentially private at that ε, with no δ.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DiscreteLaplace {
    /// ε is 2^(`steepness_bits` − `scale_bits`).
    scale_bits: u32,
    /// For an ε above 1. Dividing a geometric variable, and rounding down, gives a steeper one.
    steepness_bits: u32,
}

impl DiscreteLaplace {
    /// The one whose ε is the power of two nearest to `epsilon`, and at most 1.
    pub fn near(epsilon: f64) -> DiscreteLaplace {
        let power = epsilon.log2().round();
        DiscreteLaplace { scale_bits: (-power as u32).min(PRECISION), steepness_bits: (power as u32).min(6) }
    }

    pub fn epsilon(&self) -> f64 {
        f64::from(1 << self.steepness_bits) / (1u64 << self.scale_bits) as f64
    }

    pub fn sample(&self, rng: &mut SecretRng) -> i64 {
        let mut coins = Coins::new(rng);
        // The difference of two geometric variables has exactly this distribution.
        let mut geometric = || (coins.geometric(self.scale_bits) >> self.steepness_bits) as i64;
        geometric() - geometric()
    }
}

/// Random events of exactly known probability.
struct Coins<'a> {
    rng: &'a mut SecretRng,
    buffer: u64,
    buffered: u32,
}

impl Coins<'_> {
    fn new(rng: &mut SecretRng) -> Coins<'_> {
        Coins { rng, buffer: 0, buffered: 0 }
    }

    /// A whole number x with probability proportional to exp(−x/2^`scale_bits`).
    #[inline(always)]
    fn geometric(&mut self, scale_bits: u32) -> u64 {
        let scale = 1 << scale_bits;
        let mut value = self.bits(scale_bits);
        while !self.exp_minus_fraction(value.into(), scale.into()) {
            value = self.bits(scale_bits);
        }
        while self.exp_minus_one() {
            value += scale;
        }
        value
    }

    /// True with probability exp(−`numerator`/`denominator`).
    #[inline(always)]
    fn exp_minus(&mut self, mut numerator: u128, denominator: u128) -> bool {
        while numerator > denominator {
            if !self.exp_minus_one() {
                return false;
            }
            numerator -= denominator;
        }
        self.exp_minus_fraction(numerator, denominator)
    }

    /// For γ ≤ 1: among trials of probability γ/1, γ/2, γ/3…, the first to fail is odd with probability e^−γ.
    #[inline(always)]
    fn exp_minus_fraction(&mut self, numerator: u128, denominator: u128) -> bool {
        let (mut odd, mut multiple) = (true, denominator);
        while self.chance(numerator, multiple) {
            (odd, multiple) = (!odd, multiple + denominator);
        }
        odd
    }

    /// The same trials for γ = 1, without the first, which is certain.
    #[inline(always)]
    fn exp_minus_one(&mut self) -> bool {
        let mut trial = 2u32;
        while self.chance(1, trial.into()) {
            trial += 1;
        }
        trial % 2 == 1
    }

    /// Whether a uniform number in [0, 1) is below the fraction, drawing only as many digits as decide it.
    #[inline(always)]
    fn chance(&mut self, mut numerator: u128, denominator: u128) -> bool {
        loop {
            let drawn = u128::from(self.bits(DIGIT_BITS)) * denominator;
            let rest = (numerator << DIGIT_BITS).wrapping_sub(drawn);
            // A negative rest has wrapped, so this one well-predicted branch covers both decided cases.
            if rest >= denominator {
                return (rest as i128) > 0;
            }
            numerator = rest;
        }
    }

    /// `count` must be below 64.
    #[inline(always)]
    fn bits(&mut self, count: u32) -> u64 {
        if self.buffered < count {
            (self.buffer, self.buffered) = (self.rng.next_u64(), u64::BITS);
        }
        let bits = self.buffer & ((1 << count) - 1);
        self.buffer >>= count;
        self.buffered -= count;
        bits
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_variance_is_exact_or_rounded_up() {
        let whole = DiscreteGaussian { scale_bits: 2, variance: 9 << (PRECISION - 4) };
        assert_eq!(DiscreteGaussian::new(3.0), Ok(whole));
        assert_eq!(DiscreteGaussian::new(3f64.next_down()), Ok(whole));
        assert_eq!(DiscreteGaussian::new(3f64.next_up()).unwrap().variance, whole.variance + 1);
    }
}
