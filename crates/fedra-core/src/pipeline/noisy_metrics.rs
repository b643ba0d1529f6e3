//! Held-out metrics inside a record-level guarantee: one noisy sum, to which each held-out person adds a vector of norm 1.
//!
//! Nobody is both trained on and held out, so this sum can take the job's whole ε again.

use fedra_privacy::SecretRng;
use fedra_privacy::accountant::Accountant;
use fedra_privacy::clipping::FineGrid;

use crate::plan::{Account, Plan, Schedule};
use crate::sum::Shapes;
use crate::update::{Shape, Totals, Update, Values};

/// The sites that added noise, and those of them that added none of their people.
const SITES: &str = "noisy-sites";

#[derive(Clone, Copy)]
pub struct NoisyMetrics {
    pub account: Account,
    is_shared: bool,
}

impl NoisyMetrics {
    pub const LANE: &str = "test/noisy";

    /// `None` unless the plan has them.
    pub fn of(plan: &Plan) -> Option<NoisyMetrics> {
        let privacy = plan.privacy.as_ref().filter(|privacy| privacy.has_noisy_metrics)?;
        let noise_multiplier =
            Accountant::new(1.0, 1, privacy.delta).ok()?.calibrate(privacy.epsilon?).ok()?;
        let schedule = Schedule { sampling_rate: 1.0, steps: 1, ..Schedule::default() };
        Some(NoisyMetrics {
            account: Account { schedule, noise_multiplier, max_releases: 1 },
            is_shared: plan.shares_noise(),
        })
    }

    pub fn shapes(len: usize) -> Shapes {
        Shapes::default().with(Self::LANE, Shape::Integers(len)).with(SITES, Shape::Counts(2))
    }

    /// The learner's half: the sum of one vector of `len` values for each person, before the noise.
    pub fn sum(self, len: usize, people: impl Iterator<Item = Vec<f32>>) -> Update {
        let mut sum = vec![0; len];
        people.for_each(|own| self.grid(1).add(&own, 1.0, &mut sum));
        Update::new(0).with(Self::LANE, Values::Integers(sum))
    }

    /// Adds the noise of one among so many `sites`. Unless the sum `is_paid` for, only that noise leaves: the others
    /// may be relying on it.
    pub fn protect(self, mut update: Update, is_paid: bool, sites: u32, rng: &mut SecretRng) -> Update {
        let mut sum =
            if let Some(Values::Integers(sum)) = update.take(Self::LANE) { sum } else { Vec::new() };
        if !is_paid {
            sum.fill(0);
        }
        self.grid(sites).add_noise(&mut sum, rng);
        Update::new(0)
            .with(Self::LANE, Values::Integers(sum))
            .with(SITES, Values::Counts(vec![1, u64::from(!is_paid)]))
    }

    /// The coordinator's half: the sums in people, and the variance of the noise on each.
    pub fn read(self, totals: &Totals) -> (Vec<f64>, f64) {
        let sites = totals.counts(SITES).first().map_or(0.0, |&sites| sites as f64);
        let noises = if self.is_shared { sites / (sites - 1.0).max(1.0) } else { sites };
        let sums = totals.integers(Self::LANE).iter().map(|&steps| self.grid(1).value(steps, 1.0));
        (sums.collect(), noises * self.account.noise_multiplier.powi(2))
    }

    /// The sites that added only noise to `totals`.
    pub fn withheld(totals: &Totals) -> u64 {
        totals.counts(SITES).get(1).copied().unwrap_or(0)
    }

    fn grid(self, sites: u32) -> FineGrid {
        FineGrid::new(self.account.noise_multiplier).shared_by(if self.is_shared {
            sites.saturating_sub(1)
        } else {
            1
        })
    }
}
