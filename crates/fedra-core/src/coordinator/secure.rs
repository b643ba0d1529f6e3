//! The coordinator's steps through a secure sum. Each is an exchange of its own.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use fedra_privacy::masking::{Aggregator, Masks, Peer, Position, Prompt, Step};
use fedra_privacy::{Digest, PublicKey};
use rayon::prelude::*;

use crate::form::Form;
use crate::inbox::{Collected, Intake};
use crate::message::{Cause, ClientId, Rejection};
use crate::stage::{Codec, ring};
use crate::sum::RingSums;
use crate::update::{MESSAGE, Shape, Values};

/// Finds the lasting key of the client of this name, if it has one yet.
pub type Directory = Box<dyn Fn(&str) -> Option<PublicKey> + Send + Sync>;

/// What a coordinator needs for secure sums.
pub struct Membership {
    /// Names the run and its job, as the clients name them.
    pub run: Digest,
    /// The clients' keys.
    pub directory: Directory,
    /// False where simulated clients skip their masks and signatures.
    pub has_cryptography: bool,
}

/// One step's prompts, which a driver can read from any thread.
#[derive(Clone)]
pub(super) struct Prompts {
    aggregator: Aggregator,
    positions: Arc<HashMap<ClientId, Position>>,
}

impl Prompts {
    pub fn for_client(&self, client: ClientId) -> Option<Prompt> {
        self.aggregator.prompt(*self.positions.get(&client)?)
    }

    pub fn step(&self) -> Step {
        self.aggregator.step().expect("a sum that is over has no prompts")
    }
}

/// A secure sum that is under way.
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
    /// `members` and `peers` are in the order of their positions. `left_out` were selected, but cannot take part.
    pub fn new(
        aggregator: Aggregator,
        members: Vec<ClientId>,
        left_out: Vec<ClientId>,
        has_cryptography: bool,
    ) -> SecureSum {
        let prompts = Prompts { aggregator, positions: Arc::new(members.iter().copied().zip(0..).collect()) };
        let outcome = Collected { silent: left_out, ..Collected::default() };
        SecureSum { prompts, members, has_cryptography, outcome, sums: RingSums::default(), is_spent: false }
    }

    /// The clients to ask at this step, and how many must answer.
    pub fn cohort(&self) -> (Vec<ClientId>, usize) {
        let aggregator = &self.prompts.aggregator;
        (
            aggregator.asked().into_iter().map(|position| self.members[position as usize]).collect(),
            aggregator.needed(),
        )
    }

    /// What the inbox takes at this step, for a task whose lanes would be `form` without masks.
    pub fn intake(&self, form: &Form) -> (Form, Intake) {
        match self.prompts.step() {
            Step::Upload => (ring::masked_form(form), Intake::Sum),
            step => {
                let len = step.message_bytes(self.prompts.aggregator.graph());
                (Form::default().with(MESSAGE, Shape::Packed { bits: 8, len }), Intake::Keep)
            }
        }
    }

    /// Takes in a step's answers. Returns whether another step follows, or why the sum is lost.
    pub fn advance(&mut self, mut got: Collected) -> Result<bool, String> {
        let (step, Prompts { aggregator, positions }) = (self.prompts.step(), &self.prompts);
        let messages = got.reports.par_iter_mut().map(|report| {
            let (position, lane) =
                (positions[&report.client], report.alone.as_mut().and_then(|alone| alone.take(MESSAGE)));
            let message =
                if let Some(Values::Packed(message)) = lane { message.bytes().to_vec() } else { Vec::new() };
            (
                position,
                (!self.has_cryptography || aggregator.is_genuine(position, &message)).then_some(message),
            )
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
        let advanced = self.prompts.aggregator.advance(genuine).map_err(|abort| abort.to_string());
        // After the upload, a client that is lost costs nothing as long as the sum can be unmasked.
        if step <= Step::Upload || advanced.is_err() {
            self.outcome.rejections.append(&mut got.rejections);
            self.outcome.silent.append(&mut got.silent);
        }
        if step < Step::Upload && advanced.is_ok() {
            let asked = self.prompts.aggregator.asked();
            let stranded = answered.into_iter().filter(|position| asked.binary_search(position).is_err());
            let why = Rejection::new(Cause::Refused, "too few of its neighbours were left");
            self.outcome
                .rejections
                .extend(stranded.map(|position| (self.members[position as usize], why.clone())));
        }
        if step == Step::Upload {
            (self.outcome.reports, self.sums) = (got.reports, got.rings);
        }
        advanced.map(|()| step < Step::Unmask)
    }

    /// The names of the lanes that arrived, and whether every survivor sent each.
    pub fn lanes(&self) -> impl Iterator<Item = (&str, bool)> {
        self.sums
            .wide
            .iter()
            .map(|(name, (senders, _))| (name.as_str(), *senders == self.outcome.reports.len()))
    }

    /// Removes the masks, and leaves the totals in the outcome. Levels without a `codec` are a guarded sum.
    pub fn unmask(&mut self, form: &Form, codec: Option<&Codec>) -> Result<(), String> {
        let masks = match self.has_cryptography {
            true => self.prompts.aggregator.unmasking().map_err(|abort| abort.to_string())?,
            false => Masks::default(),
        };
        if codec.is_none() {
            self.outcome.steps = ring::unmask_steps(&mut self.sums, form, &masks);
        }
        let totals =
            ring::unmask(std::mem::take(&mut self.sums), self.outcome.reports.len(), form, codec, &masks);
        self.outcome.totals =
            totals.ok_or("the unmasked sum is garbled, so some client did not follow the protocol")?;
        self.outcome.rejections.sort_by_key(|(client, _)| *client);
        self.outcome.silent.sort_unstable();
        Ok(())
    }
}

/// Those of `cohort` that have a key, as members and as peers, and then the others.
pub(super) fn seat(
    cohort: Vec<(ClientId, String, Option<PublicKey>)>,
) -> (Vec<ClientId>, Vec<Peer>, Vec<ClientId>) {
    let (mut members, mut peers, mut left_out) = (Vec::new(), Vec::new(), Vec::new());
    for (client, name, key) in cohort {
        let Some(key) = key else {
            left_out.push(client);
            continue;
        };
        peers.push(Peer { position: members.len() as Position, name, key });
        members.push(client);
    }
    (members, peers, left_out)
}
