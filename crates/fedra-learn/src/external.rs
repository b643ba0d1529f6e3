//! Bring your own model: the [`Trainer`] trait, and its place on the round path.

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
}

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
        self.turn.plan.secret_rng("trainer's secret", self.turn.name, self.turn.task.round).next_u64()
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
        let report =
            self.trainer.fit(&mut weights, &Context { job: self.job, turn, is_tuning }).map_err(failed)?;
        // A trainer that saw the cancellation may have returned half its work.
        turn.proceed()?;
        let delta = turn.model.delta_to(&weights).map_err(|error| Rejection::invalid(error.to_string()))?;
        Ok((delta, report.into_update()))
    }

    fn evaluate(&mut self, turn: &Turn) -> Result<Update, Rejection> {
        let context = Context { job: self.job, turn, is_tuning: false };
        let report = self.trainer.evaluate(&turn.model.to_weights(), &context).map_err(failed)?;
        turn.proceed().map(|()| report.into_update())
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
    Forms {
        all: training.forms(plan).into_iter().chain(plan.shares_metrics().then_some(evaluation)).collect(),
        unmasked: "The names of the trainer's metrics are not masked.".into(),
        small_sites: None,
        published: PUBLISHED_MODEL.into(),
        withheld: Vec::new(),
    }
}
