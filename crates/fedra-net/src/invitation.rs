//! An invitation: where the coordinator is, whose key it must show, and a secret that admits its bearer.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use fedra_privacy::{Digest, PublicKey};

/// Carries the format's version.
const PREFIX: &str = "fedra1-";
const CHECK_BYTES: usize = 4;

#[derive(Clone, PartialEq, Eq)]
pub struct Token(pub(crate) [u8; 16]);

impl Token {
    pub fn generate() -> Token {
        Token(fedra_privacy::random_bytes())
    }

    /// What the federation stores in its place.
    pub fn digest(&self) -> Digest {
        Digest::of([&self.0[..]])
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct Invitation {
    pub authority: PublicKey,
    pub token: Token,
    pub url: String,
}

impl Invitation {
    /// One word that survives mail and shells. It is secret.
    pub fn to_text(&self) -> String {
        let body = [&self.authority.0[..], &self.token.0, self.url.as_bytes()].concat();
        let check = Digest::of([&body[..]]);
        format!("{PREFIX}{}", URL_SAFE_NO_PAD.encode([&check.0[..CHECK_BYTES], &body].concat()))
    }

    /// Reads [`Invitation::to_text`], also after a mail program has wrapped it.
    pub fn from_text(text: &str) -> Option<Invitation> {
        let text: String = text.split_whitespace().collect();
        let bytes = URL_SAFE_NO_PAD.decode(text.strip_prefix(PREFIX)?).ok()?;
        let (check, body) = bytes.split_at_checked(CHECK_BYTES)?;
        let (authority, rest) =
            body.split_first_chunk().filter(|_| Digest::of([body]).0.starts_with(check))?;
        let (token, url) = rest.split_first_chunk()?;
        let url = check_url(str::from_utf8(url).ok()?).ok()?;
        Some(Invitation { authority: PublicKey(*authority), token: Token(*token), url })
    }
}

/// A coordinator's address as `https://host:port`, or what is wrong with it.
pub fn check_url(text: &str) -> Result<String, String> {
    let text = if text.contains("://") { text.to_owned() } else { format!("https://{text}") };
    let url = reqwest::Url::parse(&text).map_err(|cause| cause.to_string())?;
    if url.scheme() != "https" {
        return Err("it must begin with https://, since there is no insecure mode".into());
    }
    let origin = url.origin().ascii_serialization();
    if url.as_str().trim_end_matches('/') != origin {
        return Err("it must have only a host and a port".into());
    }
    if matches!(url.host_str(), Some("0.0.0.0" | "[::]")) {
        return Err("it must be an address at which sites can reach the coordinator".into());
    }
    Ok(origin)
}
