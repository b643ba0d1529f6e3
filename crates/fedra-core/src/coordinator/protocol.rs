//! The two ways to make a secure sum, as the coordinator steps through either.

use std::collections::BTreeMap;

use fedra_privacy::masking::{
    Abort, Aggregator, FIXED_ADVERT_BYTES, FixedCohort, Masks, Position, Prompt, Step,
};

#[derive(Clone)]
pub(super) enum Protocol {
    /// Five trips, which survive dropouts.
    Flexible(Aggregator),
    /// One trip, once there are keys.
    Fixed(FixedCohort),
}

impl Protocol {
    /// `None` once the sum is complete.
    pub fn step(&self) -> Option<Step> {
        match self {
            Protocol::Flexible(aggregator) => aggregator.step(),
            Protocol::Fixed(cohort) => cohort.step(),
        }
    }

    pub fn prompt(&self, position: Position) -> Option<Prompt> {
        match self {
            Protocol::Flexible(aggregator) => aggregator.prompt(position),
            Protocol::Fixed(cohort) => cohort.prompt(position),
        }
    }

    /// The members to ask at this step, and how many must answer.
    pub fn asked(&self) -> (Vec<Position>, usize) {
        match self {
            Protocol::Flexible(aggregator) => (aggregator.asked(), aggregator.needed()),
            Protocol::Fixed(cohort) => ((0..cohort.size() as Position).collect(), cohort.size()),
        }
    }

    pub fn message_bytes(&self, step: Step) -> usize {
        match self {
            Protocol::Flexible(aggregator) => step.message_bytes(aggregator.graph()),
            Protocol::Fixed(_) => FIXED_ADVERT_BYTES,
        }
    }

    pub fn is_genuine(&self, position: Position, message: &[u8]) -> bool {
        match self {
            Protocol::Flexible(aggregator) => aggregator.is_genuine(position, message),
            Protocol::Fixed(cohort) => cohort.is_genuine(position, message),
        }
    }

    pub fn advance(&mut self, messages: BTreeMap<Position, Vec<u8>>) -> Result<(), Abort> {
        match self {
            Protocol::Flexible(aggregator) => aggregator.advance(messages),
            Protocol::Fixed(cohort) => cohort.advance(messages),
        }
    }

    /// What is left to take off a complete sum.
    pub fn unmasking(&self) -> Result<Masks, Abort> {
        match self {
            Protocol::Flexible(aggregator) => aggregator.unmasking(),
            Protocol::Fixed(_) => Ok(Masks::default()),
        }
    }
}
