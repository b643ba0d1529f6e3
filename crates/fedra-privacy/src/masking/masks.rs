//! Expands seeds into masks with AES-256-CTR, and adds them to a vector.

use aws_lc_rs::cipher::{AES_256, EncryptingKey, EncryptionContext, UnboundCipherKey};
use rayon::prelude::*;

use super::keys::{Secret, derive};

/// Every mask is added to one block before the next block, which so stays in the first-level cache.
const BLOCK_BYTES: usize = 8 << 10;
const AES_BLOCK_BYTES: usize = 16;
/// Blocks for one thread at a time.
const BLOCKS_PER_JOB: usize = 32;

/// An unsigned integer that wraps. A sum modulo a smaller power of two is its low bits.
pub trait Word: bytemuck::Pod + Send + Sync {
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
}

macro_rules! word {
    ($($type:ty),*) => {$(
        impl Word for $type {
            fn plus(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            fn minus(self, other: Self) -> Self {
                self.wrapping_sub(other)
            }
        }
    )*};
}
word!(u32, u64);

/// Seeds whose masks are to be added or subtracted. The default has none.
#[derive(Default)]
pub struct Masks {
    seeds: Vec<(Secret, bool)>,
}

impl Masks {
    /// Adds the mask of `seed` if `is_added`, and otherwise subtracts it.
    pub fn push(&mut self, seed: Secret, is_added: bool) {
        self.seeds.push((seed, is_added));
    }

    pub(super) fn append(&mut self, mut other: Masks) {
        self.seeds.append(&mut other.seeds);
    }

    /// Applies the masks for the lane of this name. Each lane's are unrelated to any other's.
    pub fn apply<W: Word>(&self, lane: &str, words: &mut [W]) {
        apply_from(&self.ciphers(lane), 0, words);
    }

    /// The same, on every thread.
    pub fn apply_in_parallel<W: Word>(&self, lane: &str, words: &mut [W]) {
        let (ciphers, job_len) = (self.ciphers(lane), BLOCKS_PER_JOB * BLOCK_BYTES / size_of::<W>());
        words
            .par_chunks_mut(job_len)
            .enumerate()
            .for_each(|(job, words)| apply_from(&ciphers, job * BLOCKS_PER_JOB, words));
    }

    fn ciphers(&self, lane: &str) -> Vec<(EncryptingKey, bool)> {
        let cipher = |seed: &Secret| {
            let key = UnboundCipherKey::new(&AES_256, &*derive(b"fedra lane", &**seed, &[lane.as_bytes()]));
            key.and_then(EncryptingKey::ctr).expect("the key has 32 bytes")
        };
        self.seeds.iter().map(|(seed, is_added)| (cipher(seed), *is_added)).collect()
    }
}

fn apply_from<W: Word>(ciphers: &[(EncryptingKey, bool)], first_block: usize, words: &mut [W]) {
    let block_len = BLOCK_BYTES / size_of::<W>();
    let (arch, mut mask) = (pulp::Arch::new(), vec![W::zeroed(); block_len.min(words.len())]);
    for (block, words) in (first_block..).zip(words.chunks_mut(block_len)) {
        let counter = (block * BLOCK_BYTES / AES_BLOCK_BYTES) as u128;
        for (cipher, is_added) in ciphers {
            let start = EncryptionContext::Iv128(counter.to_be_bytes().into());
            cipher.less_safe_encrypt(bytemuck::cast_slice_mut(&mut mask), start).expect("any length will do");
            // The mask is wiped as it is used, since the next is the encryption of zeros too.
            let pairs = words
                .iter_mut()
                .zip(&mut mask)
                .map(|(word, mask)| (word, std::mem::replace(mask, W::zeroed())));
            arch.dispatch(
                #[inline(always)]
                || match is_added {
                    true => pairs.for_each(|(word, mask)| *word = word.plus(mask)),
                    false => pairs.for_each(|(word, mask)| *word = word.minus(mask)),
                },
            );
        }
    }
}
