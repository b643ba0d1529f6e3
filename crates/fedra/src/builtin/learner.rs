//! The client's half of a built-in model.

use fedra_core::algorithm::dpsgd::Gradients;
use fedra_core::algorithm::{Algorithm, fedavg, fedprox};
use fedra_core::client::{Learner, Turn};
use fedra_core::message::{Cause, Rejection};
use fedra_core::metrics;
use fedra_core::model::{Flat, Model};
use fedra_core::plan::{Effort, LocalTraining};
use fedra_core::seed::Stream;
use fedra_core::update::Update;
use fedra_nn::{Examples, Sgd};

use super::dataset::{Share, Subset};
use super::private::{self, PersonGradients};
use super::scores::Scorer;
use super::shape::{Built, Workshop};
use super::survey::Question;
use super::{TEST, VALIDATION};
use crate::error::{Error, Result};

/// An untrained model's loss is a few units, since inputs and targets are scaled. A mean loss above
/// this is divergence, even while every number is still finite.
const DIVERGED_LOSS: f64 = 1e3;

/// Trains and scores a built-in model on one client's rows.
pub struct BuiltinLearner<'a> {
    pub workshop: &'a Workshop,
    pub share: Share<'a>,
}

impl BuiltinLearner<'_> {
    /// Keeps a fault where the data is, because its text may quote cells.
    fn fault(&self, error: Error) -> Rejection {
        self.share.dataset.note_fault(error);
        Rejection::new(Cause::Failed, "its data does not fit the job")
    }

    /// Once the turn is called off, the result is incomplete.
    fn score(&self, model: &Model, turn: &Turn) -> Result<Update> {
        let (built, _) = self.workshop.built(model.blueprint())?;
        let scorer = Scorer::new(built);
        let tally = |subset| scorer.tally_while(built, model, subset, || turn.proceed().is_ok());
        let test = tally(self.share.test(built)?);
        let update = Update::new(test.rows());
        let update = test.attach(update, TEST);
        if !super::has_validation(&self.workshop.job) {
            return Ok(update);
        }
        Ok(tally(self.share.validation(built)?).attach(update, VALIDATION))
    }
}

impl Learner for BuiltinLearner<'_> {
    fn survey(&mut self, brief: &str, _turn: &Turn) -> Result<Update, Rejection> {
        if self.workshop.job.plan.privacy.is_some() {
            return Ok(private::declare(&self.workshop.job, &self.share));
        }
        let question: Question = serde_json::from_str(brief)
            .map_err(|_| Rejection::new(Cause::Refused, "the survey is malformed"))?;
        question.answer(&self.share).map_err(|error| self.fault(error))
    }

    fn train(&mut self, model: &Model, turn: &Turn) -> Result<(Flat, Update), Rejection> {
        let (built, class_weights) =
            self.workshop.built(model.blueprint()).map_err(|error| self.fault(error))?;
        let subset = self.share.train(built).map_err(|error| self.fault(error))?;
        let session = (&turn.plan.local, turn.round, turn.stream("shuffle"), turn.correction);
        train_round(built, class_weights, model, subset, session, || turn.proceed())
    }

    fn evaluate(&mut self, model: &Model, turn: &Turn) -> Result<Update, Rejection> {
        let update = self.score(model, turn).map_err(|error| self.fault(error))?;
        turn.proceed().map(|()| update)
    }

    fn units(&mut self) -> Result<usize, Rejection> {
        Ok(self.share.people().len())
    }

    fn with_gradients(
        &mut self,
        model: &Model,
        train: &mut dyn FnMut(&mut dyn Gradients) -> Result<(), Rejection>,
    ) -> Result<(), Rejection> {
        let (built, class_weights) =
            self.workshop.built(model.blueprint()).map_err(|error| self.fault(error))?;
        let subset = self.share.train(built).map_err(|error| self.fault(error))?;
        let people =
            self.share.people().into_iter().map(|rows| Subset { rows: &rows, ..subset }.usable_rows(built));
        let examples = Examples { inputs: subset.inputs, targets: subset.targets, class_weights };
        built.with_engine(model, |engine| {
            train(&mut PersonGradients { engine, examples, people: people.collect() })
        })
    }
}

/// One round of local training from `model`, under these settings, in this round, with this shuffle, and with
/// this correction of each gradient.
pub fn train_round(
    built: &Built,
    class_weights: Option<&[f32]>,
    model: &Model,
    subset: Subset,
    (local, round, mut shuffle, correction): (&LocalTraining, u32, Stream, Option<&[f32]>),
    proceed: impl Fn() -> Result<(), Rejection>,
) -> Result<(Flat, Update), Rejection> {
    let rows = subset.usable_rows(built);
    let examples = Examples { inputs: subset.inputs, targets: subset.targets, class_weights };
    let proximal = match local.algorithm {
        Algorithm::FedProx(mu) if mu > 0.0 => Some(fedprox::proximal_term(mu, &model.values().narrow)),
        _ => None,
    };
    let sgd = Sgd {
        learning_rate: local.learning_rate_in(round) as f32,
        momentum: local.momentum as f32,
        weight_decay: local.weight_decay as f32 + proximal.as_ref().map_or(0.0, |(pull, _)| *pull),
    };
    let (mut loss, mut seen) = (0.0, 0.0);
    let narrow = built.with_engine(model, |engine| {
        if let Some(offset) = correction.or(proximal.as_ref().map(|(_, offset)| &offset[..])) {
            engine.offset_gradients(offset);
        }
        fedavg::client_steps(local, &rows, &mut shuffle, |batch| {
            loss += engine.step(examples, batch, sgd);
            seen += batch.len() as f64;
            proceed()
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
