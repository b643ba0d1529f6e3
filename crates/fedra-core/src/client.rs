//! The client's side of a round: from an instruction and a model to a reply.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::message::{Answer, Cause, Instruction, Purpose, Rejection, Reply, Task};
use crate::model::{Flat, Model};
use crate::plan::Plan;
use crate::seed::Stream;
use crate::update::Update;

/// A client's data, and the code that learns from it.
pub trait Learner {
    /// Answers one step of the survey.
    fn survey(&mut self, brief: &str, turn: &Turn) -> Result<Update, Rejection>;
    /// Trains from `model`. Returns the delta, and an update with the examples and metrics.
    fn train(&mut self, model: &Model, turn: &Turn) -> Result<(Flat, Update), Rejection>;
    /// Scores `model` on held-out data.
    fn evaluate(&mut self, model: &Model, turn: &Turn) -> Result<Update, Rejection>;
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
    /// The client's data and trainer.
    pub learner: &'a mut dyn Learner,
    /// Set from another thread to call the work off.
    pub cancelled: &'a AtomicBool,
}

/// The client's state machine.
pub struct Client<'a> {
    plan: &'a Plan,
    name: String,
}

impl<'a> Client<'a> {
    /// A client of this name in this job.
    pub fn new(plan: &'a Plan, name: String) -> Client<'a> {
        Client { plan, name }
    }

    /// Carries out `instruction`. This is the slow part, to be run off the protocol's thread.
    pub fn respond(&mut self, instruction: &Instruction, means: Means) -> Reply {
        let answer = self.work(&instruction.task, means).map_or_else(Answer::Declined, Answer::Update);
        Reply { ticket: instruction.ticket, answer }
    }

    fn work(&self, task: &Task, Means { model, learner, cancelled }: Means) -> Result<Update, Rejection> {
        let turn = Turn { plan: self.plan, name: &self.name, round: task.round, cancelled };
        turn.proceed()?;
        if task.purpose == Purpose::Survey {
            return learner.survey(&task.brief, &turn);
        }
        if task.round > self.plan.rounds || (task.purpose == Purpose::Train && task.round == 0) {
            return Err(Rejection::new(Cause::Refused, format!("the job has no round {}", task.round)));
        }
        let model = model.ok_or_else(|| Rejection::new(Cause::Refused, "the task came without a model"))?;
        if task.purpose == Purpose::Evaluate {
            return learner.evaluate(model, &turn);
        }
        let (delta, update) = learner.train(model, &turn)?;
        Ok(update.with_delta(delta))
    }
}
