//! What sets a fleet of devices apart from a few sites: they come and go, and nothing waits for the slow.

use serde::{Deserialize, Serialize};

use crate::plan::Plan;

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
        !require.is_empty() || over_select.is_some() || buffer.is_some()
    }

    /// The clients that are asked to train at a time, out of so many `members`.
    pub fn selected(&self, members: usize) -> usize {
        // The nudge keeps 1.1 × 100 at 110.
        let wanted = self.cohort.size(members) as f64 * self.fleet.over_select.unwrap_or(1.0) - 1e-9;
        (wanted.ceil() as usize).min(members)
    }
}
