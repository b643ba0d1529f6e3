//! Why a run cannot go on.

use std::time::Duration;

use super::roster::{Presence, Roster};
use crate::error::Error;
use crate::inbox::Collected;
use crate::message::{Cause, Purpose, Task};
use crate::plan::Plan;

const MAX_NAMED: usize = 5;
/// Failures in a row that end the run.
const MAX_ATTEMPTS: u32 = 3;
/// The wait after a first failure that may pass. It doubles with each further one.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const TOO_LATE: &str = "no answer in time";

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

impl Failure {
    /// Whether it came of clients that did not answer by the deadline.
    pub fn is_lateness(&self) -> bool {
        matches!(self, Failure::TooFewReports { reason, .. } if reason.contains(TOO_LATE))
    }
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
                TOO_LATE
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

/// Whether waiting may mend a `sum`. Sites whose trainers all fail before any `has_worked` have a fault in their code.
pub(super) fn may_pass(sum: &Collected, has_worked: bool, plan: &Plan) -> bool {
    let has_failed =
        sum.rejections.iter().any(|(_, why)| matches!(why.cause, Cause::Failed | Cause::Cancelled));
    let has_restarted = sum.rejections.iter().any(|(_, why)| why.cause == Cause::Restarted);
    match (plan.is_fleet(), plan.has_fixed_cohort) {
        (true, _) => has_failed || !sum.silent.is_empty(),
        (_, true) if has_restarted || !sum.silent.is_empty() => true,
        _ => has_failed && has_worked,
    }
}

#[derive(Default)]
pub(super) struct Attempts {
    pub failed: u32,
    /// Why the last of them failed.
    pub reason: String,
    /// When the first of these failures came.
    since: Duration,
}

impl Attempts {
    /// Counts one more, and returns how long to wait before the next. Where the cause may pass, real sites get as long
    /// as they would if each attempt had run to its deadline.
    pub fn fail(
        &mut self,
        &Task { purpose, round, .. }: &Task,
        reason: &str,
        may_pass: bool,
        plan: &Plan,
        now: Duration,
    ) -> Result<Duration, Failure> {
        self.failed += 1;
        self.reason = reason.into();
        if self.failed == 1 {
            self.since = now;
        }
        let patience = if may_pass && !plan.is_simulated {
            plan.patience.round_timeout.saturating_mul(MAX_ATTEMPTS - 1)
        } else {
            Duration::ZERO
        };
        let left = patience.saturating_sub(now.saturating_sub(self.since));
        if self.failed >= MAX_ATTEMPTS && left.is_zero() {
            return Err(Failure::TooFewReports {
                purpose,
                round,
                attempts: self.failed,
                reason: reason.into(),
            });
        }
        Ok((FIRST_PAUSE * (1 << (self.failed - 1).min(7))).min(left))
    }

    pub fn is_at_last(&self) -> bool {
        self.failed + 1 >= MAX_ATTEMPTS
    }
}
