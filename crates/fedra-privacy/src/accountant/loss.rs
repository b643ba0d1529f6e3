//! The privacy loss of one step, and a distribution on a grid that dominates it.
//!
//! In standard deviations, the output is N(0, 1) without the unit. With it, the output is N(1/z, 1) at the
//! sampling rate q, and otherwise unchanged. If w is the ratio of those two normal densities at the output,
//! the loss is ln(1 − q + qw) for removing the unit, and the negative of that for adding it.

use super::numeric::{log_sum_exp, normal_quantile, normal_tail, normal_tail_error};

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Remove,
    Add,
}

#[derive(Clone, Copy)]
pub struct Step {
    pub rate: f64,
    pub noise: f64,
    pub direction: Direction,
}

/// Losses, each with the logarithm of its probability.
pub struct Atoms(pub Vec<(f64, f64)>);

/// A distribution over consecutive multiples of a spacing, and infinity.
pub struct Discretised {
    /// The multiple at which the first atom lies.
    pub first: i64,
    pub atoms: Atoms,
    pub infinite: f64,
}

impl Step {
    /// A rough picture of the loss, without tails of probability `negligible`, from which to plan the grid.
    pub fn sketch(self, negligible: f64) -> Atoms {
        const POINTS: u32 = 256;
        let parts: &[(f64, f64)] = match self.direction {
            Direction::Remove => &[(1.0 - self.rate, 0.0), (self.rate, 1.0 / self.noise)],
            Direction::Add => &[(1.0, 0.0)],
        };
        let mut atoms = Vec::new();
        for &(weight, mean) in parts {
            let reach = normal_quantile((negligible / weight).min(0.01));
            let offsets =
                (0..=POINTS).map(|point| reach * (2.0 * f64::from(point) / f64::from(POINTS) - 1.0));
            let scale = weight.ln() - log_sum_exp(offsets.clone().map(|x| -x * x / 2.0));
            atoms.extend(offsets.map(|x| (self.loss_at(mean + x), scale - x * x / 2.0)));
        }
        Atoms(atoms)
    }

    /// "Connect the dots" (Doroshenko et al. 2022): the probability between two grid points goes to both, in
    /// the shares that preserve it under either data set. Losses below `low` move up to the grid, and those
    /// above `high` become infinite.
    pub fn discretise(self, low: f64, high: f64, spacing: f64) -> Discretised {
        // The spare point keeps rounding from sending an atom at the very top to infinity.
        let (first, last) = ((low / spacing).floor() as i64, (high / spacing).ceil() as i64 + 1);
        let chord = -(-spacing).exp_m1();
        let mut atoms = Vec::with_capacity((last - first + 1) as usize);
        let mut below = self.edge(first as f64 * spacing);
        let mut carried = self.probability(&self.edge(f64::NEG_INFINITY), &below);
        for index in first + 1..=last {
            let above = self.edge(index as f64 * spacing);
            let probability = self.probability(&below, &above);
            let raised = (self.surplus(&below, &above) / chord).min(probability).max(0.0);
            atoms.push((below.loss, (carried + (probability - raised)).ln()));
            (below, carried) = (above, raised);
        }
        atoms.push((below.loss, carried.ln()));
        let infinite = self.probability(&below, &self.edge(f64::INFINITY));
        Discretised { first, atoms: Atoms(atoms), infinite }
    }

    fn loss_at(self, output: f64) -> f64 {
        let log_ratio = (output - 0.5 / self.noise) / self.noise;
        self.oriented(match log_ratio {
            ..500.0 => (self.rate * log_ratio.exp_m1()).ln_1p(),
            _ => log_ratio + self.rate.ln(),
        })
    }

    fn oriented(self, loss: f64) -> f64 {
        if self.direction == Direction::Remove { loss } else { -loss }
    }

    /// Inverts [`Self::loss_at`], by whichever form does not cancel or overflow.
    fn edge(self, loss: f64) -> Edge {
        let removal = self.oriented(loss);
        let (ratio, log_ratio) = if removal < -0.5 {
            let ratio = (removal.exp() - (1.0 - self.rate)) / self.rate;
            (ratio, ratio.max(0.0).ln())
        } else if removal < 500.0 {
            let gain = removal.exp_m1() / self.rate;
            (1.0 + gain, gain.max(-1.0).ln_1p())
        } else {
            // Understating the ratio only raises more probability. No loss of adding a unit comes here.
            (500f64.exp() / self.rate, removal - self.rate.ln())
        };
        let [absent, sampled] = [0.5, -0.5].map(|side| Cut::at(self.noise * log_ratio + side / self.noise));
        Edge { loss, ratio, absent, sampled }
    }

    fn probability(self, below: &Edge, above: &Edge) -> f64 {
        let absent = below.absent.between(above.absent);
        match self.direction {
            Direction::Remove => {
                (1.0 - self.rate) * absent + self.rate * below.sampled.between(above.sampled)
            }
            Direction::Add => absent,
        }
    }

    /// An upper bound on the integral of 1 − e^(`below` − loss) between the edges.
    fn surplus(self, below: &Edge, above: &Edge) -> f64 {
        let difference =
            below.sampled.between(above.sampled) - below.ratio * below.absent.between(above.absent);
        let rounding =
            below.sampled.rounding(above.sampled) + below.ratio.abs() * below.absent.rounding(above.absent);
        match self.direction {
            Direction::Remove => self.rate * (difference + rounding),
            Direction::Add => self.rate * (rounding - difference) * below.loss.exp(),
        }
    }
}

/// The output at which the loss crosses a grid point, as each of the two normal distributions sees it.
struct Edge {
    loss: f64,
    /// The w that gives this loss, which is negative if no output does.
    ratio: f64,
    absent: Cut,
    sampled: Cut,
}

/// A point of the standard normal distribution with its smaller tail, which alone keeps its precision.
#[derive(Clone, Copy)]
struct Cut {
    x: f64,
    tail: f64,
}

impl Cut {
    fn at(x: f64) -> Cut {
        Cut { x, tail: normal_tail(x.abs()) }
    }

    fn between(self, other: Cut) -> f64 {
        if self.straddles(other) { 1.0 - self.tail - other.tail } else { (self.tail - other.tail).abs() }
    }

    /// A bound on the error of [`Self::between`], underflow included.
    fn rounding(self, other: Cut) -> f64 {
        let floor = if self.straddles(other) { 4.0 * f64::EPSILON } else { f64::MIN_POSITIVE };
        floor + self.tail * normal_tail_error(self.x) + other.tail * normal_tail_error(other.x)
    }

    fn straddles(self, other: Cut) -> bool {
        (self.x < 0.0) != (other.x < 0.0)
    }
}

impl Atoms {
    /// ln E[e^(`tilt` · loss)].
    pub fn cumulant(&self, tilt: f64) -> f64 {
        log_sum_exp(self.0.iter().map(|&(loss, log_mass)| log_mass + tilt * loss))
    }

    pub fn range(&self) -> (f64, f64) {
        let losses = self.0.iter().map(|&(loss, _)| loss);
        (losses.clone().fold(f64::INFINITY, f64::min), losses.fold(f64::NEG_INFINITY, f64::max))
    }

    pub fn deviation(&self) -> f64 {
        let masses = self.0.iter().map(|&(loss, log_mass)| (loss, log_mass.exp()));
        let mean: f64 = masses.clone().map(|(loss, mass)| loss * mass).sum();
        masses.map(|(loss, mass)| (loss - mean).powi(2) * mass).sum::<f64>().sqrt()
    }
}
