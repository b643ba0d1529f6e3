//! What a private run has spent of its budget.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Plan;
use super::privacy::{Account, Privacy};

/// Where an adaptive clipping norm begins. It moves by up to a tenth in a round.
const FIRST_ADAPTIVE_CLIP: f64 = 0.1;

/// What the coordinator of a private run keeps from round to round.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spending {
    /// The attempts that were charged. A restart takes the ledger's count if that is higher.
    pub releases: u32,
    /// The clipping norm of the next round.
    pub clip: f64,
    /// The clients at the start, or as the sites were told. It fixes the sampling rate.
    pub population: usize,
    /// Where learners add a given noise themselves, the batches in an epoch at the various sites.
    pub batches: BTreeSet<u32>,
    /// What a release costs: one account for clients, or one for each entry of `batches`.
    pub accounts: Vec<Account>,
    /// Under a cap, how often each client has been asked, by name since a restart renumbers them. A site also keeps
    /// to the cap itself, whatever a crash loses.
    pub participations: Arc<BTreeMap<String, u32>>,
    /// Under a least separation, the first round in which each client that rests may train again.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub resting: BTreeMap<String, u32>,
    /// The rounds whose correlated noise has been drawn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub noised_rounds: Option<u32>,
}

impl Spending {
    /// Nothing spent yet, or why the job cannot be accounted. Where learners add the noise, their computation
    /// fills in `batches` and `accounts`.
    pub fn new(plan: &Plan, privacy: &Privacy, population: usize) -> Result<Spending, String> {
        Ok(Spending {
            releases: 0,
            clip: privacy.clip.unwrap_or(FIRST_ADAPTIVE_CLIP),
            population,
            batches: BTreeSet::new(),
            accounts: Vec::from_iter(plan.client_account(population)?),
            participations: Arc::default(),
            resting: BTreeMap::new(),
            noised_rounds: None,
        })
    }

    /// The most releases that one client may be in.
    fn limit(&self, plan: &Plan) -> u32 {
        let cap = plan.max_participations().unwrap_or(u32::MAX);
        self.accounts.iter().map(|account| account.max_releases).min().unwrap_or(plan.rounds.min(cap))
    }

    /// Notes that `client` is asked to train in `round`.
    pub(crate) fn note_turn(&mut self, client: &str, round: u32, plan: &Plan) {
        *Arc::make_mut(&mut self.participations).entry(client.into()).or_default() += 1;
        self.resting.extend(plan.min_separation().map(|gap| (client.into(), round.saturating_add(gap))));
    }

    /// Whether the cap and the separation let `client` train in `round`.
    pub fn allows(&self, client: &str, round: u32, plan: &Plan) -> bool {
        self.participations.get(client).is_none_or(|&count| count < self.limit(plan))
            && self.resting.get(client).is_none_or(|&next| round >= next)
    }

    /// Whether the budget allows no release in `round`, among so many `members`. Some that had turns may have left.
    pub fn is_exhausted(
        &self,
        plan: &Plan,
        round: u32,
        members: usize,
        is_member: impl Fn(&str) -> bool,
    ) -> bool {
        if plan.max_participations().is_none() {
            return self.releases >= self.limit(plan);
        }
        let needed = plan.training_quorum(members);
        let barred = self.participations.keys().filter(|it| !self.allows(it, round, plan) && is_member(it));
        barred.count() + needed > members.max(needed)
    }

    /// The ε spent. Noisy metrics take the whole budget. Where each site sets its own noise by the budget, only the budget is known here.
    pub fn epsilon(&self, privacy: &Privacy) -> f64 {
        let spent = self
            .accounts
            .iter()
            .map(|account| account.epsilon(self.releases.min(account.max_releases), privacy.delta));
        let of_metrics = privacy.epsilon.filter(|_| privacy.has_noisy_metrics && self.releases > 0);
        spent.chain(of_metrics).reduce(f64::max).or(privacy.epsilon).unwrap_or(f64::MAX)
    }

    /// What the noisy sum is divided by. It must not depend on who was drawn or who answered.
    pub fn expected_cohort(&self, plan: &Plan, members: usize) -> f64 {
        match self.accounts.first().filter(|_| plan.samples_secretly()) {
            Some(account) => account.schedule.sampling_rate * members.max(1) as f64,
            None => plan.cohort.size(members).max(1) as f64,
        }
    }
}
