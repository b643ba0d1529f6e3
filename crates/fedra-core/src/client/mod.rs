//! The client's side of a round: from an instruction and a model to a reply.

mod private;
mod secure;

use std::sync::atomic::{AtomicBool, Ordering};

use fedra_privacy::{Digest, SecretRng};
use rand::SeedableRng;

pub use secure::{Identity, Randomness};

use crate::algorithm::dpsgd::Gradients;
use crate::form::Form;
use crate::message::{Answer, Cause, Instruction, Purpose, Rejection, Reply, Task};
use crate::model::{Flat, Model};
use crate::plan::Plan;
use crate::privacy::Account;
use crate::seed::Stream;
use crate::stage::{Codec, Encoded, Guarded};
use crate::sum::Totals;
use crate::update::{Update, Values};

/// A client's data, and the code that learns from it.
pub trait Learner {
    /// Answers one step of the survey.
    fn survey(&mut self, brief: &str, turn: &Turn) -> Result<Update, Rejection>;
    /// Trains from `model`. Returns the delta, and an update with the examples and metrics.
    fn train(&mut self, model: &Model, turn: &Turn) -> Result<(Flat, Update), Rejection>;
    /// Scores `model` on held-out data.
    fn evaluate(&mut self, model: &Model, turn: &Turn) -> Result<Update, Rejection>;

    /// For record-level privacy, the number of people that it trains on.
    fn units(&mut self) -> Result<usize, Rejection> {
        Err(no_gradients())
    }

    /// For record-level privacy, lends `train` each person's gradient on a model like this one.
    fn with_gradients(
        &mut self,
        _model: &Model,
        _train: &mut dyn FnMut(&mut dyn Gradients) -> Result<(), Rejection>,
    ) -> Result<(), Rejection> {
        Err(no_gradients())
    }
}

fn no_gradients() -> Rejection {
    Rejection::new(Cause::Refused, "its trainer cannot clip each person's gradient")
}

/// What a client remembers across rounds and restarts. Its driver keeps it.
pub trait Memory {
    /// What compression left out, as of the last committed round that used this client's update.
    fn residual(&mut self) -> Result<Option<Vec<f32>>, Rejection>;
    /// Keeps what it left out in `round`. That becomes the residual only if the round uses the update.
    fn propose_residual(&mut self, round: u32, residual: &[f32]) -> Result<(), Rejection>;
    /// Durably notes the `sum` that the client is about to help unmask. Returns false if it has helped
    /// with another sum for this task, such as one over other survivors, since the two could be subtracted.
    fn claim_sum(&mut self, task: &Task, sum: Digest) -> Result<bool, Rejection>;
    /// Durably charges one release to `account`, before it leaves. Fails if the client cannot afford it.
    fn charge(&mut self, task: &Task, account: &Account) -> Result<(), Rejection>;
}

/// One client's turn in one round.
#[derive(Clone, Copy)]
pub struct Turn<'a> {
    /// The job.
    pub plan: &'a Plan,
    /// The client's name.
    pub name: &'a str,
    /// The round, from 1.
    pub round: u32,
    /// Set once the work is called off.
    pub cancelled: &'a AtomicBool,
}

impl Turn<'_> {
    /// This turn's own randomness, which repeats if the turn does.
    pub fn stream(&self, purpose: &str) -> Stream {
        self.plan.seed.stream(purpose, self.name, self.round)
    }

    /// Fails once the work has been called off.
    pub fn proceed(&self) -> Result<(), Rejection> {
        match self.cancelled.load(Ordering::Relaxed) {
            true => Err(Rejection::new(Cause::Cancelled, "its work was called off")),
            false => Ok(()),
        }
    }
}

/// What a driver lends a [`Client`] for one instruction.
pub struct Means<'a> {
    /// The model that the task names, if it names one.
    pub model: Option<&'a Model>,
    /// The client's data and trainer, if the instruction [needs them](Instruction::needs_learner).
    pub learner: Option<&'a mut dyn Learner>,
    /// What the client remembers.
    pub memory: &'a mut dyn Memory,
    /// Set from another thread to call the work off.
    pub cancelled: &'a AtomicBool,
}

/// The client's state machine. It has state only in the middle of a secure sum.
pub struct Client<'a> {
    plan: &'a Plan,
    name: String,
    identity: Option<Identity>,
    sum: Option<secure::Sum>,
}

impl<'a> Client<'a> {
    /// A client of this name in this job. Only secure aggregation needs its `identity`.
    pub fn new(plan: &'a Plan, name: String, identity: Option<Identity>) -> Client<'a> {
        Client { plan, name, identity, sum: None }
    }

    /// Carries out `instruction`. This is the slow part, to be run off the protocol's thread.
    pub fn respond(&mut self, instruction: &Instruction, means: Means) -> Reply {
        let outcome = match &instruction.prompt {
            Some(prompt) => self.take_step(&instruction.task, prompt, means),
            None => self.answer_openly(&instruction.task, means),
        };
        let outcome = outcome.map_err(|rejection| match rejection.cause {
            // The reason would give away one of the figures that the secure sum hides.
            Cause::Diverged if self.plan.secure.is_some() => {
                Rejection::new(Cause::Diverged, "its numbers are not finite, or far too large")
            }
            _ => rejection,
        });
        Reply { ticket: instruction.ticket, answer: outcome.map_or_else(Answer::Declined, Answer::Update) }
    }

    /// Under secure aggregation, only names leave a client unmasked, since they cannot be added up.
    fn answer_openly(&self, task: &Task, means: Means) -> Result<Update, Rejection> {
        let unmasked = || {
            Rejection::new(Cause::Refused, "the job has secure aggregation, and the task would go without it")
        };
        if self.plan.secure.is_some() && task.purpose != Purpose::Survey {
            return Err(unmasked());
        }
        let rounding = &mut SecretRng::from_seed(self.plan.seed.derive("rounding", &self.name, task.round));
        let update = self.work(task, means, rounding)?.update;
        match self.plan.secure {
            None => Ok(update),
            Some(_) if update.lanes.iter().all(|lane| matches!(lane.values, Values::Names(_))) => {
                Ok(Update { examples: 0, ..update })
            }
            Some(_) => Err(unmasked()),
        }
    }

    fn work(
        &self,
        task: &Task,
        Means { model, learner, memory, cancelled }: Means,
        rounding: &mut SecretRng,
    ) -> Result<Encoded, Rejection> {
        let turn = Turn { plan: self.plan, name: &self.name, round: task.round, cancelled };
        let learner = learner.expect("the driver lends a learner to an instruction that needs one");
        let as_it_is = |update| Encoded { update, levels: None, residual: None };
        turn.proceed()?;
        if task.purpose == Purpose::Survey {
            let update = learner.survey(&task.brief, &turn)?;
            let has_numbers = update.examples != 0 || !Form::of(&update).has_only_names();
            if self.plan.privacy.is_some() && has_numbers {
                return Err(Rejection::new(Cause::Refused, "a private job has no survey of the data"));
            }
            return Ok(as_it_is(update));
        }
        let is_in_job = match task.purpose {
            Purpose::Calibrate => task.round > 0 && self.plan.shares_a_range(),
            Purpose::Evaluate => self.plan.shares_metrics(),
            _ => task.round > 0,
        };
        if task.round > self.plan.rounds || !is_in_job {
            return Err(Rejection::new(
                Cause::Refused,
                format!("the job has no {} in round {}", task.purpose, task.round),
            ));
        }
        let model = model.ok_or_else(|| Rejection::new(Cause::Refused, "the task came without a model"))?;
        if task.purpose == Purpose::Evaluate {
            return learner.evaluate(model, &turn).map(as_it_is);
        }
        let Some(privacy) = &self.plan.privacy else {
            let (delta, update) = learner.train(model, &turn)?;
            return self.encode((task, model), delta, update, memory, rounding);
        };
        let mut noise =
            self.plan.secret_rng(&format!("noise {} {}", task.purpose, task.release), &self.name, task.round);
        let (delta, update, account) = private::train(privacy, (task, &turn), model, learner, &mut noise)?;
        turn.proceed()?;
        // Even a refusal from here on may depend on the noisy delta, so the charge comes first.
        account
            .iter()
            .filter(|_| task.purpose == Purpose::Train)
            .try_for_each(|it| memory.charge(task, it))?;
        let guarded = self
            .plan
            .secure
            .map(|_| Guarded::new((self.plan, task), model.blueprint(), task.cohort_size as usize));
        let Some(guarded) = guarded.transpose().map_err(|why| Rejection::new(Cause::Refused, why))?.flatten()
        else {
            return self.encode((task, model), delta, update, memory, rounding);
        };
        self.with_feedback(task, memory, |residual| guarded.encode(delta, update, residual, &mut noise))
    }

    fn encode(
        &self,
        (task, model): (&Task, &Model),
        delta: Flat,
        update: Update,
        memory: &mut dyn Memory,
        rounding: &mut SecretRng,
    ) -> Result<Encoded, Rejection> {
        let Some(codec) = Codec::new(self.plan, model.blueprint(), task) else {
            return Ok(Encoded { update: update.with_delta(delta), levels: None, residual: None });
        };

        // Once a delta is encoded or masked, nobody can tell a NaN in it, or which tensor held it.
        let checked = Form::for_training(model.blueprint()).check(update.with_delta(delta))?;
        let (weight, mut lanes) =
            (self.plan.aggregation.weight(checked.examples), Totals::of(checked.into_update()));
        self.with_feedback(task, memory, |residual| {
            codec.encode(lanes.take_delta(), lanes.into_update(), weight, residual, rounding)
        })
    }

    fn with_feedback(
        &self,
        task: &Task,
        memory: &mut dyn Memory,
        encode: impl FnOnce(Option<Vec<f32>>) -> Encoded,
    ) -> Result<Encoded, Rejection> {
        let encoded = encode(if self.plan.compression.error_feedback { memory.residual()? } else { None });
        encoded.residual.iter().try_for_each(|residual| memory.propose_residual(task.round, residual))?;
        Ok(encoded)
    }
}
