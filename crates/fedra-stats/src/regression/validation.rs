//! One fold of a binomial model's cross-validation: a fit without its rows, and then their scores.

use fedra_core::{Calibration, Scores};
use fedra_models::{AUC_ERROR, Bins, Histogram};
use serde::{Deserialize, Serialize};

use super::Ask;
use super::model::Point;
use super::newton::{Newton, Problem, named};
use crate::sums::Sums;

const MAX_REFINEMENTS: u32 = 2;

#[derive(Serialize, Deserialize)]
pub struct Fold {
    /// Its place among the sites, or among the job's number of folds.
    pub place: u32,
    pub name: String,
    stage: Stage,
}

#[derive(Serialize, Deserialize)]
enum Stage {
    Fitting(Box<Newton>),
    /// With the calibration that the first bins gave. Finer ones keep the rows' order, and lose some of their place.
    Scoring {
        point: Point,
        bins: Bins,
        refinements: u32,
        calibration: Option<Calibration>,
    },
    Done(Option<Box<Scores>>),
}

impl Fold {
    pub fn new(place: u32, name: String) -> Fold {
        Fold { place, name, stage: Stage::Fitting(Box::default()) }
    }

    pub fn ask(&self) -> Option<Ask> {
        match &self.stage {
            Stage::Fitting(newton) => Some(Ask::of(newton)),
            Stage::Scoring { point, bins, .. } => Some(Ask::Score(point.clone(), bins.clone())),
            Stage::Done(_) => None,
        }
    }

    pub fn scores(&self) -> Option<Scores> {
        if let Stage::Done(scores) = &self.stage { scores.as_deref().cloned() } else { None }
    }

    /// Returns what a reader must know of it, if anything.
    pub fn step(&mut self, problem: Problem, totals: &mut Sums) -> Option<String> {
        let (name, mut note) = (&self.name, None);
        self.stage = match &mut self.stage {
            Stage::Fitting(newton) => match newton.step(problem, totals).transpose()? {
                Ok(solution) => {
                    note = (!solution.separated.is_empty()).then(|| {
                        let terms = named(problem, solution.separated);
                        format!("Without the fold {name} there is separation in {terms}, so some of its scores are extreme.")
                    });
                    let bins = Bins { prior_logit: solution.point.shift, edges: Vec::new() };
                    Stage::Scoring { point: solution.point, bins, refinements: 0, calibration: None }
                }
                Err(fault) => {
                    note = Some(format!(
                        "The fold {name} has no scores, since the model cannot be fitted without it: {fault}."
                    ));
                    Stage::Done(None)
                }
            },
            Stage::Scoring { point, bins, refinements, calibration } => {
                let counts = Vec::from_iter(
                    totals.scores.take(2 * bins.count()).into_iter().map(|count| count as u64),
                );
                let mut scores = Scores {
                    examples: counts.iter().fold(0, |sum, &it| it.saturating_add(sum)),
                    ..Scores::default()
                };
                Histogram::new(bins, &counts).describe(&mut scores);
                scores.metrics.retain(|name, _| ["auc", "prevalence"].contains(&name.as_str()));
                let calibration = if *refinements == 0 { scores.calibration } else { *calibration };
                match bins.refined(&[&counts], AUC_ERROR).filter(|_| *refinements < MAX_REFINEMENTS) {
                    Some(bins) => Stage::Scoring {
                        point: point.clone(),
                        bins,
                        refinements: *refinements + 1,
                        calibration,
                    },
                    None => {
                        Stage::Done(Some(Box::new(Scores { calibration, outcomes: None, ..scores }.finite())))
                    }
                }
            }
            Stage::Done(_) => return None,
        };
        note
    }
}
