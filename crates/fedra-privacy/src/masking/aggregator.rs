//! The coordinator's side: it passes messages on, and at the end works out the masks to remove.

use std::collections::BTreeMap;
use std::sync::Arc;

use rayon::prelude::*;
use vsss_rs::Gf256;

use super::keys::{self, Advert, Exchange, Secret};
use super::{
    ADVERT_BYTES, Abort, Graph, KEY_BYTES, Masks, Parcel, Peer, Position, Prompt, SEALED_BYTES, Seating,
    Step, require,
};
use crate::Digest;

type Messages = BTreeMap<Position, Vec<u8>>;

/// One sum, at one of its steps. A clone is cheap, and can prompt members from another thread.
#[derive(Clone)]
pub struct Aggregator {
    graph: Graph,
    peers: Arc<[Peer]>,
    attempt: u64,
    cohort: Digest,
    context: Digest,
    minimum: usize,
    /// The messages of each step so far.
    history: Vec<Arc<Messages>>,
}

impl Aggregator {
    /// A sum for `task` among `peers`, who are in the order of their positions. It needs `minimum` inputs.
    pub fn new(task: &Digest, attempt: u64, graph: Graph, minimum: usize, peers: Vec<Peer>) -> Aggregator {
        let cohort = super::cohort_digest(&peers);
        let context = super::context(task, attempt, &cohort, graph);
        Aggregator { graph, peers: peers.into(), attempt, cohort, context, minimum, history: Vec::new() }
    }

    pub fn graph(&self) -> Graph {
        self.graph
    }

    /// The step that is due, or `None` when the masks can be removed.
    pub fn step(&self) -> Option<Step> {
        [Step::Advertise, Step::Share, Step::Upload, Step::Confirm, Step::Unmask]
            .get(self.history.len())
            .copied()
    }

    /// The answers without which the step that is due leads nowhere.
    pub fn needed(&self) -> usize {
        let counts_inputs = self.step() <= Some(Step::Upload) || self.graph.is_complete();
        (self.graph.threshold as usize).max(if counts_inputs { self.minimum } else { 0 })
    }

    /// The members to ask: those that answered the last step, and have enough neighbours that did.
    pub fn asked(&self) -> Vec<Position> {
        let Some(last) = self.history.last() else { return (0..self.graph.size).collect() };
        let needed = super::holders_needed(self.graph, self.minimum);
        last.keys().copied().filter(|&member| self.holders_in(last, member).count() >= needed).collect()
    }

    /// What to tell the member at `position` now.
    pub fn prompt(&self, position: Position) -> Option<Prompt> {
        let relay = |messages: &Messages, part: &dyn Fn(Position, &[u8]) -> Vec<u8>| {
            let others = self.holders_in(messages, position).filter(|&from| from != position);
            others.map(|from| Parcel { from, bytes: part(from, &messages[&from]) }).collect::<Vec<_>>()
        };
        Some(match self.step()? {
            Step::Advertise => Prompt::Advertise(Seating {
                attempt: self.attempt,
                size: self.graph.size,
                cohort: self.cohort,
                position,
                peers: self
                    .graph
                    .holders(position)
                    .map(|holder| self.peers[holder as usize].clone())
                    .collect(),
            }),
            Step::Share => Prompt::Share(relay(self.messages(Step::Advertise), &|_, advert| advert.to_vec())),
            Step::Upload => Prompt::Upload(relay(self.messages(Step::Share), &|from, sealed| {
                self.part(sealed, from, position, SEALED_BYTES).to_vec()
            })),
            Step::Confirm => Prompt::Confirm(self.survivors()),
            Step::Unmask => {
                let mut signatures = relay(self.messages(Step::Confirm), &|_, signature| signature.to_vec());
                // More would only cost the member time.
                signatures.truncate(self.graph.threshold as usize - 1);
                Prompt::Unmask(signatures)
            }
        })
    }

    /// Whether this is a well-formed message for the step that is due, signed by the member at `position`.
    pub fn is_genuine(&self, position: Position, message: &[u8]) -> bool {
        let Some(step) = self.step().filter(|step| step.message_bytes(self.graph) == message.len()) else {
            return false;
        };
        let peer = &self.peers[position as usize];
        match step {
            Step::Upload => true,
            Step::Confirm => {
                let signed = [&super::list_bytes(&self.survivors()), message].concat();
                step.verified(peer, &self.context, &signed).is_some()
            }
            _ => step.verified(peer, &self.context, message).is_some(),
        }
    }

    /// Ends the step with these messages, each of the step's length. Uploads are given as empty ones.
    pub fn advance(&mut self, messages: BTreeMap<Position, Vec<u8>>) -> Result<(), Abort> {
        let step = self.step().expect("the sum is not over");
        require(step, messages.len(), self.needed())?;
        self.history.push(messages.into());
        if step < Step::Upload {
            return Ok(());
        }
        // Nobody releases a share towards a sum that is already lost.
        let helpers: Messages = match step {
            Step::Unmask => self.messages(step).keys().map(|&member| (member, Vec::new())).collect(),
            _ => self.asked().into_iter().map(|member| (member, Vec::new())).collect(),
        };
        let fewest = self.owners().map(|owner| self.holders_in(&helpers, owner).count()).min();
        require(step, fewest.unwrap_or(0), self.graph.threshold as usize)
    }

    /// What to apply to the sum of the uploads, so that only the sum of the inputs is left.
    pub fn unmasking(&self) -> Result<Masks, Abort> {
        let owners: Vec<Position> = self.owners().collect();
        let parts = owners.into_par_iter().map(|owner| {
            self.masks_left_by(owner).ok_or_else(|| Abort::Shares(self.peers[owner as usize].name.clone()))
        });
        let mut masks = Masks::default();
        parts.collect::<Result<Vec<_>, _>>()?.into_iter().for_each(|part| masks.append(part));
        Ok(masks)
    }

    /// The members whose masks are in the sum: the survivors, and dropouts with whom a survivor masked.
    fn owners(&self) -> impl Iterator<Item = Position> {
        let survivors = self.messages(Step::Upload);
        self.messages(Step::Share)
            .keys()
            .copied()
            .filter(|&member| self.holders_in(survivors, member).next().is_some())
    }

    fn masks_left_by(&self, owner: Position) -> Option<Masks> {
        let (survivors, released) = (self.messages(Step::Upload), self.messages(Step::Unmask));
        let shares = self.holders_in(released, owner).take(self.graph.threshold as usize).map(|holder| {
            let x = self.graph.slot(owner, holder).expect("it is a holder") as u8 + 1;
            [&[x], self.part(&released[&holder], holder, owner, KEY_BYTES)].concat()
        });
        let secret = Secret::new(Gf256::combine_bytes(shares.collect::<Vec<_>>()).ok()?.try_into().ok()?);
        let mut masks = Masks::default();
        if survivors.contains_key(&owner) {
            (keys::commitment(&self.context, &secret) == self.advert(owner).commitment).then_some(())?;
            masks.push(secret, false);
            return Some(masks);
        }
        let key = Exchange::new(&secret);
        (key.public() == self.advert(owner).mask).then_some(())?;
        for survivor in self.holders_in(survivors, owner) {
            let (shared, peers) = (key.agree(&self.advert(survivor).mask)?, &self.peers);
            let seed =
                keys::pair_seed(&self.context, &shared, &peers[owner as usize], &peers[survivor as usize]);
            masks.push(seed, owner < survivor);
        }
        Some(masks)
    }

    fn messages(&self, step: Step) -> &Messages {
        &self.history[step as usize]
    }

    fn advert(&self, member: Position) -> Advert {
        Advert::from_bytes(&self.messages(Step::Advertise)[&member][..ADVERT_BYTES])
            .expect("it has the length of one")
    }

    fn survivors(&self) -> Vec<bool> {
        let mut survivors = vec![false; self.graph.size as usize];
        self.messages(Step::Upload).keys().for_each(|&member| survivors[member as usize] = true);
        survivors
    }

    fn holders_in<'a>(
        &self,
        messages: &'a Messages,
        owner: Position,
    ) -> impl Iterator<Item = Position> + use<'a> {
        self.graph.holders(owner).filter(|holder| messages.contains_key(holder))
    }

    /// The part of a message from `sender` that concerns its neighbour `about`.
    fn part<'a>(&self, message: &'a [u8], sender: Position, about: Position, len: usize) -> &'a [u8] {
        &message[len * self.graph.slot(sender, about).expect("neighbourhood is mutual")..][..len]
    }
}
