//! The tails and quantiles that tests and intervals need.

use statrs::function::{beta, gamma};

/// The normal distribution's 97.5th percentile.
pub const Z: f64 = 1.959_963_984_540_054;

/// What an estimate over its standard error follows.
#[derive(Clone, Copy)]
pub enum Wald {
    Normal,
    /// With so many degrees of freedom, at least one.
    Student(f64),
}

impl Wald {
    /// Two-sided.
    pub fn p_value(self, statistic: f64) -> f64 {
        let Wald::Student(df) = self else { return libm::erfc(statistic.abs() / std::f64::consts::SQRT_2) };
        beta::checked_beta_reg(df / 2.0, 0.5, df / (df + statistic * statistic)).unwrap_or(f64::NAN)
    }

    /// The 97.5th percentile.
    pub fn critical(self) -> f64 {
        if matches!(self, Wald::Normal) {
            return Z;
        }
        // It is 12.7 at one degree of freedom, and falls from there.
        let (mut low, mut high) = (1.9, 13.0);
        for _ in 0..56 {
            let middle = (low + high) / 2.0;
            *if self.p_value(middle) > 0.05 { &mut low } else { &mut high } = middle;
        }
        high
    }
}

/// The upper tail of the χ² distribution.
pub fn chi_squared_p_value(statistic: f64, df: usize) -> f64 {
    gamma::checked_gamma_ur(df as f64 / 2.0, statistic / 2.0).unwrap_or(1.0)
}
