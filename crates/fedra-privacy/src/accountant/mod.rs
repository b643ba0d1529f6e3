//! What a noisy sum, released many times, costs in privacy.
//!
//! At each step every unit takes part independently, and in secret, with a fixed probability. Its
//! contribution is clipped, and Gaussian noise is added to the sum. Neighbouring data sets differ by adding
//! or removing one unit. Every ε from here is an upper bound: each approximation errs upwards.

mod composition;
mod gaussian;
mod loss;
pub(crate) mod numeric;
mod renyi;

use loss::{Direction, Step};

/// Below this, the tails that must be weighed against δ come too near to the limits of floating point.
const MIN_DELTA: f64 = 1e-30;
/// Composition multiplies rounding errors by the number of steps.
const MAX_STEPS: u64 = 1_000_000_000;
const MIN_NOISE: f64 = 1e-3;
const MAX_NOISE: f64 = 1e7;
/// Lower rates are accounted as this one, which can only overstate ε and keeps their losses from underflowing.
const MIN_RATE: f64 = 1e-15;

/// Calibration picks among the numbers of five significant digits, which print exactly.
const RUNGS_PER_DECADE: u32 = 90_000;
const RUNGS: u32 = 10 * RUNGS_PER_DECADE;

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum AccountingError {
    #[error("the sampling rate must be above 0 and at most 1, not {0:?}")]
    SamplingRate(f64),
    #[error("the noise multiplier must be from {MIN_NOISE} to {MAX_NOISE}, not {0:?}")]
    NoiseMultiplier(f64),
    #[error("the number of steps must be from 1 to {MAX_STEPS}, not {0}")]
    Steps(u64),
    #[error("delta must be at least {MIN_DELTA:e} and below 1, not {0:?}")]
    Delta(f64),
    #[error("epsilon must be a finite number above 0, not {0:?}")]
    Epsilon(f64),
    #[error("no noise multiplier up to {MAX_NOISE} brings epsilon down to {0:?}")]
    Unreachable(f64),
}

/// Accounts for a number of steps of the Poisson-subsampled Gaussian mechanism, at one δ.
///
/// A noise multiplier is the noise's standard deviation over the clipping norm.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Accountant {
    sampling_rate: f64,
    steps: u64,
    delta: f64,
    is_renyi_only: bool,
}

impl Accountant {
    /// A `sampling_rate` of 1 claims nothing from sampling.
    pub fn new(sampling_rate: f64, steps: u64, delta: f64) -> Result<Accountant, AccountingError> {
        if !(sampling_rate > 0.0 && sampling_rate <= 1.0) {
            return Err(AccountingError::SamplingRate(sampling_rate));
        }
        if !(1..=MAX_STEPS).contains(&steps) {
            return Err(AccountingError::Steps(steps));
        }
        if !(MIN_DELTA..1.0).contains(&delta) {
            return Err(AccountingError::Delta(delta));
        }
        Ok(Accountant { sampling_rate: sampling_rate.max(MIN_RATE), steps, delta, is_renyi_only: false })
    }

    /// For noise that shares only the Gaussian's Rényi bound, as the discrete Gaussian on a coarse grid does.
    pub fn renyi_only(self) -> Accountant {
        Accountant { is_renyi_only: true, ..self }
    }

    /// The ε of all the steps together, from the distribution of their privacy loss.
    ///
    /// It never exceeds [`epsilon_rdp`](Self::epsilon_rdp), nor the ε without sampling.
    pub fn epsilon(&self, noise_multiplier: f64) -> Result<f64, AccountingError> {
        let Accountant { sampling_rate: rate, steps, delta, is_renyi_only } = *self;
        let renyi = self.epsilon_rdp(noise_multiplier)?;
        if is_renyi_only {
            return Ok(renyi);
        }
        let ceiling = renyi.min(gaussian::epsilon((steps as f64).sqrt() / noise_multiplier, delta));
        if rate == 1.0 {
            return Ok(ceiling);
        }
        let [removing, adding] = [Direction::Remove, Direction::Add].map(|direction| {
            let step = Step { rate, noise: noise_multiplier, direction };
            composition::epsilon(step, steps, delta).unwrap_or(ceiling)
        });
        Ok(removing.max(adding).min(ceiling))
    }

    /// A looser ε by an independent method, Rényi differential privacy.
    pub fn epsilon_rdp(&self, noise_multiplier: f64) -> Result<f64, AccountingError> {
        if !(MIN_NOISE..=MAX_NOISE).contains(&noise_multiplier) {
            return Err(AccountingError::NoiseMultiplier(noise_multiplier));
        }
        Ok(renyi::epsilon(self.sampling_rate, noise_multiplier, self.steps, self.delta))
    }

    /// The least noise multiplier, to five significant digits, whose [`epsilon`](Self::epsilon) is within
    /// `target`.
    pub fn calibrate(&self, target: f64) -> Result<f64, AccountingError> {
        if !(target > 0.0 && target.is_finite()) {
            return Err(AccountingError::Epsilon(target));
        }
        // Only a rung that was seen to meet the target is returned, so safety does not rest on monotonicity.
        let mut enough = None;
        let mut untried = 0..RUNGS + 1;
        while !untried.is_empty() {
            let rung = untried.start.midpoint(untried.end);
            let noise = noise_at(rung);
            if self.epsilon(noise)? <= target {
                enough = Some(noise);
                untried.end = rung;
            } else {
                untried.start = rung + 1;
            }
        }
        enough.ok_or(AccountingError::Unreachable(target))
    }
}

/// Climbs from [`MIN_NOISE`] at rung 0 to [`MAX_NOISE`] at rung [`RUNGS`].
fn noise_at(rung: u32) -> f64 {
    let digits = u64::from(10_000 + rung % RUNGS_PER_DECADE);
    (digits * 10u64.pow(rung / RUNGS_PER_DECADE)) as f64 / 1e7
}
