//! The client's side of a round: from an instruction and a model to a reply.

mod personal;
mod private;
mod secure;
mod update;

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering};

use fedra_privacy::{Digest, SecretRng};
use rand::SeedableRng;

pub use personal::{Personal, Personalised};
pub use secure::{Identity, Randomness};

use crate::algorithm::dpsgd::Gradients;
use crate::form::Form;
use crate::message::{Answer, Cause, Instruction, Purpose, Rejection, Reply, Task};
use crate::model::{Flat, Model, Tensor, Weights};
use crate::plan::Plan;
use crate::privacy::Account;
use crate::seed::Stream;
use crate::stage::Encoded;
use crate::update::{Update, Values};

/// A client's data, and the code that learns from it.
pub trait Learner {
    /// Answers one step of the survey.
    fn survey(&mut self, brief: &str, turn: &Turn) -> Result<Update, Rejection>;
    /// Trains from `model`. Returns the delta, and an update with the examples and metrics.
    fn train(&mut self, model: &Model, turn: &Turn) -> Result<(Flat, Update), Rejection>;
    /// Scores `model` on held-out data.
    fn evaluate(&mut self, model: &Model, turn: &Turn) -> Result<Update, Rejection>;

    /// Whether it only repeats what was worked out elsewhere, personalisation included.
    fn is_replay(&self) -> bool {
        false
    }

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
    refusal("its trainer cannot clip each person's gradient")
}

/// What a client carries from round to round: a residual, or a trainer's own tensors.
pub type State = Weights;

/// What compression has left out so far.
const RESIDUAL: &str = "residual";

/// What a client remembers across rounds and restarts. Its driver keeps it.
pub trait Memory {
    /// Its state as of the last committed round that used its update. To evaluate a round in which it has just
    /// trained, it is the state that it proposed there.
    fn state(&mut self, task: &Task) -> Result<State, Rejection>;
    /// Keeps the state that `round` left. That counts only if the round is committed with this client's update.
    fn propose(&mut self, round: u32, state: &State) -> Result<(), Rejection>;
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
    /// TOML that a trainer gets on top of the job's `[config]`.
    pub config: &'a str,
    /// The client's state, which training may change.
    pub state: &'a RefCell<State>,
    /// Under SCAFFOLD, what to add to every gradient.
    pub correction: Option<&'a [f32]>,
    /// Set once the work is called off.
    pub cancelled: &'a AtomicBool,
}

impl<'a> Turn<'a> {
    /// The turn of the client of this `name` at `task`.
    pub fn new(
        plan: &'a Plan,
        name: &'a str,
        task: &'a Task,
        state: &'a RefCell<State>,
        cancelled: &'a AtomicBool,
    ) -> Turn<'a> {
        Turn { plan, name, round: task.round, config: &task.config, state, correction: None, cancelled }
    }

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

    fn work(&self, task: &Task, means: Means, rounding: &mut SecretRng) -> Result<Encoded, Rejection> {
        let Means { model, learner, memory, cancelled } = means;
        let state = &RefCell::new(memory.state(task)?);
        let turn = Turn::new(self.plan, &self.name, task, state, cancelled);
        let learner =
            &mut Personalised(learner.expect("the driver lends a learner to an instruction that needs one"));
        turn.proceed()?;
        if task.purpose == Purpose::Survey {
            let update = learner.survey(&task.brief, &turn)?;
            let has_numbers = update.examples != 0 || !Form::of(&update).has_only_names();
            if self.plan.privacy.is_some() && has_numbers {
                return Err(refusal("a private job has no survey of the data"));
            }
            return Ok(update.into());
        }
        let is_in_job = match task.purpose {
            Purpose::Calibrate => task.round > 0 && self.plan.shares_a_range(),
            Purpose::Evaluate => self.plan.shares_metrics(),
            _ => task.round > 0,
        };
        if task.round > self.plan.rounds || !is_in_job {
            return Err(refusal(format!("the job has no {} in round {}", task.purpose, task.round)));
        }
        let model = model.ok_or_else(|| refusal("the task came without a model"))?;
        if task.purpose == Purpose::Evaluate {
            return learner.evaluate(model, &turn).map(Encoded::from);
        }

        let had_state = !state.borrow().is_empty();
        let residual =
            state.borrow_mut().remove(RESIDUAL).and_then(|owed| owed.values().map(<[f32]>::to_vec));
        let mut encoded = match &self.plan.privacy {
            Some(privacy) => {
                private::contribute(privacy, (task, &turn), model, (learner, memory), residual, rounding)?
            }
            None => update::contribute((task, &turn), model, learner, residual, rounding)?,
        };
        let mut state = state.borrow_mut();
        state
            .extend(encoded.residual.take().map(|owed| (RESIDUAL.into(), Tensor::new(&[owed.len()], &owed))));
        if task.purpose == Purpose::Train && (had_state || !state.is_empty()) {
            if self.plan.samples_secretly() {
                return Err(refusal(
                    "it keeps state between rounds, which would give away when a secret sample drew it",
                ));
            }
            if self.plan.displaces() {
                return Err(refusal(
                    "it keeps state between rounds, which over-selection under privacy cannot",
                ));
            }
            if self.plan.fleet.buffer.is_some() {
                return Err(refusal("it keeps state between rounds, which asynchronous training cannot"));
            }
            memory.propose(task.round, &state)?;
        }
        Ok(encoded)
    }
}

fn refusal(reason: impl AsRef<str>) -> Rejection {
    Rejection::new(Cause::Refused, reason)
}
