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
    /// The clients at the start. It fixes the sampling rate.
    pub population: usize,
    /// Where learners add a given noise themselves, the batches in an epoch at the various sites.
    pub batches: BTreeSet<u32>,
    /// What a release costs: one account for clients, or one for each entry of `batches`.
    pub accounts: Vec<Account>,
    /// Under a cap, how often each client has been asked, by name since a restart renumbers them. A site also keeps
    /// to the cap itself, whatever a crash loses.
    pub participations: Arc<BTreeMap<String, u32>>,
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
        })
    }

    /// The most releases that one client may be in.
    fn limit(&self, plan: &Plan) -> u32 {
        let cap = plan.max_participations().unwrap_or(u32::MAX);
        self.accounts.iter().map(|account| account.max_releases).min().unwrap_or(plan.rounds.min(cap))
    }

    /// Whether `client` has been asked as often as its cap allows.
    pub fn has_used_up(&self, client: &str, plan: &Plan) -> bool {
        self.participations.get(client).is_some_and(|&count| count >= self.limit(plan))
    }

    /// Whether the budget allows no further release among so many `members`.
    pub fn is_exhausted(&self, plan: &Plan, members: usize) -> bool {
        let (limit, needed) = (self.limit(plan), plan.training_quorum(members));
        match plan.max_participations() {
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
