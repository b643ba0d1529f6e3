//! A site of a federation, for Kotlin and Swift. Every call blocks, so an app makes it from a worker's thread.

mod device;
mod error;
mod events;
mod trainer;

uniffi::setup_scaffolding!();
