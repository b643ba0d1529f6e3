//! Who is asked, and how many of them must answer.

use std::sync::Arc;
use std::time::Duration;

use super::{Coordinator, Presence, Roster};
use crate::form::Form;
use crate::message::{ClientId, Purpose, Task};
use crate::model::Model;
use crate::plan::{Cohort, Plan};

/// Says whether a simulated device could work at this time.
pub type Availability = Box<dyn Fn(ClientId, Duration) -> bool + Send + Sync>;

/// A task before it has a cohort.
#[derive(Clone)]
pub(super) struct Request {
    pub task: Task,
    /// The lanes of an answer, before any compression or masking.
    pub form: Form,
    pub cohort: Cohort,
    /// The model, as the clients get it.
    pub model: Option<Arc<Model>>,
}

impl Request {
    /// Whether its cohort is drawn by secret coins. Nothing may then depend on how many they chose.
    pub fn is_secret(&self, plan: &Plan) -> bool {
        self.task.purpose == Purpose::Train && plan.samples_secretly()
    }

    /// Whether a missing client is worth waiting for. A device never is.
    pub fn is_for_everyone(&self, plan: &Plan, roster: &Roster) -> bool {
        !plan.is_fleet() && self.cohort.size(roster.members()) == roster.members()
    }

    /// The reports without which the sum is of no use.
    pub fn quorum(&self, plan: &Plan, roster: &Roster) -> usize {
        if self.is_secret(plan) {
            return 0;
        }
        let selected = self.cohort.size(roster.members());
        let quorum = match self.task.purpose {
            Purpose::Evaluate if plan.is_fleet() => 1,
            Purpose::Survey if plan.is_fleet() => {
                plan.patience.quorum(plan.cohort.size(selected)).min(selected)
            }
            // `min_reports` is set with the training cohort in mind, and fewer may evaluate or be surveyed.
            Purpose::Evaluate | Purpose::Survey => plan.patience.quorum(selected).min(selected).max(1),
            Purpose::Train | Purpose::Calibrate => plan.training_quorum(roster.members()),
        };
        quorum.max(plan.secure.map_or(0, |secure| secure.min_clients))
    }

    /// The reports at which the sum closes without waiting for the rest, if there is such a goal.
    pub fn goal(&self, plan: &Plan, roster: &Roster) -> Option<usize> {
        plan.fleet
            .over_select
            .filter(|_| self.task.purpose.trains())
            .map(|_| self.cohort.size(roster.members()))
    }
}

impl Coordinator {
    pub(super) fn survey_cohort(&self) -> Cohort {
        let surveyed = self.plan.surveyed(self.roster.members());
        if surveyed < self.roster.members() { Cohort::Count(surveyed) } else { Cohort::Everyone }
    }

    pub(super) fn draw(&self, request: &Request, now: Duration) -> Vec<ClientId> {
        let Task { purpose, round, .. } = request.task;
        if request.is_secret(&self.plan) {
            return self.draw_secretly(round);
        }
        if request.is_for_everyone(&self.plan, &self.roster) {
            return self.roster.everyone();
        }
        let members = self.roster.members();
        let count = if purpose.trains() { self.plan.selected(members) } else { request.cohort.size(members) };
        // Those who evaluate, or answer the survey's steps, are the same each time as far as they can be.
        let mut stream = match purpose {
            Purpose::Evaluate => self.plan.seed.stream("evaluators", "", 0),
            Purpose::Survey => self.plan.seed.stream("surveyed", &self.failed_attempts.to_string(), 0),
            _ => self.plan.seed.stream("cohort", &self.failed_attempts.to_string(), round),
        };
        let is_free = |client| self.is_free(client, purpose, now);
        match self.state.as_ref().and_then(|state| state.progress.acquaintance.as_ref()) {
            Some(acquaintance) if purpose.trains() => {
                acquaintance.draw(count, &self.roster, is_free, &mut stream)
            }
            _ if self.plan.is_fleet() => self.roster.sample_where(count, is_free, &mut stream),
            _ => self.roster.sample(count, &mut stream),
        }
    }

    /// Whether a client could take on a task now.
    pub(super) fn is_free(&self, client: ClientId, purpose: Purpose, now: Duration) -> bool {
        self.roster.presence(client) == Presence::Present
            && self.availability.as_ref().is_none_or(|is_available| is_available(client, now))
            && !self.flights.holds(client)
            && !(purpose.trains()
                && self.spending().is_some_and(|it| it.has_used_up(&self.roster.name(client), &self.plan)))
    }
}
