//! Messages as bytes. A small message is plain protobuf. One that carries tensors is a frame: the
//! length of a protobuf head in four little-endian bytes, the head, then the tensors' raw values.

mod instruction;
mod model;
mod reply;

use std::io::Read;

use prost::Message;
pub use reply::Allowance;

use crate::numbers::Packed;

/// The version of the wire protocol, which is part of every route.
pub const VERSION: u32 = 1;
/// The most bytes in a message from the coordinator, a model's values aside.
pub const MAX_MESSAGE_BYTES: u64 = 32 << 20;

/// Why bytes are not the message that they should be.
#[derive(Debug, thiserror::Error)]
pub enum WireError {
    #[error("the message is cut short: {0}")]
    Truncated(#[from] std::io::Error),
    #[error("the message is larger than this job allows")]
    TooLarge,
    #[error("the message is malformed: {0}")]
    Malformed(String),
}

impl WireError {
    fn malformed(problem: impl std::fmt::Display) -> WireError {
        WireError::Malformed(crate::message::printable(&problem.to_string()))
    }
}

impl From<prost::DecodeError> for WireError {
    fn from(error: prost::DecodeError) -> WireError {
        WireError::malformed(error)
    }
}

/// A message that travels as a frame. Its tensors are lent, never copied, to whoever sends it.
pub trait Framed {
    /// The length prefix and the head.
    fn head(&self) -> Vec<u8>;
    /// The raw values that follow.
    fn bulk(&self) -> Vec<&[u8]>;

    /// The bytes on the wire, counted without writing them.
    fn wire_len(&self) -> u64 {
        (self.head().len() + self.bulk().iter().map(|part| part.len()).sum::<usize>()) as u64
    }

    fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = self.head();
        self.bulk().into_iter().for_each(|part| bytes.extend_from_slice(part));
        bytes
    }
}

fn write_head(head: &impl Message) -> Vec<u8> {
    let len = head.encoded_len();
    let mut bytes = Vec::with_capacity(4 + len);
    bytes.extend((len as u32).to_le_bytes());
    head.encode(&mut bytes).expect("a vector grows as needed");
    bytes
}

fn read_head<M: Message + Default>(from: &mut impl Read, max_len: u64) -> Result<M, WireError> {
    let mut prefix = [0; 4];
    from.read_exact(&mut prefix)?;
    let len = u32::from_le_bytes(prefix).into();
    if len > max_len {
        return Err(WireError::TooLarge);
    }
    Ok(M::decode(&read_values::<u8>(from, len)?[..])?)
}

/// Reads `len` values. Pages are touched only as bytes arrive, so a false length costs no memory.
fn read_values<T: bytemuck::Pod>(from: &mut impl Read, len: u64) -> Result<Vec<T>, WireError> {
    let len = usize::try_from(len).map_err(|_| WireError::TooLarge)?;
    let mut values = bytemuck::allocation::try_zeroed_vec(len).map_err(|()| WireError::TooLarge)?;
    from.read_exact(bytemuck::cast_slice_mut(&mut values))?;
    Ok(values)
}

fn read_packed(from: &mut impl Read, bits: u32, len: u64) -> Result<Packed, WireError> {
    let bits = u8::try_from(bits).map_err(WireError::malformed)?;
    let bytes = read_values(from, Packed::byte_len(bits, len))?;
    Packed::from_parts(bits, len as usize, bytes)
        .ok_or_else(|| WireError::malformed("integers have no valid width"))
}

fn read_end(from: &mut impl Read) -> Result<(), WireError> {
    match from.read(&mut [0])? {
        0 => Ok(()),
        _ => Err(WireError::malformed("bytes follow its end")),
    }
}
