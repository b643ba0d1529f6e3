//! A simulation's trainers in another process, and their stand-ins in the simulator.

use std::cell::RefCell;
use std::sync::atomic::AtomicBool;

use fedra_core::wire::Framed;
use fedra_core::{
    Account, Answer, Client, ClientContext, Error, Flat, Guard, Instruction, Learner, Limits, Memory, Model,
    Partial, Rejection, Reply, Result, Roster, Shapes, State, Task, Turn, Update,
};
use fedra_job::Job;
use fedra_learn::{External, Lesson, Participant, Trainee, Trainer, external_forms};
use fedra_privacy::Digest;
use fedra_store::model_file;
use prost::Message;

use crate::simulate::{Order, Outcome, Played, Seat, read_state};

/// Carries out an [`Executor`](crate::Executor)'s orders.
pub struct Worker {
    job: Job,
}

impl Worker {
    /// For the run and the job that the executor was started with.
    pub fn new(job: &str) -> Result<Worker> {
        let (run, text): (Digest, String) = serde_json::from_str(job).map_err(Error::new)?;
        let mut job = text.parse::<Job>()?.simulated();
        job.run = run;
        Ok(Worker { job })
    }

    /// Runs the trainers that `make` gives for each client's index, on this thread, until done or `cancelled`.
    pub fn work<T: Trainer>(
        &self,
        model: &[u8],
        order: &[u8],
        cancelled: &AtomicBool,
        make: impl Fn(usize) -> T,
    ) -> Result<Vec<u8>> {
        let (Job { plan, training, .. }, order) = (&self.job, Order::decode(order).map_err(Error::new)?);
        let guard = Guard { plan, forms: &external_forms(training, plan), limits: Limits::default() };
        let model = Model::read(&mut &*model, |_| Ok(())).map_err(Error::new)?;
        let instruction = Instruction::from_bytes(&order.instruction).map_err(Error::new)?;
        let partial = order.folds.then(|| {
            Partial::new(
                training.variant.extend(Shapes::for_training(model.blueprint()), model.layout()),
                plan.weighing,
            )
        });
        let seats = order.clients.into_iter().map(|Seat { client, state, .. }| {
            let name = Roster::default().name(client).into_owned();
            let trainee = External { job: &self.job, trainer: Box::new(make(client as usize)) };
            let mut learner = Participant { training, trainee: Box::new(trainee) };
            let mut memory = Carried { state: read_state(state.as_deref())?, proposed: None };
            let reply = if order.folds {
                let context = ClientContext {
                    model: Some(&model),
                    learner: Some(&mut learner),
                    memory: &mut memory,
                    cancelled,
                };
                Client::new(guard, name, None).respond(&instruction, context)
            } else {
                let (task, state) = (&*instruction.task, RefCell::new(memory.state));
                let turn = Turn::new(plan, &name, task, &model, &state, cancelled);
                let update = match task.purpose.trains() && plan.record_privacy().is_none() {
                    true => learner.train(&turn).map(|(delta, update)| update.with_delta(delta)),
                    false => learner.answer(&turn),
                };
                memory.proposed =
                    Some(state.into_inner()).filter(|state| task.purpose.trains() && !state.is_empty());
                Reply {
                    ticket: instruction.ticket,
                    answer: update.map_or_else(Answer::Declined, Answer::Update),
                }
            };
            let (bytes_up, state) = (reply.wire_len(), memory.proposed.as_ref().map(model_file::to_bytes));
            let reply = partial.iter().fold(reply, |reply, partial| partial.fold(reply)).to_bytes();
            Ok(Seat { client, state, reply, bytes_up })
        });
        let clients = seats.collect::<Result<_>>()?;
        Ok(Outcome { partial: partial.map_or(Vec::new(), Partial::into_bytes), clients }.encode_to_vec())
    }
}

/// A memory that travels with the order. Secure sums and charges stay with the driver.
struct Carried {
    state: State,
    proposed: Option<State>,
}

impl Memory for Carried {
    fn state(&mut self, _: &Task) -> Result<State, Rejection> {
        Ok(std::mem::take(&mut self.state))
    }

    fn propose(&mut self, _: u32, state: &State) -> Result<(), Rejection> {
        self.proposed = Some(state.clone());
        Ok(())
    }

    fn claim_sum(&mut self, _: &Task, _: Digest) -> Result<bool, Rejection> {
        unreachable!("a worker folds only plain sums")
    }

    fn charge(&mut self, _: &Task, _: &Account) -> Result<(), Rejection> {
        unreachable!("a worker folds only plain sums")
    }
}

/// Stands in for the trainer on the rest of the client's path: its guard, clipping, compression and masking.
impl Trainee for Played {
    fn train(&mut self, Lesson { turn, .. }: &Lesson) -> Result<(Flat, Update), Rejection> {
        let mut update = self.evaluate(turn)?;
        turn.state.replace(self.state.take().unwrap_or_default());
        Ok((update.take_delta(), update))
    }

    fn evaluate(&mut self, _: &Turn) -> Result<Update, Rejection> {
        match &mut self.reply.answer {
            Answer::Update(update) => Ok(std::mem::take(update)),
            Answer::Declined(rejection) => Err(rejection.clone()),
        }
    }
}

/// Under record-level privacy a worker's answer is whole, with its noise.
pub struct Noised(pub Played);

impl Learner for Noised {
    fn answer(&mut self, turn: &Turn) -> Result<Update, Rejection> {
        self.0.evaluate(turn)
    }

    /// The worker has checked its own, and a simulated client keeps no ledger.
    fn account(&mut self, _: &Turn) -> Result<Option<Account>, Rejection> {
        Ok(Some(Account { schedule: Default::default(), noise_multiplier: 0.0, max_releases: 0 }))
    }
}
