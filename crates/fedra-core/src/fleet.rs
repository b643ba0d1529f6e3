//! What sets a fleet of devices apart from a few sites: they come and go, and nothing waits for the slow.

use serde::{Deserialize, Serialize};

use crate::plan::Plan;

/// More clients would tell a survey nothing new, and cost time and memory for each.
const MAX_SURVEYED: usize = 10_000;
/// Where each costs a fleet's device keys and masks too.
const MAX_SURVEYED_SECURELY: usize = 100;

/// The default is no fleet: every member is expected to be there.
#[derive(Clone, Debug, Default)]
pub struct Fleet {
    /// When a device may work.
    pub require: Vec<Condition>,
    /// How many times the report goal are asked, if that is more than once.
    pub over_select: Option<f64>,
    /// For asynchronous training, the updates in each step.
    pub buffer: Option<usize>,
}

/// A state in which a device can work without bothering its owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Condition {
    /// Nobody is using it.
    Idle,
    /// It is on mains power.
    Charging,
    /// Its network does not charge by the byte.
    Unmetered,
}

impl Plan {
    /// Whether the clients are devices that check in when they can.
    pub fn is_fleet(&self) -> bool {
        let Fleet { require, over_select, buffer } = &self.fleet;
        let is_capped = self.privacy.as_ref().is_some_and(|privacy| privacy.max_participations.is_some());
        is_capped || !require.is_empty() || over_select.is_some() || buffer.is_some()
    }

    /// The clients that are asked to train at a time, out of so many `members`.
    pub fn selected(&self, members: usize) -> usize {
        // The nudge keeps 1.1 × 100 at 110.
        let wanted = self.cohort.size(members) as f64 * self.fleet.over_select.unwrap_or(1.0) - 1e-9;
        (wanted.ceil() as usize).min(members)
    }

    /// The fewest updates that make a round, among so many `members`.
    pub fn training_quorum(&self, members: usize) -> usize {
        let quorum = self.patience.quorum(self.cohort.size(members)).max(self.aggregation.rule.min_deltas());
        quorum.max(self.secure.map_or(0, |secure| secure.min_clients))
    }

    /// The clients that the survey asks, out of so many `members`.
    pub fn surveyed(&self, members: usize) -> usize {
        let most =
            if self.is_fleet() && self.secure.is_some() { MAX_SURVEYED_SECURELY } else { MAX_SURVEYED };
        most.max(self.selected(members)).min(members)
    }
}
