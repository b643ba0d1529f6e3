//! Measures a lower bound on ε: plants canaries in the job's own clipping and noise, and guesses
//! which were there.
//!
//! Each canary pushes a parameter of its own, in a model that has no others, so none disturbs another.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use fedra_core::{
    Account, Blueprint, Checkpoint, Dtype, Error, Flat, Layout, Mechanism, Model, Privacy, Result,
    TensorRole, TensorSpec, error,
};
use fedra_job::BatchSize;
use fedra_learn::Trainee;
use fedra_privacy::canary::Guesses;
use rand::RngExt;
use rayon::prelude::*;
use serde::Serialize;

use crate::lab::{Lab, NO_TIME};
use crate::outcome::Outcome;
use crate::planted::Planted;
use crate::rig::Rig;

const CANARIES: usize = 1000;
/// One canary in this many is guessed to be in, and as many to be out.
const GUESS_ONE_IN: usize = 20;
/// The probability that the bound is too high by luck.
const RISK: f64 = 0.05;
/// A push over the clipping norm. If clipping failed, canaries would stand far out of the noise.
const OVERSIZE: f64 = 100.0;
/// Under local noise each canary has a run of its own, and a run that is cut short is of no use.
const MAX_LOCAL_ROUNDS: u32 = 100;

#[derive(Serialize)]
pub struct Canaries {
    /// What a canary is: a client or a record.
    pub unit: &'static str,
    pub canaries: usize,
    pub rounds: u32,
    pub guesses: usize,
    pub right: usize,
    pub lower_bound: f64,
    /// What the accountant says of the same rounds.
    pub claimed_epsilon: f64,
    pub delta: f64,
    confidence: f64,
}

/// How far each canary's parameter moved, and in how many rounds. A canary may be missing for lack of time.
type Traces = (Vec<Option<f32>>, u32);

pub fn attack(lab: &Lab, announce: impl Fn()) -> Result<Outcome<Canaries>> {
    let (Some(privacy), Some(clip)) = (&lab.job.plan.privacy, lab.first_clip) else {
        return Ok(Outcome::skipped("the job has no [privacy], so it claims no ε to test"));
    };
    announce();
    let random = &mut lab.stream("canaries");
    // Local noise covers any two updates, and the others one update against none.
    let (present, absent) =
        (OVERSIZE * clip, if privacy.mechanism == Mechanism::Local { -OVERSIZE * clip } else { 0.0 });
    let pushes: Vec<f32> =
        (0..CANARIES).map(|_| if random.random() { present } else { absent } as f32).collect();
    let traced = lab.timed(|stop| Ok(trace(lab, privacy, &pushes, stop)))?;
    let (account, (scores, rounds)) = match traced {
        Ok(traced) => traced,
        Err(error) => return Ok(Outcome::skipped(error)),
    };

    let ranked = scores.into_iter().zip(pushes).filter_map(|(score, push)| Some((score?, push > 0.0)));
    let mut ranked: Vec<_> = ranked.collect();
    ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
    let each_way = ranked.len() / GUESS_ONE_IN;
    if each_way == 0 {
        return Ok(Outcome::skipped(NO_TIME));
    }
    let right = ranked.iter().take(each_way).filter(|(_, is_in)| !is_in).count()
        + ranked.iter().rev().take(each_way).filter(|(_, is_in)| *is_in).count();
    let guesses = Guesses { canaries: ranked.len(), made: 2 * each_way, right };
    Ok(Outcome::Measured(Canaries {
        unit: if privacy.mechanism == Mechanism::Record { "record" } else { "client" },
        canaries: guesses.canaries,
        rounds,
        guesses: guesses.made,
        right,
        lower_bound: guesses.lower_bound(privacy.delta, RISK),
        claimed_epsilon: account.epsilon(rounds, privacy.delta),
        delta: privacy.delta,
        confidence: 1.0 - RISK,
    }))
}

impl Canaries {
    /// Fails if the canaries did better than the claimed ε allows.
    pub fn check(&self) -> Result<()> {
        let Canaries { lower_bound, claimed_epsilon, .. } = self;
        if lower_bound <= claimed_epsilon {
            return Ok(());
        }
        let error = error!(
            "the privacy claim is refuted: canaries show ε ≥ {lower_bound:.3}, and the claim is {claimed_epsilon:.3}"
        );
        Err(error.help(
            "luck does this at most one time in twenty; if it happens with other seeds too, do not rely on this \
             job's privacy, and report it as a fault in Fedra",
        ))
    }
}

/// Runs the canaries at the job's noise and sampling rate, and returns the job's account with their traces.
fn trace(lab: &Lab, privacy: &Privacy, pushes: &[f32], stop: &AtomicBool) -> Result<(Account, Traces)> {
    let plan = &lab.job.plan;
    let (account, batches) = lab.account(|| fewest_people(lab)).map_err(Error::new)?;
    let mut rig = Rig::new(lab, account.noise_multiplier);
    rig.settings.training.rounds = plan.rounds.min(account.max_releases);
    let last = if let Some(batches) = batches {
        let size = CANARIES.div_ceil(batches as usize);
        rig.batches = Some(batches);
        rig.settings.training.batch_size = Some(BatchSize::Rows(size as _));
        let site = Planted { first: 0, pushes, people: size * batches as usize };
        rig.run(&blank(CANARIES)?, 1, |_| Box::new(site), stop)?
    } else if privacy.mechanism == Mechanism::Local {
        return Ok((account, trace_apart(rig, pushes, stop)?));
    } else {
        if plan.samples_secretly() {
            rig.settings.training.fraction = Some(account.schedule.sampling_rate);
        }
        let cast = |client| -> Box<dyn Trainee> {
            let first = client as usize;
            Box::new(Planted { first, pushes: &pushes[first..=first], people: 1 })
        };
        rig.run(&blank(CANARIES)?, CANARIES, cast, stop)?
    };
    let Checkpoint { model, progress, .. } = last.ok_or(Error::new(NO_TIME))?;
    Ok((account, (model.values().narrow.iter().copied().map(Some).collect(), progress.round)))
}

/// Under local noise the coordinator sees each update alone, without the noise of the others.
fn trace_apart(mut rig: Rig, pushes: &[f32], stop: &AtomicBool) -> Result<Traces> {
    let (model, rounds) = (blank(1)?, rig.settings.training.rounds.min(MAX_LOCAL_ROUNDS));
    rig.settings.training.rounds = rounds;
    let scores = pushes.par_chunks(1).enumerate().map(|(index, pushes)| {
        let canary = Planted { first: 0, pushes, people: 1 };
        let last = rig.reseeded("audit of a canary", index).run(&model, 1, |_| Box::new(canary), stop)?;
        Ok(last.filter(|last| last.progress.round == rounds).map(|last| last.model.values().narrow[0]))
    });
    Ok((scores.collect::<Result<_>>()?, rounds))
}

/// The site with the fewest people samples each of them most often, which suits an attacker best.
fn fewest_people(lab: &Lab) -> usize {
    let people = lab.sites.roster.clients().take(CANARIES).map(|site| lab.sites.share(site).people().len());
    people.filter(|&people| people > 0).min().unwrap_or(1)
}

fn blank(len: usize) -> Result<Model> {
    let spec = TensorSpec {
        name: "canaries".into(),
        dtype: Dtype::F32,
        shape: vec![1, len],
        role: TensorRole::Parameter,
    };
    let layout = Layout::new(vec![spec]).map_err(Error::new)?;
    let values = Flat::zeros(&layout);
    Model::new(Arc::new(Blueprint { layout, description: String::new() }), values).map_err(Error::new)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bound_above_the_claim_is_an_error() {
        let claiming = |claimed_epsilon| Canaries {
            unit: "client",
            canaries: 1000,
            rounds: 10,
            guesses: 100,
            right: 90,
            lower_bound: 1.626,
            claimed_epsilon,
            delta: 1e-5,
            confidence: 0.95,
        };
        assert!(claiming(2.0).check().is_ok());
        assert!(claiming(1.0).check().unwrap_err().to_string().contains("refuted: canaries show ε ≥ 1.626"));
    }
}
