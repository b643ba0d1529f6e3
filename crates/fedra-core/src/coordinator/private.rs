//! The coordinator's part in differential privacy: the secret sample, the charge, the noise and the budget.

use std::collections::BTreeSet;

use rand::Rng;

use super::{Action, Coordinator, Ending, Failure, Phase};
use crate::message::{ClientId, Purpose, Task};
use crate::model::{Flat, Model, Role};
use crate::privacy::{Mechanism, Spending};
use crate::stage::Guarded;

/// Below this ratio of the most that the clients can teach to the noise, little will be learnt.
pub const DROWNED_BELOW: f64 = 2.0;

impl Coordinator {
    /// Opens the account of a private run, and refuses now whatever would stop its first round.
    pub(super) fn open_spending(
        &mut self,
        model: &Model,
        batches: BTreeSet<u32>,
    ) -> Result<Option<Spending>, Failure> {
        let plan = self.plan.clone();
        let Some(privacy) = &plan.privacy else { return Ok(None) };
        let spending =
            Spending::new(&plan, privacy, self.roster.members(), batches).map_err(Failure::Privacy)?;
        let cohort = spending.expected_cohort(&plan, spending.population);
        let try_with = |cohort_size: u32| {
            let task = Task { purpose: Purpose::Train, cohort_size, ..Task::default() };
            Guarded::new((&plan, &task), model.blueprint(), spending.population).map(drop)
        };
        try_with(cohort.round() as u32).map_err(Failure::Privacy)?;
        if plan.is_fleet() {
            try_with(plan.training_quorum(spending.population) as u32).map_err(|problem| {
                Failure::Privacy(format!("in a round of only `federation.min_reports` devices, {problem}"))
            })?;
        }
        let Some(account) = spending.accounts.first().filter(|_| privacy.mechanism != Mechanism::Record)
        else {
            return Ok(Some(spending));
        };

        let values = (model.layout().narrow_len() + model.layout().wide_len()) as f64;
        let copies = if privacy.mechanism == Mechanism::Local { 4.0 * cohort } else { 1.0 };
        let noise = account.noise_multiplier
            * (copies * values
                / f64::from(if privacy.max_participations.is_some() {
                    plan.rounds
                } else {
                    plan.rounds.min(account.max_releases)
                }))
            .sqrt();
        if cohort < DROWNED_BELOW * noise {
            self.warn(format!(
                "the noise will drown the signal: over the whole run it is {:.1} times the most that {cohort:.0} clients a \
                 round can teach a model of {values} values. Use more clients, a smaller model or a larger epsilon; for \
                 a few sites, use `unit = \"record\"`",
                noise / cohort
            ));
        }
        if model.layout().tensors().any(|(spec, _)| spec.role == Role::Buffer) {
            self.warn(
                "under privacy, buffers are clipped and noised with the parameters and integer tensors stay as they \
                 began; running statistics suffer, so prefer GroupNorm or LayerNorm to BatchNorm"
                    .into(),
            );
        }
        Ok(Some(spending))
    }

    pub(super) fn spending(&self) -> Option<&Spending> {
        self.state.as_ref()?.progress.spending.as_ref()
    }

    pub(super) fn is_budget_spent(&self) -> bool {
        let members = self.roster.members();
        let needed = self.plan.fleet.buffer.unwrap_or(self.plan.training_quorum(members));
        self.spending().is_some_and(|spending| spending.is_exhausted(&self.plan, members, needed))
    }

    /// Every member, each by its own secret coin. One that is away just adds nothing.
    pub(super) fn draw_secretly(&self, round: u32) -> Vec<ClientId> {
        let spending = self.spending().expect("a private run has its account");
        let mut coins = self.plan.secret_rng(&format!("sample {}", spending.releases), "", round);
        let below = (spending.accounts[0].schedule.sampling_rate * 2f64.powi(64)) as u64;
        self.roster.everyone().into_iter().filter(|_| coins.next_u64() < below).collect()
    }

    /// Has the driver charge for `task`, before any client is asked for its update.
    pub(super) fn charge(&mut self, task: &Task, cohort: &[ClientId]) {
        let spending = self.state.as_mut().and_then(|state| state.progress.spending.as_mut());
        if let Some(spending) = spending.filter(|_| task.purpose == Purpose::Train) {
            spending.releases = task.release;
            if self.plan.privacy.as_ref().is_some_and(|privacy| privacy.max_participations.is_some()) {
                let counts = std::sync::Arc::make_mut(&mut spending.participations);
                for &client in cohort {
                    *counts.entry(self.roster.name(client).into_owned()).or_default() += 1;
                }
            }
            self.actions.push_back(Action::Charge { release: task.release, round: task.round });
        }
    }

    /// The noisy mean of a guarded sum.
    pub(super) fn release(&mut self, guarded: &Guarded, sum: Vec<i64>, round: u32) -> Flat {
        let spending = self.state.as_mut().and_then(|state| state.progress.spending.as_mut());
        let spending = spending.expect("a private run has its account");
        let mut rng = self.plan.secret_rng(&format!("noise {}", spending.releases), "", round);
        let delta;
        (delta, spending.clip) =
            guarded.release(sum, spending.expected_cohort(&self.plan, self.roster.members()), &mut rng);
        delta
    }

    /// Ends a run whose last release went to an attempt that was lost.
    pub(super) fn end_at_budget(&mut self) -> Result<Phase, Failure> {
        if self.state.as_ref().is_some_and(|state| state.progress.round == 0) {
            return Err(Failure::Privacy(
                "the privacy budget went to failed attempts, and no round is done".into(),
            ));
        }
        Ok(self.end_between_rounds(Ending::Budget))
    }
}

/// Keeps the noise from what it would ruin: counters stay whole and unchanged, and a variance stays positive.
pub(super) fn spare_buffers(model: &Model, delta: &mut Flat) {
    model.layout().clear_counters(delta);
    let variances =
        model.layout().narrow().filter(|(spec, _)| spec.role == Role::Buffer && spec.name.contains("var"));
    for index in variances.flat_map(|(_, range)| range).filter(|&index| model.values().narrow[index] > 0.0) {
        delta.narrow[index] = delta.narrow[index].max(-0.5 * model.values().narrow[index]);
    }
}
