//! Fedra's cryptography, composed from the primitives of `aws-lc-rs`, and its differential privacy.
//!
//! This crate is internal to Fedra and makes no promise of stability; depend on `fedra` instead.

pub mod accountant;
pub mod canary;
pub mod clipping;
pub mod correlated;
mod digest;
mod identity;
pub mod masking;
pub mod noise;

pub use digest::{Digest, KeyedHash};
pub use identity::{PublicKey, Signature, SigningKey};

pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system's random generator works");
    bytes
}

/// Randomness fit for keys, masks and noise.
pub type SecretRng = rand::rngs::ChaCha20Rng;
