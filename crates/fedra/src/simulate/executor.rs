//! Hands a cohort's training to workers elsewhere, and survives their loss.

use fedra_core::client::{Learner, Memory, State, Turn};
use fedra_core::coordinator::Call;
use fedra_core::message::{Answer, Cause, ClientId, Instruction, Rejection, Reply};
use fedra_core::model::{Flat, Model};
use fedra_core::update::Update;
use fedra_core::wire::{Allowance, Framed};
use prost::Message;

use super::memories::{ClientMemory, Memories};
use super::worker::{Order, Outcome, Seat, read_state};
use crate::error::{Error, Result};
use crate::model_file;

/// Takes one worker's partial sum.
type Merge<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

/// A client whose worker dies this often, with no other client there to blame, drops out.
const TRIES_ALONE: u32 = 2;
/// The bytes of deltas that one worker sends back at a time when it cannot fold them.
const UNFOLDED_BYTES: u64 = 32 << 20;

/// Runs orders on [`Worker`](super::Worker)s.
pub trait Executor: Send + Sync {
    /// Readies the workers for the job with this text, and says how many there are.
    fn start(&self, job: &str) -> Result<usize, String>;
    /// What came of each order on this model, or `None` where its worker was lost.
    fn run(&self, model: &[u8], orders: Vec<Vec<u8>>) -> Result<Vec<Option<Vec<u8>>>, String>;
}

/// An executor that has been started.
pub struct Crew {
    pub executor: Box<dyn Executor>,
    pub workers: usize,
}

/// What one client did at a worker.
pub struct Played {
    pub client: ClientId,
    pub reply: Reply,
    pub state: Option<State>,
    pub bytes_up: u64,
}

impl Crew {
    /// How many clients to hand out at once.
    pub fn wave(&self, call: &Call, folds: bool) -> usize {
        let bytes =
            call.model.iter().filter(|_| !folds && call.task.purpose.trains()).map(|model| model.wire_len());
        self.workers * (UNFOLDED_BYTES / bytes.sum::<u64>().max(256)).max(1) as usize
    }

    /// Plays `clients`, in the order given. If they are to be folded, `merge` gets each worker's sum.
    pub fn play(
        &self,
        (call, clients): (&Call, &[ClientId]),
        memories: &Memories,
        mut merge: Option<Merge>,
    ) -> Result<Vec<Played>> {
        let ticket = call.inbox.ticket();
        let instruction = Instruction { ticket, task: call.task.clone(), prompt: None }.to_bytes();
        let model = call.model.as_ref().expect("an external model has no survey").to_bytes();
        let seat = |&client: &ClientId| {
            let state = ClientMemory(memories, client).state(&call.task).map_err(Error::new)?;
            Ok(Seat {
                client,
                state: (!state.is_empty()).then(|| model_file::to_bytes(&state)),
                ..Seat::default()
            })
        };
        let mut batches: Vec<_> =
            clients.chunks(clients.len().div_ceil(self.workers).max(1)).map(|it| (it, 0)).collect();
        let mut played = Vec::with_capacity(clients.len());
        while !batches.is_empty() {
            let orders = batches.iter().map(|(batch, _)| {
                let clients = batch.iter().map(seat).collect::<Result<_>>()?;
                Ok(Order { instruction: instruction.clone(), folds: merge.is_some(), clients }
                    .encode_to_vec())
            });
            let outcomes = self.executor.run(&model, orders.collect::<Result<_>>()?).map_err(Error::new)?;
            for ((batch, tries), outcome) in std::mem::take(&mut batches).into_iter().zip(outcomes) {
                match (outcome, batch) {
                    (Some(outcome), _) => {
                        let Outcome { partial, clients } = Outcome::decode(&*outcome).map_err(Error::new)?;
                        merge.iter_mut().try_for_each(|merge| merge(&partial))?;
                        played.extend(clients.into_iter().map(Played::read).collect::<Result<Vec<_>>>()?);
                    }
                    (None, &[client]) if tries + 1 >= TRIES_ALONE => {
                        let answer =
                            Answer::Declined(Rejection::new(Cause::Failed, "its worker process crashed"));
                        played.push(Played {
                            client,
                            reply: Reply { ticket, answer },
                            state: None,
                            bytes_up: 0,
                        });
                    }
                    (None, [_]) => batches.push((batch, tries + 1)),
                    // Halving finds the client that kills its worker, and loses nobody else.
                    (None, _) => batches.extend(batch.chunks(batch.len().div_ceil(2)).map(|half| (half, 0))),
                }
            }
        }
        played.sort_by_key(|played| played.client);
        Ok(played)
    }
}

impl Played {
    fn read(Seat { client, state, reply, bytes_up }: Seat) -> Result<Played> {
        let allowance = Allowance { head: reply.len() as u64, bulk: reply.len() as u64 };
        let reply = Reply::read(&mut &*reply, allowance).map_err(Error::new)?;
        Ok(Played {
            client,
            reply,
            state: state.map(|bytes| read_state(Some(&bytes))).transpose()?,
            bytes_up,
        })
    }

    fn take(&mut self) -> Result<Update, Rejection> {
        match &mut self.reply.answer {
            Answer::Update(update) => Ok(std::mem::take(update)),
            Answer::Declined(rejection) => Err(rejection.clone()),
        }
    }
}

/// Stands in for the trainer on the rest of the client's path: its clipping, compression and masking.
impl Learner for Played {
    fn survey(&mut self, _: &str, _: &Turn) -> Result<Update, Rejection> {
        self.take()
    }

    fn train(&mut self, _: &Model, turn: &Turn) -> Result<(Flat, Update), Rejection> {
        let mut update = self.take()?;
        turn.state.replace(self.state.take().unwrap_or_default());
        Ok((update.take_delta(), update))
    }

    fn evaluate(&mut self, _: &Model, _: &Turn) -> Result<Update, Rejection> {
        self.take()
    }

    fn is_replay(&self) -> bool {
        true
    }
}
