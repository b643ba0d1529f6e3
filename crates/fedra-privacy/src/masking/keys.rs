//! The short-lived keys of one sum, and what is derived from them.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::agreement::{self, PrivateKey, UnparsedPublicKey, X25519};
use aws_lc_rs::hkdf::{HKDF_SHA256, Salt};
use rand::Rng;
use zeroize::Zeroizing;

use super::{KEY_BYTES, Peer};
use crate::{Digest, SecretRng};

/// 32 bytes that are wiped when dropped.
pub type Secret = Zeroizing<[u8; KEY_BYTES]>;

pub fn random_secret(rng: &mut SecretRng) -> Secret {
    let mut secret = Secret::default();
    rng.fill_bytes(&mut *secret);
    secret
}

/// HKDF-SHA256. `info` is concatenated, so all but its last part must have a fixed length.
pub fn derive(salt: &[u8], secret: &[u8], info: &[&[u8]]) -> Secret {
    let mut key = Secret::default();
    let extracted = Salt::new(HKDF_SHA256, salt).extract(secret);
    extracted
        .expand(info, HKDF_SHA256)
        .and_then(|expanded| expanded.fill(&mut *key))
        .expect("32 bytes are in range");
    key
}

/// What a member publishes in place of the seed of its own mask.
pub fn commitment(context: &Digest, seed: &Secret) -> [u8; KEY_BYTES] {
    *derive(&context.0, &**seed, &[b"commitment"])
}

#[derive(Clone, Copy)]
pub struct Advert {
    pub transport: [u8; KEY_BYTES],
    pub mask: [u8; KEY_BYTES],
    pub commitment: [u8; KEY_BYTES],
    /// The fewest inputs with which its own may be summed. Once it has uploaded, only its holders can see to that.
    pub minimum: u32,
}

impl Advert {
    pub fn from_bytes(bytes: &[u8]) -> Option<Advert> {
        let (&[transport, mask, commitment], minimum) = bytes.as_chunks() else { return None };
        Some(Advert { transport, mask, commitment, minimum: u32::from_le_bytes(minimum.try_into().ok()?) })
    }

    pub fn to_bytes(self) -> Vec<u8> {
        [&self.transport[..], &self.mask, &self.commitment, &self.minimum.to_le_bytes()].concat()
    }
}

/// An X25519 key.
pub struct Exchange(PrivateKey);

impl Exchange {
    pub fn new(secret: &Secret) -> Exchange {
        Exchange(PrivateKey::from_private_key(&X25519, &**secret).expect("any 32 bytes are a key"))
    }

    pub fn public(&self) -> [u8; KEY_BYTES] {
        let public = self.0.compute_public_key().expect("the key is valid");
        public.as_ref().try_into().expect("an X25519 key has 32 bytes")
    }

    /// The secret shared with the holder of `public`. The library refuses one that would be all zeros.
    pub fn agree(&self, public: &[u8; KEY_BYTES]) -> Option<Secret> {
        let keep = |shared: &[u8]| shared.try_into().map(Secret::new).map_err(drop);
        agreement::agree(&self.0, UnparsedPublicKey::new(&X25519, public), (), keep).ok()
    }
}

/// The seed of the mask that two members share. It is the same from either side.
pub fn pair_seed(context: &Digest, shared: &Secret, one: &Peer, other: &Peer) -> Secret {
    let (low, high) = if one.position < other.position { (one, other) } else { (other, one) };
    derive(&context.0, &**shared, &[&low.key.0, &high.key.0, b"pair mask"])
}

/// Seals one message in one direction. The key is never used again, so its nonce may be fixed.
pub struct Envelope(LessSafeKey);

impl Envelope {
    pub fn new(context: &Digest, shared: &Secret, from: &Peer, to: &Peer) -> Envelope {
        let key = derive(&context.0, &**shared, &[&from.key.0, &to.key.0, b"share transport"]);
        Envelope(LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &*key).expect("the key has 32 bytes")))
    }

    pub fn seal(self, message: &[u8]) -> Vec<u8> {
        let mut sealed = Vec::with_capacity(message.len() + AES_256_GCM.tag_len());
        sealed.extend(message);
        let nonce = Nonce::assume_unique_for_key([0; 12]);
        self.0.seal_in_place_append_tag(nonce, Aad::empty(), &mut sealed).expect("the message is short");
        sealed
    }

    pub fn open(self, sealed: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
        let mut message = Zeroizing::new(sealed.to_vec());
        let len = self
            .0
            .open_in_place(Nonce::assume_unique_for_key([0; 12]), Aad::empty(), &mut message)
            .ok()?
            .len();
        message.truncate(len);
        Some(message)
    }
}
