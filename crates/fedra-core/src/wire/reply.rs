//! A reply as a frame.

use std::io::Read;

use super::{Framed, WireError, read_end, read_head, read_packed, read_values, write_head};
use crate::message::{Answer, Cause, Rejection, Reply, Ticket};
use crate::numbers::Packed;
use crate::sum::Shapes;
use crate::update::{Lane, Shape, Update, Values};

/// The most lanes in a reply. A task allows far fewer; this bounds the work before one is consulted.
const MAX_LANES: usize = 256;
/// Room in every head for the lanes' names.
const SPARE_HEAD_BYTES: u64 = 64 << 10;
const MAX_NAMES_BYTES: u64 = 4 << 20;

#[derive(prost::Message)]
struct ReplyHead {
    #[prost(fixed64, tag = "1")]
    ticket: u64,
    #[prost(sint64, tag = "2")]
    examples: i64,
    #[prost(message, repeated, tag = "3")]
    lanes: Vec<LaneHead>,
    #[prost(message, optional, tag = "4")]
    declined: Option<Declined>,
}

#[derive(prost::Message)]
struct Declined {
    #[prost(enumeration = "Cause", tag = "1")]
    cause: i32,
    #[prost(string, tag = "2")]
    reason: String,
}

#[derive(prost::Message)]
struct LaneHead {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(oneof = "Contents", tags = "2, 3, 4, 5, 6, 7, 8")]
    contents: Option<Contents>,
}

/// Small lanes stand in the head. Of the others it has only the length.
#[derive(prost::Oneof)]
enum Contents {
    #[prost(uint64, tag = "2")]
    Floats(u64),
    #[prost(uint64, tag = "3")]
    Doubles(u64),
    #[prost(message, tag = "4")]
    Counts(Counts),
    #[prost(message, tag = "5")]
    Reals(Reals),
    #[prost(message, tag = "6")]
    Names(Names),
    #[prost(message, tag = "7")]
    Packed(PackedHead),
    #[prost(uint64, tag = "8")]
    Integers(u64),
}

#[derive(prost::Message)]
struct PackedHead {
    #[prost(uint32, tag = "1")]
    bits: u32,
    #[prost(uint64, tag = "2")]
    len: u64,
}

#[derive(prost::Message)]
struct Counts {
    #[prost(uint64, repeated, tag = "1")]
    values: Vec<u64>,
}

#[derive(prost::Message)]
struct Reals {
    #[prost(double, repeated, tag = "1")]
    values: Vec<f64>,
}

#[derive(prost::Message)]
struct Names {
    #[prost(string, repeated, tag = "1")]
    values: Vec<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    pub head: u64,
    pub bulk: u64,
}

impl Allowance {
    /// Room for any reply of these shapes.
    pub fn of(shapes: &Shapes) -> Allowance {
        let mut allowance = Allowance { head: SPARE_HEAD_BYTES, bulk: 0 };
        for shape in shapes.lanes().map(|(_, shape)| shape).chain(shapes.most_metrics()) {
            match shape {
                Shape::Floats(len) => allowance.bulk += 4 * len as u64,
                Shape::Doubles(len) | Shape::Integers(len) => allowance.bulk += 8 * len as u64,
                Shape::Counts(len) | Shape::Reals(len) => allowance.head += 10 * len as u64,
                Shape::Packed { bits, len } => allowance.bulk += Packed::byte_len(bits, len as u64),
                Shape::Names => allowance.head += MAX_NAMES_BYTES,
            }
        }
        allowance
    }

    pub fn total(self) -> u64 {
        self.head + self.bulk
    }
}

impl Framed for Reply {
    fn head(&self) -> Vec<u8> {
        let mut head = ReplyHead { ticket: self.ticket.0, ..ReplyHead::default() };
        match &self.answer {
            Answer::Update(update) => {
                head.examples = update.examples;
                head.lanes = update.lanes.iter().map(lane_head).collect();
            }
            Answer::Declined(Rejection { cause, reason }) => {
                head.declined = Some(Declined { cause: (*cause).into(), reason: reason.clone() });
            }
        }
        write_head(&head)
    }

    fn bulk(&self) -> Vec<&[u8]> {
        let Answer::Update(update) = &self.answer else { return Vec::new() };
        let parts = update.lanes.iter().filter_map(|lane| match &lane.values {
            Values::Floats(values) => Some(bytemuck::cast_slice(values)),
            Values::Doubles(values) => Some(bytemuck::cast_slice(values)),
            Values::Integers(values) => Some(bytemuck::cast_slice(values)),
            Values::Packed(values) => Some(values.bytes()),
            _ => None,
        });
        parts.collect()
    }
}

fn lane_head(Lane { name, values }: &Lane) -> LaneHead {
    let contents = match values {
        Values::Floats(values) => Contents::Floats(values.len() as u64),
        Values::Doubles(values) => Contents::Doubles(values.len() as u64),
        Values::Integers(values) => Contents::Integers(values.len() as u64),
        Values::Counts(values) => Contents::Counts(Counts { values: values.clone() }),
        Values::Reals(values) => Contents::Reals(Reals { values: values.clone() }),
        Values::Packed(values) => {
            Contents::Packed(PackedHead { bits: values.bits().into(), len: values.count() as u64 })
        }
        Values::Names(values) => Contents::Names(Names { values: values.iter().cloned().collect() }),
    };
    LaneHead { name: name.clone(), contents: Some(contents) }
}

impl Reply {
    /// Reads a frame, and refuses one that is too large before taking memory for it.
    pub fn read(from: &mut impl Read, allowance: Allowance) -> Result<Reply, WireError> {
        Reply::read_reusing(from, allowance, Vec::new())
    }

    /// Reads a lane of the same length into `spare`. Fresh pages would cost more than the whole sum.
    pub(crate) fn read_reusing(
        from: &mut impl Read,
        allowance: Allowance,
        mut spare: Vec<f32>,
    ) -> Result<Reply, WireError> {
        let head: ReplyHead = read_head(from, allowance.head)?;
        let answer = match head.declined {
            Some(Declined { cause, reason }) => {
                Answer::Declined(Rejection::new(cause.try_into().map_err(WireError::malformed)?, reason))
            }
            None if head.lanes.len() > MAX_LANES => return Err(WireError::TooLarge),
            None => {
                let mut bytes_left = allowance.bulk;
                let lanes =
                    head.lanes.into_iter().map(|lane| read_lane(from, lane, &mut bytes_left, &mut spare));
                Answer::Update(Update { examples: head.examples, lanes: lanes.collect::<Result<_, _>>()? })
            }
        };
        read_end(from)?;
        Ok(Reply { ticket: Ticket(head.ticket), answer })
    }
}

fn read_lane(
    from: &mut impl Read,
    head: LaneHead,
    bytes_left: &mut u64,
    spare: &mut Vec<f32>,
) -> Result<Lane, WireError> {
    let mut allow = |len: u64, size: u64| {
        *bytes_left = bytes_left.checked_sub(len.saturating_mul(size)).ok_or(WireError::TooLarge)?;
        Ok::<u64, WireError>(len)
    };
    let values = match head.contents.ok_or_else(|| WireError::malformed("a lane has no contents"))? {
        Contents::Floats(len) if len == spare.len() as u64 => {
            allow(len, 4)?;
            from.read_exact(bytemuck::cast_slice_mut(spare))?;
            Values::Floats(std::mem::take(spare))
        }
        Contents::Floats(len) => Values::Floats(read_values(from, allow(len, 4)?)?),
        Contents::Doubles(len) => Values::Doubles(read_values(from, allow(len, 8)?)?),
        Contents::Integers(len) => Values::Integers(read_values(from, allow(len, 8)?)?),
        Contents::Packed(PackedHead { bits, len }) => {
            allow(len.saturating_mul(bits.into()).div_ceil(8), 1)?;
            Values::Packed(read_packed(from, bits, len)?)
        }
        Contents::Counts(Counts { values }) => Values::Counts(values),
        Contents::Reals(Reals { values }) => Values::Reals(values),
        Contents::Names(Names { values }) => Values::Names(values.into_iter().collect()),
    };
    Ok(Lane { name: head.name, values })
}
