//! The protobuf messages that frame a run. Those of a round are in `fedra_core::wire`.

use fedra_privacy::{PublicKey, Signature, SigningKey};

use crate::Token;

const ENROLMENT: &str = "enrolment";

/// A site asks for a certificate: with an invitation's token to enrol, or without one to renew.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Enrolment {
    #[prost(bytes, tag = "1")]
    public_key: Vec<u8>,
    #[prost(bytes, tag = "2")]
    token: Vec<u8>,
    /// Proves that the key is the sender's, and meant for this federation.
    #[prost(bytes, tag = "3")]
    signature: Vec<u8>,
}

impl Enrolment {
    pub fn new(key: &SigningKey, authority: &PublicKey, token: Option<&Token>) -> Enrolment {
        let token = token.map_or(Vec::new(), |token| token.0.to_vec());
        let signature = key.sign(ENROLMENT, &[&authority.0, &token]).0.to_vec();
        Enrolment { public_key: key.public().0.to_vec(), token, signature }
    }

    /// The key and token, if the signature holds.
    pub fn verified(&self, authority: &PublicKey) -> Option<(PublicKey, Option<Token>)> {
        let key = PublicKey(self.public_key[..].try_into().ok()?);
        let signature = Signature(self.signature[..].try_into().ok()?);
        let token = self.token[..].try_into().ok().map(Token);
        key.has_signed(ENROLMENT, &[&authority.0, &self.token], &signature).then_some((key, token))
    }
}

/// The answer to an [`Enrolment`].
#[derive(Clone, PartialEq, prost::Message)]
pub struct Membership {
    #[prost(string, tag = "1")]
    pub name: String,
    /// Its certificate, in DER.
    #[prost(bytes, tag = "2")]
    pub certificate: Vec<u8>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Offer {
    /// The 32 random bytes that name this run.
    #[prost(bytes, tag = "1")]
    pub run: Vec<u8>,
    /// The job, as TOML. Its hash is the SHA-256 of this text.
    #[prost(string, tag = "2")]
    pub job: String,
    #[prost(uint32, tag = "3")]
    pub sites: u32,
}

/// What a site says of itself with each poll. One that announces no ability has none of these.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Announcement {
    pub abilities: Vec<Ability>,
    /// How often its data has changed during this run.
    pub data_edition: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ability {
    /// It holds jobs to its policy's `min_count`, by the sets of people behind their figures.
    ChecksSets,
    /// Under privacy, its split is secret and its count of people has noise.
    HidesCount,
}

impl Ability {
    pub const ALL: [Ability; 2] = [Ability::ChecksSets, Ability::HidesCount];
}

impl std::fmt::Display for Ability {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        serde::Serialize::serialize(self, f)
    }
}

/// What has changed since a site last asked.
#[derive(Clone, PartialEq, prost::Message)]
pub struct News {
    /// The ticket of the call that includes this site, or zero. Work on any other is in vain.
    #[prost(fixed64, tag = "1")]
    pub ticket: u64,
    /// The instruction, unless the site has answered it.
    #[prost(bytes, optional, tag = "2")]
    pub instruction: Option<Vec<u8>>,
    /// The lines of the record that the site lacks.
    #[prost(string, repeated, tag = "3")]
    pub record: Vec<String>,
    #[prost(string, optional, tag = "4")]
    pub failure: Option<String>,
    /// The device is not needed now, and should poll again after this many milliseconds.
    #[prost(uint64, optional, tag = "5")]
    pub come_back_ms: Option<u64>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Farewell {
    /// Why it will not take part. Without this, it has the final model.
    #[prost(string, optional, tag = "1")]
    pub declined: Option<String>,
    /// Whether that is only until its steward has decided.
    #[prost(bool, tag = "2")]
    pub is_waiting: bool,
}
