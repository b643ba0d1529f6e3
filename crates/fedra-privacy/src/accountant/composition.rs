//! The privacy loss of many steps, by raising one step's Fourier transform to a power.
//!
//! A transform's rounding is relative to the largest probability, and would bury a small δ. So the
//! distribution is first tilted by e^(θ · loss), which commutes with convolution and lifts the tail that
//! decides ε. What rounding remains is bounded and added to every probability.
//!
//! The transform is circular, over a window of the total loss. What wraps around only adds probability,
//! what lies below the window cannot affect an ε inside it, and what lies above is charged to δ.

use realfft::RealFftPlanner;
use realfft::num_complex::Complex64;

use super::loss::{Atoms, Discretised, Step};
use super::numeric::argmin;

/// The share of δ that each cut tail may take.
const TAIL_SHARE: f64 = 1e-5;
/// The grid adds about spacing²/6 to a step's variance, so this overstates ε by under 0.1%.
const POINTS_PER_DEVIATION: f64 = 16.0;
/// Across the total loss. With few steps, ε depends on detail that is finer than the deviation.
const MIN_POINTS: f64 = 4096.0;
/// The grid adds about spacing²/12 to a step's mean, however wide the distribution is.
const MAX_SPACING: f64 = 0.01;
/// The grid is coarsened until the window has about this many points, which bounds time and memory.
const PLANNED_POINTS: f64 = (1 << 20) as f64;
/// The tilt as a share of the one in Chernoff's bound, which lifts rare large losses so far that they
/// would need a much wider window.
const TILT_SHARE: f64 = 0.7;
/// The share for a second try, when rounding took more than [`ROUNDING_SHARE`] of δ.
const STEEP_TILT_SHARE: f64 = 0.97;
const ROUNDING_SHARE: f64 = 0.01;

/// An upper bound on ε in the step's direction, unless floating point cannot carry one.
pub fn epsilon(step: Step, steps: u64, delta: f64) -> Option<f64> {
    let gentle = bound(step, steps, delta, TILT_SHARE)?;
    if gentle.rounding <= ROUNDING_SHARE * delta {
        return Some(gentle.epsilon);
    }
    let steep = bound(step, steps, delta, STEEP_TILT_SHARE);
    Some(steep.map_or(gentle.epsilon, |steep| steep.epsilon.min(gentle.epsilon)))
}

struct Bound {
    epsilon: f64,
    /// About how much of δ went to the transforms' rounding.
    rounding: f64,
}

fn bound(step: Step, steps: u64, delta: f64, tilt_share: f64) -> Option<Bound> {
    let count = steps as f64;
    let negligible = delta * TAIL_SHARE;
    let sketch = step.sketch(negligible / count);
    let (low, high) = sketch.range();
    let magnitude = low.abs().max(high.abs());

    let detail = (high - low) * count.sqrt() / MIN_POINTS;
    let wanted = (sketch.deviation() / POINTS_PER_DEVIATION).min(detail).min(MAX_SPACING);
    // The floor is for a loss that is nearly constant.
    let finest = wanted.max(magnitude.max(step.rate * 1e-3 / step.noise.max(1.0)) / PLANNED_POINTS);
    let plan = Plan::new(&sketch, count, delta, tilt_share, 1.0 / finest);
    let (bottom, top) = plan.window(&sketch);
    let spacing = finest.max((top - bottom) / PLANNED_POINTS);

    let single = step.discretise(low, high, spacing);
    let (bottom, top) = plan.window(&single.atoms);
    let points = (top - bottom) / spacing;
    if !(0.0..4.0 * PLANNED_POINTS).contains(&points) {
        return None;
    }
    let first = (bottom / spacing).floor() as i64;
    let total = Total::compose(&single, steps, plan.tilt, first, fast_length(points as usize + 3))?;

    // Each step's probabilities and losses are themselves rounded, and composition compounds that.
    let allowed = (delta - negligible - count * single.infinite) * (1.0 - 1e-8 - count * 1e-13);
    let drift = count * (magnitude + spacing) * 64.0 * f64::EPSILON;
    let epsilon = (allowed > 0.0).then(|| (total.epsilon(spacing, allowed) + drift).max(0.0))?;
    let weight = (total.log_scale - plan.tilt * epsilon).exp() / (plan.tilt * (plan.tilt + 1.0) * spacing);
    Some(Bound { epsilon, rounding: total.padding * weight })
}

/// The tilt, and the exponents of Chernoff's bounds on the total loss. Any positive ones give a valid ε.
struct Plan {
    count: f64,
    /// −ln of the probability that may lie beyond each end of the window.
    rarity: f64,
    tilt: f64,
    downward: f64,
    upward: f64,
    beyond_tilt: f64,
}

impl Plan {
    fn new(sketch: &Atoms, count: f64, delta: f64, tilt_share: f64, limit: f64) -> Plan {
        let rarity = -(delta * TAIL_SHARE).ln();
        let best = |sign: f64, rarity: f64| {
            argmin(limit, |exponent| (count * sketch.cumulant(sign * exponent) + rarity) / exponent)
        };
        let (downward, upward) = (best(-1.0, rarity), best(1.0, rarity));
        let tilt = tilt_share * best(1.0, -delta.ln());
        let plan = Plan { count, rarity, tilt, downward, upward, beyond_tilt: 0.0 };
        let bottom = plan.bottom(sketch);
        Plan { beyond_tilt: argmin(limit, |beyond| plan.unaliased_width(sketch, bottom, beyond)), ..plan }
    }

    /// The total loss exceeds the upper end with probability at most e^−`rarity`.
    fn window(&self, atoms: &Atoms) -> (f64, f64) {
        let bottom = self.bottom(atoms);
        let top = (self.count * atoms.cumulant(self.upward) + self.rarity) / self.upward;
        (bottom, top.max(bottom + self.unaliased_width(atoms, bottom, self.beyond_tilt)))
    }

    fn bottom(&self, atoms: &Atoms) -> f64 {
        -(self.count * atoms.cumulant(-self.downward) + self.rarity) / self.downward
    }

    /// Undoing the tilt magnifies whatever wrapped around from above. At this width that is negligible too.
    fn unaliased_width(&self, atoms: &Atoms, bottom: f64, beyond_tilt: f64) -> f64 {
        let exponent = self.tilt + beyond_tilt;
        (self.count * atoms.cumulant(exponent) - exponent * bottom.max(0.0) + self.rarity) / beyond_tilt
    }
}

/// Upper bounds on the tilted probabilities of the total loss, from the grid point `first` on.
struct Total {
    first: i64,
    masses: Vec<f64>,
    /// What was added to each for rounding.
    padding: f64,
    tilt: f64,
    log_scale: f64,
}

impl Total {
    fn compose(single: &Discretised, steps: u64, tilt: f64, first: i64, length: usize) -> Option<Total> {
        let count = steps as f64;
        let cumulant = single.atoms.cumulant(tilt);
        let mut masses = vec![0.0; length];
        for (&(loss, log_mass), slot) in single.atoms.0.iter().zip((0..length).cycle()) {
            masses[slot] += (log_mass + tilt * loss - cumulant).exp();
        }
        let mut planner = RealFftPlanner::new();
        let mut spectrum = vec![Complex64::ZERO; length / 2 + 1];
        planner.plan_fft_forward(length).process(&mut masses, &mut spectrum).ok()?;

        // Each level of a transform adds a few roundings of its input's 1-norm, here 1, to each output.
        let rounding = 4.0 * f64::EPSILON * ((length as f64).log2() + 2.0);
        const VANISHING: f64 = 1e-40;
        let vanishing_size = VANISHING.powf(1.0 / count);
        let mut spectrum_error = 0.0;
        for coefficient in &mut spectrum {
            let size = coefficient.norm_sqr().sqrt() + rounding;
            if size < vanishing_size {
                *coefficient = Complex64::ZERO;
                spectrum_error += VANISHING;
            } else {
                *coefficient = coefficient.powu(steps as u32);
                // The power multiplies the forward error by the count, and the inverse adds its own.
                spectrum_error += (count + 1.0) * rounding * size.powf(count - 1.0);
            }
        }
        planner.plan_fft_inverse(length).process(&mut spectrum, &mut masses).ok()?;

        let padding = 2.0 * spectrum_error / length as f64;
        masses.iter_mut().for_each(|mass| *mass = *mass / length as f64 + padding);
        masses.rotate_left((first - single.first * steps as i64).rem_euclid(length as i64) as usize);
        // Anything else would mean that the bound on rounding had failed.
        let sound = masses.iter().all(|&mass| mass > 0.0 && mass.is_finite());
        sound.then_some(Total { first, masses, padding, tilt, log_scale: count * cumulant })
    }

    /// Lowers ε through the grid until δ(ε) = Σ probability · (1 − e^(ε − loss))₊ reaches `allowed`.
    fn epsilon(&self, spacing: f64, allowed: f64) -> f64 {
        let (decay, chord) = ((-spacing).exp(), -(-spacing).exp_m1());
        let (mut delta, mut slope) = (0.0, 0.0);
        for (index, mass) in self.masses.iter().enumerate().rev() {
            let loss = (self.first + index as i64) as f64 * spacing;
            slope += mass * (self.log_scale - self.tilt * loss).exp();
            if index == 0 || loss <= 0.0 {
                return loss;
            }
            if delta + slope * chord >= allowed {
                return loss + (-(allowed - delta) / slope).ln_1p().max(-spacing);
            }
            delta += slope * chord;
            slope *= decay;
        }
        unreachable!("the window has points")
    }
}

/// An even length of at least `points` that has only small factors.
fn fast_length(points: usize) -> usize {
    let lengths = [1, 3, 9].map(|odd| odd * points.div_ceil(odd).next_power_of_two().max(2));
    lengths[0].min(lengths[1]).min(lengths[2])
}
