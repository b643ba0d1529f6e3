//! The one door out of a site. Every update and every refusal passes it, deployed or simulated.
//!
//! The guard holds an answer to the job's forms and the site's limits, and has it charged. Only then does the
//! pipeline take it, as a [`Cleared`].

mod sets;
mod tasks;

pub use sets::{Exposure, Findings, Group, ReleasedSet, SetRule, Sketch, Topic};
pub use tasks::TaskGuard;

use crate::error::Error;
use crate::form::{EXAMPLES, Forms, PEOPLE, Role};
use crate::message::{Cause, Purpose, Rejection, Task};
use crate::metrics::figures_in;
use crate::plan::{Account, Mechanism, Plan};
use crate::sum::Shapes;
use crate::update::Update;
use crate::{ErrorKind, Headcount, printable};

/// The part of a site's policy that applies to each answer. The default limits nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    /// The fewest rows to train on.
    pub min_rows: usize,
    /// The fewest held-out examples to report on.
    pub min_count: u32,
    pub withholds_metrics: bool,
    pub withholds_noisy_metrics: bool,
    /// Whether the site's steward lets this job train on fewer than `min_count` examples without a mask.
    pub allows_few: bool,
    /// Under record-level privacy, the count that the site has been charged for.
    pub headcount: Option<Headcount>,
}

impl Limits {
    /// The reason leaves out the count, which is what the rule protects.
    pub fn check_rows(&self, rows: usize) -> Result<(), String> {
        if rows < self.min_rows {
            return Err(format!("its policy has min_rows = {}, and it has fewer to train on", self.min_rows));
        }
        Ok(())
    }
}

/// Why a site does not take part in a job.
pub enum Objection {
    /// A reason that holds nothing of the data.
    Policy(String),
    /// A rule whose outcome is free to tell. Its figures stay at the site.
    Rule { reason: String, detail: String },
    /// A rule that the size of the data breaks. Its figures stay at the site.
    Size { reason: String, detail: String },
    /// An error that may quote the data, and stays at the site.
    Data(Error),
}

impl Objection {
    /// What the coordinator is told.
    pub fn to_send(&self) -> String {
        match self {
            Objection::Policy(reason) | Objection::Rule { reason, .. } | Objection::Size { reason, .. } => {
                printable(reason)
            }
            Objection::Data(error) => error.to_send(),
        }
    }

    /// Whether the mere fact of it is an answer about the data, with no noise.
    pub fn tells_of_the_data(&self) -> bool {
        matches!(self, Objection::Size { .. } | Objection::Data(_))
    }

    /// What the site's own user is told.
    pub fn into_error(self) -> Error {
        let declined =
            Error::of(ErrorKind::Declined, format!("this site declined the job: {}", self.to_send()));
        match self {
            Objection::Policy(_) => declined,
            Objection::Rule { detail, .. } | Objection::Size { detail, .. } => declined.help(detail),
            Objection::Data(error) => error,
        }
    }
}

/// An update that may leave the site. Only the guard makes one.
pub struct Cleared(Update);

impl Cleared {
    pub(crate) fn into_update(self) -> Update {
        self.0
    }
}

#[derive(Clone, Copy)]
pub struct Guard<'a> {
    pub plan: &'a Plan,
    pub forms: &'a Forms,
    pub limits: Limits,
}

impl Guard<'_> {
    /// Refuses a task that the job does not have, before any data is touched.
    pub(crate) fn admit(
        &self,
        &Task { purpose, round, .. }: &Task,
        is_masked: bool,
    ) -> Result<(), Rejection> {
        // A survey may have a step without numbers. `screen` refuses any that turn up unmasked.
        let has_names = |(_, role): (_, Role)| role == Role::Declaration || purpose == Purpose::Survey;
        let may_go_unmasked = self.forms.lanes(purpose).is_some_and(|mut lanes| lanes.any(has_names));
        if self.plan.secure.is_some() && !is_masked && !may_go_unmasked {
            return Err(unmasked());
        }
        let last = self.plan.rounds.saturating_add(self.plan.further_rounds);
        let is_in_job = match purpose {
            Purpose::Survey => true,
            Purpose::Evaluate => round <= last,
            Purpose::Calibrate if !self.plan.shares_a_range() => false,
            Purpose::Train | Purpose::Calibrate | Purpose::Compute => (1..=last).contains(&round),
        };
        if !is_in_job || self.forms.lanes(purpose).is_none() {
            return Err(Rejection::refused(format!("the job has no {purpose} in round {round}")));
        }
        Ok(())
    }

    /// Leaves in `update` only what the forms and the limits allow.
    pub(crate) fn screen(
        &self,
        purpose: Purpose,
        mut update: Update,
        is_masked: bool,
    ) -> Result<Update, Rejection> {
        let role = |lane: &str| self.forms.role(purpose, lane);
        let is_only =
            |wanted| update.lanes.iter().all(|lane| role(&lane.name).is_none_or(|role| role == wanted));
        let has_only_names = is_only(Role::Declaration) && Shapes::of(&update).has_only_names();
        if self.plan.privacy.is_some() && !purpose.trains() && purpose != Purpose::Evaluate && !has_only_names
        {
            return Err(Rejection::refused(format!("a private job has no {purpose} of the data")));
        }
        if self.plan.secure.is_some() && !is_masked {
            update.examples = has_only_names.then_some(0).ok_or_else(unmasked)?;
        }
        let count = role(EXAMPLES).or(role(PEOPLE));
        // Under client privacy, every client counts as one example whatever it holds.
        let tells_count =
            update.examples != i64::from(purpose.trains() && self.plan.client_privacy().is_some());
        let stray = update.lanes.iter().find(|lane| role(&lane.name).is_none() && !lane.values.is_blank());
        if let Some(lane) =
            stray.map(|lane| &*lane.name).or((tells_count && count.is_none()).then_some(EXAMPLES))
        {
            return Err(Rejection::refused(format!("the job's consent text does not describe its `{lane}`")));
        }

        let is_evaluation = purpose == Purpose::Evaluate;
        let is_withheld = |lane: &str| is_evaluation && self.forms.withholds(lane);
        // A built-in model with no test rows may still have validation rows, which its learner has counted.
        let counts_all = update.examples > 0
            || update.lanes.iter().any(|lane| figures_in(&lane.name).is_some() && !lane.values.is_blank());
        let is_few = is_evaluation && counts_all && update.examples < self.limits.min_count.into();
        let withholds_all = self.limits.withholds_metrics || is_few;
        update.lanes.retain_mut(|lane| {
            let stays_home =
                is_withheld(&lane.name) || (withholds_all && role(&lane.name) == Some(Role::Metric));
            !stays_home || lane.values.blank().map(|it| lane.values = it).is_some()
        });
        update.examples *=
            i64::from(!(is_withheld(EXAMPLES) || (withholds_all && count == Some(Role::Metric))));
        Ok(update)
    }

    /// Refuses to train on too few rows. A count of people has noise, so it is not held to these limits.
    pub(crate) fn check_rows(&self, purpose: Purpose, update: &Update) -> Result<(), Rejection> {
        // A site that a fold leaves out trains on nothing.
        let is_left_out = update.examples == 0 && self.plan.further_rounds > 0;
        if !purpose.trains() || self.plan.record_privacy().is_some() || is_left_out {
            return Ok(());
        }
        let (rows, Limits { min_count, allows_few, .. }) = (update.examples.max(0) as usize, self.limits);
        let is_exposed = self.plan.trains_in_the_clear() && self.plan.secure.is_none() && !allows_few;
        if is_exposed && (1..min_count as usize).contains(&rows) {
            return Err(Rejection::refused(format!(
                "its policy has min_count = {min_count}, and it has fewer to train on"
            )));
        }
        self.limits.check_rows(rows).map_err(Rejection::refused)
    }

    /// Has `charge` pay for a private update, and then lets it go.
    pub(crate) fn clear(
        &self,
        update: Update,
        purpose: Purpose,
        learners_account: Option<Account>,
        charge: impl FnOnce(&Account) -> Result<(), Rejection>,
    ) -> Result<Cleared, Rejection> {
        let account = match self.plan.mechanism().filter(|_| purpose == Purpose::Train) {
            // A site pays for central noise in advance, unless it has a cap to keep.
            Some(Mechanism::Central) if self.plan.max_participations().is_none() => None,
            Some(_) => {
                let account = self.plan.client_account(0).map_err(Rejection::refused)?.or(learners_account);
                Some(account.ok_or_else(|| Rejection::refused("its learner adds no noise"))?)
            }
            None => None,
        };
        account.as_ref().map_or(Ok(()), charge).map(|()| Cleared(update))
    }

    /// A refusal as the coordinator may hear it.
    pub(crate) fn redact(&self, rejection: Rejection) -> Rejection {
        let reason = match rejection.cause {
            // A trainer's error may quote the data. In a simulation it is the user's own.
            Cause::Failed if !self.plan.is_simulated => "it failed at the site, whose own log says why",
            // These reasons would give away a figure that is masked or withheld.
            Cause::Diverged if self.plan.secure.is_some() => "its numbers are not finite, or far too large",
            Cause::Diverged if self.limits.withholds_metrics => "its training diverged",
            _ => return rejection,
        };
        Rejection::new(rejection.cause, reason)
    }
}

fn unmasked() -> Rejection {
    Rejection::refused("the job has secure aggregation, and the task would go without it")
}
