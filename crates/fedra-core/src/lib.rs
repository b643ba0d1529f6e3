//! The round path of Fedra: the plan, the model, exact sums and the two state machines.
//!
//! Nothing here touches a file, a socket or a clock. This crate is internal to Fedra and makes no
//! promise of stability; depend on `fedra` instead.

#[cfg(target_endian = "big")]
compile_error!("Fedra stores and sends tensors as they lie in memory, which must be little-endian");

pub mod algorithm;
pub mod client;
pub mod coordinator;
pub mod fleet;
pub mod form;
pub mod inbox;
pub mod message;
pub mod metrics;
pub mod model;
pub mod partial;
pub mod plan;
pub mod privacy;
pub mod record;
pub mod seed;
pub mod stage;
pub mod sum;
pub mod update;
pub mod wire;
