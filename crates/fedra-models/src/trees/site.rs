//! A client's half of a job with trees.

use fedra_core::{
    Blueprint, Flat, Model, Rejection, Result, Scores, Totals, Turn, Update, Values, Weights, error,
};
use fedra_learn::{Lesson, Trainee};
use fedra_trees::{Booster, Forest};

use super::round::{Brief, LOSS, SUMS};
use crate::boosters::Kept;
use crate::dataset::Share;
use crate::scores::Scorer;
use crate::shape::ModelFactory;
use crate::subset::Subset;
use crate::trainee::BuiltinTrainee;

/// The client's half of whichever built-in model the job has.
pub fn builtin_trainee<'a>(factory: &'a ModelFactory, share: Share<'a>) -> Box<dyn Trainee + 'a> {
    let common = BuiltinTrainee { factory, share };
    if factory.job.has_trees() { Box::new(TreesTrainee { common, fold: None }) } else { Box::new(common) }
}

struct TreesTrainee<'a> {
    /// Does all that is the same for a network.
    common: BuiltinTrainee<'a>,
    fold: Option<String>,
}

impl TreesTrainee<'_> {
    /// Lends `work` the client's rows as the trees take them, which are made ready once for each fold.
    fn with_kept<T>(&self, turn: &Turn, work: impl FnOnce(&mut Kept) -> Result<T>) -> Result<T, Rejection> {
        let slot = self.common.share.dataset.boosters.of(turn.name);
        let mut slot = slot.lock();
        let kept =
            slot.take().filter(|kept| kept.fold == self.fold).map_or_else(|| self.prepare(turn), Ok)?;
        let outcome = work(slot.insert(kept)).map_err(|error| Rejection::refused(error.to_string()))?;
        turn.proceed().map(|()| outcome)
    }

    fn prepare(&self, turn: &Turn) -> Result<Kept, Rejection> {
        let (BuiltinTrainee { factory, share }, fault) = (&self.common, |error| self.common.fault(error));
        let of_fold = self.fold.as_ref().map(|fold| share.without_fold(&factory.job, fold, turn.name));
        let of_fold =
            of_fold.map(|it| it.ok_or_else(|| Rejection::refused("the job has no such fold"))).transpose()?;
        let (share, (built, _)) =
            (of_fold.as_ref().unwrap_or(share), factory.built(turn.model.blueprint()).map_err(fault)?);
        let (problem, train) =
            (super::problem(factory, turn.model).map_err(fault)?, share.train(built).map_err(fault)?);
        self.common.check_classes(built, train, turn.limits)?;
        let held_out = [&share.holdout.test, &share.holdout.validation].map(|rows| {
            let rows = Subset { rows, ..train }.usable_rows(built.objective);
            let booster = Booster::for_scoring(&problem.bins, train.columns, &rows);
            (rows, booster)
        });
        Ok(Kept { fold: self.fold.clone(), train: super::booster(&problem, &[train]), held_out, problem })
    }
}

impl Trainee for TreesTrainee<'_> {
    fn train(&mut self, _: &Lesson) -> Result<(Flat, Update), Rejection> {
        Err(Rejection::refused("trees take no steps of gradient descent"))
    }

    fn compute(&mut self, turn: &Turn) -> Result<Update, Rejection> {
        self.with_kept(turn, |Kept { problem, train, .. }| {
            let (built, _) = self.common.factory.built(turn.model.blueprint())?;
            let Brief { question, briefing } =
                serde_json::from_str(&turn.task.brief).map_err(|_| error!("the question is malformed"))?;
            briefing.iter().for_each(|briefing| self.common.compare_columns(built, briefing));
            let update = Update::new(0)
                .with(SUMS, Values::Integers(train.answer(problem, Forest::of(turn.model)?, &question)?));
            let loss = Values::Reals(vec![train.loss, train.rows() as f64]);
            Ok(if question.is_of_roots() { update.with(LOSS, loss) } else { update })
        })
    }

    fn evaluate(&mut self, turn: &Turn) -> Result<Update, Rejection> {
        self.with_kept(turn, |Kept { held_out, .. }| {
            let ((built, _), forest) =
                (self.common.factory.built(turn.model.blueprint())?, Forest::of(turn.model)?);
            held_out.iter_mut().try_for_each(|(_, booster)| booster.follow(forest))?;
            let all = self.common.share.dataset.subset(built, &[])?;
            let parts = held_out.each_ref().map(|(rows, _)| Subset { rows, ..all });
            let tally = |scorer: &Scorer, part: usize, subset| {
                scorer.tally_outputs(&held_out[part].1.margins(), subset)
            };
            self.common.report(turn, built, parts, tally, |_| Ok(held_out[0].1.margins()))
        })
    }

    fn without_fold(&self, fold: &str, _: &str) -> Option<Box<dyn Trainee + '_>> {
        let BuiltinTrainee { factory, share } = &self.common;
        let share = Share { holdout: std::borrow::Cow::Borrowed(&share.holdout), ..*share };
        Some(Box::new(TreesTrainee { common: BuiltinTrainee { factory, share }, fold: Some(fold.into()) }))
    }

    fn survey(&mut self, turn: &Turn) -> Result<Update, Rejection> {
        self.common.survey(turn)
    }

    fn admit(&self, blueprint: &Blueprint) -> Result<()> {
        self.common.admit(blueprint)
    }

    fn check(&self) -> Result<()> {
        self.common.check()
    }

    fn model_of(&self, description: &str, weights: &Weights) -> Result<Model> {
        self.common.model_of(description, weights)
    }

    fn scores(&self, model: &Model, evaluation: &Totals) -> Scores {
        self.common.scores(model, evaluation)
    }

    fn own_scores(&mut self, turn: &Turn) -> Result<Scores, Rejection> {
        self.common.own_scores(turn)
    }
}
