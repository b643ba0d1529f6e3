//! A job's differential privacy, and what its releases cost. The sampler is chosen here with its accountant.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use fedra_privacy::accountant::{Accountant, AccountingError};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::algorithm::dpsgd;
use crate::plan::{Cohort, Effort, LocalTraining, Plan};

/// Where an adaptive clipping norm begins. It moves by up to a tenth in a round.
const FIRST_ADAPTIVE_CLIP: f64 = 0.1;

/// Differential privacy.
#[derive(Clone, Debug)]
pub struct Privacy {
    /// What is protected, and who adds the noise.
    pub mechanism: Mechanism,
    /// The budget.
    pub epsilon: Option<f64>,
    /// The noise over the clipping norm. Without it, the budget is spread over the job's rounds.
    pub noise_multiplier: Option<f64>,
    /// The guarantee's δ.
    pub delta: f64,
    /// The clipping norm; `None` follows the median norm of the deltas.
    pub clip: Option<f64>,
    /// The most rounds that any one client is asked to train in, which are then all that its ε counts.
    pub max_participations: Option<u32>,
    /// Whether clients send their held-out metrics, which the guarantee does not cover.
    pub shares_metrics: bool,
    /// Calibrating takes a while, and every client of one size asks the same.
    pub accounts: Arc<Mutex<Accounts>>,
}

/// By the bits of the sampling rate, and the steps.
type Accounts = HashMap<(u64, u64), Result<Account, String>>;

/// What is protected, and who adds the noise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mechanism {
    /// A client, by the coordinator's noise on the sum.
    Central,
    /// A client, by its own noise.
    Local,
    /// A client, by the noise of all in a secure sum.
    Distributed,
    /// A person, by DP-SGD at each site.
    Record,
}

/// The noisy sums that make up one release.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Schedule {
    /// The probability that a unit is in a sum, as far as it is credited.
    pub sampling_rate: f64,
    /// The number of sums.
    pub steps: u64,
    /// Whether the noise is too coarse to be accounted as Gaussian, so that only its Rényi bound holds.
    pub is_coarse: bool,
    /// Whether one unit can take another's place in a sum, which doubles what it can change.
    pub displaces: bool,
}

impl Schedule {
    /// One round of DP-SGD at a site whose epoch has so many `batches`.
    pub fn of_site(local: &LocalTraining, batches: u32) -> Schedule {
        let steps = match local.effort {
            Effort::Epochs(epochs) => u64::from(epochs) * u64::from(batches),
            Effort::Steps(steps) => steps.into(),
        };
        Schedule { sampling_rate: f64::from(batches).recip(), steps, is_coarse: false, displaces: false }
    }

    fn sensitivity(self) -> f64 {
        if self.displaces { 2.0 } else { 1.0 }
    }

    fn accountant(self, releases: u32, delta: f64) -> Result<Accountant, AccountingError> {
        let accountant =
            Accountant::new(self.sampling_rate, self.steps.saturating_mul(releases.into()), delta)?;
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
    /// The most releases.
    pub max_releases: u32,
}

impl Account {
    /// The ε of so many releases together.
    pub fn epsilon(&self, releases: u32, delta: f64) -> f64 {
        if releases == 0 {
            return 0.0;
        }
        let epsilon = self
            .schedule
            .accountant(releases, delta)
            .and_then(|it| it.epsilon(self.noise_multiplier / self.schedule.sensitivity()));
        epsilon.unwrap_or(f64::MAX)
    }
}

impl Privacy {
    /// The noise and the limit that this job gives to `schedule`, or why it cannot be run.
    pub fn account(&self, schedule: Schedule, rounds: u32) -> Result<Account, String> {
        let mut accounts = self.accounts.lock();
        let key = (schedule.sampling_rate.to_bits(), schedule.steps);
        accounts.entry(key).or_insert_with(|| self.open_account(schedule, rounds)).clone()
    }

    /// The account of DP-SGD at a site of so many `people`.
    pub fn site_account(&self, plan: &Plan, people: usize) -> Result<Account, String> {
        if self.delta * people as f64 >= 1.0 {
            return Err("`privacy.delta` is not below one over the people at the site, so one could be exposed outright".into());
        }
        self.account(Schedule::of_site(&plan.local, dpsgd::batches(&plan.local, people)), plan.rounds)
    }

    fn open_account(&self, schedule: Schedule, rounds: u32) -> Result<Account, String> {
        let unsound = |error: AccountingError| format!("the privacy cannot be accounted: {error}");
        let cap = self.max_participations.unwrap_or(u32::MAX);
        let rounds = rounds.min(cap);
        let accountant = schedule.accountant(rounds, self.delta).map_err(unsound)?;
        let Some(noise_multiplier) = self.noise_multiplier else {
            let noise_multiplier =
                accountant.calibrate(self.epsilon.unwrap_or(0.0)).map_err(unsound)? * schedule.sensitivity();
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

impl Plan {
    /// Whether each client is drawn by a secret coin, which the accountant then credits.
    ///
    /// The members of a secure sum know each other, and it aborts when they are few. A residual or a personal
    /// tensor ties one round to the last that drew the client. Devices come when they can. None of these gets
    /// the credit.
    pub fn samples_secretly(&self) -> bool {
        self.mechanism() == Some(Mechanism::Central)
            && !matches!(self.cohort, Cohort::Everyone | Cohort::Fraction(1.0))
            && !self.is_fleet()
            && self.secure.is_none()
            && !self.compression.error_feedback
            && self.personal.tensors.is_empty()
    }

    /// Whether one client can take another's place in a noisy sum. The displaced one must then have no state, or
    /// its later updates would depend on the other's data.
    pub fn displaces(&self) -> bool {
        self.fleet.over_select.is_some()
            && matches!(self.mechanism(), Some(Mechanism::Central | Mechanism::Distributed))
    }

    /// Whether who took part in a round, and how many did, must stay out of all that the run leaves behind.
    pub fn hides_participants(&self) -> bool {
        self.samples_secretly() && !self.is_simulated
    }

    /// The kind of differential privacy, if there is any.
    pub fn mechanism(&self) -> Option<Mechanism> {
        self.privacy.as_ref().map(|privacy| privacy.mechanism)
    }

    /// Whether secure sums of deltas lie on a range that follows the deltas, and not on one that the clip sets.
    pub fn shares_a_range(&self) -> bool {
        self.secure.is_some()
            && !matches!(self.mechanism(), Some(Mechanism::Central | Mechanism::Distributed))
    }

    /// Whether clients report on their held-out rows.
    pub fn shares_metrics(&self) -> bool {
        self.is_simulated || self.privacy.as_ref().is_none_or(|privacy| privacy.shares_metrics)
    }

    /// The account of a client-level job among a `population` of clients.
    pub fn client_account(&self, privacy: &Privacy, population: usize) -> Result<Account, String> {
        let sampling_rate = match self.cohort {
            Cohort::Count(count) if self.samples_secretly() => (count as f64 / population as f64).min(1.0),
            Cohort::Fraction(share) if self.samples_secretly() => share,
            _ => 1.0,
        };
        let is_coarse = privacy.mechanism == Mechanism::Distributed;
        let displaces = self.displaces();
        privacy.account(Schedule { sampling_rate, steps: 1, is_coarse, displaces }, self.rounds)
    }
}

/// What the coordinator of a private run keeps from round to round.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spending {
    /// The attempts that were charged. A restart takes the ledger's count if that is higher.
    pub releases: u32,
    /// The clipping norm of the next round.
    pub clip: f64,
    /// The clients at the start. It fixes the sampling rate.
    pub population: usize,
    /// Under record-level privacy with a given noise, the batches in an epoch at the various sites.
    pub batches: BTreeSet<u32>,
    /// What a release costs: one account for clients, or one for each entry of `batches`.
    pub accounts: Vec<Account>,
    /// Under a cap, how often each client has been asked, by name since a restart renumbers them. A site also keeps
    /// to the cap itself, whatever a crash loses.
    pub participations: Arc<BTreeMap<String, u32>>,
}

impl Spending {
    /// Nothing spent yet, or why the job cannot be accounted.
    pub fn new(
        plan: &Plan,
        privacy: &Privacy,
        population: usize,
        batches: BTreeSet<u32>,
    ) -> Result<Spending, String> {
        let of_site = |&batches: &u32| privacy.account(Schedule::of_site(&plan.local, batches), plan.rounds);
        let accounts = match privacy.mechanism {
            Mechanism::Record => batches.iter().map(of_site).collect::<Result<_, _>>()?,
            _ => vec![plan.client_account(privacy, population)?],
        };
        Ok(Spending {
            releases: 0,
            clip: privacy.clip.unwrap_or(FIRST_ADAPTIVE_CLIP),
            population,
            batches,
            accounts,
            participations: Arc::default(),
        })
    }

    /// The most releases that one client may be in.
    fn limit(&self, plan: &Plan) -> u32 {
        let cap = plan.privacy.as_ref().and_then(|privacy| privacy.max_participations).unwrap_or(u32::MAX);
        self.accounts.iter().map(|account| account.max_releases).min().unwrap_or(plan.rounds.min(cap))
    }

    /// Whether `client` has been asked as often as its cap allows.
    pub fn has_used_up(&self, client: &str, plan: &Plan) -> bool {
        self.participations.get(client).is_some_and(|&count| count >= self.limit(plan))
    }

    /// Whether the budget allows no further release by `needed` of so many `members`.
    pub fn is_exhausted(&self, plan: &Plan, members: usize, needed: usize) -> bool {
        let limit = self.limit(plan);
        match plan.privacy.as_ref().and_then(|privacy| privacy.max_participations) {
            Some(_) => {
                self.participations.values().filter(|&&count| count >= limit).count() + needed
                    > members.max(needed)
            }
            None => self.releases >= limit,
        }
    }

    /// The ε spent. Where each site sets its own noise by the budget, only the budget is known here.
    pub fn epsilon(&self, privacy: &Privacy) -> f64 {
        let spent = self
            .accounts
            .iter()
            .map(|account| account.epsilon(self.releases.min(account.max_releases), privacy.delta));
        spent.reduce(f64::max).or(privacy.epsilon).unwrap_or(f64::MAX)
    }

    /// What the noisy sum is divided by. It must not depend on who was drawn or who answered.
    pub fn expected_cohort(&self, plan: &Plan, members: usize) -> f64 {
        match self.accounts.first().filter(|_| plan.samples_secretly()) {
            Some(account) => account.schedule.sampling_rate * members.max(1) as f64,
            None => plan.cohort.size(members).max(1) as f64,
        }
    }
}
