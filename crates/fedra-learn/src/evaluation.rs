//! The coordinator's half of evaluation: it asks for the scores, and reads them.

use std::collections::HashSet;
use std::sync::Arc;

use fedra_core::metrics::Metrics;
use fedra_core::{
    Assessment, ClientId, Cohort, Collected, Computation, Coverage, Error, Failure, Hook, Model,
    NoisyMetrics, Purpose, Question, RunState, Scores, Shapes, Step, Totals, Weights, metrics,
};

use crate::report::Gaps;
use crate::stopping;
use crate::training::{EvaluationRules, Training};

/// How the reason begins when it was a client's evaluation that was rejected, and not its update.
pub const IN_EVALUATION: &str = "in the evaluation, ";

/// A site answers only a few questions about one round.
pub const MAX_REFINEMENTS: usize = 2;
const MAX_UNSCORED: usize = 100;

/// How a kind of model is scored. By default, by the metrics that its trainers name.
pub trait Scoring: Send {
    /// The lanes of a client's evaluation, or `None` if clients hold nothing out.
    fn shapes(&self, _model: &Model, _brief: &str) -> Result<Option<Shapes>, Error> {
        Ok(Some(Shapes::default().with_metrics()))
    }

    /// What clients are told at first. Scores that may describe the kept model can take more lanes than others.
    fn first_brief(&self, _is_decisive: bool) -> String {
        String::new()
    }

    /// The brief of a further question, if the `totals` that answer this `brief` are too coarse.
    fn refine(&self, _model: &Model, _totals: &Totals, _brief: &str, _is_decisive: bool) -> Option<String> {
        None
    }

    /// Whether every client in `totals` followed a refining brief. An earlier Fedra does not.
    fn is_refined(&self, _totals: &Totals) -> bool {
        false
    }

    /// Reads the totals of an evaluation, of all clients or of one.
    fn read(&self, _model: &Model, totals: &Totals, _brief: &str) -> Scores {
        Scores {
            metrics: metrics::read(totals),
            partial: metrics::partial(totals),
            examples: totals.examples,
            ..Scores::default()
        }
    }

    /// Scores the model on a test set that the coordinator holds itself, as a simulation may.
    fn score_centrally(&self, _model: &Model) -> Option<Scores> {
        None
    }
}

/// Scores an external model by the metrics that its trainers name.
pub struct TrainersMetrics;

impl Scoring for TrainersMetrics {}

pub struct Evaluation {
    training: Arc<Training>,
    scoring: Box<dyn Scoring>,
    hook: Option<Hook<(u32, Weights), Metrics>>,
    /// Whether every model that it scores is a final one.
    is_of_folds: bool,
    /// Whether this round is one to evaluate.
    is_due: bool,
    /// This round's sums so far, each with the brief that it answers.
    passes: Vec<(String, Collected)>,
    /// The brief of the question under way.
    brief: String,
    gaps: Gaps,
    has_begun: bool,
    has_assessed: bool,
    has_warned: bool,
}

impl Computation for Evaluation {
    fn ask(&mut self, run: &RunState) -> Result<Option<Question>, Failure> {
        let Training { evaluation: rules, personal, .. } = &*self.training;
        let is_scheduled = run.checkpoint.progress.round.is_multiple_of(rules.every) && !run.is_round_skipped;
        self.is_due = is_scheduled || run.is_last_round() || self.is_of_folds;
        if self.passes.is_empty() {
            self.brief = self.scoring.first_brief(self.is_decisive(run));
        }
        let shapes =
            if self.is_due { self.scoring.shapes(&run.checkpoint.model, &self.brief)? } else { None };
        let is_asked = run.plan.shares_metrics() || (run.plan.has_noisy_metrics() && run.is_last_round());
        Ok(shapes.filter(|_| is_asked).map(|shapes| Question {
            cohort: Cohort::Count(rules.clients),
            brief: self.brief.clone(),
            is_exact: self.is_decisive(run),
            keeps_apart: rules.per_site,
            may_skip: true,
            ..Question::new(
                Purpose::Evaluate,
                if personal.is_on() { shapes.with_shared_copy() } else { shapes },
            )
        }))
    }

    fn step(&mut self, run: &mut RunState, sum: Collected) -> Result<Step, Failure> {
        if !std::mem::replace(&mut self.has_begun, true) && self.training.is_external {
            self.training.evaluation.guesses().for_each(|guess| run.warn(guess));
        }
        if self.is_due && !sum.is_skipped && (self.passes.is_empty() || self.scoring.is_refined(&sum.totals))
        {
            let finer =
                self.scoring.refine(&run.checkpoint.model, &sum.totals, &self.brief, self.is_decisive(run));
            self.passes.push((std::mem::take(&mut self.brief), sum));
            if let Some(finer) = finer.filter(|_| self.passes.len() <= MAX_REFINEMENTS) {
                self.brief = finer;
                return Ok(Step::Again);
            }
        } else if sum.is_skipped
            && self.passes.is_empty()
            && self.training.evaluation.early_stopping.is_none()
        {
            run.checkpoint.leave_unscored();
        }
        let mut passes = std::mem::take(&mut self.passes);
        if let Some((brief, sum)) = passes.pop() {
            let mut assessment = self.assess(sum, &brief, run)?;
            // Finer bins keep the rows' order, and lose some of their place.
            if let Some((brief, first)) = passes.first() {
                assessment.scores.calibration =
                    self.scoring.read(&run.checkpoint.model, &first.totals, brief).calibration;
            }
            if !std::mem::replace(&mut self.has_assessed, true) {
                stopping::namesakes(&self.training.evaluation, &assessment.scores)
                    .for_each(|it| run.warn(it));
            }
            let warning = stopping::weigh(&self.training.evaluation, assessment, &mut run.checkpoint)?;
            if let Some(warning) = warning.filter(|_| !std::mem::replace(&mut self.has_warned, true)) {
                run.warn(warning);
            }
        }
        Ok(if run.checkpoint.progress.ended.is_some() { Step::Done } else { Step::Continue })
    }
}

impl Evaluation {
    pub fn new(
        training: Arc<Training>,
        scoring: Box<dyn Scoring>,
        hook: Option<Hook<(u32, Weights), Metrics>>,
    ) -> Evaluation {
        Evaluation {
            training,
            scoring,
            hook,
            is_of_folds: false,
            is_due: false,
            passes: Vec::new(),
            brief: String::new(),
            gaps: Gaps::default(),
            has_begun: false,
            has_assessed: false,
            has_warned: false,
        }
    }

    /// The evaluation of a fold's last model, on which nothing else depends.
    pub fn of_folds(training: &Training, scoring: Box<dyn Scoring>) -> Evaluation {
        let (stop_at, early_stopping, direction) = Default::default();
        let evaluation =
            EvaluationRules { every: 1, clients: 1000, per_site: false, stop_at, early_stopping, direction };
        Evaluation {
            is_of_folds: true,
            ..Evaluation::new(Arc::new(Training { evaluation, ..training.clone() }), scoring, None)
        }
    }

    /// Whether this round's scores may choose or describe the kept model. They must then be those of the model itself.
    fn is_decisive(&self, run: &RunState) -> bool {
        let rules = &self.training.evaluation;
        self.is_of_folds || run.is_last_round() || !rules.stop_at.is_empty() || rules.early_stopping.is_some()
    }

    /// The sites whose rows are in a `sum`, if it was meant to have everyone's.
    fn scored(&self, sum: &Collected, run: &RunState) -> Option<HashSet<ClientId>> {
        let RunState { plan, roster, .. } = run;
        if plan.is_fleet()
            || plan.hides_participants()
            || sum.reports.is_empty()
            || self.training.evaluation.clients < roster.members()
        {
            return None;
        }
        // A real site that sends no examples has withheld its scores, or has too few rows.
        let scored = sum.reports.iter().filter(|it| {
            plan.is_simulated
                || plan.has_noisy_metrics()
                || it.kept.lanes.as_ref().is_none_or(|own| own.examples > 0)
        });
        Some(scored.map(|report| report.client).collect())
    }

    /// Reads the scores, and puts them in the round's line.
    fn assess(&mut self, mut sum: Collected, brief: &str, run: &mut RunState) -> Result<Assessment, Failure> {
        let (scored, roster) = (self.scored(&sum, run), &run.roster);
        let others =
            scored.iter().flat_map(|scored| roster.clients().filter(|client| !scored.contains(client)));
        let unscored = others.take(MAX_UNSCORED).map(|client| roster.name(client).into_owned()).collect();
        let coverage = (scored.filter(|_| !run.plan.is_simulated))
            .map(|scored| Coverage::of(scored.into_iter().map(|client| roster.name(client))));
        if let withheld @ 1.. = NoisyMetrics::withheld(&sum.totals) {
            run.warn(format!("the scores lack the people of {withheld} of the sites, which withhold them or had sent them to an attempt that was lost"));
        }
        let of_shared = sum.totals.take_shared();
        self.gaps.warn(&sum.totals, "held-out", run);
        let (model, round) = (&*run.checkpoint.model, run.checkpoint.progress.round);
        let shared = self.scoring.read(model, &of_shared, brief).metrics;
        let mut scores = Scores { shared, ..self.scoring.read(model, &sum.totals, brief) };
        if let Some(central) = self.scoring.score_centrally(model) {
            scores = Scores { validation: scores.validation, shared: scores.shared, ..central };
        }
        if let Some((metric, _)) = scores.metrics.iter().find(|(_, value)| !value.is_finite()) {
            return Err(Failure::Diverged {
                round,
                evidence: format!("the test {metric} is not a finite number"),
            });
        }
        if let Some(hook) = &mut self.hook {
            scores.central = hook((round, model.to_weights())).map_err(Error::new)?;
        }
        let scores = scores.finite();
        if let Some(line) = &mut run.round {
            let Scores { metrics, shared, central, validation, .. } = &scores;
            [line.metrics, line.shared_metrics, line.central_metrics, line.validation_metrics] =
                [metrics, shared, central, validation].map(|it| (!it.is_empty()).then(|| it.clone()));
            for (client, why) in &sum.rejections {
                line.reject(&run.roster.name(*client), format!("{IN_EVALUATION}{why}"));
            }
        }
        let answered =
            sum.reports.iter().filter(|_| run.plan.is_simulated).map(|report| report.client).collect();
        let sites = sum.reports.into_iter().filter_map(|report| {
            let mut own = report.kept.lanes?;
            own.take_shared();
            let scores = Scores { outcomes: None, ..self.scoring.read(model, &own, brief).finite() };
            (scores.examples > 0).then(|| (run.roster.name(report.client).into_owned(), scores))
        });
        Ok(Assessment { round, scores, sites: sites.collect(), answered, unscored, coverage })
    }
}
