//! Generalised linear models and Cox models. Both are counted, fitted by Newton's method and then finished.

mod basis;
mod cells;
mod census;
mod concordance;
mod cox;
pub mod design;
mod finish;
mod glm;
mod hazards;
mod model;
mod newton;
mod per_site;
pub mod predict;
mod validation;

use std::collections::BTreeMap;
use std::sync::OnceLock;

use cox::RiskSets;
use design::Design;
use fedra_data::{Formula, Variable, column_key};
use fedra_job::Folds;
use fedra_job::settings::{self, Errors, Family, Settings};
use fedra_models::Bins;
use finish::Extras;
use model::{Clusters, Likelihood, Model, Point};
use newton::{Newton, Problem, Solution};
use serde::{Deserialize, Serialize};
use validation::Fold;

use crate::analysis::{Analysis, Fault, Leaves, MALFORMED, Sets};
use crate::cases::{Cases, Counted};
use crate::findings::Finding;
use crate::rows::{Rows, Scope};
use crate::sums::{Sums, check_size};

pub struct Regression {
    text: String,
    formula: Formula,
    /// A Cox model has none.
    family: Option<Family>,
    robust: Option<Clusters>,
    /// The job's column that tells people apart.
    subject: Option<String>,
    is_per_site: bool,
    folds: Option<Folds>,
    weights: Option<Variable>,
    /// The level that the job names, by the key of its column.
    references: BTreeMap<String, String>,
    min_count: u32,
}

pub struct Sample {
    cases: Cases,
    site: u32,
    /// Each case's fold, if there are folds.
    folds: Vec<u32>,
    /// For a Cox model, where an event is 1 and where it is 2.
    risk_sets: [OnceLock<RiskSets>; 2],
}

#[derive(Serialize, Deserialize)]
pub enum Question {
    Count,
    /// What each fit needs next, with the fold that it leaves out.
    Fit {
        levels: Vec<Vec<u32>>,
        event: f64,
        asks: Vec<(Option<u32>, Ask)>,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Ask {
    Moments,
    Derivatives(Point),
    Extras(Point),
    Score(Point, Bins),
}

impl Ask {
    fn of(newton: &Newton) -> Ask {
        newton.point.clone().map_or(Ask::Moments, Ask::Derivatives)
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct State {
    stage: Stage,
    counted: Counted,
    /// For each variable, the places of its levels in use, the reference first.
    levels: Vec<Vec<u32>>,
    folds: Vec<Fold>,
    notes: Vec<String>,
}

/// Where the fit of all rows stands. The folds go on beside it.
#[derive(Default, Serialize, Deserialize)]
enum Stage {
    #[default]
    Counting,
    Fitting(Box<Newton>),
    Finishing(Solution),
    Done(Solution, Extras),
}

impl Regression {
    pub fn new(
        formula: Formula,
        keys: &settings::Analysis,
        settings: &Settings,
        min_count: u32,
    ) -> Regression {
        let (references, subject) = (settings.data.reference.iter(), settings.data.subject.clone());
        Regression {
            text: keys.formula.clone().unwrap_or_default(),
            formula,
            family: keys.family,
            robust: (keys.errors == Some(Errors::Robust)).then_some(if subject.is_some() {
                Clusters::People
            } else {
                Clusters::Rows
            }),
            subject,
            is_per_site: keys.per_site == Some(true),
            folds: settings.evaluation.folds.filter(|_| keys.family == Some(Family::Binomial)),
            weights: settings.data.weights.clone().map(Variable::Column),
            references: references
                .filter_map(|(name, it)| Some((column_key(name), it.0.first()?.clone())))
                .collect(),
            min_count,
        }
    }
}

impl Analysis for Regression {
    type Sample = Sample;
    type State = State;
    type Question = Question;

    fn sample(&self, rows: &Rows, scope: &Scope) -> Result<Sample, Fault> {
        if self.fold_names(scope).len() > Folds::MAX as usize {
            return Err(format!("it would have over {} folds; give `evaluation.folds` a number", Folds::MAX));
        }
        let cases = Cases::new(&self.wanted(scope)?, rows, scope)?;
        let folds = match self.folds {
            None => Vec::new(),
            Some(Folds::Sites) => vec![rows.site; cases.len()],
            Some(Folds::Count(_)) => cases.rows.iter().map(|&row| rows.folds[row as usize]).collect(),
        };
        Ok(Sample { cases, site: rows.site, folds, risk_sets: Default::default() })
    }

    fn ask(&self, state: &State) -> Question {
        let whole = match &state.stage {
            Stage::Counting => return Question::Count,
            Stage::Fitting(newton) => Some(Ask::of(newton)),
            Stage::Finishing(solution) => Some(Ask::Extras(solution.point.clone())),
            Stage::Done(..) => None,
        };
        let folds = state.folds.iter().filter_map(|fold| Some((Some(fold.place), fold.ask()?)));
        let asks = whole.map(|ask| (None, ask)).into_iter().chain(folds).collect();
        Question::Fit { levels: state.levels.clone(), event: state.counted.event, asks }
    }

    fn answer(&self, question: &Question, sample: &Sample, scope: &Scope) -> Result<Sums, Fault> {
        let mut sums = Sums::default();
        let Question::Fit { levels, event, asks } = question else {
            return self.count(sample, scope, &mut sums).map(|()| sums);
        };
        let (design, folds) =
            (&Design::new(&self.formula, levels, scope)?, self.fold_names(scope).len() as u32);
        if !asks.is_sorted_by(|one, next| one.0 < next.0) || asks.iter().any(|(fold, _)| *fold >= Some(folds))
        {
            return Err(MALFORMED.into());
        }
        check_size([asks.len(), design.columns.len(), design.columns.len()], "use fewer folds or terms")?;
        let likelihood = self.family.map_or_else(
            || {
                let is_two = *event == 2.0;
                let find = || RiskSets::new(&sample.cases, if is_two { 2.0 } else { 1.0 });
                Likelihood::Cox(sample.risk_sets[usize::from(is_two)].get_or_init(find))
            },
            Likelihood::Glm,
        );
        for (fold, ask) in asks {
            let left_out = fold.map(|fold| (&sample.folds[..], fold));
            let model = &Model { likelihood, design, cases: &sample.cases, left_out };
            match (ask, fold) {
                (Ask::Moments, _) => model.moments(&mut sums),
                (Ask::Derivatives(point), _) => {
                    model.check(point).map(|()| model.derivatives(point).push(&mut sums))?
                }
                (Ask::Extras(point), None) => model
                    .check(point)
                    .and_then(|()| self.push_extras(model, point, sample, scope, &mut sums))?,
                (Ask::Score(point, bins), Some(_)) if Bins::are_sound(&bins.edges) => {
                    model.check(point).map(|()| sums.scores.extend(glm::histograms(model, point, bins)))?
                }
                _ => return Err(MALFORMED.into()),
            }
        }
        Ok(sums)
    }

    fn step(&self, state: &mut State, mut totals: Sums, scope: &Scope) -> Result<Option<Finding>, Fault> {
        let totals = &mut totals;
        if matches!(state.stage, Stage::Counting) {
            state.stage = Stage::Fitting(Box::default());
            return self.take_counts(state, totals, scope).map(|()| None);
        }
        let problem =
            Problem { family: self.family, design: &Design::new(&self.formula, &state.levels, scope)? };
        state.stage = match std::mem::take(&mut state.stage) {
            Stage::Fitting(mut newton) => match newton.step(problem, totals)? {
                None => Stage::Fitting(newton),
                Some(solution) if self.has_extras() => Stage::Finishing(solution),
                Some(solution) => Stage::Done(solution, Extras::default()),
            },
            Stage::Finishing(solution) => {
                let extras = self.take_extras(problem, &solution, totals, scope)?;
                Stage::Done(solution, extras)
            }
            done => done,
        };
        state.notes.extend(state.folds.iter_mut().filter_map(|fold| fold.step(problem, totals)));
        match &state.stage {
            Stage::Done(solution, extras) if state.folds.iter().all(|fold| fold.ask().is_none()) => {
                self.finding(problem, state, solution, extras, scope).map(Some)
            }
            _ => Ok(None),
        }
    }

    fn leaves(&self) -> Leaves {
        let mut sums = format!(
            "its number of complete rows and of events; its people in each level, counted up to {}; the sum and sum of \
             squares of each term and of the {}; and at each step of the fit, sums over its rows of the terms and of \
             their products, weighted by coefficients that the coordinator sends",
            self.min_count,
            if self.family.is_some() { "outcome" } else { "times" }
        );
        let more = [
            (self.robust.is_some(), "; the sums of products of each person's score"),
            (
                self.family.is_none(),
                "; the same sums weighted by time, and its number of concordant pairs, but no time itself",
            ),
            (self.is_per_site, "; and its own estimates with their errors, which every site then sees"),
        ];
        sums.extend(more.into_iter().filter_map(|(applies, phrase)| applies.then_some(phrase)));
        let scores = self.folds.map(|folds| {
            let fold = if folds == Folds::Sites { "each site" } else { "each fold of its rows" };
            format!(
                "the same sums without {fold} in turn, and for the rows left out a fine histogram of the model's scores for \
                 each class, in which a bin often holds one person"
            )
        });
        Leaves { sums, scores }
    }

    fn sets(&self, Sample { cases, folds, .. }: &Sample, scope: &Scope) -> Sets {
        let aims = self
            .formula
            .offsets
            .iter()
            .map(|it| format!("has the offset `{it}`, and one large offset makes a sum one person's"));
        let mut sets = Sets {
            rows: vec![("complete rows".into(), cases.rows.clone())],
            unmasked: Vec::new(),
            aims: aims.collect(),
        };
        match self.cells(cases, scope) {
            Ok(cells) => {
                cells.into_iter().for_each(|cell| sets.note_cell(|| cell.name, cell.people, self.min_count))
            }
            Err(fault) => sets.unmasked.push(format!("cannot be checked here: {fault}")),
        }
        let outcomes = self.outcome_people(cases).into_iter().enumerate();
        for (_, people) in outcomes.filter(|(class, _)| *class > 0 || self.family == Some(Family::Binomial)) {
            sets.note_cell(|| format!("on one side of `{}`", self.formula.outcome), people, self.min_count);
        }
        let folds = cases.people.count(
            folds.iter().map(|&it| it as usize).enumerate(),
            Folds::MAX as usize,
            self.min_count,
        );
        folds.into_iter().for_each(|people| sets.note_cell(|| "in one fold".into(), people, self.min_count));
        sets
    }

    fn used_rows(&self, sample: &Sample) -> Vec<u32> {
        sample.cases.rows.clone()
    }
}
