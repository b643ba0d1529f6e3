//! A job's differential privacy, and what its releases cost.

use std::collections::HashMap;
use std::sync::Arc;

use fedra_privacy::accountant::{Accountant, AccountingError};
use fedra_privacy::correlated::{self, Strategy};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default)]
pub struct Privacy {
    pub mechanism: Mechanism,

    pub epsilon: Option<f64>,
    /// The noise over the clipping norm. Without it, the budget is spread over the job's rounds.
    pub noise_multiplier: Option<f64>,

    pub delta: f64,
    /// The clipping norm; `None` follows the median norm of the deltas.
    pub clip: Option<f64>,
    /// The most rounds that any one client is asked to train in, which are then all that its ε counts.
    pub max_participations: Option<u32>,
    /// The least difference between the numbers of two rounds that one client trains in.
    pub min_separation: Option<u32>,
    /// How central noise is correlated across rounds, if it is.
    pub correlation: Option<Strategy>,
    /// Where sites share one noise on their people's gradients, the probability that a person is in a round.
    pub shared_rate: Option<f64>,
    /// Whether sites send the last model's held-out metrics with noise, inside the guarantee.
    pub has_noisy_metrics: bool,
    /// Whether clients send their held-out metrics, which the guarantee does not cover.
    pub shares_metrics: bool,
    /// Calibrating takes a while, and every client of one size asks the same.
    pub accounts: Arc<Mutex<Accounts>>,
}

/// By the sampling rate, the steps and the count's ε.
type Accounts = HashMap<[u64; 3], Result<Account, String>>;

/// What is protected, and who adds the noise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mechanism {
    /// A client, by the coordinator's noise on the sum.
    #[default]
    Central,
    /// A client, by its own noise.
    Local,
    /// A client, by the noise of all in a secure sum.
    Distributed,
    /// A person, by the noise that each learner adds: all of it, or a share.
    Record,
}

/// A site's number of training people, as others may know it. Nothing that leaves the site depends on the true one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Headcount {
    pub people: u32,
    /// What telling it costs. That is nothing for a number that is public.
    pub epsilon: f64,
}

/// The noisy sums that make up one release.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Schedule {
    /// The probability that a unit is in a sum, as far as it is credited.
    pub sampling_rate: f64,
    pub steps: u64,
    /// Whether the noise is too coarse to be accounted as Gaussian, so that only its Rényi bound holds.
    pub is_coarse: bool,
    /// Whether one unit can take another's place in a sum, which doubles what it can change.
    pub displaces: bool,
    /// What the [`Headcount`] cost from which the rest follows. It is paid once, before the first release.
    #[serde(default)]
    pub count_epsilon: f64,
    /// Under correlated noise, the sensitivity of the whole run. That is one Gaussian mechanism, which the first release pays for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run_sensitivity: Option<f64>,
}

impl Schedule {
    fn sensitivity(self) -> f64 {
        if self.displaces { 2.0 } else { 1.0 }
    }

    fn accountant(self, releases: u32, delta: f64) -> Result<Accountant, AccountingError> {
        let steps =
            if self.run_sensitivity.is_some() { 1 } else { self.steps.saturating_mul(releases.into()) };
        let accountant = Accountant::new(self.sampling_rate, steps, delta)?;
        Ok(if self.is_coarse { accountant.renyi_only() } else { accountant })
    }
}

/// A schedule with its noise, and how often the budget lets it be released.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Account {
    /// One release.
    #[serde(flatten)]
    pub schedule: Schedule,
    /// The noise over the clipping norm.
    pub noise_multiplier: f64,

    pub max_releases: u32,
}

impl Account {
    /// The ε of so many releases together.
    pub fn epsilon(&self, releases: u32, delta: f64) -> f64 {
        self.epsilon_at(self.schedule.sensitivity(), releases, delta)
    }

    /// The same for neighbours in which one unit's data is changed, and not added or removed. That can move a sum twice
    /// as far, which costs more than twice the ε.
    pub fn epsilon_of_change(&self, mechanism: Mechanism, releases: u32, delta: f64) -> f64 {
        // Local noise is doubled already.
        self.epsilon_at(if mechanism == Mechanism::Local { 1.0 } else { 2.0 }, releases, delta)
    }

    fn epsilon_at(&self, sensitivity: f64, releases: u32, delta: f64) -> f64 {
        let sensitivity = sensitivity * self.schedule.run_sensitivity.unwrap_or(1.0);
        let of_sums = |accountant: Accountant| accountant.epsilon(self.noise_multiplier / sensitivity);
        let sums =
            if releases == 0 { Ok(0.0) } else { self.schedule.accountant(releases, delta).and_then(of_sums) };
        // The count decides the schedule. The plain sum of two ε is the bound that allows for that.
        sums.map_or(f64::MAX, |sums| self.schedule.count_epsilon + sums)
    }
}

impl Privacy {
    /// Zero unless the job states a noise multiplier z below 0.1. One step then costs about 1 / 2z², and this is a fiftieth.
    pub fn epsilon_of_faint_noise(&self) -> f64 {
        self.noise_multiplier.filter(|&noise| noise < 0.1).map_or(0.0, |noise| 0.01 / (noise * noise))
    }

    /// The noise and the limit that this job gives to `schedule`, or why it cannot be run.
    pub fn account(&self, schedule: Schedule, rounds: u32) -> Result<Account, String> {
        let mut accounts = self.accounts.lock();
        let key = [schedule.sampling_rate.to_bits(), schedule.steps, schedule.count_epsilon.to_bits()];
        let account = accounts.entry(key).or_insert_with(|| {
            let turns = correlated::Turns {
                rounds,
                separation: self.min_separation.unwrap_or(1),
                most: self.max_participations.unwrap_or(rounds),
            };
            let run_sensitivity = self.correlation.as_ref().map(|strategy| strategy.sensitivity(turns));
            self.open_account(Schedule { run_sensitivity, ..schedule }, rounds)
        });
        match account {
            Ok(it) if self.correlation.is_some() && it.noise_multiplier > correlated::MAX_MULTIPLIER => {
                Err(format!(
                    "correlated noise takes a multiplier of at most {}; raise `privacy.epsilon`",
                    correlated::MAX_MULTIPLIER
                ))
            }
            _ => account.clone(),
        }
    }

    fn open_account(&self, schedule: Schedule, rounds: u32) -> Result<Account, String> {
        let unsound = |error: AccountingError| format!("the privacy cannot be accounted: {error}");
        let cap = self.max_participations.unwrap_or(u32::MAX);
        let rounds = rounds.min(cap);
        let accountant = schedule.accountant(rounds, self.delta).map_err(unsound)?;
        let Some(noise_multiplier) = self.noise_multiplier else {
            let for_sums = self.epsilon.unwrap_or(0.0) - schedule.count_epsilon;
            let noise_multiplier = accountant.calibrate(for_sums).map_err(unsound)?
                * schedule.sensitivity()
                * schedule.run_sensitivity.unwrap_or(1.0);
            return Ok(Account { schedule, noise_multiplier, max_releases: rounds });
        };
        // Failed attempts are charged too, so without a budget the rounds are the limit that a site agreed to.
        let account = Account { schedule, noise_multiplier, max_releases: rounds };
        let Some(budget) = self.epsilon else { return Ok(account) };
        let (mut affordable, mut too_many) = (0, (2 * rounds + 10).min(cap.saturating_add(1)));
        while affordable + 1 < too_many {
            let releases = u32::midpoint(affordable, too_many);
            *if account.epsilon(releases, self.delta) <= budget { &mut affordable } else { &mut too_many } =
                releases;
        }
        if affordable == 0 {
            let cost = account.epsilon(1, self.delta);
            return Err(format!(
                "one round at `noise_multiplier = {noise_multiplier}` costs ε = {cost:.3}, over the budget of {budget}"
            ));
        }
        Ok(Account { max_releases: affordable, ..account })
    }
}
