//! Measures a lower bound on ε: plants canaries in the job's own clipping and noise, and guesses
//! which were there.
//!
//! Each canary pushes a parameter of its own, in a model that has no others, so none disturbs another.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use fedra_core::{
    Account, Blueprint, Checkpoint, Dtype, Error, Flat, Layout, Mechanism, Model, NoisyMetrics, Privacy,
    Result, TensorRole, TensorSpec, error,
};
use fedra_job::BatchSize;
use fedra_learn::Trainee;
use fedra_privacy::canary::Guesses;
use rand::RngExt;
use rayon::prelude::*;
use serde::Serialize;

use crate::lab::{Lab, NO_TIME, Terms};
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
/// Further sites would hardly change the shared noise.
const MAX_SHARING_SITES: usize = 20;

#[derive(Serialize)]
pub struct Canaries {
    /// What a canary is: a client or a record.
    pub unit: &'static str,
    pub canaries: usize,
    pub rounds: u32,
    pub guesses: usize,
    pub right: usize,
    pub lower_bound: f64,
    /// The bound if every guess had been right. A claim that is as large cannot be refuted.
    pub highest_bound: f64,
    /// What the accountant says of the same rounds.
    pub claimed_epsilon: f64,
    pub delta: f64,
    confidence: f64,
}

/// How far each canary's parameter moved, and in how many rounds. A canary may be missing for lack of time.
type Traces = (Vec<Option<f32>>, u32);

/// `people` are those of the smallest site.
pub fn attack(lab: &Terms, people: impl FnOnce() -> usize, announce: impl Fn()) -> Result<Outcome<Canaries>> {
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
    let traced = lab.timed(|stop| Ok(trace(lab, privacy, people, &pushes, stop)))?;
    let (account, (scores, rounds)) = match traced {
        Ok(traced) => traced,
        Err(error) => return Ok(Outcome::skipped(error)),
    };

    let unit = if privacy.mechanism == Mechanism::Record { "record" } else { "client" };
    Ok(guess(unit, scores, pushes, rounds, account.epsilon(rounds, privacy.delta), privacy.delta))
}

/// The same for noisy metrics, if the job has them. Each canary is a held-out person with a bin of their own.
pub fn attack_metrics(lab: &Terms) -> Option<Outcome<Canaries>> {
    let (plan, random) = (&lab.job.plan, &mut lab.stream("held-out canaries"));
    let (metrics, delta) = (NoisyMetrics::of(plan)?, plan.privacy.as_ref()?.delta);
    let pushes: Vec<f32> =
        (0..CANARIES).map(|_| if random.random() { OVERSIZE as f32 } else { 0.0 }).collect();
    // One site's own noise must do, or under shared noise that of all but a colluder.
    let (sites, mut sums) = (if plan.shares_noise() { lab.clients - 1 } else { 1 }, vec![0.0; CANARIES]);
    for site in 0..sites {
        let own =
            |person: usize| (0..CANARIES).map(|bin| if bin == person { pushes[bin] } else { 0.0 }).collect();
        let (sum, rng) = (
            metrics.sum(CANARIES, (site..CANARIES).step_by(sites).map(own)),
            &mut plan.secret_rng("audit", "", site as u32),
        );
        let (noisy, _) =
            metrics.read(&fedra_core::Totals::of(metrics.protect(sum, true, lab.clients as u32, rng)));
        sums.iter_mut().zip(noisy).for_each(|(sum, more)| *sum += more as f32);
    }
    Some(guess(
        "held-out record",
        sums.into_iter().map(Some).collect(),
        pushes,
        plan.rounds,
        metrics.account.epsilon(1, delta),
        delta,
    ))
}

fn guess(
    unit: &'static str,
    scores: Vec<Option<f32>>,
    pushes: Vec<f32>,
    rounds: u32,
    claimed_epsilon: f64,
    delta: f64,
) -> Outcome<Canaries> {
    let ranked = scores.into_iter().zip(pushes).filter_map(|(score, push)| Some((score?, push > 0.0)));
    let mut ranked: Vec<_> = ranked.collect();
    ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
    let each_way = ranked.len() / GUESS_ONE_IN;
    if each_way == 0 {
        return Outcome::skipped(NO_TIME);
    }
    let right = ranked.iter().take(each_way).filter(|(_, is_in)| !is_in).count()
        + ranked.iter().rev().take(each_way).filter(|(_, is_in)| *is_in).count();
    let guesses = Guesses { canaries: ranked.len(), made: 2 * each_way, right };
    let lower_bound = guesses.lower_bound(delta, RISK);
    Outcome::Measured(Canaries {
        unit,
        canaries: guesses.canaries,
        rounds,
        guesses: guesses.made,
        right,
        lower_bound,
        highest_bound: Guesses { right: guesses.made, ..guesses }.lower_bound(delta, RISK),
        claimed_epsilon,
        delta,
        confidence: 1.0 - RISK,
    })
}

impl Canaries {
    pub fn could_refute(&self) -> bool {
        self.claimed_epsilon < self.highest_bound
    }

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
fn trace(
    lab: &Terms,
    privacy: &Privacy,
    people: impl FnOnce() -> usize,
    pushes: &[f32],
    stop: &AtomicBool,
) -> Result<(Account, Traces)> {
    let plan = &lab.job.plan;
    let (account, batches) = lab.account(people).map_err(Error::new)?;
    let mut rig = Rig::new(lab, account.noise_multiplier);
    rig.settings.training.rounds = plan.rounds.min(account.max_releases);
    let last = if plan.shares_noise() {
        let site = |client| {
            Box::new(Planted { first: 0, pushes, people: if client == 0 { CANARIES } else { 0 } }) as _
        };
        rig.run(&blank(CANARIES)?, lab.clients.min(MAX_SHARING_SITES), site, stop)?
    } else if let Some(batches) = batches {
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
        let mut clients = CANARIES;
        if let Some(separation) = privacy.min_separation.filter(|_| privacy.correlation.is_some()) {
            // The canaries take turns, as often and as close together as the job lets a client.
            let groups = separation.max(plan.rounds.div_ceil(account.max_releases)).min(plan.rounds) as usize;
            let cohort = CANARIES.div_ceil(groups).max(plan.secure.map_or(1, |secure| secure.min_clients));
            let (training, keys) =
                (&mut rig.settings.training, rig.settings.privacy.as_mut().expect("the job has privacy"));
            (training.rounds, training.clients_per_round, clients) =
                (plan.rounds, Some(cohort), cohort * groups);
            (keys.correlated, keys.min_separation, keys.max_participations) =
                (Some(true), Some(separation), privacy.max_participations);
        }
        let cast = |client| -> Box<dyn Trainee> {
            let first = (client as usize).min(CANARIES);
            Box::new(Planted { first, pushes: pushes.get(first..=first).unwrap_or_default(), people: 1 })
        };
        rig.run(&blank(CANARIES)?, clients, cast, stop)?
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
pub fn fewest_people(lab: &Lab) -> usize {
    let people = lab.sites.roster.clients().take(CANARIES).map(|site| lab.sites.share(site).people().len());
    people.filter(|&people| people > 0).min().unwrap_or(1)
}

fn blank(len: usize) -> Result<Model> {
    let spec = TensorSpec {
        infinities: Vec::new(),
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
            highest_bound: 3.465,
            claimed_epsilon,
            delta: 1e-5,
            confidence: 0.95,
        };
        assert!(claiming(2.0).check().is_ok());
        assert!(claiming(1.0).check().unwrap_err().to_string().contains("refuted: canaries show ε ≥ 1.626"));
    }
}
