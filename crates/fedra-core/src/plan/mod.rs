//! The plan that both state machines follow. It cannot be made from choices that conflict.

mod choices;
mod privacy;
pub mod rules;
mod spending;

pub use choices::{
    Choices, ClientState, Cohort, Compression, Condition, Fleet, Needs, Patience, Secure, Weighing, Weighting,
};
use fedra_privacy::SecretRng;
use fedra_privacy::noise::DiscreteLaplace;
pub use privacy::{Account, Headcount, Mechanism, Privacy, Schedule};
use rand::SeedableRng;
use rules::{Conflict, Verdict};
pub use spending::Spending;

use crate::message::Task;

/// More clients would tell a survey nothing new, and cost time and memory for each.
const MAX_SURVEYED: usize = 10_000;
/// The same in a fleet's secure sum, where each device also pays for keys and masks.
const MAX_SURVEYED_SECURELY: usize = 100;

/// About this share of a record-level job's ε pays for each site's count of people.
const COUNT_SHARE: f64 = 0.05;

/// [`Choices`] that go together. They can be read through it, and never changed.
#[derive(Clone, Debug)]
pub struct Plan(Choices);

impl std::ops::Deref for Plan {
    type Target = Choices;

    fn deref(&self) -> &Choices {
        &self.0
    }
}

impl Plan {
    /// Checks `choices` against the table of [`rules`], to which the job's computations add `own_rules`.
    pub fn new(choices: Choices, own_rules: impl FnOnce(&Plan) -> Verdict) -> Result<Plan, Conflict> {
        let plan = Plan(choices);
        rules::check(&plan, own_rules).map(|()| plan)
    }

    /// The same plan for a simulation or for a deployment. No rule tells them apart.
    pub fn run_as(&self, is_simulated: bool) -> Plan {
        Plan(Choices { is_simulated, ..self.0.clone() })
    }

    /// The same plan for a run that [counts exactly](Choices::counts_exactly).
    pub fn counting_exactly(&self) -> Plan {
        Plan(Choices { counts_exactly: true, ..self.0.clone() })
    }

    /// Randomness for keys, noise and private samples: the operating system's, except in a simulation.
    pub fn secret_rng(&self, purpose: &str, client: &str, round: u32) -> SecretRng {
        SecretRng::from_seed(match self.is_simulated {
            true => self.seed.derive(purpose, client, round),
            false => fedra_privacy::random_bytes(),
        })
    }

    /// Whether the clients are devices that check in when they can.
    pub fn is_fleet(&self) -> bool {
        let Fleet { require, over_select, buffer } = &self.fleet;
        self.max_participations().is_some()
            || !require.is_empty()
            || over_select.is_some()
            || buffer.is_some()
    }

    /// Whether an update may be for an older model than the latest.
    pub fn takes_stale_updates(&self) -> bool {
        self.fleet.buffer.is_some()
    }

    /// The clients that are asked to train at a time, out of so many `members`.
    pub fn selected(&self, members: usize) -> usize {
        // The nudge keeps 1.1 × 100 at 110.
        let wanted = self.cohort.size(members) as f64 * self.fleet.over_select.unwrap_or(1.0) - 1e-9;
        (wanted.ceil() as usize).min(members)
    }

    /// The clients that it takes to fill every round while others rest, if they must rest.
    pub fn rotation(&self, members: usize) -> Option<usize> {
        self.min_separation().map(|gap| self.selected(members) * gap.min(self.rounds) as usize)
    }

    /// The clients whose turns one round uses up.
    pub fn turns_in_a_round(&self, members: usize) -> usize {
        self.fleet.buffer.unwrap_or(self.selected(members).max(1))
    }

    /// The fewest updates that make a round, among so many `members`.
    pub fn training_quorum(&self, members: usize) -> usize {
        let quorum = self.patience.quorum(self.cohort.size(members)).max(self.needs.min_updates);
        self.fleet.buffer.unwrap_or(quorum.max(self.secure.map_or(0, |secure| secure.min_clients)))
    }

    /// The clients that the survey asks, out of so many `members`.
    pub fn surveyed(&self, members: usize) -> usize {
        let most =
            if self.is_fleet() && self.secure.is_some() { MAX_SURVEYED_SECURELY } else { MAX_SURVEYED };
        most.max(self.selected(members)).min(members)
    }

    /// The fewest inputs that a secure sum for `task` may have. Clients and the coordinator both hold to it.
    pub fn min_inputs(&self, task: &Task) -> usize {
        match self.secure {
            Some(secure) if self.mechanism() == Some(Mechanism::Distributed) && task.purpose.trains() => {
                secure.noisy_inputs(task.cohort_size)
            }
            secure => secure.map_or(0, |secure| secure.min_clients),
        }
    }

    /// Whether the coordinator holds every delta of a round, and not only their sum.
    pub fn holds_deltas(&self) -> bool {
        self.needs.single_deltas || self.takes_stale_updates()
    }

    /// The bits for each value of the model that clients train from. Without rounds, they only score the exact one.
    pub fn download_bits(&self) -> Option<u8> {
        self.compression.download_bits.filter(|_| self.rounds > 0)
    }

    /// Whether clients carry anything from one round to the next, for their learner or for the pipeline.
    pub fn client_state(&self) -> ClientState {
        if self.compression.error_feedback { ClientState::Always } else { self.needs.client_state }
    }

    /// Why a client may not carry state, if it may not.
    pub fn forbids_state(&self) -> Option<&'static str> {
        let reasons = [
            (self.samples_secretly(), "would give away when a secret sample drew it"),
            (self.displaces(), "over-selection under privacy cannot"),
            (self.takes_stale_updates(), "asynchronous training cannot"),
        ];
        reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
    }

    pub fn mechanism(&self) -> Option<Mechanism> {
        self.privacy.as_ref().map(|privacy| privacy.mechanism)
    }

    pub fn max_participations(&self) -> Option<u32> {
        self.privacy.as_ref()?.max_participations
    }

    /// The privacy that protects whole clients, whose noise the pipeline adds.
    pub fn client_privacy(&self) -> Option<&Privacy> {
        self.privacy.as_ref().filter(|privacy| privacy.mechanism != Mechanism::Record)
    }

    /// The privacy that protects each person, whose noise the learners add.
    pub fn record_privacy(&self) -> Option<&Privacy> {
        self.privacy.as_ref().filter(|privacy| privacy.mechanism == Mechanism::Record)
    }

    /// Whether those learners each add only a share of the noise. They then send one gradient a round, and no delta.
    pub fn shares_noise(&self) -> bool {
        self.privacy.as_ref().is_some_and(|privacy| privacy.shared_rate.is_some())
    }

    /// Whether a site's protection rests on noise that other sites add.
    pub fn needs_others_noise(&self) -> bool {
        self.shares_noise() || self.mechanism() == Some(Mechanism::Distributed)
    }

    pub fn has_noisy_metrics(&self) -> bool {
        self.privacy.as_ref().is_some_and(|privacy| privacy.has_noisy_metrics)
    }

    pub fn min_separation(&self) -> Option<u32> {
        self.privacy.as_ref()?.min_separation
    }

    /// Whether no row may have a say in how another is read, or on which side of the split that one falls.
    pub fn isolates_rows(&self) -> bool {
        self.privacy.is_some() && !self.counts_exactly
    }

    /// The noise on each site's count of people, if it gets any.
    pub fn count_noise(&self) -> Option<DiscreteLaplace> {
        let privacy = self.record_privacy().filter(|_| !self.counts_exactly && !self.shares_noise())?;
        // Without a budget, faint noise in the steps asks for a count that is as good.
        Some(DiscreteLaplace::near(
            COUNT_SHARE * privacy.epsilon.unwrap_or(privacy.epsilon_of_faint_noise().max(1.0)),
        ))
    }

    /// What that count costs.
    pub fn count_epsilon(&self) -> f64 {
        self.count_noise().map_or(0.0, |noise| noise.epsilon())
    }

    /// Counts so many `people` at the client of this name. In a deployment each call is a release of its own.
    pub fn count(&self, people: usize, client: &str) -> Headcount {
        let noise =
            self.count_noise().map_or(0, |noise| noise.sample(&mut self.secret_rng("headcount", client, 0)));
        Headcount {
            people: (people as i64 + noise).clamp(0, u32::MAX.into()) as u32,
            epsilon: self.count_epsilon(),
        }
    }

    /// Whether the coordinator sees training's figures without noise, if only as a total.
    pub fn trains_in_the_clear(&self) -> bool {
        matches!(self.mechanism(), None | Some(Mechanism::Central))
    }

    /// Whether the noise that protects a client is complete only in the sum.
    pub fn noises_the_sum(&self) -> bool {
        matches!(self.mechanism(), Some(Mechanism::Central | Mechanism::Distributed))
    }

    /// Whether cohorts are a secret Poisson sample, which the accountant then credits.
    ///
    /// Three kinds of job get no credit. The members of a secure sum know each other, and it aborts when they are
    /// few. A client's state ties one round to the last that drew it. A fleet's devices come when they can.
    pub fn samples_secretly(&self) -> bool {
        self.mechanism() == Some(Mechanism::Central)
            && !matches!(self.cohort, Cohort::Everyone | Cohort::Fraction(1.0))
            && self.secure.is_none()
            && self.client_state() != ClientState::Always
            && !self.is_fleet()
    }

    /// Whether who took part in a round, and how many did, must stay out of all that the run leaves behind.
    pub fn hides_participants(&self) -> bool {
        self.samples_secretly() && !self.is_simulated
    }

    /// Whether one client can take another's place in a noisy sum. The displaced one must then have no state, or
    /// its later updates would depend on the other's data.
    pub fn displaces(&self) -> bool {
        self.fleet.over_select.is_some() && self.noises_the_sum()
    }

    /// Whether secure sums of deltas lie on a range that follows the deltas, and not on one that the clip sets.
    pub fn shares_a_range(&self) -> bool {
        self.secure.is_some() && !self.noises_the_sum() && !self.shares_noise()
    }

    /// The rounds that this run's budget is for.
    pub fn own_rounds(&self) -> u32 {
        self.rounds.saturating_sub(self.earlier_rounds)
    }

    /// Whether clients report on their held-out rows without noise.
    pub fn shares_metrics(&self) -> bool {
        self.privacy
            .as_ref()
            .is_none_or(|it| it.shares_metrics || (self.is_simulated && !it.has_noisy_metrics))
    }

    /// Whether the rate of a secret sample is its size over a number of clients, which then must not change.
    pub fn has_rate_by_population(&self) -> bool {
        self.samples_secretly() && matches!(self.cohort, Cohort::Count(_))
    }

    /// That number, where so many are `invited`. Sites pay before the start, so it is the fewest that a run starts with.
    pub fn population(&self, invited: usize) -> usize {
        self.patience.min_clients.filter(|_| !self.is_simulated).unwrap_or(invited).min(invited)
    }

    /// What each release costs under [client privacy](Plan::client_privacy), among a `population` of clients.
    pub fn client_account(&self, population: usize) -> Result<Option<Account>, String> {
        let sampling_rate = match self.cohort {
            Cohort::Count(count) if self.samples_secretly() => (count as f64 / population as f64).min(1.0),
            Cohort::Fraction(share) if self.samples_secretly() => share,
            _ => 1.0,
        };
        let is_coarse = self.mechanism() == Some(Mechanism::Distributed);
        let schedule = Schedule {
            sampling_rate,
            steps: 1,
            is_coarse,
            displaces: self.displaces(),
            ..Schedule::default()
        };
        self.client_privacy().map(|privacy| privacy.account(schedule, self.own_rounds())).transpose()
    }
}
