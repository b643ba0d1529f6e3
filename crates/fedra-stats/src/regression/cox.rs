//! A site's sums for a Cox model with Efron's ties. Every stratum is the site's own, so no time leaves it.
//!
//! The information is a weighted sum of products over the rows, less one over the means of the risk sets. It so takes
//! one pass, however many times there are.

use std::ops::Range;

use rayon::prelude::*;

use super::model::{Derivatives, Model, Point, weighted_products};
use crate::cases::Cases;
use crate::matrix::{Symmetric, add_scaled, dot, padded};

/// Times this near each other, for their size, differ only by rounding and are tied, as in R.
const TIE: f64 = 1.5e-8;

/// Who is at risk when. The times with an event are numbered stratum by stratum, in ascending order.
pub struct RiskSets {
    pub(super) times: Vec<Time>,
    pub(super) strata: Vec<Range<usize>>,
    /// The rows that are at risk at some such time. The others add nothing.
    pub(super) spells: Vec<Spell>,
}

#[derive(Clone, Default)]
pub(super) struct Time {
    value: f64,
    events: usize,
    /// The events at all earlier times.
    events_before: usize,
    /// Whether nobody who is at risk at the next time is at this one.
    is_fresh: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Spell {
    pub row: usize,
    pub stratum: usize,
    /// The last time of its stratum before it is at risk, if there is one, and the last at which it is.
    pub before: Option<usize>,
    pub last: usize,
    pub is_event: bool,
}

impl RiskSets {
    /// `event` is the outcome's value for an event.
    pub fn new(cases: &Cases, event: f64) -> RiskSets {
        let stratum_of = |row: usize| cases.strata.iter().map(move |codes| codes[row]);
        let mut rows = Vec::from_iter(0..cases.len());
        rows.sort_by(|&one, &other| stratum_of(one).cmp(stratum_of(other)));
        let (mut times, mut strata, mut spells) = (Vec::<Time>::new(), Vec::new(), Vec::new());
        for rows in rows.chunk_by(|&one, &other| stratum_of(one).eq(stratum_of(other))) {
            let is_event = |row: usize| cases.outcome[row] == event;
            let mut own =
                Vec::from_iter(rows.iter().filter(|&&row| is_event(row)).map(|&row| cases.stops[row]));
            own.sort_unstable_by(f64::total_cmp);
            own.dedup_by(|later, earlier| *later <= reach(*earlier));
            let first = times.len();
            let latest =
                |time: f64| Some(first + own.partition_point(|&it| it <= reach(time)).checked_sub(1)?);
            times.extend(own.iter().map(|&value| Time { value, ..Time::default() }));
            for &row in rows {
                let before = cases.starts.as_ref().and_then(|starts| latest(starts[row]));
                if let Some(last) = latest(cases.stops[row]).filter(|&last| before < Some(last)) {
                    times[last].events += usize::from(is_event(row));
                    spells.push(Spell { row, stratum: strata.len(), before, last, is_event: is_event(row) });
                }
            }
            strata.push(first..times.len());
        }
        let mut sets = RiskSets { times, strata, spells };
        sets.number_times();
        sets
    }

    fn number_times(&mut self) {
        let mut changes = vec![[0usize; 2]; self.times.len()];
        for spell in &self.spells {
            changes[spell.last][0] += 1;
            spell.before.into_iter().for_each(|before| changes[before][1] += 1);
        }
        for stratum in &self.strata {
            let mut at_risk = 0;
            for time in stratum.clone().rev() {
                at_risk -= changes[time][1];
                self.times[time].is_fresh = at_risk == 0;
                at_risk += changes[time][0];
            }
        }
        let mut events = 0;
        self.times.iter_mut().for_each(|time| (time.events_before, events) = (events, events + time.events));
    }

    pub fn pass<'a>(&'a self, model: &'a Model, point: &'a Point) -> Pass<'a> {
        let width = padded(point.basis.len());
        let mut rows = model.coordinates(&point.basis);
        // Only differences within a stratum count, and a column that has none becomes exactly zero.
        for spells in self.spells.chunk_by(|one, other| one.stratum == other.stratum) {
            let first = rows[spells[0].row * width..][..width].to_vec();
            spells.iter().for_each(|spell| add_scaled(&mut rows[spell.row * width..][..width], -1.0, &first));
        }
        let predictor =
            |row: usize| dot(&rows[row * width..][..width], &point.coordinates) + model.cases.offset(row);
        let mut predictors: Vec<f64> = self.spells.par_iter().map(|spell| predictor(spell.row)).collect();
        let mut highest = vec![f64::MIN; self.strata.len()];
        self.spells
            .iter()
            .zip(&predictors)
            .for_each(|(spell, &it)| highest[spell.stratum] = highest[spell.stratum].max(it));
        self.spells.iter().zip(&mut predictors).for_each(|(spell, it)| *it -= highest[spell.stratum]);
        let weights = Vec::from_iter(self.spells.iter().map(|spell| model.weight(spell.row) / point.unit));
        let risks = weights
            .iter()
            .zip(&predictors)
            .map(|(weight, &predictor)| weight * libm::exp(predictor))
            .collect();
        let (means, steps) = Default::default();
        let mut pass = Pass { sets: self, point, width, rows, predictors, weights, risks, means, steps };
        pass.sweep();
        pass
    }
}

fn reach(time: f64) -> f64 {
    time + TIE * time.min(1e3)
}

/// The risk sets at one point of the fit.
pub struct Pass<'a> {
    pub(super) sets: &'a RiskSets,
    point: &'a Point,
    width: usize,
    /// Each row's coordinates.
    rows: Vec<f64>,
    /// These three are for each spell.
    pub(super) predictors: Vec<f64>,
    pub(super) weights: Vec<f64>,
    risks: Vec<f64>,
    /// For each event, the mean coordinates of its risk set.
    means: Vec<f64>,
    steps: Vec<Step>,
}

/// One of the events at a time. By Efron's rule, each takes an equal share of them all out of the risk set.
#[derive(Clone, Copy, Default)]
struct Step {
    time: usize,
    /// The mean weight of the time's events.
    weight: f64,
    /// The risk of all who are left.
    risk: f64,
    /// The share of the time's events that is gone.
    gone: f64,
}

impl Pass<'_> {
    fn row(&self, spell: &Spell) -> &[f64] {
        &self.rows[spell.row * self.width..][..self.width]
    }

    fn sweep(&mut self) {
        let (RiskSets { times, spells, .. }, width) = (self.sets, self.width);
        // For each time: the risk, then its product with the coordinates; of the change in the risk set, and of the events.
        let (mut changes, mut dying) =
            (vec![0.0; times.len() * (width + 1)], vec![0.0; times.len() * (width + 1)]);
        let mut event_weights = vec![0.0; times.len()];
        for ((spell, &risk), weight) in spells.iter().zip(&self.risks).zip(&self.weights) {
            let add = |sums: &mut [f64], time: usize, risk: f64| {
                let (total, products) = sums[time * (width + 1)..][..=width].split_at_mut(1);
                total[0] += risk;
                add_scaled(products, risk, self.row(spell));
            };
            spell
                .before
                .into_iter()
                .filter(|&time| !times[time].is_fresh)
                .for_each(|time| add(&mut changes, time, -risk));
            add(&mut changes, spell.last, risk);
            if spell.is_event {
                event_weights[spell.last] += weight;
                if times[spell.last].events > 1 {
                    add(&mut dying, spell.last, risk);
                }
            }
        }
        let events = times.last().map_or(0, |last| last.events_before + last.events);
        (self.means, self.steps) = (vec![0.0; events * width], vec![Step::default(); events]);
        let mut at_risk = vec![0.0; width + 1];
        for (time, &Time { events, events_before, is_fresh, .. }) in times.iter().enumerate().rev() {
            if is_fresh {
                at_risk.fill(0.0);
            }
            add_scaled(&mut at_risk, 1.0, &changes[time * (width + 1)..]);
            let dying = &dying[time * (width + 1)..];
            for event in 0..events {
                let gone = event as f64 / events as f64;
                let (risk, place) = (at_risk[0] - gone * dying[0], events_before + event);
                self.steps[place] = Step { time, weight: event_weights[time] / events as f64, risk, gone };
                let sums = at_risk[1..].iter().zip(&dying[1..]);
                let means = self.means[place * width..].iter_mut().zip(sums);
                means.for_each(|(mean, (all, dying))| *mean = (all - gone * dying) / risk);
            }
        }
    }

    /// For each spell, the sum of `term` over the steps that it is at risk in, each times that step's hazard.
    fn exposures(&self, term: impl Fn(usize) -> f64) -> impl Iterator<Item = f64> {
        let (mut cumulative, mut spared) =
            (vec![0.0; self.sets.times.len()], vec![0.0; self.sets.times.len()]);
        for (place, step) in self.steps.iter().enumerate() {
            let hazard = term(place) * step.weight / step.risk;
            cumulative[step.time] += hazard;
            spared[step.time] += step.gone * hazard;
        }
        for time in self.sets.strata.iter().flat_map(|stratum| stratum.clone().skip(1)) {
            cumulative[time] += cumulative[time - 1];
        }
        self.sets.spells.iter().map(move |&Spell { before, last, is_event, .. }| {
            cumulative[last]
                - before.map_or(0.0, |time| cumulative[time])
                - if is_event { spared[last] } else { 0.0 }
        })
    }

    /// The score and the information, with each time's part weighted by `of_time`.
    fn weighted(&self, of_time: impl Fn(usize) -> f64 + Sync) -> (Vec<f64>, Symmetric) {
        let (size, step_weight) =
            (self.point.basis.len(), |at: usize| self.steps[at].weight * of_time(self.steps[at].time));
        let (mut score, mut row_weights) = (vec![0.0; size], vec![0.0; self.rows.len() / self.width]);
        let exposures = self.exposures(|step| of_time(self.steps[step].time));
        for (at, (spell, exposure)) in self.sets.spells.iter().zip(exposures).enumerate() {
            row_weights[spell.row] = self.risks[at] * exposure;
            if spell.is_event {
                add_scaled(&mut score, self.weights[at] * of_time(spell.last), self.row(spell));
            }
        }
        self.means
            .chunks_exact(self.width)
            .enumerate()
            .for_each(|(at, mean)| add_scaled(&mut score, -step_weight(at), mean));
        let mut information = weighted_products(&self.rows, size, |row| row_weights[row]);
        add_scaled(&mut information.values, -1.0, &weighted_products(&self.means, size, step_weight).values);
        (score, information)
    }

    pub fn derivatives(&self) -> Derivatives {
        let (score, information) = self.weighted(|_| 1.0);
        let events = self
            .sets
            .spells
            .iter()
            .zip(self.weights.iter().zip(&self.predictors))
            .filter(|(it, _)| it.is_event);
        let observed: f64 = events.map(|(_, (weight, predictor))| weight * predictor).sum();
        let expected: f64 =
            self.steps.iter().map(|step| step.weight * libm::log(step.risk * self.point.unit)).sum();
        let mass = self.steps.iter().map(|step| step.weight).sum();
        Derivatives { deviance: 2.0 * (expected - observed), mass, score, information }
    }

    /// For the test of proportional hazards: the score and the information times the scaled time, and the information
    /// times its square.
    pub fn trends(&self) -> Vec<f64> {
        let scaled = |time: usize| (self.sets.times[time].value - self.point.shift) / self.point.spread;
        let ((score, first), (_, second)) =
            (self.weighted(scaled), self.weighted(|time| scaled(time).powi(2)));
        [score, first.values, second.values].concat()
    }

    /// Each row's part in the score, padded.
    pub fn scores(&self) -> Vec<f64> {
        let (width, spells, mut scores) = (self.width, &self.sets.spells, vec![0.0; self.rows.len()]);
        let hazards = Vec::from_iter(self.exposures(|_| 1.0));
        for axis in 0..self.point.basis.len() {
            let (mean, mut event_means) =
                (|step: usize| self.means[step * width + axis], vec![0.0; self.sets.times.len()]);
            for (place, step) in self.steps.iter().enumerate() {
                event_means[step.time] += mean(place) / self.sets.times[step.time].events as f64;
            }
            for (at, (spell, expected)) in spells.iter().zip(self.exposures(mean)).enumerate() {
                let value = self.row(spell)[axis];
                let observed =
                    if spell.is_event { self.weights[at] * (value - event_means[spell.last]) } else { 0.0 };
                scores[spell.row * width + axis] =
                    observed - self.risks[at] * (value * hazards[at] - expected);
            }
        }
        scores
    }
}
