//! The client's state machine: an instruction goes to the learner, and its answer through the guard and the pipeline.

mod fixed;
mod learner;
mod secure;

use std::cell::RefCell;
use std::sync::atomic::AtomicBool;

use fedra_privacy::{Digest, SecretRng};
pub use learner::{Learner, State, Turn};
use rand::SeedableRng;
pub use secure::{Identity, Peers, Randomness};

use crate::Update;
use crate::guard::Guard;
use crate::message::{Answer, Cause, Instruction, Purpose, Rejection, Reply, Task};
use crate::model::{Model, Tensor};
use crate::pipeline::{Clip, Encoded, NoisyMetrics, Pipeline};
use crate::plan::Account;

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

    /// The same for the run's noisy metrics. Returns false if those have been charged before.
    fn charge_metrics(&mut self, _account: &Account) -> Result<bool, Rejection> {
        Ok(true)
    }
}

/// What a driver lends a [`Client`] for one instruction.
pub struct ClientContext<'a> {
    /// The model that the task names, if it names one.
    pub model: Option<&'a Model>,
    /// The client's data and trainer, if the instruction [needs them](crate::Call::needs_learner).
    pub learner: Option<&'a mut dyn Learner>,
    pub memory: &'a mut dyn Memory,
    /// Set from another thread to call the work off.
    pub cancelled: &'a AtomicBool,
}

/// The client's state machine. Its only state is the keys of secure sums.
pub struct Client<'a> {
    guard: Guard<'a>,
    name: String,
    identity: Option<Identity>,
    sum: Option<secure::Sum>,
    fixed_member: Option<fedra_privacy::masking::FixedMember>,
}

impl<'a> Client<'a> {
    /// Only secure aggregation needs the client's `identity`.
    pub fn new(guard: Guard<'a>, name: String, identity: Option<Identity>) -> Client<'a> {
        Client { guard, name, identity, sum: None, fixed_member: None }
    }

    /// Carries out `instruction`. This is the slow part, to be run off the protocol's thread.
    pub fn respond(
        &mut self,
        Instruction { ticket, task, prompt }: &Instruction,
        context: ClientContext,
    ) -> Reply {
        let outcome = match prompt {
            Some(prompt) if self.guard.plan.has_fixed_cohort => {
                self.take_fixed_step(*ticket, task, prompt, context)
            }
            Some(prompt) => self.take_step(task, prompt, context),
            None => {
                let seed = self.guard.plan.seed.derive("rounding", &self.name, task.round);
                self.work(task, context, false, &mut SecretRng::from_seed(seed)).map(|encoded| encoded.update)
            }
        };
        let answer = outcome.map_or_else(|why| Answer::Declined(self.guard.redact(why)), Answer::Update);
        Reply { ticket: *ticket, answer }
    }

    fn work(
        &self,
        task: &Task,
        context: ClientContext,
        is_masked: bool,
        rounding: &mut SecretRng,
    ) -> Result<Encoded, Rejection> {
        let (ClientContext { model, learner, memory, cancelled }, guard) = (context, &self.guard);
        let learner = learner.expect("the driver lends a learner to an instruction that needs one");
        guard.admit(task, is_masked)?;
        let (plan, purpose, no_model) = (guard.plan, task.purpose, Model::default());
        let model = if purpose == Purpose::Survey { Some(&no_model) } else { model };
        let model = model.ok_or_else(|| Rejection::refused("the task came without a model"))?;
        let mut state = memory.state(task)?;
        let had_state = !state.is_empty();
        let residual = state.remove(RESIDUAL).and_then(|owed| owed.values().map(<[f32]>::to_vec));
        let state = RefCell::new(state);
        let turn =
            Turn { plan, name: &self.name, task, model, state: &state, limits: guard.limits, cancelled };
        turn.proceed()?;

        let clip = Clip::new(plan, task)?;
        let mut answer = || learner.answer(&turn);
        let update = match clip {
            // To decline would tell, without noise, that the client has few rows.
            Some(clip) => {
                let or_nothing =
                    |update| if guard.check_rows(purpose, &update).is_ok() { update } else { Update::new(0) };
                clip.protect(model.layout(), || answer().map(or_nothing), &mut turn.noise())?
            }
            None => match answer() {
                // Whether a later step fails can depend on the noisy sums before it, so that is a release too.
                Err(why)
                    if purpose == Purpose::Train
                        && plan.record_privacy().is_some()
                        && matches!(why.cause, Cause::Diverged | Cause::Failed) =>
                {
                    learner.account(&turn)?.iter().try_for_each(|account| memory.charge(task, account))?;
                    return Err(why);
                }
                answer => answer.and_then(|update| guard.check_rows(purpose, &update).map(|()| update))?,
            },
        };
        let mut update = guard.screen(purpose, update, is_masked)?;
        turn.proceed()?;
        if purpose == Purpose::Evaluate && plan.has_noisy_metrics() {
            let metrics = NoisyMetrics::of(plan)
                .ok_or_else(|| Rejection::refused("its metrics cannot be accounted"))?;
            let is_paid = !guard.limits.withholds_noisy_metrics && memory.charge_metrics(&metrics.account)?;
            update = metrics.protect(update, is_paid, task.cohort_size, &mut turn.noise());
        }
        // Even a refusal from here on may depend on the noisy delta, so the charge comes first.
        let account = if purpose == Purpose::Train { learner.account(&turn)? } else { None };
        let cleared = guard.clear(update, purpose, account, |account| memory.charge(task, account))?;
        let pipeline = Pipeline::at_client(plan, task, model.blueprint()).map_err(Rejection::refused)?;
        let mut encoded = pipeline.encode(cleared, residual, rounding, || turn.noise())?;

        let mut state = state.into_inner();
        state
            .extend(encoded.residual.take().map(|owed| (RESIDUAL.into(), Tensor::new(&[owed.len()], &owed))));
        if purpose == Purpose::Train && (had_state || !state.is_empty()) {
            if let Some(why) = plan.forbids_state() {
                return Err(Rejection::refused(format!("it keeps state between rounds, which {why}")));
            }
            memory.propose(task.round, &state)?;
        }
        Ok(encoded)
    }
}
