//! Lasting Ed25519 identities. Every signature is bound to a label, so none serves two purposes.

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use serde::{Deserialize, Serialize};

use crate::{Digest, KeyedHash};

/// What precedes an Ed25519 key in an X.509 SubjectPublicKeyInfo (RFC 8410).
const SPKI_PREFIX: [u8; 12] = [0x30, 0x2a, 0x30, 0x05, 0x06, 0x03, 0x2b, 0x65, 0x70, 0x03, 0x21, 0x00];

/// The private half of an identity.
pub struct SigningKey(Ed25519KeyPair);

/// The public half of an identity. As text it is hexadecimal, which users know as its fingerprint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PublicKey(#[serde(with = "hex")] pub [u8; 32]);

/// An Ed25519 signature.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature(#[serde(with = "hex")] pub [u8; 64]);

impl SigningKey {
    pub fn generate() -> SigningKey {
        SigningKey(Ed25519KeyPair::generate().expect("the system's random generator works"))
    }

    /// The identity that `seed` determines. Only a simulation has use for one.
    pub fn from_seed(seed: &[u8; 32]) -> SigningKey {
        SigningKey(Ed25519KeyPair::from_seed_unchecked(seed).expect("any 32 bytes are a seed"))
    }

    pub fn from_pkcs8(der: &[u8]) -> Option<SigningKey> {
        Ed25519KeyPair::from_pkcs8_maybe_unchecked(der).ok().map(SigningKey)
    }

    /// The key as a PKCS #8 document, which is secret.
    pub fn to_pkcs8(&self) -> Vec<u8> {
        self.0.to_pkcs8v1().expect("an Ed25519 key has an encoding").as_ref().to_vec()
    }

    /// A hash that only the holder of this key can work out.
    pub fn keyed_hash(&self) -> KeyedHash {
        KeyedHash::new(&KeyedHash::new(&self.to_pkcs8()).of("site secret", &[]).0)
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.public_key().as_ref().try_into().expect("an Ed25519 key has 32 bytes"))
    }

    /// Signs the concatenation of `parts` for the purpose called `label`.
    pub fn sign(&self, label: &str, parts: &[&[u8]]) -> Signature {
        Signature(self.0.sign(&labelled(label, parts)).as_ref().try_into().expect("a signature has 64 bytes"))
    }
}

impl PublicKey {
    /// Whether `signature` is this identity's, on these parts and for this purpose.
    #[must_use]
    pub fn has_signed(&self, label: &str, parts: &[&[u8]], signature: &Signature) -> bool {
        UnparsedPublicKey::new(&ED25519, self.0).verify(&labelled(label, parts), &signature.0).is_ok()
    }

    /// The key in a certificate's SubjectPublicKeyInfo, if it is an Ed25519 key.
    pub fn from_spki(der: &[u8]) -> Option<PublicKey> {
        der.strip_prefix(&SPKI_PREFIX)?.try_into().ok().map(PublicKey)
    }
}

/// The same keys sign certificates and TLS handshakes, neither of which can begin with "fedra".
fn labelled(label: &str, parts: &[&[u8]]) -> Vec<u8> {
    [b"fedra ", label.as_bytes(), &[0], &Digest::of(parts.iter().copied()).0].concat()
}

impl std::fmt::Display for PublicKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}
