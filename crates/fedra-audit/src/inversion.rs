//! Reconstructs records from the first round's updates, and measures how well that went.

use std::sync::atomic::AtomicBool;

use fedra_core::{Cause, ClientId, Rejection, Result};
use fedra_job::settings::PartitionKind;
use fedra_privacy::canary::binomial_tail;
use rand::seq::{IndexedRandom, SliceRandom};
use rayon::prelude::*;
use serde::Serialize;

use crate::lab::{Lab, NO_TIME};
use crate::lineup::{CANDIDATES, Exhibit, Lineup, Verdict};
use crate::outcome::Outcome;
use crate::protected::Protection;
use crate::reconstruct::Reconstructor;
use crate::records::{Classes, Record, Sample};

/// Line-ups for each target, and for one example where each takes a search.
const TRIALS: usize = 100;
const SEARCHED_TRIALS: usize = 20;
/// The most clients whose own updates are attacked.
const MAX_VICTIMS: usize = 20;
/// The updates that are computed at once.
const BATCH: usize = 8;
const EXHIBITS: usize = 10;
/// The p-value below which an attack counts as better than chance.
const SIGNIFICANCE: f64 = 0.01;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    /// That of a client with one example, unprotected.
    OneExample,
    /// That of a client with all its examples, unprotected.
    Client,
    /// The mean of a cohort's, unprotected.
    Aggregate,
    /// That of a client with one example, after the job's clipping and noise.
    Protected,
}

#[derive(Serialize)]
pub struct Attack {
    pub target: Target,
    #[serde(flatten)]
    pub outcome: Outcome<Inversion>,
}

#[derive(Serialize)]
pub struct Inversion {
    /// The clients and examples behind one update.
    pub clients: usize,
    pub examples: usize,
    /// The line-ups, the records in each, and how often the true one was picked.
    pub trials: usize,
    candidates: usize,
    pub picked: usize,
    /// The probability of picking as many by chance.
    pub p_value: f64,
    pub beats_chance: bool,
    /// The mean likeness to the nearest reconstruction, of true records and of decoys.
    pub likeness: f64,
    pub decoy_likeness: Option<f64>,
    #[serde(skip)]
    pub exhibits: Vec<Exhibit>,
}

struct Attacker<'a> {
    lab: &'a Lab<'a>,
    reconstructor: Reconstructor,
    average: Vec<f32>,
}

pub fn attack(lab: &Lab) -> Result<Vec<Attack>> {
    if lab.built.text().is_some() {
        let skipped = |target| Attack {
            target,
            outcome: Outcome::skipped("the attack needs a dense layer, and so cannot rebuild text"),
        };
        return Ok([Target::OneExample, Target::Client, Target::Aggregate, Target::Protected]
            .map(skipped)
            .into());
    }
    let mut clients: Vec<ClientId> = lab.sites.roster.clients().collect();
    let sample = Sample::of(lab, &clients, &mut lab.stream("records"))?;
    let average = average(&sample.trained, lab.built.network().inputs());
    let attacker = Attacker { lab, reconstructor: Reconstructor::new(lab), average };

    let lineups = attacker.lone_lineups(&sample.trained);
    let raw = |_, record: &Record, stop: &AtomicBool| {
        lab.raw_update(record.client, record.alone(), stop).map_err(reason)
    };
    let one_example = attacker.lone_examples(&lineups, raw)?;
    let size = lab.job.plan.cohort.size(clients.len());
    let cohort = clients.partial_shuffle(&mut lab.stream("cohort"), size).0;
    let (client, aggregate) = attacker.cohort(cohort, &sample.held_out)?;
    let protected = match lab.job.plan.privacy.as_ref().map(|privacy| Protection::new(lab, privacy)) {
        None => Outcome::skipped("the job has no [privacy], so nothing adds noise to an update"),
        Some(Err(reason)) => Outcome::skipped(reason),
        Some(Ok(protection)) => {
            attacker.lone_examples(&lineups, |trial, record, stop| protection.update(trial, record, stop))?
        }
    };
    let outcomes = [
        (Target::OneExample, one_example),
        (Target::Client, client),
        (Target::Aggregate, aggregate),
        (Target::Protected, protected),
    ];
    Ok(outcomes.into_iter().map(|(target, outcome)| Attack { target, outcome }).collect())
}

impl<'a> Attacker<'a> {
    /// The true record is drawn from its line-up, so nothing but the update can tell it from the decoys.
    fn lone_lineups(&self, records: &[Record<'a>]) -> Vec<Lineup<'a>> {
        let mut classes = Classes::new(self.lab.built.objective, records);
        let random = &mut self.lab.stream("line-ups");
        let trials = if self.reconstructor.searches() { SEARCHED_TRIALS } else { TRIALS };
        let lineups = records.iter().take(trials).filter_map(|&record| {
            let mut drawn: Vec<_> = classes.like(&record).sample(random, CANDIDATES).copied().collect();
            drawn.shuffle(random);
            let is_full = drawn.len() == CANDIDATES;
            let record = drawn.pop()?;
            Some(Lineup::new(record, if is_full { drawn } else { Vec::new() }, random))
        });
        lineups.collect()
    }

    /// Attacks, for each line-up, the update that its true record gives alone.
    fn lone_examples(
        &self,
        lineups: &[Lineup],
        update_of: impl Fn(usize, &Record, &AtomicBool) -> Result<Vec<f32>, String> + Sync,
    ) -> Result<Outcome<Inversion>> {
        let trial = |(index, lineup): (usize, &Lineup), stop: &AtomicBool| {
            let update = update_of(index, &lineup.record, stop)?;
            let guess = self.reconstructor.one(&update, stop);
            guess.and_then(|guess| lineup.judge(&[guess], &self.average)).ok_or(NO_TIME.to_owned())
        };
        let trials: Vec<Result<Verdict, String>> = self
            .lab
            .timed(|stop| Ok(lineups.par_iter().enumerate().map(|lineup| trial(lineup, stop)).collect()))?;
        let fault = trials.iter().find_map(|trial| trial.as_ref().err().cloned());
        Ok(summarise(trials.into_iter().flatten().collect(), 1, 1, fault))
    }

    /// Attacks some of the cohort's own updates, and then their mean, with the same line-ups.
    fn cohort(
        &self,
        cohort: &[ClientId],
        held_out: &[Record<'a>],
    ) -> Result<(Outcome<Inversion>, Outcome<Inversion>)> {
        let lab = self.lab;
        let victims = self.member_lineups(&cohort[..cohort.len().min(MAX_VICTIMS)], held_out)?;
        let mut sum = vec![0.0; lab.built.network().parameters()];
        let (mut clients, mut examples, mut fault) = (0, 0, None);
        let (mut verdicts, mut victim_sizes, mut summed) = (Vec::new(), Vec::new(), Vec::new());
        lab.timed(|stop| {
            for (batch, first) in cohort.chunks(BATCH).zip((0..).step_by(BATCH)) {
                let turns = batch.par_iter().enumerate().map(|(index, &client)| {
                    let lineups = victims.get(first + index).map_or(&[][..], Vec::as_slice);
                    let share = lab.sites.share(client);
                    let rows = share.train(lab.built).map_err(|error| error.to_string())?;
                    let update = lab.raw_update(client, rows, stop).map_err(reason)?;
                    Ok((self.judge(&update, lineups, stop), update, rows.rows.len(), lineups))
                });
                for turn in turns.collect::<Vec<Result<_, String>>>() {
                    let Ok((judged, update, rows, lineups)) = turn.map_err(|reason| fault = Some(reason))
                    else {
                        continue;
                    };
                    // The ratios that the attack takes are the same for a sum as for a mean.
                    let weight = lab.job.plan.weighing.weight(rows as u64) as f32;
                    sum.iter_mut().zip(update).for_each(|(sum, value)| *sum += weight * value);
                    (clients, examples) = (clients + 1, examples + rows);
                    victim_sizes.extend((!judged.is_empty()).then_some(rows));
                    verdicts.extend(judged);
                    summed.extend(lineups);
                }
                if fault.as_deref() == Some(NO_TIME) {
                    break;
                }
            }
            Ok(())
        })?;
        let typical = victim_sizes.iter().sum::<usize>() / victim_sizes.len().max(1);
        let of_sum = lab.timed(|stop| Ok(self.judge(&sum, summed, stop)))?;
        let closest_first = |mut verdicts: Vec<Verdict>| {
            verdicts.sort_by(|a, b| b.exhibit.likeness.total_cmp(&a.exhibit.likeness));
            verdicts
        };
        Ok((
            summarise(closest_first(verdicts), 1, typical, fault.clone()),
            summarise(closest_first(of_sum), clients, examples, fault),
        ))
    }

    /// For each client, some of its training records among held-out ones. No decoy serves twice, so
    /// that the line-ups are independent.
    fn member_lineups(&self, clients: &[ClientId], held_out: &[Record<'a>]) -> Result<Vec<Vec<Lineup<'a>>>> {
        let (lab, random) = (self.lab, &mut self.lab.stream("members"));
        let partition = lab.job.settings.simulation.partition.as_ref();
        let are_alike = partition.is_some_and(|partition| partition.kind != PartitionKind::Column);
        let mut decoys = Classes::new(lab.built.objective, held_out);
        let lineups = clients.iter().map(|&client| {
            let own = Sample::of(lab, &[client], random)?;
            if !are_alike {
                // Among another site's records, a guess could win on what is typical of the site.
                decoys = Classes::new(lab.built.objective, &own.held_out);
            }
            let lineups = own.trained.into_iter().take(TRIALS / clients.len()).map(|record| {
                let class = decoys.like(&record);
                let rest = class.len().checked_sub(CANDIDATES - 1);
                Lineup::new(record, rest.map_or(Vec::new(), |rest| class.split_off(rest)), random)
            });
            Ok(lineups.collect())
        });
        lineups.collect()
    }

    fn judge<'b>(
        &self,
        update: &[f32],
        lineups: impl IntoIterator<Item = &'b Lineup<'b>>,
        stop: &AtomicBool,
    ) -> Vec<Verdict> {
        let lineups: Vec<_> = lineups.into_iter().collect();
        let guesses = (!lineups.is_empty()).then(|| self.reconstructor.many(update, stop)).flatten();
        let guesses = guesses.unwrap_or_default();
        lineups.par_iter().filter_map(|lineup| lineup.judge(&guesses, &self.average)).collect()
    }
}

fn summarise(
    verdicts: Vec<Verdict>,
    clients: usize,
    examples: usize,
    fault: Option<String>,
) -> Outcome<Inversion> {
    if verdicts.is_empty() {
        return Outcome::skipped(fault.unwrap_or(NO_TIME.into()));
    }
    let contests: Vec<_> = verdicts.iter().filter_map(|verdict| verdict.contest).collect();
    let (trials, picked) = (contests.len(), contests.iter().filter(|(is_picked, _)| *is_picked).count());
    let p_value = binomial_tail(trials, 1.0 / CANDIDATES as f64, picked);
    Outcome::Measured(Inversion {
        clients,
        examples,
        trials,
        candidates: CANDIDATES,
        picked,
        p_value,
        beats_chance: p_value < SIGNIFICANCE,
        likeness: verdicts.iter().map(|verdict| verdict.exhibit.likeness).sum::<f64>()
            / verdicts.len() as f64,
        decoy_likeness: (trials > 0)
            .then(|| contests.iter().map(|(_, mean)| mean).sum::<f64>() / trials as f64),
        exhibits: verdicts.into_iter().take(EXHIBITS).map(|verdict| verdict.exhibit).collect(),
    })
}

fn average(records: &[Record], width: usize) -> Vec<f32> {
    let records = &records[..records.len().min(10 * TRIALS)];
    let mut mean = vec![0.0; width];
    for record in records {
        mean.iter_mut()
            .zip(record.values(width))
            .for_each(|(mean, value)| *mean += value / records.len() as f32);
    }
    mean
}

fn reason(rejection: Rejection) -> String {
    match rejection.cause {
        Cause::Cancelled => NO_TIME.into(),
        _ => format!("a client could not train: {rejection}"),
    }
}
