//! The stages between a client's delta and the coordinator's mean. Each has a half on either side.
//!
//! ```text
//! delta ─► + residual ─► rotate ─► subsample or top-k ─► quantise ─► mask
//! ```

mod codec;
mod packed;
mod quantise;
pub(crate) mod range;
pub(crate) mod ring;
mod sketch;

pub use codec::Codec;
pub(crate) use codec::Encoded;
pub use packed::Packed;
