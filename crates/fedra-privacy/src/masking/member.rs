//! A member's side. Each step consumes the one before, so none can be answered twice, and an abort
//! wipes every secret. Nothing here is ever stored: a member that restarts has dropped out.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use vsss_rs::Gf256;
use zeroize::Zeroizing;

use super::keys::{self, Advert, Envelope, Exchange, Secret};
use super::{
    Abort, Graph, GraphRule, KEY_BYTES, Masks, Parcel, Peer, Position, SEALED_BYTES, Seating, Step, require,
};
use crate::{Digest, SecretRng, SigningKey};

/// What holds for a member throughout a sum.
struct Seat {
    identity: Arc<SigningKey>,
    context: Digest,
    graph: Graph,
    seating: Seating,
    /// The fewest inputs with which this member lets its own be summed.
    minimum: usize,
    /// The same for each neighbour, as it advertised.
    minimums: BTreeMap<Position, u32>,
}

/// A member that has published its keys.
pub struct Advertised {
    seat: Seat,
    transport_key: Secret,
    mask_key: Secret,
    own_seed: Secret,
    advert: Advert,
}

/// A member that has shared its secrets.
pub struct Shared {
    seat: Seat,
    own_seed: Secret,
    own_shares: Zeroizing<Vec<u8>>,
    /// For each neighbour that advertised: the transport secret, and the seed of the mask with it.
    neighbours: BTreeMap<Position, (Secret, Secret)>,
}

/// A member that has masked its input.
pub struct Masked {
    seat: Seat,
    /// For itself and each neighbour that shared: the share of its mask key, then that of its own seed.
    shares: BTreeMap<Position, Zeroizing<Vec<u8>>>,
}

/// A member that has signed one list of survivors.
pub struct Confirmed {
    masked: Masked,
    survivors: Vec<bool>,
}

impl Advertised {
    /// Joins the sum for `task`, a digest of all that the member was asked and of the model that it got.
    pub fn new(
        identity: Arc<SigningKey>,
        task: &Digest,
        rule: &GraphRule,
        minimum: usize,
        seating: Seating,
        rng: &mut SecretRng,
    ) -> Result<(Advertised, Vec<u8>), Abort> {
        let graph =
            rule.graph(seating.size).map_err(|_| Abort::Seating("the job allows no cohort of that size"))?;
        let context = super::context(task, seating.attempt, &seating.cohort, graph);
        let seat = Seat { identity, context, graph, seating, minimum, minimums: BTreeMap::new() };
        seat.check_seating()?;
        let [transport_key, mask_key, own_seed] = [(); 3].map(|()| keys::random_secret(rng));
        let advert = Advert {
            transport: Exchange::new(&transport_key).public(),
            mask: Exchange::new(&mask_key).public(),
            commitment: keys::commitment(&context, &own_seed),
            minimum: minimum as u32,
        };
        let message = seat.sign(Step::Advertise, advert.to_bytes());
        Ok((Advertised { seat, transport_key, mask_key, own_seed, advert }, message))
    }

    /// Shares the mask key and the own seed among the neighbours whose `adverts` these are.
    pub fn share(self, adverts: &[Parcel], rng: &mut SecretRng) -> Result<(Shared, Vec<u8>), Abort> {
        let Advertised { mut seat, transport_key, mask_key, own_seed, advert } = self;
        let (transport, mask) = (Exchange::new(&transport_key), Exchange::new(&mask_key));
        let (mut neighbours, mut seen_keys) =
            (BTreeMap::new(), HashSet::from([advert.transport, advert.mask]));
        let mut minimums = BTreeMap::new();
        for (peer, bytes) in seat.senders(Step::Share, adverts)? {
            let advert = (Step::Advertise.verified(peer, &seat.context, bytes).and_then(Advert::from_bytes))
                .filter(|advert| seen_keys.insert(advert.transport) && seen_keys.insert(advert.mask))
                .ok_or_else(|| forged(Step::Advertise, peer))?;
            let agreed = transport.agree(&advert.transport).zip(mask.agree(&advert.mask));
            let (transport, mask) = agreed.ok_or_else(|| forged(Step::Advertise, peer))?;
            neighbours
                .insert(peer.position, (transport, keys::pair_seed(&seat.context, &mask, seat.own(), peer)));
            minimums.insert(peer.position, advert.minimum);
        }
        seat.minimums = minimums;
        let (secrets, graph) = (Zeroizing::new([*mask_key, *own_seed]), seat.graph);
        let shares =
            Gf256::split_bytes(graph.threshold as usize, graph.holders_each(), secrets.as_flattened(), rng);
        // A share begins with its x, which is its slot plus one and so need not travel.
        let shares = Zeroizing::new(shares.expect("a graph's threshold and holders are in range"));
        let sealed = seat.seating.peers.iter().zip(&*shares).flat_map(|(peer, share)| {
            match neighbours.get(&peer.position) {
                Some((transport, _)) => {
                    Envelope::new(&seat.context, transport, seat.own(), peer).seal(&share[1..])
                }
                None => vec![0; SEALED_BYTES],
            }
        });
        let message = seat.sign(Step::Share, sealed.collect());
        let own_shares = Zeroizing::new(shares[seat.own_slot()][1..].to_vec());
        Ok((Shared { seat, own_seed, own_shares, neighbours }, message))
    }
}

impl Shared {
    /// A neighbour that would let its input be summed with fewer others than this member would.
    pub fn laxer_peer(&self) -> Option<&Peer> {
        let Seat { seating, minimum, minimums, .. } = &self.seat;
        seating
            .peers
            .iter()
            .find(|peer| minimums.get(&peer.position).is_some_and(|&its| (its as usize) < *minimum))
    }

    /// The masks for this member's input: its own, and one for each neighbour whose shares these are.
    pub fn masks(self, sealed: &[Parcel]) -> Result<(Masked, Masks), Abort> {
        let Shared { seat, own_seed, own_shares, mut neighbours } = self;
        let (own, mut masks) = (seat.own(), Masks::default());
        let mut shares = BTreeMap::from([(own.position, own_shares)]);
        masks.push(own_seed, true);
        for (peer, bytes) in seat.senders(Step::Upload, sealed)? {
            let (transport, seed) =
                neighbours.remove(&peer.position).ok_or_else(|| forged(Step::Share, peer))?;
            let opened = Envelope::new(&seat.context, &transport, peer, own).open(bytes);
            let opened = opened.filter(|opened| opened.len() == 2 * KEY_BYTES);
            shares.insert(peer.position, opened.ok_or_else(|| forged(Step::Share, peer))?);
            masks.push(seed, own.position < peer.position);
        }
        Ok((Masked { seat, shares }, masks))
    }
}

impl Masked {
    /// Signs the list of those whose inputs arrived.
    pub fn confirm(self, survivors: Vec<bool>) -> Result<(Confirmed, Vec<u8>), Abort> {
        let Seat { graph, seating, minimum, minimums, .. } = &self.seat;
        if survivors.len() != graph.size as usize || !survivors[seating.position as usize] {
            return Err(Abort::Survivors);
        }
        let surviving: Vec<_> =
            graph.holders(seating.position).filter(|&holder| survivors[holder as usize]).collect();
        if !surviving.iter().all(|holder| self.shares.contains_key(holder)) {
            return Err(Abort::Survivors);
        }
        require(Step::Confirm, surviving.len(), self.seat.needed())?;
        let strictest = surviving
            .iter()
            .filter_map(|holder| minimums.get(holder))
            .fold(*minimum, |most, &other| most.max(other as usize));
        require(Step::Confirm, survivors.iter().filter(|&&survived| survived).count(), strictest)?;
        let list = super::list_bytes(&survivors);
        let signature = self.seat.sign(Step::Confirm, list).split_off(survivors.len());
        Ok((Confirmed { masked: self, survivors }, signature))
    }
}

impl Confirmed {
    /// Names the set of survivors, whatever their positions. Two sums over different sets can be subtracted.
    pub fn survivors_digest(&self) -> Digest {
        let Seat { graph, seating, .. } = &self.masked.seat;
        if !graph.is_complete() {
            return Digest::of([&seating.cohort.0[..], &super::list_bytes(&self.survivors)]);
        }
        let survivors = seating.peers.iter().filter(|peer| self.survivors[peer.position as usize]);
        let mut keys: Vec<_> = survivors.map(|peer| &peer.key.0[..]).collect();
        keys.sort_unstable();
        Digest::of(keys)
    }

    /// Releases one share for each member, once enough survivors are shown to have signed the same list.
    pub fn unmask(self, signatures: &[Parcel]) -> Result<Vec<u8>, Abort> {
        let Confirmed { masked: Masked { seat, shares }, survivors } = self;
        let list = super::list_bytes(&survivors);
        for (peer, signature) in seat.senders(Step::Unmask, signatures)? {
            let signed =
                Step::Confirm.verified(peer, &seat.context, &[&list, signature].concat()) == Some(&list);
            if !(signed && survivors[peer.position as usize]) {
                return Err(forged(Step::Confirm, peer));
            }
        }
        let released = seat.graph.holders(seat.seating.position).flat_map(|owner| match shares.get(&owner) {
            Some(shares) if survivors[owner as usize] => &shares[KEY_BYTES..],
            Some(shares) => &shares[..KEY_BYTES],
            None => &[0; KEY_BYTES],
        });
        Ok(seat.sign(Step::Unmask, released.copied().collect()))
    }
}

impl Seat {
    fn check_seating(&self) -> Result<(), Abort> {
        let Seating { size, position, .. } = self.seating;
        require(Step::Advertise, size as usize, self.minimum)?;
        self.seating.check(
            &self.identity,
            self.graph.holders(position.min(size - 1)),
            self.graph.is_complete(),
        )
    }

    fn own_slot(&self) -> usize {
        self.graph.slot(self.seating.position, self.seating.position).expect("a member is its own holder")
    }

    fn own(&self) -> &Peer {
        &self.seating.peers[self.own_slot()]
    }

    /// The holders, this member included, that must be left at every step.
    fn needed(&self) -> usize {
        super::holders_needed(self.graph, self.minimum)
    }

    /// Each parcel's sender. They must be distinct neighbours, and enough of them.
    fn senders<'a>(&'a self, step: Step, parcels: &'a [Parcel]) -> Result<Vec<(&'a Peer, &'a [u8])>, Abort> {
        let mut seen = HashSet::from([self.seating.position]);
        let senders = parcels.iter().map(|Parcel { from, bytes }| {
            let slot = self.graph.slot(self.seating.position, *from).filter(|_| seen.insert(*from));
            slot.map(|slot| (&self.seating.peers[slot], &bytes[..]))
        });
        let senders = senders
            .collect::<Option<Vec<_>>>()
            .ok_or(Abort::Seating("a message is from a stranger, or comes twice"))?;
        // The minimum is about inputs, and by the last step the list of those is settled.
        require(
            step,
            senders.len() + 1,
            if step == Step::Unmask { self.graph.threshold as usize } else { self.needed() },
        )?;
        Ok(senders)
    }

    fn sign(&self, step: Step, body: Vec<u8>) -> Vec<u8> {
        step.signed(&self.identity, &self.context, self.seating.position, body)
    }
}

fn forged(step: Step, peer: &Peer) -> Abort {
    Abort::Forged { step, peer: peer.name.clone() }
}
