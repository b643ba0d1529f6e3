//! What can go wrong for a site on the network, in words that say what to check.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::time::Duration;

use fedra_core::printable;

/// What came of a request.
pub type Answered<T> = Result<T, TransportError>;

const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(8);

/// How long to wait after so many earlier `failures` in a row. The jitter keeps sites from all returning at once.
pub fn backoff(failures: u32) -> Duration {
    let [jitter] = fedra_privacy::random_bytes();
    let longest = FIRST_BACKOFF.mul_f64(1.5f64.powi(failures.min(20) as i32)).min(MAX_BACKOFF);
    longest.mul_f64(0.5 + f64::from(jitter) / 512.0)
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TransportError {
    /// No usable answer came. Trying again may help.
    #[error("{problem}; check {check}")]
    Unreachable {
        problem: String,
        /// What to check.
        check: &'static str,
    },
    /// The server is not this federation's coordinator.
    #[error(
        "the server's certificate is not from this federation; check the address, and exempt it in any proxy that \
         inspects TLS"
    )]
    Impostor,
    /// The coordinator does not accept this site's certificate.
    #[error("the coordinator does not accept this site's certificate")]
    BadCertificate,
    /// The coordinator said no, with this HTTP status and reason.
    #[error("{1}")]
    Refused(u16, String),
    /// The environment names a proxy that cannot be used.
    #[error("{0}")]
    Proxy(String),
    #[error("the request was called off")]
    Cancelled,
}

impl TransportError {
    pub(crate) fn timed_out() -> TransportError {
        let check = "that `fedra serve` is running, and that no firewall drops the port; behind a proxy, set HTTPS_PROXY";
        TransportError::Unreachable { problem: "the coordinator does not answer".into(), check }
    }

    /// For a message that was changed on its way.
    pub fn damaged() -> TransportError {
        TransportError::Unreachable {
            problem: "a message was damaged on its way".into(),
            check: "the network",
        }
    }

    pub(crate) fn garbled(cause: impl std::fmt::Display) -> TransportError {
        let problem = format!("the coordinator's answer cannot be used ({})", printable(&cause.to_string()));
        TransportError::Unreachable { problem, check: "that both sides run the same version of Fedra" }
    }
}

impl From<reqwest::Error> for TransportError {
    fn from(error: reqwest::Error) -> TransportError {
        // `io::Error::source` skips the error that it wraps, which is where rustls's errors are.
        let causes = std::iter::successors(Some(&error as &(dyn Error + 'static)), |&cause| {
            cause
                .downcast_ref::<io::Error>()
                .and_then(|io| Some(io.get_ref()? as _))
                .or_else(|| cause.source())
        });
        let causes: Vec<_> = causes.collect();
        let tls = causes.iter().find_map(|cause| cause.downcast_ref::<rustls::Error>());
        let kind =
            causes.iter().rev().find_map(|cause| cause.downcast_ref::<io::Error>()).map(io::Error::kind);
        let mentions = |word: &str| causes[1..].iter().any(|cause| cause.to_string().contains(word));
        let check = match (tls, kind) {
            (Some(rustls::Error::InvalidCertificate(_)), _) => return TransportError::Impostor,
            (
                Some(
                    rustls::Error::AlertReceived(rustls::AlertDescription::BadRecordMac)
                    | rustls::Error::DecryptError,
                ),
                _,
            ) => return TransportError::damaged(),
            (Some(rustls::Error::AlertReceived(_)), _) if !error.is_connect() => {
                return TransportError::BadCertificate;
            }
            (Some(_), _) => "that this is the port of `fedra serve`, and that no proxy inspects TLS",
            _ if mentions("tunnel") || mentions("socks") || mentions("SOCKS") => {
                "HTTPS_PROXY, its password, and that the proxy allows CONNECT to this port"
            }
            _ if error.is_timeout() => return TransportError::timed_out(),
            _ if mentions("dns error") => "the host's name; behind a proxy, set HTTPS_PROXY",
            (_, Some(ErrorKind::ConnectionRefused)) => {
                "that `fedra serve` is running, and listens on this address"
            }
            _ => "the network, and that `fedra serve` is running",
        };
        let problem = printable(&causes.last().expect("there is the error itself").to_string());
        TransportError::Unreachable { problem, check }
    }
}
