//! SHA-256 digests, which name jobs, models and keys.

use std::io::{self, Read};

use aws_lc_rs::digest::{Context, SHA256};
use aws_lc_rs::hmac;

/// A SHA-256 digest. As text it is lower-case hexadecimal.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct Digest(#[serde(with = "hex")] pub [u8; 32]);

impl Digest {
    pub fn of<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Digest {
        let mut hash = Context::new(&SHA256);
        parts.into_iter().for_each(|part| hash.update(part));
        Digest::finish(hash)
    }

    pub fn of_reader(mut reader: impl Read) -> io::Result<Digest> {
        let (mut hash, mut buffer) = (Context::new(&SHA256), vec![0; 1 << 16]);
        loop {
            match reader.read(&mut buffer)? {
                0 => return Ok(Digest::finish(hash)),
                len => hash.update(&buffer[..len]),
            }
        }
    }

    /// Its first eight bytes, as a number.
    pub fn short(self) -> u64 {
        u64::from_le_bytes(std::array::from_fn(|index| self.0[index]))
    }

    fn finish(hash: Context) -> Digest {
        Digest(hash.finish().as_ref().try_into().expect("SHA-256 has 32 bytes"))
    }
}

/// HMAC-SHA-256 under a secret key.
#[derive(Clone)]
pub struct KeyedHash(hmac::Key);

impl KeyedHash {
    pub fn new(secret: &[u8]) -> KeyedHash {
        KeyedHash(hmac::Key::new(hmac::HMAC_SHA256, secret))
    }

    /// The hash of `message` for the purpose called `label`.
    pub fn of(&self, label: &str, message: &[u8]) -> Digest {
        let tag = hmac::sign(&self.0, &[label.as_bytes(), &[0], message].concat());
        Digest(tag.as_ref().try_into().expect("SHA-256 has 32 bytes"))
    }
}

impl std::fmt::Display for Digest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}
