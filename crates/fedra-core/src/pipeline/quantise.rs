//! Rounding to evenly spaced levels between −range and +range.

use rand::Rng;

/// Levels 0 to `top`, which stand for −`range` to +`range`.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    pub range: f64,
    pub top: u32,
}

impl Grid {
    /// The nearest level of each `factor × value`, and how many lay outside the range.
    pub fn nearest(self, values: &[f32], factor: f64) -> (Vec<u32>, u64) {
        self.round(values, factor, || 0.5)
    }

    /// The level below or above, at random, so that within the range the expected value is exact.
    pub fn stochastic(self, values: &[f32], factor: f64, rng: &mut impl Rng) -> (Vec<u32>, u64) {
        self.round(values, factor, || f64::from(rng.next_u32()) / (1u64 << 32) as f64)
    }

    #[inline(always)]
    fn round(self, values: &[f32], factor: f64, mut offset: impl FnMut() -> f64) -> (Vec<u32>, u64) {
        /// Adding this to a whole number leaves it in the low bits.
        const WHOLE: f64 = (1u64 << 52) as f64;
        let (top, mut levels) = (f64::from(self.top), vec![0; values.len()]);
        let (scale, limit) =
            (factor / self.step().max(f64::MIN_POSITIVE.sqrt()), (self.range / factor) as f32);
        pulp::Arch::new().dispatch(
            #[inline(always)]
            || {
                for (level, &value) in levels.iter_mut().zip(values) {
                    let exact = f64::from(value) * scale + top / 2.0;
                    *level = ((exact + offset()).floor().clamp(0.0, top) + WHOLE).to_bits() as u32;
                }
                let outside = values.iter().filter(|value| value.abs() > limit).count();
                (levels, outside as u64)
            },
        )
    }

    /// What a sum of the levels of `count` values stands for.
    pub fn total(self, levels: u32, count: usize) -> f64 {
        (f64::from(levels) - f64::from(self.top) / 2.0 * count as f64) * self.step()
    }

    fn step(self) -> f64 {
        2.0 * self.range / f64::from(self.top)
    }
}
