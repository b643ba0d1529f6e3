//! Secure sums in a fixed cohort. Members agree on pairwise keys once, and each sum is then one trip.
//!
//! Every member is in every sum, so there are no shares, no mask of a member's own and nothing to reveal. Two honest
//! members' masks hide their inputs from everyone else together.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::keys::{self, Exchange, Secret};
use super::{
    Abort, KEY_BYTES, Masks, Parcel, Peer, Position, Prompt, SIGNATURE_BYTES, Seating, Step, require,
};
use crate::{Digest, SecretRng, SigningKey};

/// A public key and its member's minimum, signed.
pub const ADVERT_BYTES: usize = KEY_BYTES + 4 + SIGNATURE_BYTES;

/// Binds the keys to one agreement among one cohort, in one run.
fn context(run: &Digest, attempt: u64, cohort: &Digest) -> Digest {
    Digest::of([&b"fedra fixed cohort 1"[..], &run.0, &cohort.0, &attempt.to_le_bytes()])
}

/// A member's side. Nothing here is ever stored: after a restart, the cohort agrees on new keys.
pub struct FixedMember {
    seating: Seating,
    context: Digest,
    minimum: u32,
    keys: Keys,
    /// The latest serial under which it has masked an input.
    serial: Option<u64>,
}

enum Keys {
    Advertised(Secret),
    /// For each other member, the secret that the two share and that one's minimum.
    Agreed(BTreeMap<Position, (Secret, u32)>),
}

impl FixedMember {
    /// Takes a seat in a cohort of at least `minimum`, and returns the advert to send.
    pub fn new(
        identity: &SigningKey,
        run: &Digest,
        minimum: usize,
        seating: Seating,
        rng: &mut SecretRng,
    ) -> Result<(FixedMember, Vec<u8>), Abort> {
        require(Step::Advertise, seating.size as usize, minimum.max(2))?;
        seating.check(identity, 0..seating.size, true)?;
        let (context, secret, minimum) =
            (context(run, seating.attempt, &seating.cohort), keys::random_secret(rng), minimum as u32);
        let advert = [&Exchange::new(&secret).public()[..], &minimum.to_le_bytes()].concat();
        let advert = Step::Advertise.signed(identity, &context, seating.position, advert);
        Ok((FixedMember { seating, context, minimum, keys: Keys::Advertised(secret), serial: None }, advert))
    }

    pub fn size(&self) -> u32 {
        self.seating.size
    }

    /// Names the members, in whatever order they are seated.
    pub fn cohort(&self) -> Digest {
        let mut peers = self.seating.peers.clone();
        peers.sort_by_key(|peer| peer.key);
        super::cohort_digest(&peers)
    }

    /// Whether it can still mask an input under `serial`. It masks at most one under each.
    pub fn is_fresh(&self, serial: u64) -> bool {
        self.serial < Some(serial)
    }

    /// The masks for its answer to the question with this digest. The first sum brings every other member's advert.
    pub fn masks(&mut self, adverts: &[Parcel], serial: u64, question: &Digest) -> Result<Masks, Abort> {
        if !self.is_fresh(serial) {
            return Err(Abort::Seating("it has answered under this serial already"));
        }
        if let Keys::Advertised(secret) = &self.keys {
            self.keys = Keys::Agreed(self.agree(secret, adverts)?);
        }
        self.serial = Some(serial);
        let mut masks = Masks::default();
        for (&other, (shared, _)) in self.agreed() {
            let seed =
                keys::derive(&self.context.0, &**shared, &[&serial.to_le_bytes(), &question.0, b"one sum"]);
            masks.push(seed, other > self.seating.position);
        }
        Ok(masks)
    }

    /// A member that would also take part in a smaller cohort than this one would.
    pub fn laxer_peer(&self) -> Option<&Peer> {
        let (&position, _) = self.agreed().find(|(_, (_, minimum))| *minimum < self.minimum)?;
        self.seating.peers.get(position as usize)
    }

    fn agreed(&self) -> impl Iterator<Item = (&Position, &(Secret, u32))> {
        if let Keys::Agreed(agreed) = &self.keys { Some(agreed) } else { None }.into_iter().flatten()
    }

    fn agree(&self, secret: &Secret, adverts: &[Parcel]) -> Result<BTreeMap<Position, (Secret, u32)>, Abort> {
        let Seating { position, peers, .. } = &self.seating;
        let (own, exchange) = (&peers[*position as usize], Exchange::new(secret));
        let (others, mut seen_keys) =
            (peers.iter().filter(|peer| peer.position != *position), HashSet::from([exchange.public()]));
        if !others.clone().map(|peer| peer.position).eq(adverts.iter().map(|parcel| parcel.from)) {
            return Err(Abort::Seating("its keys are not those of every other member"));
        }
        let agreed = others.zip(adverts).map(|(peer, parcel)| {
            let mut open = || {
                let (key, minimum) =
                    Step::Advertise.verified(peer, &self.context, &parcel.bytes)?.split_first_chunk()?;
                let shared = exchange.agree(key).filter(|_| seen_keys.insert(*key))?;
                Some((
                    keys::pair_seed(&self.context, &shared, own, peer),
                    u32::from_le_bytes(minimum.try_into().ok()?),
                ))
            };
            let forged = || Abort::Forged { step: Step::Advertise, peer: peer.name.clone() };
            Ok((peer.position, open().ok_or_else(forged)?))
        });
        agreed.collect()
    }
}

/// The coordinator's side, which only passes the adverts on. The masks cancel by themselves.
#[derive(Clone)]
pub struct FixedCohort {
    attempt: u64,
    cohort: Digest,
    context: Digest,
    peers: Arc<[Peer]>,
    /// Until every member has had them.
    adverts: Arc<[Parcel]>,
    step: Option<Step>,
}

impl FixedCohort {
    pub fn new(run: &Digest, attempt: u64, peers: Vec<Peer>) -> FixedCohort {
        let cohort = super::cohort_digest(&peers);
        let (context, step) = (context(run, attempt, &cohort), Some(Step::Advertise));
        FixedCohort { attempt, cohort, context, peers: peers.into(), adverts: Arc::default(), step }
    }

    pub fn size(&self) -> usize {
        self.peers.len()
    }

    /// `None` once the sum is complete.
    pub fn step(&self) -> Option<Step> {
        self.step
    }

    /// Begins another sum with the same keys.
    pub fn reopen(&mut self) {
        self.step = Some(Step::Upload);
    }

    pub fn prompt(&self, position: Position) -> Option<Prompt> {
        Some(match self.step? {
            Step::Advertise => {
                let (attempt, size, cohort) = (self.attempt, self.size() as u32, self.cohort);
                Prompt::Advertise(Seating { attempt, size, cohort, position, peers: self.peers.to_vec() })
            }
            _ => Prompt::Upload(
                self.adverts.iter().filter(|parcel| parcel.from != position).cloned().collect(),
            ),
        })
    }

    pub fn is_genuine(&self, position: Position, message: &[u8]) -> bool {
        self.step != Some(Step::Advertise)
            || Step::Advertise.verified(&self.peers[position as usize], &self.context, message).is_some()
    }

    /// Takes in a step's messages, which every member must have sent.
    pub fn advance(&mut self, messages: BTreeMap<Position, Vec<u8>>) -> Result<(), Abort> {
        let step = self.step.expect("the sum is open");
        require(step, messages.len(), self.size())?;
        (self.step, self.adverts) = match step {
            Step::Advertise => (
                Some(Step::Upload),
                messages.into_iter().map(|(from, bytes)| Parcel { from, bytes }).collect(),
            ),
            _ => (None, Arc::default()),
        };
        Ok(())
    }
}
