//! The client's half of a built-in model.

use fedra_core::{
    Blueprint, Cause, Error, Flat, Limits, Model, Rejection, Result, Scores, Totals, Turn, Update, Weights,
    metrics,
};
use fedra_learn::dpsgd::{Gradients, Lend};
use fedra_learn::{Effort, Lesson, Trainee};
use fedra_nn::{Engine, Examples, Objective, Sgd};

use crate::dataset::Share;
use crate::misfit::with_misfit;
use crate::private::declare;
use crate::scores::errors::{self, Errors};
use crate::scores::{Scorer, TEST, Tally, VALIDATION, held_out_parts};
use crate::shape::{Built, ModelFactory};
use crate::subset::Subset;
use crate::survey::SurveyStep;

/// An untrained model's loss is a few units, since inputs and targets are scaled. A mean loss above
/// this is divergence, even while every number is still finite.
const DIVERGED_LOSS: f64 = 1e3;

/// Trains and scores a built-in model on one client's rows.
pub struct BuiltinTrainee<'a> {
    pub factory: &'a ModelFactory,
    pub share: Share<'a>,
}

impl BuiltinTrainee<'_> {
    /// Keeps a fault where the data is, because its text may quote cells.
    pub(crate) fn fault(&self, error: Error) -> Rejection {
        self.share.dataset.note_fault(with_misfit(error, &self.factory.job));
        Rejection::new(Cause::Failed, "its data does not fit the job")
    }

    /// Once the turn is called off, the result is incomplete.
    fn score(&self, turn: &Turn) -> Result<Update> {
        let (built, _) = self.factory.built(turn.model.blueprint())?;
        if let Some(noisy) = crate::scores::NoisyScorer::new(&self.factory.job, built) {
            let subset = self.share.test(built)?;
            return Ok(noisy.sum(&built.compute(turn.model, subset)?, subset, &self.share.held_out_people()));
        }
        let parts = [self.share.test(built)?, self.share.validation(built)?];
        let rows = parts.map(|part| part.usable_rows(built.objective));
        let parts = [0, 1].map(|part| Subset { rows: &rows[part], ..parts[part] });
        let tally = |scorer: &Scorer, _, subset| {
            scorer.tally_while(built, turn.model, subset, || turn.proceed().is_ok())
        };
        self.report(turn, built, parts, tally, |subset| built.compute(turn.model, subset))
    }

    /// The evaluation of the usable test rows and validation rows. `tally` gets the place of a part and its rows.
    pub(crate) fn report<'s>(
        &self,
        turn: &Turn,
        built: &Built,
        parts: [Subset<'s>; 2],
        tally: impl Fn(&Scorer, usize, Subset<'s>) -> Tally,
        test_outputs: impl FnOnce(Subset) -> Result<Vec<f32>>,
    ) -> Result<Update> {
        let (scorer, job) = (Scorer::briefed(built, &turn.task.brief), &self.factory.job);
        // Which rows count is known only now, with the model's classes.
        let parts = parts.map(|part| {
            if self.share.has_people(part.rows, turn.limits.min_count) {
                part
            } else {
                Subset { rows: &[], ..part }
            }
        });
        let test = tally(&scorer, 0, parts[0]);
        let mut update = Update::new(test.rows());
        if turn.task.brief == errors::BRIEF && built.objective == Objective::Regression {
            let min_count = turn.limits.min_count.max(job.settings.data.min_count.unwrap_or(1));
            let person = |row| self.share.dataset.table().and_then(|table| table.subject(row)).ok_or(row);
            update =
                Errors::of(&test_outputs(parts[0])?, parts[0], min_count as usize, person).attach(update);
        }
        let update = test.attach(update, TEST);
        let has_validation = held_out_parts(job).contains(&VALIDATION);
        Ok(if has_validation { tally(&scorer, 1, parts[1]).attach(update, VALIDATION) } else { update })
    }

    /// Warns of columns that are unlike the other sites', if the coordinator's `briefing` tells enough.
    pub(crate) fn compare_columns(&self, built: &Built, briefing: &str) {
        if let (Ok(counts), Some((table, encoding))) =
            (serde_json::from_str(briefing), self.share.dataset.table().zip(built.encoding()))
        {
            table
                .unlike_the_rest(&self.share.holdout.train, encoding, &counts)
                .iter()
                .for_each(|warning| tracing::warn!("{warning}"));
        }
    }

    /// The few people of a class that is rare at all sites together are not hidden by a secure sum.
    pub(crate) fn check_classes(
        &self,
        built: &Built,
        subset: Subset,
        limits: Limits,
    ) -> Result<(), Rejection> {
        let counts = built.encoding().filter(|_| !limits.allows_few).map_or(&[][..], |it| it.class_counts());
        let mut rare =
            counts.iter().zip(0u16..).filter(|(count, _)| (1..limits.min_count.into()).contains(*count));
        if rare
            .any(|(_, class)| subset.rows.iter().any(|&row| subset.targets[row as usize] == f32::from(class)))
        {
            let reason =
                "its policy has `min_count`, and all sites together have fewer training rows of one class";
            return Err(Rejection::refused(reason));
        }
        Ok(())
    }

    fn training_rows(&self, model: &Model) -> Result<(&Built, Option<&[f32]>, Subset<'_>), Rejection> {
        let (built, class_weights) =
            self.factory.built(model.blueprint()).map_err(|error| self.fault(error))?;
        Ok((built, class_weights, self.share.train(built).map_err(|error| self.fault(error))?))
    }
}

impl Trainee for BuiltinTrainee<'_> {
    fn survey(&mut self, turn: &Turn) -> Result<Update, Rejection> {
        if turn.plan.privacy.is_some() {
            return declare(&self.factory.job, &self.share, turn);
        }
        let step = serde_json::from_str::<SurveyStep>(&turn.task.brief);
        step.map_err(|_| Rejection::refused("the survey is malformed"))?
            .answer(&self.share)
            .map_err(|error| self.fault(error))
    }

    fn train(&mut self, lesson: &Lesson) -> Result<(Flat, Update), Rejection> {
        let (built, class_weights, subset) = self.training_rows(lesson.turn.model)?;
        self.check_classes(built, subset, lesson.turn.limits)?;
        self.compare_columns(built, &lesson.turn.task.brief);
        train_round(built, class_weights, subset, lesson)
    }

    fn evaluate(&mut self, turn: &Turn) -> Result<Update, Rejection> {
        let update = self.score(turn).map_err(|error| self.fault(error))?;
        turn.proceed().map(|()| update)
    }

    fn own_scores(&mut self, turn: &Turn) -> Result<Scores, Rejection> {
        let (built, _) = self.factory.built(turn.model.blueprint()).map_err(|error| self.fault(error))?;
        let rows = self.share.test(built).map_err(|error| self.fault(error))?;
        Ok(Scorer::new(built).score(built, turn.model, &[rows]).finite())
    }

    fn without_fold(&self, fold: &str, site: &str) -> Option<Box<dyn Trainee + '_>> {
        let share = self.share.without_fold(&self.factory.job, fold, site)?;
        Some(Box::new(BuiltinTrainee { factory: self.factory, share }))
    }

    fn people(&mut self) -> Result<usize, Rejection> {
        Ok(self.share.people().len())
    }

    fn with_gradients(&mut self, &Turn { model, .. }: &Turn, train: Lend) -> Result<(), Rejection> {
        let (built, class_weights, subset) = self.training_rows(model)?;
        let people = self
            .share
            .people()
            .into_iter()
            .map(|rows| Subset { rows: &rows, ..subset }.usable_rows(built.objective));
        let examples = Examples { inputs: subset.inputs, targets: subset.targets, class_weights };
        built.with_engine(model, |engine| {
            train(&mut PersonGradients { engine, examples, people: people.collect() })
        })
    }

    fn admit(&self, blueprint: &Blueprint) -> Result<()> {
        self.factory.built(blueprint).map(drop)
    }

    fn check(&self) -> Result<()> {
        self.share.dataset.check()
    }

    fn model_of(&self, description: &str, weights: &Weights) -> Result<Model> {
        Built::parse(description)?.model_of(weights)
    }

    fn scores(&self, model: &Model, evaluation: &Totals) -> Scores {
        let built = self.factory.built(model.blueprint());
        built.map(|(built, _)| Scorer::new(built).read(evaluation, TEST)).unwrap_or_default()
    }
}

/// Each person's gradient, which is the mean over their rows.
pub struct PersonGradients<'a> {
    pub engine: &'a mut Engine,
    pub examples: Examples<'a>,
    /// Each person's rows that the model has a class for. A person without any still counts, and adds nothing.
    pub people: Vec<Vec<u32>>,
}

impl Gradients for PersonGradients<'_> {
    fn load(&mut self, parameters: &[f32]) {
        self.engine.load(parameters);
    }

    fn gradient(&mut self, person: usize, gradient: &mut [f32]) {
        self.engine.gradient(self.examples, &self.people[person], gradient);
    }
}

pub fn train_round(
    built: &Built,
    class_weights: Option<&[f32]>,
    subset: Subset,
    Lesson { turn, local, variant, .. }: &Lesson,
) -> Result<(Flat, Update), Rejection> {
    let rows = subset.usable_rows(built.objective);
    let examples = Examples { inputs: subset.inputs, targets: subset.targets, class_weights };
    let (model, term) = (turn.model, variant.gradient_term(turn));
    let sgd = Sgd {
        learning_rate: local.learning_rate_in(turn.task.round) as f32,
        momentum: local.momentum as f32,
        weight_decay: local.weight_decay as f32 + term.as_ref().map_or(0.0, |term| term.decay),
    };
    let (mut loss, mut seen) = (0.0, 0.0);
    let narrow = built.with_engine(model, |engine| {
        term.iter().for_each(|term| engine.offset_gradients(&term.offset));
        local.for_each_batch(&rows, &mut turn.stream("shuffle"), |batch| {
            loss += engine.step(examples, batch, sgd);
            seen += batch.len() as f64;
            turn.proceed()
        })?;
        Ok::<_, Rejection>(engine.delta(&model.values().narrow))
    })?;
    let loss = loss / f64::max(seen, 1.0);
    let heaviest_class =
        class_weights.into_iter().flatten().fold(1f32, |heaviest, &weight| heaviest.max(weight));
    // A mean over a handful of rows can be large from one outlier, so those get more room.
    let limit = DIVERGED_LOSS * f64::from(heaviest_class) * (1.0 + 1e3 / f64::max(seen, 1.0));
    if loss.is_nan() || loss > limit {
        return Err(Rejection::new(Cause::Diverged, format!("its training loss is {loss:.1e}")));
    }
    let passes =
        matches!(local.effort, Effort::Steps(_)).then(|| ("epochs", seen / rows.len().max(1) as f64));
    let update = metrics::attach(Update::new(rows.len()), [("loss", loss)].into_iter().chain(passes));
    Ok((Flat { narrow, wide: Vec::new() }, update))
}
