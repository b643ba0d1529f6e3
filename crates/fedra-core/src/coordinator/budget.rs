//! The coordinator's part in differential privacy: the account, the charge, the noise and the budget.

use std::sync::Arc;

use super::computation::{Action, RunState};
use crate::message::{ClientId, Purpose, Task};
use crate::model::{Flat, TensorRole};
use crate::pipeline::Pipeline;
use crate::plan::{Mechanism, Spending};
use crate::sum::Shapes;

/// Below this ratio of the most that the clients can teach to the noise, little will be learnt.
pub const DROWNED_BELOW: f64 = 2.0;

impl RunState {
    /// Opens the account of a run that protects clients, and refuses now whatever would stop its first round.
    pub(super) fn open_client_account(&mut self) -> Result<(), String> {
        let (plan, model) = (self.plan.clone(), self.checkpoint.model.clone());
        let Some(privacy) = plan.client_privacy() else { return Ok(()) };
        let members = self.roster.members();
        let spending = Spending::new(&plan, privacy, self.invited.map_or(members, |it| plan.population(it)))?;
        let (cohort, account) = (spending.expected_cohort(&plan, members), spending.accounts[0]);
        if members != spending.population {
            self.warn(format!(
                "each site has paid to be drawn as one of {}, and the run starts with {members}, so a round draws \
                 about {cohort:.1}. The first number is `federation.min_clients`, or the sites invited when it was first served",
                spending.population
            ));
        }
        let fewest = plan.patience.min_clients.filter(|_| plan.is_simulated && plan.has_rate_by_population());
        if let Some(fewest) = fewest.filter(|&fewest| fewest < members) {
            self.warn(format!(
                "this simulation draws each client as one of {members}, but a deployment would as one of the {fewest} of \
                 `federation.min_clients`, which costs more privacy or more noise; `fedra check` gives those figures"
            ));
        }
        let try_with = |cohort_size: u32| {
            let task = Task { purpose: Purpose::Train, cohort_size, ..Task::default() };
            Pipeline::for_deltas(&plan, &task, Shapes::for_training(model.blueprint()), spending.population)
                .map(drop)
        };
        try_with(cohort.round() as u32)?;
        if plan.is_fleet() {
            try_with(plan.training_quorum(spending.population) as u32).map_err(|problem| {
                format!("in a round of only `federation.min_reports` devices, {problem}")
            })?;
        }
        self.checkpoint.progress.spending = Some(spending);

        let values = (model.layout().narrow_len() + model.layout().wide_len()) as f64;
        let copies = if privacy.mechanism == Mechanism::Local { 4.0 * cohort } else { 1.0 };
        let rounds = privacy
            .max_participations
            .map_or(plan.own_rounds().min(account.max_releases), |_| plan.own_rounds());
        let total =
            privacy.correlation.as_ref().map_or(f64::from(rounds).sqrt(), |it| it.total_deviation(rounds));
        let noise = account.noise_multiplier * (copies * values).sqrt() * total / f64::from(rounds);
        if cohort < DROWNED_BELOW * noise {
            self.warn(format!(
                "the noise will drown the signal: over the whole run it is {:.1} times the most that {cohort:.0} clients a \
                 round can teach a model of {values} values. Use more clients, a smaller model or a larger epsilon; for \
                 a few sites, use `unit = \"record\"`",
                noise / cohort
            ));
        }
        if model.layout().tensors().any(|(spec, _)| spec.role == TensorRole::Buffer) {
            self.warn(
                "under privacy, buffers are clipped and noised with the parameters and integer tensors stay as they \
                 began; running statistics suffer, so prefer GroupNorm or LayerNorm to BatchNorm",
            );
        }
        Ok(())
    }

    /// The ledger may be ahead of the checkpoint, or have outlived it.
    pub(super) fn catch_up_with_ledger(&mut self) {
        self.checkpoint
            .progress
            .spending
            .iter_mut()
            .for_each(|it| it.releases = it.releases.max(self.charged));
    }

    pub fn spending(&self) -> Option<&Spending> {
        self.checkpoint.progress.spending.as_ref()
    }

    pub(super) fn is_budget_spent(&self) -> bool {
        let (roster, round) = (&self.roster, self.checkpoint.progress.round + 1);
        self.spending().is_some_and(|it| {
            it.is_exhausted(&self.plan, round, roster.members(), |name| roster.is_member(name))
        })
    }

    /// Has the driver charge for `task`, before any client is asked for its update.
    pub(super) fn charge(&mut self, &Task { purpose, round, release, .. }: &Task, cohort: &[ClientId]) {
        let Some(spending) = &mut self.checkpoint.progress.spending else { return };
        if purpose == Purpose::Train {
            spending.releases = release;
            spending.resting.retain(|_, next| *next > round);
            for &client in cohort.iter().filter(|_| self.plan.max_participations().is_some()) {
                spending.note_turn(&self.roster.name(client), round, &self.plan);
            }
        }
        let is_of_metrics = purpose == Purpose::Evaluate && self.plan.has_noisy_metrics();
        if purpose == Purpose::Train || is_of_metrics {
            self.actions.push_back(Action::Charge { release: spending.releases, round, is_of_metrics });
        }
    }

    /// The noisy mean delta, if `pipeline` makes a private sum.
    pub(super) fn release(&mut self, pipeline: &Pipeline, steps: Vec<i64>, task: &Task) -> Option<Flat> {
        let spending = self.checkpoint.progress.spending.as_mut()?;
        let rng = &mut self.plan.secret_rng(&format!("noise {}", spending.releases), "", task.round);
        let cohort = spending.expected_cohort(&self.plan, self.roster.members());
        let state = &mut Arc::make_mut(&mut self.checkpoint.moments).noise;
        if self.plan.privacy.as_ref().is_some_and(|privacy| privacy.correlation.is_some()) {
            // Clients count their separation in rounds, so a round that was skipped must take its place in the noise too.
            for _ in
                spending.noised_rounds.replace(task.round).unwrap_or(self.plan.earlier_rounds) + 1..task.round
            {
                pipeline.release(Vec::new(), cohort, state, rng);
            }
        }
        let delta;
        (delta, spending.clip) = pipeline.release(steps, cohort, state, rng)?;
        Some(delta)
    }
}
