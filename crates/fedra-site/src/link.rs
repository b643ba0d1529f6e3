//! A site's standing connection: it enrols, renews its certificate, and tries again with backoff.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use fedra_core::{Error, ErrorKind, Result, error};
use fedra_net::messages::Enrolment;
use fedra_net::{Answered, Connection, Invitation, Token, TransportError};
use fedra_privacy::PublicKey;
use parking_lot::Mutex;

use crate::home::{Enrolled, SiteHome};
use crate::stop::Stop;

const HTTP_GONE: u16 = 410;
const CANCEL_CHECK: Duration = Duration::from_millis(50);

const RENEWAL_INTERVAL: Duration = Duration::from_secs(600);

pub struct Link {
    pub home: SiteHome,
    /// How long the coordinator may stay out of reach.
    patience: Duration,
    current: Mutex<(Enrolled, Connection)>,
    /// Until the coordinator has answered once, a foreign certificate is a mistake and not a passing fault.
    has_answered: AtomicBool,
    next_renewal: Mutex<Instant>,
}

impl Link {
    /// Enrols by the invitation unless the home is enrolled already. `url` replaces the known address.
    pub fn open(
        home: SiteHome,
        invitation: Option<Invitation>,
        url: Option<String>,
        patience: Duration,
        cancel: &AtomicBool,
    ) -> Result<Link> {
        let is_changed = url.is_some() || !SiteHome::is_at(&home.path);
        let enrolled = match (Enrolled::read(&home.path)?, invitation) {
            (Some(enrolled), Some(invitation)) if invitation.authority != enrolled.authority => {
                let error = error!("{} is enrolled in another federation", home.path.display());
                return Err(error.help("use a separate --home for each federation"));
            }
            (Some(mut enrolled), invitation) => {
                if invitation.is_some() {
                    tracing::info!(
                        site = enrolled.name,
                        "this home is enrolled already, so the invitation is not used"
                    );
                }
                enrolled.url = url.unwrap_or(enrolled.url);
                enrolled
            }
            (None, Some(Invitation { authority, token, url: invited_url })) => {
                let (url, mut backoff) = (url.unwrap_or(invited_url), Backoff::new(patience));
                let enrolled = loop {
                    match certify(&home, &url, authority, Some(&token), cancel) {
                        Ok(enrolled) => break enrolled?,
                        Err(error @ TransportError::Unreachable { .. }) => backoff.wait(&url, error, cancel),
                        // It has shown no certificate yet.
                        Err(TransportError::BadCertificate) => {
                            backoff.wait(&url, TransportError::damaged(), cancel)
                        }
                        Err(error) => Err(error),
                    }
                    .map_err(|error| explain(&url, error))?;
                };
                tracing::info!(site = enrolled.name, fingerprint = %enrolled.fingerprint, "enrolled");
                enrolled
            }
            (None, None) => {
                let error = error!("{} is not enrolled in a federation", home.path.display());
                return Err(error.help("pass the invitation, as an argument or in FEDRA_INVITATION"));
            }
        };
        if is_changed {
            home.save(&enrolled)?;
        }
        let connection = enrolled.connect(&home.key).map_err(|error| explain(&enrolled.url, error))?;
        Ok(Link {
            home,
            patience,
            current: Mutex::new((enrolled, connection)),
            has_answered: AtomicBool::new(false),
            next_renewal: Mutex::new(Instant::now()),
        })
    }

    pub fn enrolled(&self) -> Enrolled {
        self.current.lock().0.clone()
    }

    pub fn connection(&self) -> Connection {
        self.current.lock().1.clone()
    }

    /// Makes a request until it is answered, called off, or the patience runs out.
    pub fn request<T>(
        &self,
        cancel: &AtomicBool,
        mut request: impl FnMut(&Connection) -> Answered<T>,
    ) -> Answered<T> {
        let mut backoff = Backoff::new(self.patience);
        let mut must_renew = false;
        if self.claim_early_renewal()
            && let Err(error @ TransportError::Unreachable { .. }) = self.renew(cancel)
        {
            tracing::warn!("the certificate was not renewed, but is still in use: {error}");
        }
        loop {
            let renewed = if must_renew { self.renew(cancel) } else { Ok(()) };
            must_renew &= renewed.is_err();
            match renewed.and_then(|()| request(&self.connection())) {
                Ok(answer) => {
                    self.has_answered.store(true, Ordering::Relaxed);
                    backoff.recover();
                    return Ok(answer);
                }
                Err(TransportError::Impostor) if !self.has_answered.load(Ordering::Relaxed) => {
                    return Err(TransportError::Impostor);
                }
                Err(error @ (TransportError::Refused(..) | TransportError::Cancelled)) => return Err(error),
                Err(error) => {
                    must_renew |= error == TransportError::BadCertificate;
                    backoff.wait(&self.enrolled().url, error, cancel)?;
                }
            }
        }
    }

    /// Why a site stops on an error in a request about one run.
    pub fn stop(&self, error: TransportError) -> Stop {
        match error {
            TransportError::Refused(HTTP_GONE, _) => Stop::Superseded,
            error => self.explain(error).into(),
        }
    }

    pub fn explain(&self, error: TransportError) -> Error {
        explain(&self.enrolled().url, error)
    }

    /// Whether to try renewing a certificate that still works. A failure must not hold up every request.
    fn claim_early_renewal(&self) -> bool {
        let (mut next_try, now) = (self.next_renewal.lock(), Instant::now());
        let is_due = now >= *next_try && self.current.lock().0.is_due_for_renewal();
        if is_due {
            *next_try = now + RENEWAL_INTERVAL;
        }
        is_due
    }

    /// The key alone proves who the site is, so even a certificate that has expired can be replaced.
    fn renew(&self, cancel: &AtomicBool) -> Answered<()> {
        let Enrolled { url, authority, .. } = self.enrolled();
        let renewed = certify(&self.home, &url, authority, None, cancel)?;
        let renewed = renewed.map_err(|error| TransportError::Refused(0, error.to_string()))?;
        let mut current = self.current.lock();
        if let Err(error) = self.home.save(&renewed) {
            tracing::warn!("{error}");
        }
        tracing::info!("renewed the certificate");
        *current = (renewed.clone(), renewed.connect(&self.home.key)?);
        Ok(())
    }
}

fn certify(
    home: &SiteHome,
    url: &str,
    authority: PublicKey,
    token: Option<&Token>,
    cancel: &AtomicBool,
) -> Answered<Result<Enrolled>> {
    let membership = Connection::new(url, authority, None)?
        .enrol(&Enrolment::new(&home.key, &authority, token), cancel)?;
    Ok(Enrolled::new(membership, url.to_owned(), authority, &home.key))
}

fn explain(url: &str, error: TransportError) -> Error {
    let explained = match &error {
        TransportError::Cancelled => Error::interrupted("stopped").help("the same command takes part again"),
        TransportError::Refused(_, reason) => {
            Error::of(ErrorKind::Refused, format!("{url} refused: {reason}"))
        }
        error => Error::of(ErrorKind::Connection, format!("cannot reach {url}: {error}")),
    };
    explained.because(error)
}

/// Waits longer after each failure, until the patience runs out.
struct Backoff {
    began: Instant,
    patience: Duration,
    failures: u32,
    last_logged: Option<TransportError>,
}

impl Backoff {
    fn new(patience: Duration) -> Backoff {
        Backoff { began: Instant::now(), patience, failures: 0, last_logged: None }
    }

    fn wait(&mut self, url: &str, error: TransportError, cancel: &AtomicBool) -> Answered<()> {
        if self.began.elapsed() >= self.patience {
            return Err(error);
        }
        if self.last_logged.as_ref() != Some(&error) {
            tracing::warn!(url, "{error}; trying again");
            self.last_logged = Some(error);
        }
        self.failures = self.failures.saturating_add(1);
        pause(fedra_net::backoff(self.failures - 1), cancel)
    }

    fn recover(&self) {
        if self.last_logged.is_some() {
            tracing::info!("connected again");
        }
    }
}

/// Sleeps, unless it is called off.
pub fn pause(time: Duration, cancel: &AtomicBool) -> Answered<()> {
    let until = Instant::now() + time;
    while Instant::now() < until {
        if cancel.load(Ordering::Relaxed) {
            return Err(TransportError::Cancelled);
        }
        std::thread::sleep(CANCEL_CHECK.min(until - Instant::now()));
    }
    Ok(())
}

pub fn read_invitation(text: Option<&str>) -> Result<Option<Invitation>> {
    let invitation = text.map(|text| {
        Invitation::from_text(text).ok_or_else(|| {
            Error::new("the invitation is damaged or incomplete")
                .help("copy the whole line, from `fedra1-` to its end")
        })
    });
    invitation.transpose()
}
