//! A site's home: its key, its certificate, its policy, and what it saw of each run.

use std::fs::File;
use std::path::{Path, PathBuf};

use fedra_core::{Result, bail, error};
use fedra_job::is_site_name;
use fedra_net::messages::Membership;
use fedra_net::{CERTIFICATE_LIFETIME, Connection, Credentials};
use fedra_privacy::{Digest, PublicKey, SigningKey};
use fedra_store::names::ENROLMENT;
use fedra_store::{clock, files, keys};
use serde::{Deserialize, Serialize};

const KEY: &str = "site.key";
const LOCK: &str = "lock";
const FORMAT: u32 = 1;

/// A site's home, which one process has at a time.
pub struct SiteHome {
    pub path: PathBuf,
    pub key: std::sync::Arc<SigningKey>,
    /// `None` for a visitor.
    lock: Option<File>,
}

/// A site's place in its federation.
#[derive(Clone, Serialize, Deserialize)]
pub struct Enrolled {
    format: u32,
    pub name: String,
    pub url: String,
    pub authority: PublicKey,
    pub fingerprint: PublicKey,
    /// When the certificate was issued, in seconds since 1970.
    pub certified: i64,
    /// In DER.
    #[serde(with = "hex")]
    certificate: Vec<u8>,
}

impl SiteHome {
    pub fn is_at(path: &Path) -> bool {
        path.join(ENROLMENT).exists()
    }

    /// Whether a site has begun to use this home, enrolled or not.
    pub fn has_key(path: &Path) -> bool {
        path.join(KEY).exists()
    }

    pub fn check_not_a_federation(path: &Path) -> Result<()> {
        if path.join("authority.key").exists() {
            return Err(
                error!("{} is a federation's home", path.display()).help("give the site its own --home")
            );
        }
        Ok(())
    }

    /// Opens the home at `path`, making it and the site's key on first use.
    pub fn open(path: &Path) -> Result<SiteHome> {
        SiteHome::check_not_a_federation(path)?;
        keys::create_private_folder(path)?;
        let lock = files::lock(&path.join(LOCK))?.ok_or_else(|| {
            error!("another `fedra join` is using {}", path.display()).help("each site needs its own --home")
        })?;
        let key = if SiteHome::is_at(path) {
            SiteHome::enrolled_key(path)
        } else {
            keys::read_or_create(&path.join(KEY))
        };
        Ok(SiteHome { path: path.to_owned(), key: key?.into(), lock: Some(lock) })
    }

    /// Opens the home beside any process that has it. Only enrolling needs it alone.
    pub fn visit(path: &Path) -> Result<SiteHome> {
        if !SiteHome::is_at(path) {
            return SiteHome::open(path);
        }
        Ok(SiteHome { path: path.to_owned(), key: SiteHome::enrolled_key(path)?.into(), lock: None })
    }

    fn enrolled_key(home: &Path) -> Result<SigningKey> {
        let (key, enrolled) = (keys::read(&home.join(KEY))?, Enrolled::read(home)?);
        if enrolled.is_some_and(|enrolled| enrolled.fingerprint != key.public()) {
            let error = error!("{} is not the key that {ENROLMENT} names", home.join(KEY).display());
            return Err(error.help("restore the home from a backup"));
        }
        Ok(key)
    }

    pub fn save(&self, enrolled: &Enrolled) -> Result<()> {
        let borrowed = if self.lock.is_none() { files::lock(&self.path.join(LOCK))? } else { None };
        // The process that has the home renews the certificate itself.
        if self.lock.is_none() && borrowed.is_none() {
            return Ok(());
        }
        files::write_checked_json(&self.path.join(ENROLMENT), enrolled)
    }

    /// Where the site keeps what it saw of a run, and what it sent.
    pub fn journal_path(home: &Path, run: Digest) -> PathBuf {
        home.join("runs").join(format!("{run:.32}"))
    }
}

impl Enrolled {
    pub fn new(
        membership: Membership,
        url: String,
        authority: PublicKey,
        key: &SigningKey,
    ) -> Result<Enrolled> {
        let Membership { name, certificate } = membership;
        if !is_site_name(&name) {
            bail!("the coordinator calls this site {name:.80?}, which is no name");
        }
        Ok(Enrolled {
            format: FORMAT,
            name,
            url,
            authority,
            fingerprint: key.public(),
            certified: clock::now(),
            certificate,
        })
    }

    pub fn read(home: &Path) -> Result<Option<Enrolled>> {
        files::read_json(&home.join(ENROLMENT))
    }

    pub fn is_due_for_renewal(&self) -> bool {
        clock::now().abs_diff(self.certified) > CERTIFICATE_LIFETIME.as_secs() / 2
    }

    pub fn connect(&self, key: &SigningKey) -> Result<Connection, fedra_net::TransportError> {
        Connection::new(&self.url, self.authority, Some(Credentials { key, certificate: &self.certificate }))
    }
}
