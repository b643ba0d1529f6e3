//! The site's half of a computation, and what it is given for one turn.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering};

use fedra_privacy::SecretRng;

use crate::Headcount;
use crate::guard::Limits;
use crate::message::{Cause, Rejection, Task};
use crate::model::{Model, Weights};
use crate::plan::{Account, Plan};
use crate::seed::Stream;
use crate::update::Update;

/// A site's data, and the code that answers questions from it. Its other half is a
/// [`Computation`](crate::Computation).
pub trait Learner {
    /// The site's update for `turn.task`. The guard refuses any lane of it that the job's forms lack.
    fn answer(&mut self, turn: &Turn) -> Result<Update, Rejection>;

    /// What each of its updates costs, if the job is private and the learner adds the noise itself.
    fn account(&mut self, _turn: &Turn) -> Result<Option<Account>, Rejection> {
        Ok(None)
    }
}

/// What a client carries from round to round: a residual, or a trainer's own tensors.
pub type State = Weights;

#[derive(Clone, Copy)]
pub struct Turn<'a> {
    pub plan: &'a Plan,
    pub name: &'a str,
    pub task: &'a Task,
    /// What the coordinator has published: the model, or a computation's question. It is empty for a survey.
    pub model: &'a Model,
    /// The client's state, which training may change.
    pub state: &'a RefCell<State>,
    pub limits: Limits,
    /// Set once the work is called off.
    pub cancelled: &'a AtomicBool,
}

impl<'a> Turn<'a> {
    /// A turn at a client whose policy sets no limits.
    pub fn new(
        plan: &'a Plan,
        name: &'a str,
        task: &'a Task,
        model: &'a Model,
        state: &'a RefCell<State>,
        cancelled: &'a AtomicBool,
    ) -> Self {
        Turn { plan, name, task, model, state, limits: Limits::default(), cancelled }
    }

    /// This turn's own randomness, which repeats if the turn does.
    pub fn stream(&self, purpose: &str) -> Stream {
        self.plan.seed.stream(purpose, self.name, self.task.round)
    }

    /// The randomness for this turn's noise, which only a simulation can repeat.
    pub fn noise(&self) -> SecretRng {
        let Task { purpose, release, round, .. } = *self.task;
        self.plan.secret_rng(&format!("noise {purpose} {release}"), self.name, round)
    }

    /// The count that stands for this client's true number of `people`.
    pub fn headcount(&self, people: usize) -> Result<Headcount, Rejection> {
        // A simulation draws the same noise each time. A site would give its number away by drawing again.
        let simulated = || self.plan.is_simulated.then(|| self.plan.count(people, self.name));
        self.limits
            .headcount
            .or_else(simulated)
            .ok_or_else(|| Rejection::refused("it has not counted its people"))
    }

    /// Fails once the work has been called off.
    pub fn proceed(&self) -> Result<(), Rejection> {
        match self.cancelled.load(Ordering::Relaxed) {
            true => Err(Rejection::new(Cause::Cancelled, "its work was called off")),
            false => Ok(()),
        }
    }
}
