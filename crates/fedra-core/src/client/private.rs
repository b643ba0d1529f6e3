//! A client's training under differential privacy: all that leaves it is clipped, noised or left out.

use fedra_privacy::SecretRng;
use fedra_privacy::clipping::{self, FineGrid};

use super::{Learner, Memory, Turn, refusal};
use crate::algorithm::dpsgd;
use crate::message::{Cause, Purpose, Rejection, Task};
use crate::model::{Flat, Model};
use crate::privacy::{Account, Mechanism, Privacy};
use crate::stage::{Encoded, Guarded};
use crate::update::Update;

/// A delta, the update that goes with it, and the account to charge if the client enforces the guarantee itself.
type Trained = (Flat, Update, Option<Account>);

pub(super) fn contribute(
    privacy: &Privacy,
    (task, turn): (&Task, &Turn),
    model: &Model,
    (learner, memory): (&mut dyn Learner, &mut dyn Memory),
    residual: Option<Vec<f32>>,
    rounding: &mut SecretRng,
) -> Result<Encoded, Rejection> {
    let plan = turn.plan;
    let mut noise =
        plan.secret_rng(&format!("noise {} {}", task.purpose, task.release), turn.name, task.round);
    let (delta, update, account) = train(privacy, (task, turn), model, learner, &mut noise)?;
    turn.proceed()?;
    // Even a refusal from here on may depend on the noisy delta, so the charge comes first.
    account.iter().filter(|_| task.purpose == Purpose::Train).try_for_each(|it| memory.charge(task, it))?;
    let guarded =
        plan.secure.map(|_| Guarded::new((plan, task), model.blueprint(), task.cohort_size as usize));
    match guarded.transpose().map_err(refusal)?.flatten() {
        Some(guarded) => Ok(guarded.encode(delta, update, residual, &mut noise)),
        None => super::update::encode((task, turn), model, (delta, update), residual, rounding),
    }
}

fn train(
    privacy: &Privacy,
    (task, turn): (&Task, &Turn),
    model: &Model,
    learner: &mut dyn Learner,
    rng: &mut SecretRng,
) -> Result<Trained, Rejection> {
    let (plan, clip) = (turn.plan, privacy.clip.unwrap_or(task.clip));
    if !Task::CLIPS.contains(&clip) {
        return Err(refusal("the task has no sound clipping norm"));
    }
    if privacy.mechanism == Mechanism::Record {
        return train_by_record(privacy, (task, turn), model, learner, rng);
    }
    // Noise alone is enough to find the range of a secure sum, and costs no privacy.
    let trained = if task.purpose == Purpose::Train { Some(learner.train(model, turn)) } else { None };
    let (mut delta, update) = match trained {
        Some(Ok(trained)) => trained,
        Some(Err(rejection)) if rejection.cause != Cause::Diverged => return Err(rejection),
        // To decline would tell that this client's data made training diverge.
        _ => (Flat::zeros(model.layout()), Update::new(1)),
    };
    model.layout().clear_counters(&mut delta);
    let mut vector = delta.into_vector();
    if update.examples == 0 {
        vector.fill(0.0);
    }
    // Under an adaptive clip, the stage that counts long deltas has to see that this one was.
    clipping::clip(&mut vector, if privacy.clip.is_some() { clip } else { 2.0 * clip });

    let is_own_concern = privacy.mechanism != Mechanism::Central || privacy.max_participations.is_some();
    let account = is_own_concern.then(|| plan.client_account(privacy, 0));
    let account = account.transpose().map_err(refusal)?;
    if let Some(account) = account.filter(|_| privacy.mechanism == Mechanism::Local) {
        // Any two clipped deltas are within twice the clip of each other.
        let (grid, mut sum) = (FineGrid::new(2.0 * account.noise_multiplier), vec![0; vector.len()]);
        grid.add(&vector, clip, &mut sum);
        vector = grid.release(&mut sum, clip, rng);
    }
    let is_shown = plan.is_simulated && update.examples > 0 && update.is_finite();
    Ok((Flat::from_vector(model.layout(), vector), if is_shown { update } else { Update::new(1) }, account))
}

fn train_by_record(
    privacy: &Privacy,
    (task, turn): (&Task, &Turn),
    model: &Model,
    learner: &mut dyn Learner,
    rng: &mut SecretRng,
) -> Result<Trained, Rejection> {
    let (plan, units) = (turn.plan, learner.units()?);
    let batches = dpsgd::batches(&plan.local, units);
    let is_accounted =
        || serde_json::from_str::<Vec<u32>>(&task.brief).is_ok_and(|all| all.contains(&batches));
    if privacy.noise_multiplier.is_some() && !is_accounted() {
        return Err(refusal("the run's ε was worked out without this site, which came too late for that"));
    }
    let account = privacy.site_account(plan, units).map_err(refusal)?;
    let session = dpsgd::Session {
        local: &plan.local,
        round: task.round,
        units,
        clip: privacy.clip.unwrap_or(task.clip),
        noise_multiplier: account.noise_multiplier,
    };
    let mut narrow = model.values().narrow.clone();
    if task.purpose == Purpose::Train {
        learner.with_gradients(model, &mut |gradients| {
            dpsgd::train(session, &mut narrow, gradients, rng, || turn.proceed())
        })?;
    } else {
        dpsgd::train(session, &mut narrow, &mut NoData, rng, || turn.proceed())?;
    }
    narrow.iter_mut().zip(&model.values().narrow).for_each(|(trained, start)| *trained -= start);
    Ok((Flat { narrow, wide: Vec::new() }, Update::new(units), Some(account)))
}

struct NoData;

impl dpsgd::Gradients for NoData {
    fn load(&mut self, _: &[f32]) {}

    fn gradient(&mut self, _: usize, gradient: &mut [f32]) {
        gradient.fill(0.0);
    }
}
