//! The first stage under client-level privacy: the delta is clipped, and nothing else of the client's data is left.

use fedra_privacy::SecretRng;
use fedra_privacy::clipping::{self, FineGrid};

use crate::message::{Cause, Purpose, Rejection, Task};
use crate::model::{Flat, Layout, Model, TensorRole};
use crate::plan::{Mechanism, Plan, Privacy};
use crate::sum::MAX_FIGURE;
use crate::update::{Lane, Update, Values};

pub struct Clip<'a> {
    plan: &'a Plan,
    privacy: &'a Privacy,
    purpose: Purpose,
    norm: f64,
}

impl<'a> Clip<'a> {
    /// The stage for `task`, if it has one.
    pub fn new(plan: &'a Plan, task: &Task) -> Result<Option<Clip<'a>>, Rejection> {
        let Some(privacy) = plan.client_privacy().filter(|_| task.purpose.trains()) else { return Ok(None) };
        let norm = Some(privacy.clip.unwrap_or(task.clip)).filter(|norm| Task::CLIPS.contains(norm));
        let norm = norm.ok_or_else(|| Rejection::refused("the task has no sound clipping norm"))?;
        Ok(Some(Clip { plan, privacy, purpose: task.purpose, norm }))
    }

    /// Clips the update that `train` makes, and under local noise adds that.
    pub fn protect(
        &self,
        layout: &Layout,
        train: impl FnOnce() -> Result<Update, Rejection>,
        rng: &mut SecretRng,
    ) -> Result<Update, Rejection> {
        // Noise alone is enough to find the range of a secure sum, and costs no privacy.
        let mut update = match (self.purpose == Purpose::Train).then(train) {
            Some(Ok(update)) if update.examples > 0 => update,
            Some(Err(rejection)) if rejection.cause != Cause::Diverged => return Err(rejection),
            // To decline would tell that this client's data made training diverge.
            _ => Update::new(1).with_delta(Flat::zeros(layout)),
        };
        let mut delta = update.take_delta();
        // A counter would take up all of the clipping norm.
        layout.clear(&mut delta, |spec| !spec.dtype.is_float());
        let mut vector = delta.into_vector();
        // Under an adaptive clip, the stage that counts long deltas has to see that this one was.
        clipping::clip(&mut vector, if self.privacy.clip.is_some() { self.norm } else { 2.0 * self.norm });
        if self.privacy.mechanism == Mechanism::Local
            && let Some(account) = self.plan.client_account(0).map_err(Rejection::refused)?
        {
            // Any two clipped deltas are within twice the clip of each other.
            let (grid, mut sum) = (FineGrid::new(2.0 * account.noise_multiplier), vec![0; vector.len()]);
            grid.add(&vector, self.norm, &mut sum);
            vector = grid.release(&mut sum, self.norm, rng);
        }
        let is_tame = |figures: &[f64]| figures.iter().all(|figure| figure.abs() < MAX_FIGURE);
        let is_wild = |lane: &Lane| matches!(&lane.values, Values::Reals(figures) if !is_tame(figures));
        let is_shown = self.plan.is_simulated && !update.lanes.iter().any(is_wild);
        Ok(if is_shown { update } else { Update::new(1) }.with_delta(Flat::from_vector(layout, vector)))
    }
}

/// Keeps the noise from what it would ruin: counters stay whole and unchanged, and a variance stays positive.
pub fn spare_buffers(model: &Model, delta: &mut Flat) {
    model.layout().clear(delta, |spec| !spec.dtype.is_float());
    let variances = model
        .layout()
        .narrow()
        .filter(|(spec, _)| spec.role == TensorRole::Buffer && spec.name.contains("var"));
    for index in variances.flat_map(|(_, range)| range).filter(|&index| model.values().narrow[index] > 0.0) {
        delta.narrow[index] = delta.narrow[index].max(-0.5 * model.values().narrow[index]);
    }
}
