//! A site's data and trainer, under its policy.

use fedra_core::algorithm::dpsgd::Gradients;
use fedra_core::client::{Learner, Personalised, Turn};
use fedra_core::coordinator::Scores;
use fedra_core::message::{Cause, Rejection};
use fedra_core::metrics::{self, rounded};
use fedra_core::model::{Blueprint, Flat, Model, Role};
use fedra_core::sum::Totals;
use fedra_core::update::Update;

use super::policy::Policy;
#[cfg(feature = "models")]
use crate::builtin::{Examples, LocalData, Supply};
use crate::error::{Error, Result};
use crate::external::{self, Trainer, TrainerLearner};
use crate::job::Job;
use crate::model_file::ModelFile;

/// What a site brings to any job.
pub enum Contribution<'a> {
    /// A table or a folder of images, for built-in models.
    #[cfg(feature = "tables")]
    Data(std::path::PathBuf),
    #[cfg(feature = "models")]
    Examples(Examples),
    Trainer(Box<dyn Trainer + 'a>),
}

impl Contribution<'_> {
    fn trainer<'a>(&'a mut self, job: &'a Job, policy: &Policy) -> Result<Option<Worker<'a>>, Obstacle> {
        match self {
            Contribution::Trainer(trainer) => {
                policy.check_columns(&job.settings.data, None, str::to_owned).map_err(Obstacle::Policy)?;
                Ok(Some(Worker::External(TrainerLearner { job, trainer: Box::new(&mut **trainer) })))
            }
            #[cfg(feature = "models")]
            _ => Ok(None),
        }
    }

    #[cfg(feature = "models")]
    fn builtin(
        &self,
        job: &Job,
        policy: &Policy,
        name: &str,
        sites: usize,
    ) -> Result<Option<Worker<'static>>, Obstacle> {
        let supply = match self {
            #[cfg(feature = "tables")]
            Contribution::Data(path) => Supply::Path(path),
            Contribution::Examples(examples) => Supply::Memory(examples),
            Contribution::Trainer(_) => return Ok(None),
        };
        let features = LocalData::features(job).map_err(Obstacle::Policy)?;
        policy
            .check_columns(&job.settings.data, features.as_deref(), fedra_data::column_key)
            .map_err(Obstacle::Policy)?;
        let data = LocalData::read(supply, job, name).map_err(Obstacle::Data)?;
        policy.check_rows(data.train_rows()).map_err(Obstacle::Policy)?;
        data.warnings(name, job.plan.cohort.size(sites))
            .iter()
            .for_each(|warning| tracing::warn!("{warning}"));
        Ok(Some(Worker::Builtin(Box::new(data))))
    }

    #[cfg(not(feature = "models"))]
    fn builtin(&self, _: &Job, _: &Policy, _: &str, _: usize) -> Result<Option<Worker<'static>>, Obstacle> {
        Ok(None)
    }
}

/// Why a site does not take part in a job.
pub enum Obstacle {
    /// A reason that the coordinator may be told.
    Policy(String),
    /// An error that may quote the data, and stays here.
    Data(Error),
}

enum Worker<'a> {
    #[cfg(feature = "models")]
    Builtin(Box<LocalData>),
    External(TrainerLearner<'a>),
}

/// A site's learner for one job. It shows the site its own metrics, and sends what the policy allows.
pub struct SiteLearner<'a> {
    worker: Worker<'a>,
    job: &'a Job,
    policy: &'a Policy,
}

impl<'a> SiteLearner<'a> {
    pub fn new(
        contribution: &'a mut Contribution,
        job: &'a Job,
        policy: &'a Policy,
        (name, sites): (&str, usize),
    ) -> Result<Self, Obstacle> {
        let worker = if job.is_external() {
            contribution.trainer(job, policy)
        } else {
            contribution.builtin(job, policy, name, sites)
        };
        let kind = job.settings.model.kind;
        let worker = worker?
            .ok_or_else(|| Obstacle::Policy(format!("it has no trainer for a model of kind {kind}")))?;
        if !policy.shares_metrics() && job.plan.shares_metrics() {
            tracing::info!("this site's policy withholds its training metrics and its evaluations");
        }
        Ok(SiteLearner { worker, job, policy })
    }

    /// Refuses a model that is not the job's, before memory is taken for it.
    #[cfg_attr(not(feature = "models"), expect(unused_variables))]
    pub fn admit(&self, blueprint: &Blueprint) -> Result<(), String> {
        match &self.worker {
            #[cfg(feature = "models")]
            Worker::Builtin(data) => data.admit(blueprint).map_err(|error| error.to_string()),
            Worker::External(_) => Ok(()),
        }
    }

    /// Fails if a round has found that the data cannot be used.
    pub fn check(&self) -> Result<()> {
        match &self.worker {
            #[cfg(feature = "models")]
            Worker::Builtin(data) => data.check(),
            Worker::External(_) => Ok(()),
        }
    }

    /// The final model in `file`, as this site uses it.
    pub fn own_model(&mut self, file: ModelFile, turn: &Turn) -> Result<Model> {
        let model = match &self.worker {
            #[cfg(feature = "models")]
            Worker::Builtin(data) => data.model_of(&file)?,
            Worker::External(_) => {
                Model::from_weights(&file.weights, |_| Role::Parameter).map_err(Error::new)?
            }
        };
        drop(file);
        if !turn.plan.personal.is_on() {
            return Ok(model);
        }
        let own = self.with_learner(|learner| Personalised(learner).own_model(&model, turn));
        own.map_err(|why| {
            Error::new(format!("the final model is saved, but could not be made personal: {why}"))
        })
    }

    /// How `model` does on this site's held-out rows. Nothing is sent.
    pub fn score(&mut self, model: &Model, turn: &Turn) -> Result<Scores> {
        let update = self.with_learner(|learner| learner.evaluate(model, turn)).map_err(Error::new)?;
        Ok(self.read_scores(model, update))
    }

    #[cfg_attr(not(feature = "models"), expect(unused_variables))]
    fn read_scores(&self, model: &Model, update: Update) -> Scores {
        match &self.worker {
            #[cfg(feature = "models")]
            Worker::Builtin(data) => data.read_scores(model, &Totals::of(update)),
            Worker::External(_) => external::read_scores(&Totals::of(update)),
        }
    }

    fn with_learner<T>(
        &mut self,
        work: impl FnOnce(&mut dyn Learner) -> Result<T, Rejection>,
    ) -> Result<T, Rejection> {
        let outcome = match &mut self.worker {
            #[cfg(feature = "models")]
            Worker::Builtin(data) => work(&mut data.learner()),
            Worker::External(learner) => work(learner),
        };
        outcome.map_err(|rejection| {
            if rejection.cause != Cause::Failed {
                return rejection;
            }
            // A trainer's error may quote the data.
            tracing::error!("{rejection}");
            Rejection::new(Cause::Failed, "it failed at the site, whose own log says why")
        })
    }
}

impl Learner for SiteLearner<'_> {
    fn survey(&mut self, brief: &str, turn: &Turn) -> Result<Update, Rejection> {
        self.with_learner(|learner| learner.survey(brief, turn))
    }

    fn train(&mut self, model: &Model, turn: &Turn) -> Result<(Flat, Update), Rejection> {
        let trained = self.with_learner(|learner| learner.train(model, turn));
        let (delta, update) = trained.map_err(|rejection| match rejection.cause {
            Cause::Diverged if !self.policy.shares_metrics() => {
                Rejection::new(Cause::Diverged, "its training diverged")
            }
            _ => rejection,
        })?;
        let examples = update.examples.max(0) as usize;
        self.policy.check_rows(examples).map_err(|reason| Rejection::new(Cause::Refused, reason))?;
        let loss = metrics::read(&Totals::of(update.clone())).get("loss").map(|&loss| rounded(loss));
        tracing::info!(round = turn.round, examples, loss, "trained");
        Ok((
            delta,
            if self.policy.shares_metrics() {
                update
            } else {
                Update { examples: update.examples, ..metrics::withhold(update) }
            },
        ))
    }

    fn units(&mut self) -> Result<usize, Rejection> {
        self.with_learner(|learner| learner.units())
    }

    fn with_gradients(
        &mut self,
        model: &Model,
        train: &mut dyn FnMut(&mut dyn Gradients) -> Result<(), Rejection>,
    ) -> Result<(), Rejection> {
        self.with_learner(|learner| learner.with_gradients(model, train))
            .inspect(|()| tracing::info!("trained with noise"))
    }

    fn evaluate(&mut self, model: &Model, turn: &Turn) -> Result<Update, Rejection> {
        let update = self.with_learner(|learner| learner.evaluate(model, turn))?;
        let scores = self.read_scores(model, update.clone());
        if let Some((metric, value)) = self.job.headline(&scores.metrics) {
            tracing::info!(
                round = turn.round,
                examples = scores.examples,
                metric,
                value = rounded(value),
                "scored here"
            );
        }
        let is_shared = self.policy.shares_metrics() && scores.examples >= self.policy.min_count.into();
        Ok(if is_shared { update } else { metrics::withhold(update) })
    }
}
