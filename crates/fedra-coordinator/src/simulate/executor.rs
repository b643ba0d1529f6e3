//! Hands a cohort's training to workers elsewhere, and survives their loss.

use fedra_core::wire::{Allowance, Framed};
use fedra_core::{
    Answer, Call, Cause, ClientId, Error, Instruction, Learner, Memory, Purpose, Rejection, Reply, Result,
    State,
};
use fedra_store::model_file;
use prost::Message;

use super::memories::{ClientMemory, Memories};

/// Takes one worker's partial sum.
type Merge<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

type Replay<'a> = Box<dyn Fn(Played, Purpose) -> Box<dyn Learner + 'a> + Sync + 'a>;

/// A client whose worker dies this often, with no other client there to blame, drops out.
const TRIES_ALONE: u32 = 2;
/// The bytes of deltas that one worker sends back at a time when it cannot fold them.
const UNFOLDED_BYTES: u64 = 32 << 20;

/// Runs orders on workers in other processes. They are the same build, so the messages carry no version.
pub trait Executor: Send + Sync {
    /// Readies the workers for the job that this text describes, and says how many there are.
    fn start(&self, job: &str) -> Result<usize, String>;
    /// What came of each order on this model, or `None` where its worker was lost.
    fn run(&self, model: &[u8], orders: Vec<Vec<u8>>) -> Result<Vec<Option<Vec<u8>>>, String>;
}

/// An executor that has been started.
pub struct WorkerPool<'a> {
    pub executor: Box<dyn Executor>,
    pub workers: usize,
    /// Makes the learner that takes a worker's answer through the rest of the client's path.
    pub replay: Replay<'a>,
}

pub struct Played {
    pub client: ClientId,
    pub reply: Reply,
    pub state: Option<State>,
    pub bytes_up: u64,
}

impl WorkerPool<'_> {
    /// How many clients to hand out at once.
    pub fn wave(&self, call: &Call, folds: bool) -> usize {
        let bytes =
            call.model.iter().filter(|_| !folds && call.task.purpose.trains()).map(|model| model.wire_len());
        self.workers * (UNFOLDED_BYTES / bytes.sum::<u64>().max(256)).max(1) as usize
    }

    /// Plays `clients`, in the order given. If they are to be folded, `merge` gets each worker's sum.
    pub fn play(
        &self,
        call: &Call,
        clients: &[ClientId],
        memories: &Memories,
        mut merge: Option<Merge>,
    ) -> Result<Vec<Played>> {
        let ticket = call.inbox.ticket();
        let instruction = Instruction { ticket, task: call.task.clone(), prompt: None }.to_bytes();
        let model = call.model.clone().unwrap_or_default().to_bytes();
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
}

#[derive(Clone, prost::Message)]
pub struct Order {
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
pub struct Seat {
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
pub struct Outcome {
    #[prost(bytes, tag = "1")]
    pub partial: Vec<u8>,
    #[prost(message, repeated, tag = "2")]
    pub clients: Vec<Seat>,
}

pub fn read_state(bytes: Option<&[u8]>) -> Result<State> {
    bytes.map_or(Ok(State::new()), |bytes| {
        Ok(model_file::from_bytes(bytes, "a client's state".as_ref())?.weights)
    })
}
