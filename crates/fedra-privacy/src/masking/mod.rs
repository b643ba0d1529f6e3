//! Secure aggregation by double masking: Bonawitz et al., "Practical Secure Aggregation for
//! Privacy-Preserving Machine Learning", 2017, with the sparse graph of Bell et al., 2020.
//!
//! Each member adds to its input a mask of its own and one for each neighbour. Neighbours' masks
//! cancel in the sum. The seeds are shared among the neighbours, who later release, for each member,
//! either the seed of its own mask or, if it dropped out, the key behind its pairwise ones: never both.

mod aggregator;
mod fixed;
mod graph;
mod keys;
mod masks;
mod member;

pub use aggregator::Aggregator;
pub use fixed::{ADVERT_BYTES as FIXED_ADVERT_BYTES, FixedCohort, FixedMember};
pub use graph::{DEFAULT_DROPOUT, Graph, GraphRule};
pub use masks::{Masks, Word};
pub use member::{Advertised, Confirmed, Masked, Shared};

use crate::{Digest, PublicKey, Signature, SigningKey};

pub type Position = u32;

const KEY_BYTES: usize = 32;
const SIGNATURE_BYTES: usize = 64;
/// Two public keys, a commitment to the seed of the member's own mask, and its minimum.
const ADVERT_BYTES: usize = 3 * KEY_BYTES + 4;
/// A share of the mask key and one of the seed, with the tag that seals them.
const SEALED_BYTES: usize = 2 * KEY_BYTES + 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    /// Members publish fresh keys.
    Advertise,
    /// They share their secrets, sealed for each neighbour.
    Share,
    /// They send their masked inputs.
    Upload,
    /// They sign the list of those whose inputs arrived.
    Confirm,
    /// They release the shares that remove the masks.
    Unmask,
}

impl Step {
    /// The length of a member's message at this step. An upload is the caller's own affair.
    pub fn message_bytes(self, graph: Graph) -> usize {
        match self {
            Step::Advertise => ADVERT_BYTES + SIGNATURE_BYTES,
            Step::Share => graph.holders_each() * SEALED_BYTES + SIGNATURE_BYTES,
            Step::Upload => 0,
            Step::Confirm => SIGNATURE_BYTES,
            Step::Unmask => graph.holders_each() * KEY_BYTES + SIGNATURE_BYTES,
        }
    }

    fn label(self) -> &'static str {
        ["advertise", "share", "upload", "confirm", "unmask"][self as usize]
    }

    /// `body` with its signature, which binds it to this step, sum and sender.
    fn signed(self, identity: &SigningKey, context: &Digest, from: Position, mut body: Vec<u8>) -> Vec<u8> {
        body.extend(identity.sign(self.label(), &[&context.0, &from.to_le_bytes(), &body]).0);
        body
    }

    /// The body of a message from [`Step::signed`], if its signature holds.
    fn verified<'a>(self, peer: &Peer, context: &Digest, message: &'a [u8]) -> Option<&'a [u8]> {
        let (body, signature) = message.split_last_chunk()?;
        let parts = [&context.0[..], &peer.position.to_le_bytes(), body];
        peer.key.has_signed(self.label(), &parts, &Signature(*signature)).then_some(body)
    }
}

impl std::fmt::Display for Step {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.label())
    }
}

/// A member, as the others know it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    pub position: Position,
    pub name: String,
    pub key: PublicKey,
}

/// One member's message, as the coordinator passes it on to another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parcel {
    pub from: Position,
    pub bytes: Vec<u8>,
}

/// Who takes part in a sum, as one member is told.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seating {
    /// Differs for every attempt.
    pub attempt: u64,
    pub size: u32,
    /// The digest of all of them, which a member can check only in a complete graph.
    pub cohort: Digest,
    pub position: Position,
    /// It and its neighbours, in the order of [`Graph::holders`].
    pub peers: Vec<Peer>,
}

impl Seating {
    /// Checks that it seats `identity` among these `holders`, who may be the whole cohort.
    fn check(
        &self,
        identity: &SigningKey,
        holders: impl IntoIterator<Item = Position>,
        is_whole: bool,
    ) -> Result<(), Abort> {
        let Seating { size, cohort, position, peers, .. } = self;
        let flaw = if position >= size || !peers.iter().map(|peer| peer.position).eq(holders) {
            "it is not this member's neighbourhood"
        } else if !peers.iter().any(|peer| peer.position == *position && peer.key == identity.public()) {
            "it gives this member another key"
        } else if peers.iter().map(|peer| peer.key).collect::<std::collections::HashSet<_>>().len()
            < peers.len()
        {
            "it has one key twice"
        } else if is_whole && cohort_digest(peers) != *cohort {
            "it is not the cohort that it claims to be"
        } else {
            return Ok(());
        };
        Err(Abort::Seating(flaw))
    }
}

/// What the coordinator tells a member at each step.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Prompt {
    /// Who takes part.
    Advertise(Seating),
    /// The neighbours' signed keys.
    Share(Vec<Parcel>),
    /// The neighbours' sealed shares.
    Upload(Vec<Parcel>),
    /// For each position, whether its input arrived.
    Confirm(Vec<bool>),
    /// The signatures on that list.
    Unmask(Vec<Parcel>),
}

impl Prompt {
    pub fn step(&self) -> Step {
        match self {
            Prompt::Advertise(_) => Step::Advertise,
            Prompt::Share(_) => Step::Share,
            Prompt::Upload(_) => Step::Upload,
            Prompt::Confirm(_) => Step::Confirm,
            Prompt::Unmask(_) => Step::Unmask,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Abort {
    #[error("{left} clients are left at the {step} step, and it needs {needed}")]
    TooFew { step: Step, left: usize, needed: usize },
    #[error("the list of members is not sound: {0}")]
    Seating(&'static str),
    #[error("the {step} message of {peer} is forged, or belongs to another round or model")]
    Forged { step: Step, peer: String },
    #[error("the list of survivors leaves this member out, or names one that shared nothing")]
    Survivors,
    #[error("the shares released for {0} do not give the secret that it advertised")]
    Shares(String),
}

fn require(step: Step, left: usize, needed: usize) -> Result<(), Abort> {
    if left < needed { Err(Abort::TooFew { step, left, needed }) } else { Ok(()) }
}

/// Binds every key, mask and signature to one attempt at one task, among one cohort under one threshold.
fn context(task: &Digest, attempt: u64, cohort: &Digest, graph: Graph) -> Digest {
    let numbers =
        [attempt, graph.size.into(), graph.neighbours.into(), graph.threshold.into()].map(u64::to_le_bytes);
    Digest::of([&b"fedra masking 1"[..], &task.0, &cohort.0, numbers.as_flattened()])
}

fn cohort_digest(peers: &[Peer]) -> Digest {
    Digest::of(peers.iter().map(|peer| &peer.key.0[..]))
}

/// What members sign at the confirm step.
fn list_bytes(survivors: &[bool]) -> Vec<u8> {
    survivors.iter().map(|&survived| survived.into()).collect()
}

/// The holders that a member needs at each step. In a complete graph they are the whole sum.
fn holders_needed(graph: Graph, minimum: usize) -> usize {
    (graph.threshold as usize).max(if graph.is_complete() { minimum } else { 0 })
}
