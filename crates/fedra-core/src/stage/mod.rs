//! The stages between a client's delta and the coordinator's mean. Each has a half on either side.
//!
//! ```text
//! delta ─► + residual ─► rotate ─► subsample or top-k ─► clip ─► quantise ─► noise ─► mask
//! ```

mod codec;
mod decoding;
mod guarded;
mod packed;
mod private;
mod quantise;
pub(crate) mod range;
pub(crate) mod ring;
mod sketch;

pub use codec::Codec;
pub(crate) use codec::Encoded;
pub use decoding::{Decoding, Signature};
pub use guarded::Guarded;
pub use packed::Packed;
