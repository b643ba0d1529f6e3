//! The client's steps through a secure sum.

use std::collections::BTreeMap;
use std::sync::Arc;

use fedra_privacy::masking::{
    Abort, Advertised, Confirmed, Graph, Masked, Masks, Peer, Prompt, Seating, Shared, Step,
};
use fedra_privacy::{Digest, PublicKey, SecretRng, SigningKey};
use rand::SeedableRng;

use super::{Client, ClientContext, Memory};
use crate::message::{Cause, Rejection, Task};
use crate::metrics;
use crate::model::Model;
use crate::numbers::Packed;
use crate::pipeline::ring;
use crate::plan::Secure;
use crate::sum::Shapes;
use crate::update::{MESSAGE, Update, Values};

/// Who a client is in a secure sum, and what it insists on.
#[derive(Clone)]
pub struct Identity {
    pub key: Arc<SigningKey>,
    /// Names the run and its job.
    pub run: Digest,
    pub randomness: Randomness,
    /// The fewest inputs that a sum with its own may have, if that is more than the job's minimum.
    pub min_clients: usize,
    /// If set, the only others with whom it takes part.
    pub peers: Option<Peers>,
}

/// The sites that a policy pins.
#[derive(Clone)]
pub struct Peers {
    pub keys: BTreeMap<String, PublicKey>,
    /// Whether they must all insist on as many inputs as this client does. Otherwise they could repeat a sum without it.
    pub share_its_minimum: bool,
}

/// Where a client's keys, masks and secure rounding come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Randomness {
    /// The operating system. A deployment has no other choice.
    System,
    /// The job's seed, which hides nothing from whoever has the job.
    SeededForSimulation,
    /// No keys or masks at all, but messages of the same lengths and the same result.
    UnmaskedForSimulation,
}

pub(super) struct Sum {
    /// The digest of the task and the model, which every step must repeat.
    task: Digest,
    graph: Graph,
    member: Member,
    rng: SecretRng,
}

enum Member {
    Advertised(Advertised),
    Shared(Shared),
    Masked(Masked),
    Confirmed(Confirmed),
    Unmasked,
}

impl From<Abort> for Rejection {
    fn from(abort: Abort) -> Rejection {
        Rejection::refused(format!("it gave up the secure sum: {abort}"))
    }
}

impl Client<'_> {
    /// Whatever goes wrong, the sum is dropped with its secrets, so no step is ever answered twice.
    pub(super) fn take_step(
        &mut self,
        task: &Task,
        prompt: &Prompt,
        context: ClientContext,
    ) -> Result<Update, Rejection> {
        let sum = self.sum.take();
        let (secure, identity) = self.secure()?;
        let digest = task.digest(&identity.run, context.model.map(Model::digest));
        let (sum, message) = match (sum, prompt) {
            (_, Prompt::Advertise(seating)) => {
                let minimum = self.guard.plan.min_inputs(task).max(identity.min_clients);
                self.advertise(secure, identity, digest, minimum, seating)?
            }
            (None, _) => return Err(restarted()),
            (Some(sum), _) if sum.task != digest => {
                return Err(Rejection::refused(
                    "the task or the model changed in the middle of the secure sum",
                ));
            }
            (Some(mut sum), prompt) => {
                let blank = vec![0; prompt.step().message_bytes(sum.graph)];
                let (member, message) = match (sum.member, prompt) {
                    (Member::Advertised(member), Prompt::Share(adverts)) => {
                        let (next, message) = member.share(adverts, &mut sum.rng)?;
                        identity.check_minimums(next.laxer_peer())?;
                        (Member::Shared(next), message)
                    }
                    (member, Prompt::Upload(sealed)) => {
                        let (member, masks) = match member {
                            Member::Shared(member) => {
                                member.masks(sealed).map(|(next, masks)| (Member::Masked(next), masks))?
                            }
                            Member::Unmasked => (Member::Unmasked, Masks::default()),
                            _ => return Err(out_of_order(Step::Upload)),
                        };
                        let upload = self.upload(task, context, &masks)?;
                        self.sum = Some(Sum { member, ..sum });
                        return Ok(upload);
                    }
                    (Member::Masked(member), Prompt::Confirm(survivors)) => member
                        .confirm(survivors.clone())
                        .map(|(next, message)| (Member::Confirmed(next), message))?,
                    (Member::Confirmed(member), Prompt::Unmask(signatures)) => {
                        let (survivors, shares) = (member.survivors_digest(), member.unmask(signatures)?);
                        claim(context.memory, task, survivors)?;
                        return Ok(message(shares));
                    }
                    (Member::Unmasked, _) => (Member::Unmasked, blank),
                    (_, prompt) => return Err(out_of_order(prompt.step())),
                };
                (Sum { member, ..sum }, message)
            }
        };
        self.sum = Some(sum);
        Ok(self::message(message))
    }

    pub(super) fn secure(&self) -> Result<(&Secure, &Identity), Rejection> {
        let both = self.guard.plan.secure.as_ref().zip(self.identity.as_ref());
        both.ok_or_else(|| Rejection::refused("the job has no secure aggregation"))
    }

    fn advertise(
        &self,
        secure: &Secure,
        identity: &Identity,
        task: Digest,
        minimum: usize,
        seating: &Seating,
    ) -> Result<(Sum, Vec<u8>), Rejection> {
        let graph = secure.rule.graph(seating.size).map_err(Rejection::refused)?;
        identity.check_peers(graph, seating)?;
        let mut rng = self.secret_rng(identity, &format!("keys {task} {}", seating.attempt), 0);
        if identity.randomness == Randomness::UnmaskedForSimulation {
            return Ok((
                Sum { task, graph, member: Member::Unmasked, rng },
                vec![0; Step::Advertise.message_bytes(graph)],
            ));
        }
        let (member, message) =
            Advertised::new(identity.key.clone(), &task, &secure.rule, minimum, seating.clone(), &mut rng)?;
        Ok((Sum { task, graph, member: Member::Advertised(member), rng }, message))
    }

    pub(super) fn upload(
        &self,
        task: &Task,
        context: ClientContext,
        masks: &Masks,
    ) -> Result<Update, Rejection> {
        let identity = self.identity.as_ref().expect("the sum has begun");
        let encoded =
            self.work(task, context, true, &mut self.secret_rng(identity, "rounding", task.round))?;
        let update = metrics::complete(encoded.update, &task.metrics);
        // Nobody can check the numbers once they are masked.
        let checked = Shapes::of(&update).check(update)?;
        let weight = self.guard.plan.weighing.weight(checked.examples);
        Ok(ring::mask(checked.into_update(), encoded.levels, weight, masks))
    }

    pub(super) fn secret_rng(&self, identity: &Identity, purpose: &str, round: u32) -> SecretRng {
        SecretRng::from_seed(match identity.randomness {
            Randomness::System => fedra_privacy::random_bytes(),
            _ => self.guard.plan.seed.derive(purpose, &self.name, round),
        })
    }
}

impl Identity {
    pub(super) fn check_minimums(&self, laxer_peer: Option<&Peer>) -> Result<(), Rejection> {
        match laxer_peer.filter(|_| self.peers.as_ref().is_some_and(|peers| peers.share_its_minimum)) {
            Some(peer) => Err(Rejection::refused(format!(
                "its policy has min_clients = {}, and its peer {} accepts smaller sums",
                self.min_clients, peer.name
            ))),
            None => Ok(()),
        }
    }

    /// Pinned peers stop a coordinator from surrounding this client with clients of its own making.
    fn check_peers(&self, graph: Graph, seating: &Seating) -> Result<(), Rejection> {
        if self.peers.is_some() && !graph.is_complete() {
            return Err(Rejection::refused(
                "its policy pins its peers, which protects it only where all mask with all",
            ));
        }
        if self.peers.is_some() && graph.threshold < Graph::usual_threshold(graph.size) {
            return Err(Rejection::refused(
                "its policy pins its peers, and the job lowers the threshold of their sums",
            ));
        }
        self.check_pins(seating)
    }

    pub(super) fn check_pins(&self, seating: &Seating) -> Result<(), Rejection> {
        let Some(pinned) = &self.peers else { return Ok(()) };
        let mut others = seating.peers.iter().filter(|peer| peer.position != seating.position);
        match others.find(|peer| pinned.keys.get(&peer.name) != Some(&peer.key)) {
            Some(peer) => Err(Rejection::refused(format!(
                "its policy does not pin {} with the fingerprint {}",
                peer.name, peer.key
            ))),
            None => Ok(()),
        }
    }
}

pub(super) fn message(bytes: Vec<u8>) -> Update {
    Update::new(0).with(MESSAGE, Values::Packed(Packed::of_bytes(bytes)))
}

pub(super) fn out_of_order(step: Step) -> Rejection {
    Rejection::refused(format!("the {step} step of the secure sum came out of order"))
}

/// Notes that the client helps with the sum of `task` over these `survivors`, unless it has helped with another.
pub(super) fn claim(memory: &mut dyn Memory, task: &Task, survivors: Digest) -> Result<(), Rejection> {
    // Sums of the same deltas, clipped at different ranges, would give each one away too.
    match memory.claim_sum(task, Digest::of([&survivors.0[..], &task.range.to_le_bytes()]))? {
        true => Ok(()),
        false => Err(Rejection::new(Cause::Spent, "it has helped to unmask this task for other survivors")),
    }
}

pub(super) fn restarted() -> Rejection {
    Rejection::new(Cause::Restarted, "it lost its keys in the middle of the secure sum")
}
