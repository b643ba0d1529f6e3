//! An instruction as protobuf.

use std::sync::Arc;

use fedra_privacy::masking::{Parcel, Peer, Prompt, Seating};
use fedra_privacy::{Digest, PublicKey};
use prost::Message;

use super::WireError;
use crate::message::{Instruction, Purpose, Task, Ticket, printable};
use crate::metrics;
use crate::numbers::Packed;

#[derive(prost::Message)]
struct InstructionMessage {
    #[prost(fixed64, tag = "1")]
    ticket: u64,
    #[prost(enumeration = "Purpose", tag = "2")]
    purpose: i32,
    #[prost(uint32, tag = "3")]
    round: u32,
    #[prost(fixed64, tag = "4")]
    model_version: u64,
    #[prost(string, tag = "5")]
    brief: String,
    #[prost(uint32, tag = "6")]
    cohort_size: u32,
    #[prost(double, tag = "7")]
    range: f64,
    #[prost(string, repeated, tag = "8")]
    metrics: Vec<String>,
    #[prost(oneof = "PromptMessage", tags = "9, 10, 11, 12, 13")]
    prompt: Option<PromptMessage>,
    #[prost(uint32, tag = "14")]
    attempt: u32,
    #[prost(double, tag = "15")]
    clip: f64,
    #[prost(uint32, tag = "16")]
    release: u32,
    #[prost(string, tag = "17")]
    config: String,
}

#[derive(prost::Oneof)]
enum PromptMessage {
    #[prost(message, tag = "9")]
    Advertise(SeatingMessage),
    #[prost(message, tag = "10")]
    Share(Parcels),
    #[prost(message, tag = "11")]
    Upload(Parcels),
    /// A bit for each position of the cohort.
    #[prost(bytes, tag = "12")]
    Confirm(Vec<u8>),
    #[prost(message, tag = "13")]
    Unmask(Parcels),
}

#[derive(prost::Message)]
struct SeatingMessage {
    #[prost(fixed64, tag = "1")]
    attempt: u64,
    #[prost(bytes, tag = "2")]
    cohort: Vec<u8>,
    #[prost(uint32, tag = "3")]
    position: u32,
    /// Each has a key, followed by a name.
    #[prost(message, repeated, tag = "4")]
    peers: Vec<ParcelMessage>,
}

#[derive(prost::Message)]
struct Parcels {
    #[prost(message, repeated, tag = "1")]
    parcels: Vec<ParcelMessage>,
}

#[derive(prost::Message)]
struct ParcelMessage {
    #[prost(uint32, tag = "1")]
    position: u32,
    #[prost(bytes, tag = "2")]
    bytes: Vec<u8>,
}

impl Task {
    /// Names this task on this model, in this run. Masks are bound to it.
    pub fn digest(&self, run: &Digest, model: Option<Digest>) -> Digest {
        let task = self.message(Ticket::default(), None).encode_to_vec();
        Digest::of([&super::VERSION.to_le_bytes()[..], &run.0, &model.unwrap_or_default().0, &task])
    }

    fn message(&self, Ticket(ticket): Ticket, prompt: Option<PromptMessage>) -> InstructionMessage {
        InstructionMessage {
            ticket,
            purpose: self.purpose.into(),
            round: self.round,
            model_version: self.model_version,
            cohort_size: self.cohort_size,
            brief: self.brief.clone(),
            range: self.range,
            metrics: self.metrics.clone(),
            attempt: self.attempt,
            clip: self.clip,
            release: self.release,
            config: self.config.clone(),
            prompt,
        }
    }
}

impl Instruction {
    pub fn to_bytes(&self) -> Vec<u8> {
        self.task.message(self.ticket, self.prompt.as_ref().map(write_prompt)).encode_to_vec()
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Instruction, WireError> {
        let message = InstructionMessage::decode(bytes)?;
        if !(0.0..=f64::MAX).contains(&message.range) || message.metrics.len() > metrics::MAX_PER_UPDATE {
            return Err(WireError::malformed("its range or its metrics are out of bounds"));
        }
        let task = Arc::new(Task {
            purpose: Purpose::try_from(message.purpose).map_err(WireError::malformed)?,
            round: message.round,
            model_version: message.model_version,
            cohort_size: message.cohort_size,
            brief: message.brief,
            range: message.range,
            metrics: message.metrics,
            attempt: message.attempt,
            clip: message.clip,
            release: message.release,
            config: message.config,
        });
        let prompt = message.prompt.map(|prompt| {
            read_prompt(prompt, task.cohort_size)
                .ok_or_else(|| WireError::malformed("its prompt is cut short"))
        });
        Ok(Instruction { ticket: Ticket(message.ticket), prompt: prompt.transpose()?, task })
    }
}

fn write_prompt(prompt: &Prompt) -> PromptMessage {
    let parcel = |Parcel { from, bytes }: &Parcel| ParcelMessage { position: *from, bytes: bytes.clone() };
    let parcels = |parcels: &[Parcel]| Parcels { parcels: parcels.iter().map(parcel).collect() };
    match prompt {
        Prompt::Advertise(Seating { attempt, cohort, position, peers, .. }) => {
            let peer = |Peer { position, name, key }: &Peer| ParcelMessage {
                position: *position,
                bytes: [&key.0, name.as_bytes()].concat(),
            };
            let peers = peers.iter().map(peer).collect();
            PromptMessage::Advertise(SeatingMessage {
                attempt: *attempt,
                cohort: cohort.0.to_vec(),
                position: *position,
                peers,
            })
        }
        Prompt::Share(adverts) => PromptMessage::Share(parcels(adverts)),
        Prompt::Upload(sealed) => PromptMessage::Upload(parcels(sealed)),
        Prompt::Confirm(list) => {
            PromptMessage::Confirm(Packed::new::<u8>(1, bytemuck::cast_slice(list)).bytes().to_vec())
        }
        Prompt::Unmask(signatures) => PromptMessage::Unmask(parcels(signatures)),
    }
}

fn read_prompt(message: PromptMessage, size: u32) -> Option<Prompt> {
    let parcel = |ParcelMessage { position, bytes }| Parcel { from: position, bytes };
    let parcels = |message: Parcels| message.parcels.into_iter().map(parcel).collect();
    Some(match message {
        PromptMessage::Advertise(SeatingMessage { attempt, cohort, position, peers }) => {
            let peers = peers.into_iter().map(|ParcelMessage { position, bytes }| {
                let (key, name) = bytes.split_first_chunk()?;
                Some(Peer { position, key: PublicKey(*key), name: printable(str::from_utf8(name).ok()?) })
            });
            let (cohort, peers) = (Digest(cohort.try_into().ok()?), peers.collect::<Option<_>>()?);
            Prompt::Advertise(Seating { attempt, size, cohort, position, peers })
        }
        PromptMessage::Share(adverts) => Prompt::Share(parcels(adverts)),
        PromptMessage::Upload(sealed) => Prompt::Upload(parcels(sealed)),
        PromptMessage::Confirm(bits) => Prompt::Confirm(
            Packed::from_parts(1, size as usize, bits)?.values().map(|bit| bit == 1).collect(),
        ),
        PromptMessage::Unmask(signatures) => Prompt::Unmask(parcels(signatures)),
    })
}
