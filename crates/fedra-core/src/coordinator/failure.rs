//! Why a run cannot go on.

use super::roster::{Presence, Roster};
use crate::error::Error;
use crate::inbox::Collected;
use crate::message::{Cause, Purpose, Task};

const MAX_NAMED: usize = 5;
/// Failures in a row that end the run.
const MAX_ATTEMPTS: u32 = 3;

/// Why a run cannot go on. Its last committed round stands.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    #[error("training diverged in round {round}: {evidence}")]
    Diverged { round: u32, evidence: String },
    #[error("{} failed {attempts} times in a row: {reason}", stage(*.purpose, *.round))]
    TooFewReports { purpose: Purpose, round: u32, attempts: u32, reason: String },
    #[error(transparent)]
    Other(#[from] Error),
}

pub(super) fn stage(purpose: Purpose, round: u32) -> String {
    match purpose {
        Purpose::Survey => "the survey".to_owned(),
        Purpose::Train | Purpose::Calibrate | Purpose::Compute => format!("round {round}"),
        Purpose::Evaluate => format!("the evaluation of round {round}"),
    }
}

/// Who is not in the sum, and why.
pub(super) fn absences(collected: &Collected, roster: &Roster) -> String {
    let rejected = collected.rejections.iter().map(|(client, why)| (*client, why.reason.as_str()));
    let silent = collected.silent.iter().map(|&client| {
        (
            client,
            if roster.presence(client) == Presence::Gone {
                "it was revoked or has declined"
            } else {
                "no answer in time"
            },
        )
    });
    let named = rejected.chain(silent).take(MAX_NAMED);
    let mut parts: Vec<_> = named.map(|(client, why)| format!("{}: {why}", roster.name(client))).collect();
    let others = collected.rejections.len() + collected.silent.len() - parts.len();
    parts.extend((others > 0).then(|| format!("and {others} more")));
    parts.join("; ")
}

/// Whether most of those who answered had diverged, which no retry would mend.
pub(super) fn mostly_diverged(collected: &Collected) -> bool {
    let diverged = collected.rejections.iter().filter(|(_, why)| why.cause == Cause::Diverged).count();
    diverged > 0
        && 2 * diverged >= collected.reports.len() + collected.rejections.len() + collected.silent.len()
}

#[derive(Default)]
pub(super) struct Attempts {
    pub failed: u32,
}

impl Attempts {
    /// Counts one more, and fails once there have been too many.
    pub fn fail(&mut self, &Task { purpose, round, .. }: &Task, reason: &str) -> Result<(), Failure> {
        self.failed += 1;
        match self.failed {
            ..MAX_ATTEMPTS => Ok(()),
            attempts => Err(Failure::TooFewReports { purpose, round, attempts, reason: reason.into() }),
        }
    }

    pub fn is_at_last(&self) -> bool {
        self.failed + 1 >= MAX_ATTEMPTS
    }
}
