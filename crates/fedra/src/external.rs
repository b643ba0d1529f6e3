//! Bring your own model: the [`Trainer`] trait, and its place on the round path.

use std::collections::BTreeMap;

use fedra_core::algorithm::Algorithm;
use fedra_core::client::{Learner, Turn};
use fedra_core::coordinator::Scores;
use fedra_core::message::{Cause, Rejection};
use fedra_core::metrics::{self, Metrics};
use fedra_core::model::{Flat, Model, Weights};
use fedra_core::plan::Effort;
use fedra_core::sum::Totals;
use fedra_core::update::Update;
#[cfg(feature = "coordinator")]
use fedra_core::{
    coordinator::{Preparation, Recipe},
    form::Form,
    model::Role,
};
use rand::Rng;
use serde::de::DeserializeOwned;
#[cfg(feature = "coordinator")]
use wildmatch::WildMatch;

use crate::error::{Error, Result};
use crate::job::Job;
#[cfg(feature = "coordinator")]
use crate::model_file;

/// Any error of a trainer's. It costs the client that round, and the run goes on.
pub type TrainerError = Box<dyn std::error::Error + Send + Sync>;

/// One client's data and training code, for a job with `model.kind = "external"`.
///
/// ```
/// use fedra::{Context, Job, Report, Simulation, Tensor, Trainer, TrainerError, Weights};
///
/// /// Fits the mean of the numbers that it holds.
/// struct Mean(Vec<f32>);
///
/// impl Trainer for Mean {
///     fn fit(&mut self, weights: &mut Weights, _: &Context) -> Result<Report, TrainerError> {
///         let mean = self.0.iter().sum::<f32>() / self.0.len() as f32;
///         weights.insert("mean".into(), Tensor::new(&[], &[mean]));
///         Ok(Report::new(self.0.len()))
///     }
/// }
///
/// let job: Job = "model.kind = 'external'\ntraining.rounds = 1".parse()?;
/// let held = [vec![1.0, 2.0, 3.0], vec![10.0]];
/// # let folder = tempfile::tempdir()?;
/// # let out = folder.path().join("run");
/// let run = Simulation::new(job)
///     .initial(Weights::from([("mean".into(), Tensor::new(&[], &[0f32]))]))
///     .trainers(held.len(), |client| Mean(held[client].clone()))
///     .out(out)
///     .run()?;
/// assert_eq!(run.weights()["mean"].values::<f32>(), Some(&[4.0][..]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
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

/// What a [`Trainer`] is told about its turn.
pub struct Context<'a> {
    job: &'a Job,
    turn: &'a Turn<'a>,
}

impl Context<'_> {
    /// The round, from 1.
    pub fn round(&self) -> u32 {
        self.turn.round
    }

    /// This client's name.
    pub fn name(&self) -> &str {
        self.turn.name
    }

    /// A seed that is this client's own in this round, and the same if the round is repeated.
    pub fn seed(&self) -> u64 {
        self.turn.stream("trainer").next_u64()
    }

    /// This round's learning rate, with the decay applied.
    pub fn learning_rate(&self) -> f64 {
        self.job.plan.local.learning_rate_in(self.turn.round)
    }

    /// The job's `[training]` table, defaults filled in, as any type that serde can read from it.
    pub fn training<T: DeserializeOwned>(&self) -> Result<T> {
        let (mut training, local) = (self.job.settings.training.clone(), &self.turn.plan.local);
        // A turn that tunes the model for this client has an effort of its own, and no proximal term.
        if let Effort::Epochs(epochs) = local.effort {
            (training.epochs, training.steps) = (Some(epochs), None);
        }
        if local.algorithm != self.job.plan.local.algorithm {
            (training.algorithm, training.proximal_mu) = Default::default();
        }
        self.read("training", toml::Table::try_from(training).expect("settings came from TOML"))
    }

    /// The job's `[config]` table with what the coordinator adds in this round, as any type that serde can read from it.
    pub fn config<T: DeserializeOwned>(&self) -> Result<T> {
        let mut config = self.job.settings.config.clone();
        config.extend(self.turn.config.parse::<toml::Table>().map_err(Error::new)?);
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
        table.try_into().map_err(|error| self.job.error(name, format!("does not suit the trainer: {error}")))
    }
}

/// Runs a [`Trainer`] on the round path.
pub(crate) struct TrainerLearner<'a> {
    pub job: &'a Job,
    pub trainer: Box<dyn Trainer + 'a>,
}

impl Learner for TrainerLearner<'_> {
    fn survey(&mut self, _brief: &str, _turn: &Turn) -> Result<Update, Rejection> {
        Err(Rejection::new(Cause::Refused, "an external model has no survey"))
    }

    fn train(&mut self, model: &Model, turn: &Turn) -> Result<(Flat, Update), Rejection> {
        if matches!(turn.plan.local.algorithm, Algorithm::FedProx(_)) && !self.trainer.implements("fedprox") {
            return Err(Rejection::new(
                Cause::Refused,
                "its trainer does not implement fedprox's proximal term",
            ));
        }
        let mut weights = model.to_weights();
        let report = self.trainer.fit(&mut weights, &Context { job: self.job, turn }).map_err(failed)?;
        // A trainer that saw the cancellation may have returned half its work.
        turn.proceed()?;
        let delta = model.delta_to(&weights).map_err(|error| Rejection::invalid(error.to_string()))?;
        Ok((delta, report.into_update()))
    }

    fn evaluate(&mut self, model: &Model, turn: &Turn) -> Result<Update, Rejection> {
        let report =
            self.trainer.evaluate(&model.to_weights(), &Context { job: self.job, turn }).map_err(failed)?;
        turn.proceed()?;
        Ok(report.into_update())
    }
}

fn failed(error: TrainerError) -> Rejection {
    Rejection::new(Cause::Failed, format!("its trainer failed: {error}"))
}

/// The coordinator's half of an external model: its first weights, and metrics that are plain means.
#[cfg(feature = "coordinator")]
pub(crate) struct ExternalRecipe {
    first: Option<Model>,
}

#[cfg(feature = "coordinator")]
impl ExternalRecipe {
    pub fn new(job: &Job, initial: Option<Weights>) -> Result<ExternalRecipe> {
        let weights = match (initial, &job.settings.model.initial) {
            (Some(weights), None) => weights,
            (None, Some(path)) => model_file::read(path)?.weights,
            (Some(_), Some(_)) => {
                return Err(job.error("model.initial", "is set, and initial weights were given too"));
            }
            (None, None) => {
                let help =
                    "name a safetensors file with the weights to start from, or pass them to `initial`";
                return Err(job.error("model.initial", "is missing").help(help));
            }
        };
        if weights.is_empty() {
            return Err(Error::new("the initial weights have no tensor"));
        }
        let patterns = &job.settings.model.buffers.0;
        let matches = |pattern: &str, name: &str| WildMatch::new(pattern).matches(name);
        if let Some(stray) =
            patterns.iter().find(|pattern| !weights.keys().any(|name| matches(pattern, name)))
        {
            let help = "give tensor names, in which `*` stands for any text";
            return Err(job
                .error("model.buffers", format!("has `{stray}`, which matches no tensor"))
                .help(help));
        }
        let role_of = |name: &str| match patterns.iter().any(|pattern| matches(pattern, name)) {
            true => Role::Buffer,
            false => Role::Parameter,
        };
        let model = Model::from_weights(&weights, role_of);
        Ok(ExternalRecipe { first: Some(model.map_err(|error| Error::new(format!("the initial {error}")))?) })
    }

    /// The model that training starts from.
    pub fn first_model(&self) -> Option<&Model> {
        self.first.as_ref()
    }
}

#[cfg(feature = "coordinator")]
impl Recipe for ExternalRecipe {
    fn prepare(&mut self, _surveyed: Option<&Totals>) -> Result<Preparation, String> {
        let model = self.first.take().ok_or("the run has begun already")?;
        Ok(Preparation::Begin { model, train_examples: 0, batches: Default::default(), warnings: Vec::new() })
    }

    fn evaluation_form(&mut self, _model: &Model) -> Result<Option<Form>, String> {
        Ok(Some(Form::default().with_metrics()))
    }

    fn read_scores(&self, totals: &Totals) -> Scores {
        read_scores(totals)
    }
}

pub(crate) fn read_scores(totals: &Totals) -> Scores {
    Scores { metrics: metrics::read(totals), examples: totals.examples, ..Scores::default() }
}
