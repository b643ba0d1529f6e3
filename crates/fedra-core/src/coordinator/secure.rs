//! The coordinator's steps through a secure sum. Each is an exchange of its own.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use fedra_privacy::masking::{Aggregator, FixedCohort, Graph, Masks, Peer, Position, Prompt, Step};
use fedra_privacy::{Digest, PublicKey};
use rand::seq::SliceRandom;
use rayon::prelude::*;

use super::attempt::Attempt;
use super::computation::RunState;
use super::protocol::Protocol;
use super::roster::Presence;
use crate::inbox::Collected;
use crate::message::{Cause, ClientId, Rejection};
use crate::model::Model;
use crate::pipeline::{Pipeline, Summing, ring};
use crate::plan::Weighing;
use crate::sum::{RingSums, Shapes};
use crate::update::{MESSAGE, Shape, Values};

/// Finds the lasting key of the client of this name, if it has one yet.
pub type Directory = Box<dyn Fn(&str) -> Option<PublicKey> + Send + Sync>;

pub struct Membership {
    /// Names the run and its job, as the clients name them.
    pub run: Digest,

    pub directory: Directory,
    /// False where simulated clients skip their masks and signatures.
    pub has_cryptography: bool,
}

/// One step's prompts, which a driver can read from any thread.
#[derive(Clone)]
pub(super) struct Prompts {
    protocol: Protocol,
    positions: Arc<HashMap<ClientId, Position>>,
}

impl Prompts {
    pub fn for_client(&self, client: ClientId) -> Option<Prompt> {
        self.protocol.prompt(*self.positions.get(&client)?)
    }

    pub fn step(&self) -> Step {
        self.protocol.step().expect("a sum that is over has no prompts")
    }
}

pub(super) struct SecureSum {
    pub prompts: Prompts,
    members: Vec<ClientId>,
    has_cryptography: bool,
    /// Whose inputs arrived, and who was lost before that.
    pub outcome: Collected,
    sums: RingSums,
    /// Whether a client has refused to unmask a second sum for this task.
    pub is_spent: bool,
}

impl SecureSum {
    /// The clients to ask at this step, and how many must answer.
    pub fn cohort(&self) -> (Vec<ClientId>, usize) {
        let (asked, needed) = self.prompts.protocol.asked();
        (asked.into_iter().map(|position| self.members[position as usize]).collect(), needed)
    }

    /// The next sum on this one's keys, if they last.
    pub fn successor(&self) -> Option<SecureSum> {
        let mut prompts = self.prompts.clone();
        let Protocol::Fixed(cohort) = &mut prompts.protocol else { return None };
        cohort.reopen();
        let (members, (outcome, sums, is_spent)) = (self.members.clone(), Default::default());
        Some(SecureSum { prompts, members, has_cryptography: self.has_cryptography, outcome, sums, is_spent })
    }

    /// The pipeline of this step, in a sum whose lanes go through `unmasked`.
    pub fn pipeline(&self, unmasked: &Pipeline) -> Pipeline {
        let (shapes, summing) = match self.prompts.step() {
            Step::Upload => (ring::masked_shapes(&unmasked.sent()), Summing::Together),
            step => {
                let len = self.prompts.protocol.message_bytes(step);
                (Shapes::default().with(MESSAGE, Shape::Packed { bits: 8, len }), Summing::OnlyApart)
            }
        };
        Pipeline::plain(shapes, summing, Weighing::default())
    }

    /// Takes in a step's answers. Returns whether another step follows, or why the sum is lost.
    pub fn advance(&mut self, mut got: Collected) -> Result<bool, String> {
        let (step, Prompts { protocol, positions }) = (self.prompts.step(), &self.prompts);
        let messages = got.reports.par_iter_mut().map(|report| {
            let (position, lane) =
                (positions[&report.client], report.kept.lanes.as_mut().and_then(|it| it.take(MESSAGE)));
            let message =
                if let Some(Values::Packed(message)) = lane { message.bytes().to_vec() } else { Vec::new() };
            (position, (!self.has_cryptography || protocol.is_genuine(position, &message)).then_some(message))
        });
        let mut genuine = BTreeMap::new();
        for (position, message) in messages.collect::<Vec<_>>() {
            match message {
                Some(message) => _ = genuine.insert(position, message),
                None => {
                    let forged =
                        Rejection::invalid(format!("the signature on its {step} message does not hold"));
                    got.rejections.push((self.members[position as usize], forged));
                }
            }
        }
        self.is_spent |= got.rejections.iter().any(|(_, why)| why.cause == Cause::Spent);
        let answered: Vec<Position> = genuine.keys().copied().collect();
        let advanced = self.prompts.protocol.advance(genuine).map_err(|abort| abort.to_string());
        // After the upload, a client that is lost costs nothing as long as the sum can be unmasked.
        if step <= Step::Upload || advanced.is_err() {
            self.outcome.rejections.append(&mut got.rejections);
            self.outcome.silent.append(&mut got.silent);
        }
        if step < Step::Upload && advanced.is_ok() {
            let (asked, _) = self.prompts.protocol.asked();
            let stranded = answered.into_iter().filter(|position| asked.binary_search(position).is_err());
            let why = Rejection::new(Cause::Refused, "too few of its neighbours were left");
            self.outcome
                .rejections
                .extend(stranded.map(|position| (self.members[position as usize], why.clone())));
        }
        if step == Step::Upload {
            (self.outcome.reports, self.sums) = (got.reports, got.rings);
        }
        advanced.map(|()| self.prompts.protocol.step().is_some())
    }

    /// The names of the lanes that arrived, and whether every survivor sent each.
    pub fn lanes(&self) -> impl Iterator<Item = (&str, bool)> {
        self.sums
            .wide
            .iter()
            .map(|(name, (senders, _))| (name.as_str(), *senders == self.outcome.reports.len()))
    }

    /// Removes the masks, and leaves the totals in the outcome.
    pub fn unmask(&mut self, pipeline: &Pipeline) -> Result<(), String> {
        let masks = match self.has_cryptography {
            true => self.prompts.protocol.unmasking().map_err(|abort| abort.to_string())?,
            false => Masks::default(),
        };
        let unmasked = pipeline.unmask(std::mem::take(&mut self.sums), self.outcome.reports.len(), &masks);
        (self.outcome.totals, self.outcome.steps) =
            unmasked.ok_or("the unmasked sum is garbled, so some client did not follow the protocol")?;
        self.outcome.rejections.sort_by_key(|(client, _)| *client);
        self.outcome.silent.sort_unstable();
        Ok(())
    }
}

#[derive(Default)]
pub(super) struct Seats {
    /// In the order of their positions, as are `peers`.
    pub members: Vec<ClientId>,
    peers: Vec<Peer>,
    /// Those who were drawn, but have no key or are known to be away. They would only raise the threshold.
    pub left_out: Vec<ClientId>,
}

impl Membership {
    pub(super) fn seat(&self, mut cohort: Vec<ClientId>, round: u32, run: &RunState) -> Seats {
        // A sparse graph is safe only with the clients placed on its ring at random. The job's seed is
        // known before they enrol, but the name of a deployed run is not.
        cohort.shuffle(&mut run.plan.seed.stream("ring", &self.run.to_string(), round));
        let mut seats = Seats::default();
        for client in cohort {
            let name = run.roster.name(client).into_owned();
            let is_expected = run.plan.has_fixed_cohort || run.roster.presence(client) != Presence::Absent;
            match (self.directory)(&name).filter(|_| is_expected) {
                Some(key) => {
                    seats.peers.push(Peer { position: seats.members.len() as Position, name, key });
                    seats.members.push(client);
                }
                None => seats.left_out.push(client),
            }
        }
        seats
    }

    /// Begins a secure sum of `attempt` that needs so many inputs. A fixed cohort has no `graph`.
    pub(super) fn begin(
        &self,
        attempt: &Attempt,
        seats: Seats,
        graph: Option<Graph>,
        quorum: usize,
        serial: u64,
    ) -> SecureSum {
        let Seats { members, peers, left_out } = seats;
        let task = attempt.task.digest(&self.run, attempt.request.model.as_deref().map(Model::digest));
        let protocol = match graph {
            Some(graph) => Protocol::Flexible(Aggregator::new(&task, serial, graph, quorum, peers)),
            None => Protocol::Fixed(FixedCohort::new(&self.run, serial, peers)),
        };
        SecureSum {
            prompts: Prompts { protocol, positions: Arc::new(members.iter().copied().zip(0..).collect()) },
            members,
            has_cryptography: self.has_cryptography,
            outcome: Collected { silent: left_out, ..Collected::default() },
            sums: RingSums::default(),
            is_spent: false,
        }
    }
}
