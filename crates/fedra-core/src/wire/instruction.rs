//! An instruction as protobuf.

use std::sync::Arc;

use prost::Message;

use super::WireError;
use crate::message::{Instruction, Purpose, Task, Ticket};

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
}

impl Instruction {
    /// The bytes on the wire.
    pub fn to_bytes(&self) -> Vec<u8> {
        let Task { purpose, round, model_version, cohort_size, ref brief } = *self.task;
        let (ticket, purpose, brief) = (self.ticket.0, purpose.into(), brief.clone());
        InstructionMessage { ticket, purpose, round, model_version, cohort_size, brief }.encode_to_vec()
    }

    /// Reads what [`Instruction::to_bytes`] wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Instruction, WireError> {
        let InstructionMessage { ticket, purpose, round, model_version, cohort_size, brief } =
            Message::decode(bytes)?;
        let purpose = Purpose::try_from(purpose).map_err(WireError::malformed)?;
        Ok(Instruction {
            ticket: Ticket(ticket),
            task: Arc::new(Task { purpose, round, model_version, cohort_size, brief }),
        })
    }
}
