//! The coordinator's half of scoring a built-in model.

use std::sync::Arc;

use fedra_core::{Model, Result, SHARED, Scores, Shapes, Totals};
use fedra_job::settings::Task;
use fedra_learn::Scoring;

use super::errors::{self, Errors};
use super::histogram::COARSE;
use super::{AUC_ERROR, NoisyScorer, Scorer, TEST, VALIDATION, held_out_parts, lanes};
use crate::dataset::Dataset;
use crate::shape::ModelFactory;

/// An AUC that only draws a curve is asked for again once it may be this far off. Its true error is mostly far less.
const CURVE_ERROR: f64 = 0.05;

pub struct BuiltinScoring {
    pub factory: Arc<ModelFactory>,
    /// A folder whose own test set the simulator scores.
    pub central: Option<Arc<Dataset>>,
}

impl BuiltinScoring {
    fn noisy(&self, model: &Model) -> Option<NoisyScorer> {
        NoisyScorer::new(&self.factory.job, self.factory.built(model.blueprint()).ok()?.0)
    }

    fn scorer(&self, model: &Model, brief: &str) -> Result<Scorer> {
        Ok(Scorer::briefed(self.factory.built(model.blueprint())?.0, brief))
    }
}

impl Scoring for BuiltinScoring {
    fn shapes(&self, model: &Model, brief: &str) -> Result<Option<Shapes>> {
        if let Some(noisy) = self.noisy(model) {
            return Ok(Some(noisy.shapes()));
        }
        let (scorer, parts) = (self.scorer(model, brief)?, held_out_parts(&self.factory.job).iter());
        let shapes = parts.fold(Shapes::default(), |shapes, part| scorer.extend(shapes, part));
        let shapes = if brief == errors::BRIEF { shapes.with_metrics() } else { shapes };
        Ok(self.central.as_ref().is_none_or(|central| central.holds_rows_out()).then_some(shapes))
    }

    fn first_brief(&self, is_decisive: bool) -> String {
        let job = &self.factory.job;
        match job.settings.data.task {
            Some(Task::Regression) if is_decisive => errors::BRIEF,
            // Every site of a fixed cohort knows this brief, and a masked histogram is most of what it sends.
            Some(Task::Binary) if !is_decisive && job.plan.has_fixed_cohort => COARSE,
            _ => "",
        }
        .into()
    }

    fn refine(&self, model: &Model, totals: &Totals, brief: &str, is_decisive: bool) -> Option<String> {
        let names = [lanes(TEST).0, lanes(VALIDATION).0, lanes(TEST).0 + SHARED];
        let error = if is_decisive || !["", COARSE].contains(&brief) { AUC_ERROR } else { CURVE_ERROR };
        let finer =
            self.scorer(model, brief).ok()?.refined(&names.map(|name| totals.counts(&name)), error)?;
        serde_json::to_string(&finer.bins.edges).ok()
    }

    fn is_refined(&self, totals: &Totals) -> bool {
        let of = |(counts, sums): (String, String)| {
            (
                totals.counts(&counts).first().map_or(0.0, |&rows| rows as f64),
                totals.reals(&sums).last().copied().unwrap_or(0.0),
            )
        };
        let parts = [TEST, VALIDATION].map(lanes).map(of);
        parts.iter().any(|(rows, _)| *rows > 0.0) && parts.iter().all(|(rows, refined)| rows == refined)
    }

    fn read(&self, model: &Model, totals: &Totals, brief: &str) -> Scores {
        if let Some(noisy) = self.noisy(model) {
            return noisy.read(totals);
        }
        let Ok(scorer) = self.scorer(model, brief) else { return Scores::default() };
        let mut scores =
            Scores { validation: scorer.read(totals, VALIDATION).metrics, ..scorer.read(totals, TEST) };
        Errors(totals.reals(errors::LANE).to_vec()).describe(&mut scores, scorer.target_scale);
        scores
    }

    fn score_centrally(&self, model: &Model) -> Option<Scores> {
        let (built, _) = self.factory.built(model.blueprint()).ok()?;
        let test_set = self.central.as_ref()?.own_test_set(built).ok()??;
        Some(Scorer::new(built).score(built, model, &[test_set]))
    }
}
