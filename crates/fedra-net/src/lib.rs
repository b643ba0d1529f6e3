//! Fedra's transport: HTTPS with mutual TLS, opened by the site, under the federation's own authority.
//!
//! This crate is internal to Fedra and makes no promise of stability; depend on `fedra` instead.

#[cfg(feature = "server")]
mod authority;
mod body;
mod client;
mod error;
mod invitation;
pub mod messages;
mod proxy;
#[cfg(feature = "server")]
pub mod server;
mod trust;

#[cfg(feature = "server")]
pub use authority::Authority;
pub use client::Connection;
pub use error::{Answered, TransportError, backoff};
pub use invitation::{Invitation, Token, check_url};
pub use trust::Credentials;

/// How long a site's certificate lasts. The site renews it when half of that has passed.
pub const CERTIFICATE_LIFETIME: std::time::Duration = std::time::Duration::from_secs(90 * 24 * 3600);
