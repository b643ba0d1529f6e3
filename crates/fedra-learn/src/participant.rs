//! The site's half of training and of evaluation.

use fedra_core::{
    Account, Blueprint, Error, Flat, Learner, Model, Purpose, Rejection, SHARED, Scores, TensorRole, Totals,
    Turn, Update, Values, Weights,
};

use crate::algorithm::{FedAvg, Variant};
use crate::clipped::Trained;
use crate::dpsgd::{DpSgd, Lend};
use crate::evaluation::{Scoring, TrainersMetrics};
use crate::local::{Effort, LocalTraining};
use crate::personal::{Personal, diverged};
use crate::rule::Rule;
use crate::shared_noise::SharedNoise;
use crate::training::{SQUARED_NORM, Training};
use crate::validation::FoldBrief;

/// A kind of model, with one client's data. Each method works on the turn's model.
pub trait Trainee {
    /// Returns the delta, and an update with the examples and the metrics.
    fn train(&mut self, lesson: &Lesson) -> Result<(Flat, Update), Rejection>;

    fn evaluate(&mut self, _turn: &Turn) -> Result<Update, Rejection> {
        Ok(Update::new(0))
    }

    fn survey(&mut self, _turn: &Turn) -> Result<Update, Rejection> {
        Err(Rejection::refused("its model has no survey"))
    }

    /// Answers for a model that is not trained by gradient descent.
    fn compute(&mut self, _turn: &Turn) -> Result<Update, Rejection> {
        Err(Rejection::refused("the job only trains"))
    }

    /// The same at the site of this name, training without a `fold` and scoring only that.
    fn without_fold(&self, _fold: &str, _site: &str) -> Option<Box<dyn Trainee + '_>> {
        None
    }

    /// For [`DpSgd`], the number of people that it trains on.
    fn people(&mut self) -> Result<usize, Rejection> {
        Err(no_gradients())
    }

    /// For [`DpSgd`], whether this tensor is left as it is. That must not depend on the data.
    fn is_frozen(&self, _tensor: &str) -> bool {
        false
    }

    /// For [`DpSgd`], lends `train` each person's gradient.
    fn with_gradients(&mut self, _turn: &Turn, _train: Lend) -> Result<(), Rejection> {
        Err(no_gradients())
    }

    /// Refuses a model that is not the job's, before memory is taken for it.
    fn admit(&self, _blueprint: &Blueprint) -> Result<(), Error> {
        Ok(())
    }

    /// Fails if a turn has found that the data cannot be used. The error may quote it.
    fn check(&self) -> Result<(), Error> {
        Ok(())
    }

    /// The model of a file's `weights`.
    fn model_of(&self, _description: &str, weights: &Weights) -> Result<Model, Error> {
        Model::from_weights(weights, |_| TensorRole::Parameter).map_err(Error::new)
    }

    /// Reads its own evaluation of `model`.
    fn scores(&self, model: &Model, evaluation: &Totals) -> Scores {
        TrainersMetrics.read(model, evaluation, "")
    }

    /// The scores of the turn's model on its own rows, which stay with it.
    fn own_scores(&mut self, turn: &Turn) -> Result<Scores, Rejection> {
        self.evaluate(turn).map(|update| self.scores(turn.model, &Totals::of(update)))
    }
}

fn no_gradients() -> Rejection {
    Rejection::refused("its trainer cannot clip each person's gradient")
}

/// One turn of local training.
#[derive(Clone, Copy)]
pub struct Lesson<'a> {
    pub turn: Turn<'a>,
    pub local: &'a LocalTraining,
    pub variant: &'a dyn Variant,
    /// Whether it only tunes the model for this client, and sends no delta.
    pub is_tuning: bool,
}

impl<'a> Lesson<'a> {
    pub fn new(training: &'a Training, turn: Turn<'a>) -> Lesson<'a> {
        Lesson { turn, local: &training.local, variant: &*training.variant, is_tuning: false }
    }
}

pub struct Participant<'a> {
    pub training: &'a Training,
    pub trainee: Box<dyn Trainee + 'a>,
}

impl Learner for Participant<'_> {
    fn answer(&mut self, turn: &Turn) -> Result<Update, Rejection> {
        if let Some(FoldBrief { fold, task }) = FoldBrief::of(turn.task) {
            let trainee = self
                .trainee
                .without_fold(&fold, turn.name)
                .filter(|_| (1..=turn.plan.rounds).contains(&task.round))
                .filter(|_| FoldBrief::of(&task).is_none() && task.purpose != Purpose::Survey);
            let trainee = trainee.ok_or_else(|| Rejection::refused("the job has no such fold"))?;
            return Participant { training: self.training, trainee }.answer(&Turn { task: &task, ..*turn });
        }
        match turn.task.purpose {
            Purpose::Survey => self.trainee.survey(turn),
            Purpose::Train | Purpose::Calibrate => self.contribute(turn),
            Purpose::Evaluate => self.evaluate(turn),
            Purpose::Compute => self.trainee.compute(turn),
        }
    }

    fn account(&mut self, turn: &Turn) -> Result<Option<Account>, Rejection> {
        let Some(dp_sgd) = DpSgd::new(turn.plan, &self.training.local) else { return Ok(None) };
        let account = match turn.plan.shares_noise() {
            true => dp_sgd.account_of_batches(1, 0.0),
            false => dp_sgd.account(turn.headcount(self.trainee.people()?)?),
        };
        account.map(Some).map_err(Rejection::refused)
    }
}

impl Participant<'_> {
    /// The client's delta and update, before the variant adds its part.
    pub fn train(&mut self, turn: &Turn) -> Result<(Flat, Update), Rejection> {
        let (Training { local, variant, personal, .. }, trainee) = (self.training, &mut self.trainee);
        let Some(dp_sgd) = DpSgd::new(turn.plan, local) else {
            return personal.train(turn, |turn| trainee.train(&Lesson::new(self.training, turn)));
        };
        let (people, pull) = (trainee.people()?, variant.gradient_term(turn).map_or(0.0, |term| term.decay));
        let trained = Trained::new(turn.model.layout(), |tensor| trainee.is_frozen(tensor));
        let delta =
            dp_sgd.train(turn, people, &trained, pull, |train| trainee.with_gradients(turn, train))?;
        Ok((delta, Update::new(dp_sgd.people(turn.headcount(people)?))))
    }

    /// The model that this client uses: with its own tensors, and tuned if the job says so.
    pub fn own_model(&mut self, turn: &Turn) -> Result<Model, Rejection> {
        let own = Personal::with_own_tensors(turn)?;
        let Some(epochs) = self.training.personal.finetune_epochs else { return Ok(own) };
        let local = &LocalTraining { effort: Effort::Epochs(epochs), ..self.training.local.clone() };
        let lesson = Lesson { turn: Turn { model: &own, ..*turn }, local, variant: &FedAvg, is_tuning: true };
        let (delta, update) = self.trainee.train(&lesson)?;
        turn.limits.check_rows(update.examples.max(0) as usize).map_err(Rejection::refused)?;
        own.moved_by(delta).map_err(diverged)
    }

    fn contribute(&mut self, turn: &Turn) -> Result<Update, Rejection> {
        let (Training { local, variant, rule, .. }, plan) = (self.training, turn.plan);
        if let Some(shared) = SharedNoise::new(DpSgd::new(plan, local)).map_err(Rejection::refused)? {
            let people = self.trainee.people()?;
            let mut parameters =
                turn.model.layout().tensors().filter(|(spec, _)| spec.role == TensorRole::Parameter);
            // A site that left a tensor out would leave out its share of the noise on it too.
            if let Some((spec, _)) = parameters.find(|(spec, _)| self.trainee.is_frozen(&spec.name)) {
                return Err(Rejection::refused(format!(
                    "it does not train `{}`, and shared noise moves every parameter; leave that tensor out of the initial weights, or name it in `buffers`",
                    spec.name
                )));
            }
            return shared.answer(turn, people, |train| self.trainee.with_gradients(turn, train));
        }
        let (mut delta, mut update) = self.train(turn)?;
        let taken = local.as_taken(&mut update);
        let mut update = variant.report(taken.as_ref().unwrap_or(local), turn, &mut delta, update);
        update = crate::frozen::report(self.training, turn, &delta, update);
        // Drift compares this with the norm of the mean, which noise, compression or a bound would distort.
        let is_plain_mean = *rule == Rule::Mean && plan.max_norm.is_none() && !plan.takes_stale_updates();
        if is_plain_mean && plan.privacy.is_none() && !plan.compression.shrinks_uploads() {
            // A delta that is not finite is refused by its tensor's name, which says more than this figure would.
            let square =
                Some(turn.model.layout().squared_distance(&delta, None)).filter(|square| *square < 1e40);
            let weight = plan.weighing.weight(update.examples.max(0) as u64) as f64;
            update = update.with(SQUARED_NORM, Values::Reals(vec![weight * square.unwrap_or(0.0)]));
        }
        Ok(update.with_delta(delta))
    }

    fn evaluate(&mut self, turn: &Turn) -> Result<Update, Rejection> {
        let of_shared = self.trainee.evaluate(turn)?;
        if !self.training.personal.is_on() {
            return Ok(of_shared);
        }
        let own = self.own_model(turn)?;
        let update = self.trainee.evaluate(&Turn { model: &own, ..*turn })?;
        Ok(of_shared
            .lanes
            .into_iter()
            .fold(update, |update, lane| update.with(lane.name + SHARED, lane.values)))
    }
}
