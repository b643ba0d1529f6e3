//! Bring your own model: the [`Trainer`] trait, and its place on the round path.

use crate::clipped::ClippedSum;
use crate::dpsgd::{Batches, DpSgd, Lend};
use fedra_core::Values;
use std::collections::BTreeMap;
use std::ops::DerefMut;

use fedra_core::metrics::Metrics;
use fedra_core::{
    Cause, EXAMPLES, Error, Flat, Form, Forms, Plan, Purpose, Rejection, Result, Role, Turn, Update, Weights,
    metrics,
};
use rand::Rng;
use serde::de::DeserializeOwned;

use crate::participant::{Lesson, Trainee};
use crate::training::{PUBLISHED_MODEL, Training};

/// Any error of a trainer's. It costs the client that round, and the run goes on.
pub type TrainerError = Box<dyn std::error::Error + Send + Sync>;

/// One client's data and training code, for a job with `model.kind = "external"`.
pub trait Trainer {
    /// Trains `weights` in place. Their names, shapes and types must stay as they are.
    fn fit(&mut self, weights: &mut Weights, context: &Context) -> Result<Report, TrainerError>;

    /// Scores `weights` on held-out data. By default the client has none.
    fn evaluate(&mut self, _weights: &Weights, _context: &Context) -> Result<Report, TrainerError> {
        Ok(Report::new(0))
    }

    /// Whether `fit` does its part of an algorithm that needs its help. So far that is `"fedprox"`, for which it
    /// adds the proximal term of the job's `proximal_mu`. Without that, such a job is refused.
    fn implements(&self, _algorithm: &str) -> bool {
        false
    }

    /// For record-level privacy, the number of people that it trains on. By default it cannot take such a job.
    fn people(&mut self) -> Result<usize, TrainerError> {
        Err(NO_GRADIENTS.into())
    }

    /// For record-level privacy, in place of `fit`: adds to `sum` the gradient of the loss at `weights` for each of these
    /// `people`, who are numbered from 0. Each must depend on no other person's data, and nothing may be kept of it.
    fn gradients(
        &mut self,
        _weights: &Weights,
        _people: &[usize],
        _sum: &mut ClippedSum,
        _context: &Context,
    ) -> Result<(), TrainerError> {
        Err(NO_GRADIENTS.into())
    }

    /// For record-level privacy, whether this tensor has no gradient, and so needs no noise. It is asked after `people`.
    fn is_frozen(&self, _tensor: &str) -> bool {
        false
    }
}

const NO_GRADIENTS: &str = "record-level privacy needs each person's gradient; give the trainer `people` and `gradients`, or set `privacy.unit = \"client\"`";
/// A trainer is asked for at most so many people's gradients at a time, and for fewer if they would have over so many values.
const MAX_CHUNK: (usize, usize) = (512, 7 << 20);
/// The lane with the batches in a site's epoch.
pub(crate) const BATCHES: &str = "batches";

impl<T: Trainer + ?Sized> Trainer for &mut T {
    fn fit(&mut self, weights: &mut Weights, context: &Context) -> Result<Report, TrainerError> {
        (**self).fit(weights, context)
    }

    fn evaluate(&mut self, weights: &Weights, context: &Context) -> Result<Report, TrainerError> {
        (**self).evaluate(weights, context)
    }

    fn implements(&self, algorithm: &str) -> bool {
        (**self).implements(algorithm)
    }

    fn people(&mut self) -> Result<usize, TrainerError> {
        (**self).people()
    }

    fn gradients(
        &mut self,
        weights: &Weights,
        people: &[usize],
        sum: &mut ClippedSum,
        context: &Context,
    ) -> Result<(), TrainerError> {
        (**self).gradients(weights, people, sum, context)
    }

    fn is_frozen(&self, tensor: &str) -> bool {
        (**self).is_frozen(tensor)
    }
}

/// What a [`Trainer`] says about its work.
#[derive(Clone, Debug)]
pub struct Report {
    examples: usize,
    metrics: Metrics,
    sums: BTreeMap<String, (Vec<usize>, Vec<f64>)>,
}

impl Report {
    /// Work on this many examples, which is its weight in the average.
    pub fn new(examples: usize) -> Report {
        Report { examples, metrics: Metrics::new(), sums: BTreeMap::new() }
    }

    /// Adds a metric, to be averaged over the clients by their examples.
    pub fn metric(mut self, name: impl Into<String>, value: f64) -> Report {
        self.metrics.insert(name.into(), value);
        self
    }

    /// Adds an array of this shape, to be added up over the clients. Its values are reported as `name[0,1]`.
    pub fn sum(mut self, name: impl Into<String>, shape: &[usize], values: &[f64]) -> Report {
        self.sums.insert(name.into(), (shape.to_vec(), values.to_vec()));
        self
    }

    fn into_update(self) -> Update {
        let means = self.metrics.iter().map(|(name, &value)| (&**name, value));
        let update = metrics::attach(Update::new(self.examples), means);
        self.sums.into_iter().fold(update, |update, (name, (shape, values))| {
            metrics::attach_sum(update, &name, &shape, values)
        })
    }
}

/// Sets a trainer's tensors apart from the rest of a client's state.
const OWN_STATE: &str = "trainer/";

/// The parts of a job file that a trainer may read.
pub trait JobTables {
    fn training(&self) -> &Training;
    /// `[training]`, or what stands for it in a turn that only tunes the model for this client.
    fn training_table(&self, is_tuning: bool) -> toml::Table;
    fn config_table(&self) -> toml::Table;
    /// An error about the dotted `key`, which points at its line.
    fn error_at(&self, key: &str, problem: &str) -> Error;
}

/// What a [`Trainer`] is told about its turn.
pub struct Context<'a> {
    job: &'a dyn JobTables,
    turn: &'a Turn<'a>,
    is_tuning: bool,
    /// The calls to the trainer that this turn has made before.
    call: u32,
}

impl Context<'_> {
    /// The round, from 1.
    pub fn round(&self) -> u32 {
        self.turn.task.round
    }

    /// This client's name.
    pub fn name(&self) -> &str {
        self.turn.name
    }

    /// A seed that is this client's own in this round, and the same if the round is repeated. Anyone who has the job can
    /// work it out, so it is for shuffling and dropout.
    pub fn seed(&self) -> u64 {
        self.turn.stream("trainer").next_u64()
    }

    /// A seed for randomness that must stay secret, such as a trainer's own privacy noise. At a site each call draws a
    /// new one from the operating system. In a simulation it follows the job's seed.
    pub fn secret_seed(&self) -> u64 {
        let mut rng = self.turn.plan.secret_rng("trainer's secret", self.turn.name, self.turn.task.round);
        rng.set_stream(self.call.into());
        rng.next_u64()
    }

    /// This round's learning rate, with the decay applied.
    pub fn learning_rate(&self) -> f64 {
        self.job.training().local.learning_rate_in(self.turn.task.round)
    }

    /// The job's `[training]` table, defaults filled in, as any type that serde can read from it.
    pub fn training<T: DeserializeOwned>(&self) -> Result<T> {
        self.read("training", self.job.training_table(self.is_tuning))
    }

    /// The job's `[config]` table with what the coordinator adds in this round, as any type that serde can read from it.
    pub fn config<T: DeserializeOwned>(&self) -> Result<T> {
        let mut config = self.job.config_table();
        config.extend(self.turn.task.config.parse::<toml::Table>().map_err(Error::new)?);
        self.read("config", config)
    }

    /// What this client [kept](Self::keep_state) in the last committed round that used its update.
    pub fn state(&self) -> Weights {
        let state = self.turn.state.borrow();
        state
            .iter()
            .filter_map(|(name, tensor)| Some((name.strip_prefix(OWN_STATE)?.to_owned(), tensor.clone())))
            .collect()
    }

    /// From `fit`, keeps these tensors for this client across rounds and restarts. They are never sent.
    pub fn keep_state(&self, tensors: Weights) {
        let mut state = self.turn.state.borrow_mut();
        state.retain(|name, _| !name.starts_with(OWN_STATE));
        state.extend(tensors.into_iter().map(|(name, tensor)| (format!("{OWN_STATE}{name}"), tensor)));
    }

    /// Whether the work has been called off, so that a long turn can end early.
    pub fn is_cancelled(&self) -> bool {
        self.turn.proceed().is_err()
    }

    fn read<T: DeserializeOwned>(&self, name: &str, table: toml::Table) -> Result<T> {
        table
            .try_into()
            .map_err(|error| self.job.error_at(name, &format!("does not suit the trainer: {error}")))
    }
}

/// Runs a [`Trainer`] on the round path.
pub struct External<'a, T> {
    pub job: &'a dyn JobTables,
    pub trainer: T,
}

impl<T: DerefMut<Target: Trainer>> Trainee for External<'_, T> {
    fn train(
        &mut self,
        &Lesson { ref turn, variant, is_tuning, .. }: &Lesson,
    ) -> Result<(Flat, Update), Rejection> {
        if let Some((name, term)) = variant.trainers_part().filter(|(name, _)| !self.trainer.implements(name))
        {
            return Err(Rejection::refused(format!("its trainer does not implement {name}'s {term}")));
        }
        let mut weights = turn.model.to_weights();
        let report = self
            .trainer
            .fit(&mut weights, &Context { job: self.job, turn, is_tuning, call: 0 })
            .map_err(failed)?;
        // A trainer that saw the cancellation may have returned half its work.
        turn.proceed()?;
        let delta = turn.model.delta_to(&weights).map_err(|error| Rejection::invalid(error.to_string()))?;
        Ok((delta, report.into_update()))
    }

    fn evaluate(&mut self, turn: &Turn) -> Result<Update, Rejection> {
        let context = Context { job: self.job, turn, is_tuning: false, call: 0 };
        let report = self.trainer.evaluate(&turn.model.to_weights(), &context).map_err(failed)?;
        turn.proceed().map(|()| report.into_update())
    }

    fn survey(&mut self, turn: &Turn) -> Result<Update, Rejection> {
        let dp_sgd = DpSgd::new(turn.plan, &self.job.training().local)
            .ok_or_else(|| Rejection::refused("its model has no survey"))?;
        let batches = dp_sgd.batches(dp_sgd.people(turn.headcount(self.people()?)?));
        Ok(Update::new(0).with(BATCHES, Values::Names([batches.to_string()].into())))
    }

    fn people(&mut self) -> Result<usize, Rejection> {
        self.trainer.people().map_err(failed)
    }

    fn is_frozen(&self, tensor: &str) -> bool {
        self.trainer.is_frozen(tensor)
    }

    fn with_gradients(&mut self, _: &Turn, train: Lend) -> Result<(), Rejection> {
        train(&mut OwnGradients { job: self.job, trainer: &mut *self.trainer, calls: 0 })
    }
}

struct OwnGradients<'a, T: ?Sized> {
    job: &'a dyn JobTables,
    trainer: &'a mut T,
    calls: u32,
}

impl<T: Trainer + ?Sized> Batches for OwnGradients<'_, T> {
    fn add(
        &mut self,
        turn: &Turn,
        parameters: &[f32],
        people: &[usize],
        sum: &mut ClippedSum,
    ) -> Result<(), Rejection> {
        let model = turn.model.moved_by(sum.trained.delta(turn.model.values(), parameters));
        let weights = model.map_err(|error| Rejection::new(Cause::Diverged, error.to_string()))?.to_weights();
        for people in people.chunks((MAX_CHUNK.1 / parameters.len().max(1)).clamp(1, MAX_CHUNK.0)) {
            let (context, before) =
                (Context { job: self.job, turn, is_tuning: false, call: self.calls }, sum.people);
            self.calls += 1;
            self.trainer.gradients(&weights, people, sum, &context).map_err(failed)?;
            turn.proceed()?;
            if sum.people - before != people.len() {
                return Err(failed(
                    "it must give exactly one gradient for each person that it is asked about".into(),
                ));
            }
        }
        Ok(())
    }
}

fn failed(error: TrainerError) -> Rejection {
    Rejection::new(Cause::Failed, format!("its trainer failed: {error}"))
}

/// All that a job with an external model takes from a site.
pub fn external_forms(training: &Training, plan: &Plan) -> Forms {
    let evaluation = Form::new(Purpose::Evaluate, "At each evaluation")
        .with(Role::Metric, &[EXAMPLES], "the number of held-out examples")
        .with(Role::Metric, metrics::LANES, "the metrics that its trainer reports");
    let batches = DpSgd::new(plan, &training.local).filter(|it| it.needs_batches()).map(|_| {
        Form::new(Purpose::Survey, "Once").with(
            Role::Declaration,
            &[BATCHES],
            "how many batches its count of people fills, unmasked",
        )
    });
    Forms {
        all: batches
            .into_iter()
            .chain(training.forms(plan))
            .chain(plan.shares_metrics().then_some(evaluation))
            .collect(),
        unmasked: "The names of the trainer's metrics are not masked.".into(),
        small_sites: None,
        published: PUBLISHED_MODEL.into(),
        withheld: Vec::new(),
    }
}
