//! Who is asked, and how many of them must answer.

use std::sync::Arc;
use std::time::Duration;

use rand::Rng;

use super::computation::{Question, RunState};
use super::failure::Attempts;
use crate::message::{ClientId, Purpose, Task};
use crate::model::Model;
use crate::plan::Plan;

/// Says whether a simulated device could work at this time.
pub type Availability = Box<dyn Fn(ClientId, Duration) -> bool + Send + Sync>;

/// A question with its task, before it has a cohort.
#[derive(Clone)]
pub(super) struct Request {
    pub task: Task,
    pub question: Question,
    /// The model, as the clients get it.
    pub model: Option<Arc<Model>>,
}

impl Request {
    /// Whether its cohort is a secret Poisson sample. Nothing may then depend on how many that drew.
    pub fn is_secret(&self, plan: &Plan) -> bool {
        self.task.purpose == Purpose::Train && plan.samples_secretly()
    }

    /// Whether a missing client is worth waiting for. A device never is.
    pub fn is_for_everyone(&self, run: &RunState) -> bool {
        run.plan.has_fixed_cohort || (!run.plan.is_fleet() && self.size(run) == run.roster.members())
    }

    /// The reports without which the sum is of no use.
    pub fn quorum(&self, run: &RunState) -> usize {
        let (plan, selected) = (&run.plan, self.size(run));
        let quorum = match self.task.purpose {
            _ if self.is_secret(plan) => return 0,
            _ if plan.has_fixed_cohort => run.cohort().len(),
            Purpose::Train | Purpose::Calibrate => plan.training_quorum(run.roster.members()),
            Purpose::Evaluate if plan.is_fleet() => 1,
            Purpose::Survey if plan.is_fleet() => {
                plan.patience.quorum(plan.cohort.size(selected)).min(selected)
            }
            // `min_reports` is set with the training cohort in mind, and other questions may go to fewer.
            _ => plan.patience.quorum(selected).min(selected).max(1),
        };
        quorum.max(plan.secure.map_or(0, |secure| secure.min_clients))
    }

    /// The reports at which the sum closes without waiting for the rest, if there is such a goal.
    pub fn goal(&self, run: &RunState) -> Option<usize> {
        run.plan.fleet.over_select.filter(|_| self.task.purpose.trains()).map(|_| self.size(run))
    }

    pub fn draw(
        &self,
        attempts: &Attempts,
        run: &RunState,
        is_free: impl Fn(ClientId) -> bool,
    ) -> Vec<ClientId> {
        let (RunState { plan, roster, .. }, &Task { purpose, round, .. }) = (run, &self.task);
        if let Some(spending) = run.spending().filter(|_| self.is_secret(plan)) {
            // Every member is drawn or not on its own. One that is away just adds nothing.
            let mut rng = plan.secret_rng(&format!("sample {}", spending.releases), "", round);
            let below = (spending.accounts[0].schedule.sampling_rate * 2f64.powi(64)) as u64;
            return roster.everyone().into_iter().filter(|_| rng.next_u64() < below).collect();
        } else if let names @ [_, ..] = &run.checkpoint.progress.cohort[..] {
            return names.iter().filter_map(|name| roster.find(name)).collect();
        } else if self.is_for_everyone(run) {
            return roster.everyone();
        }
        let count = if purpose.trains() { plan.selected(roster.members()) } else { self.size(run) };
        // Those who evaluate, or answer the survey's steps, are the same each time as far as they can be.
        let stream = &mut match purpose {
            Purpose::Evaluate => plan.seed.stream("evaluators", "", 0),
            Purpose::Survey => plan.seed.stream("surveyed", &attempts.failed.to_string(), 0),
            _ => plan.seed.stream("cohort", &attempts.failed.to_string(), round),
        };
        match &run.checkpoint.progress.sampling_history {
            Some(history) if purpose.trains() => history.draw(count, roster, is_free, stream),
            _ if plan.is_fleet() => roster.sample_where(count, is_free, stream),
            _ => roster.sample(count, stream),
        }
    }

    fn size(&self, run: &RunState) -> usize {
        self.question.cohort.size(run.roster.members())
    }
}
