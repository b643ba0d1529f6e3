//! A simulation's trainers in another process. It is the same build, so its messages carry no version.

use std::cell::RefCell;
use std::sync::atomic::AtomicBool;

use fedra_core::client::{Client, Learner, Means, Memory, Personalised, State, Turn};
use fedra_core::coordinator::Roster;
use fedra_core::form::Form;
use fedra_core::message::{Answer, Instruction, Rejection, Reply, Task};
use fedra_core::model::Model;
use fedra_core::partial::Partial;
use fedra_core::privacy::Account;
use fedra_core::wire::Framed;
use fedra_privacy::Digest;
use prost::Message;

use crate::error::{Error, Result};
use crate::external::{Trainer, TrainerLearner};
use crate::job::Job;
use crate::model_file;

/// One task for some clients.
#[derive(Clone, prost::Message)]
pub(super) struct Order {
    #[prost(bytes, tag = "1")]
    pub instruction: Vec<u8>,
    /// Whether to add up the deltas here. Otherwise each comes back as the trainer left it.
    #[prost(bool, tag = "2")]
    pub folds: bool,
    #[prost(message, repeated, tag = "3")]
    pub clients: Vec<Seat>,
}

/// A client in an order, or in what comes of it.
#[derive(Clone, prost::Message)]
pub(super) struct Seat {
    #[prost(uint32, tag = "1")]
    pub client: u32,
    /// Its state, unless that is empty or, in an outcome, not to be kept.
    #[prost(bytes, optional, tag = "2")]
    pub state: Option<Vec<u8>>,
    #[prost(bytes, tag = "3")]
    pub reply: Vec<u8>,
    /// The length of the reply before it was folded.
    #[prost(uint64, tag = "4")]
    pub bytes_up: u64,
}

#[derive(prost::Message)]
pub(super) struct Outcome {
    #[prost(bytes, tag = "1")]
    pub partial: Vec<u8>,
    #[prost(message, repeated, tag = "2")]
    pub clients: Vec<Seat>,
}

/// Carries out an [`Executor`](super::Executor)'s orders.
pub struct Worker {
    job: Job,
}

impl Worker {
    /// For the job with the text that the executor was started with.
    pub fn new(job: &str) -> Result<Worker> {
        Ok(Worker { job: job.parse::<Job>()?.simulated() })
    }

    /// Runs the trainers that `make` gives for each client's index, on this thread, until done or `cancelled`.
    pub fn work<T: Trainer>(
        &self,
        (model, order): (&[u8], &[u8]),
        cancelled: &AtomicBool,
        make: impl Fn(usize) -> T,
    ) -> Result<Vec<u8>> {
        let (plan, order) = (&*self.job.plan, Order::decode(order).map_err(Error::new)?);
        let model = Model::read(&mut &*model, |_| Ok(())).map_err(Error::new)?;
        let instruction = Instruction::from_bytes(&order.instruction).map_err(Error::new)?;
        let partial =
            order.folds.then(|| Partial::new(Form::for_training(model.blueprint()), plan.aggregation));
        let seats = order.clients.into_iter().map(|Seat { client, state, .. }| {
            let name = Roster::default().name(client).into_owned();
            let mut learner = TrainerLearner { job: &self.job, trainer: Box::new(make(client as usize)) };
            let mut memory = Carried { state: read_state(state.as_deref())?, proposed: None };
            let reply = if order.folds {
                let means = Means {
                    model: Some(&model),
                    learner: Some(&mut learner),
                    memory: &mut memory,
                    cancelled,
                };
                Client::new(plan, name, None).respond(&instruction, means)
            } else {
                let (task, state) = (&*instruction.task, RefCell::new(memory.state));
                let (turn, mut learner) =
                    (Turn::new(plan, &name, task, &state, cancelled), Personalised(&mut learner));
                let update = match task.purpose.trains() {
                    true => learner.train(&model, &turn).map(|(delta, update)| update.with_delta(delta)),
                    false => learner.evaluate(&model, &turn),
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

pub(super) fn read_state(bytes: Option<&[u8]>) -> Result<State> {
    bytes.map_or(Ok(State::new()), |bytes| {
        Ok(model_file::from_bytes(bytes, "a client's state".as_ref())?.weights)
    })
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
