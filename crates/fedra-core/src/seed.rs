//! Reproducible randomness. Nothing secret may be drawn from it in a deployment.

use fedra_privacy::Digest;
use rand::SeedableRng;

/// A stream of reproducible random numbers. It is no `CryptoRng`, so keys and masks cannot use it.
pub type Stream = rand::rngs::Xoshiro256PlusPlus;

/// The job's seed, from which every stream derives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Seed(pub u64);

impl Seed {
    /// The stream for one purpose, client and round. It does not depend on what else was drawn.
    pub fn stream(self, purpose: &str, client: &str, round: u32) -> Stream {
        Stream::from_seed(self.derive(purpose, client, round))
    }

    /// The 32 bytes that start [`Seed::stream`].
    pub fn derive(self, purpose: &str, client: &str, round: u32) -> [u8; 32] {
        let (seed, round) = (self.0.to_le_bytes(), round.to_le_bytes());
        Digest::of([&seed[..], &round, purpose.as_bytes(), &[0], client.as_bytes()]).0
    }
}
