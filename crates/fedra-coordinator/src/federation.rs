//! A federation's home: its authority's key, its invitations and its members.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use fedra_core::{Error, Result, bail, closest, error};
use fedra_job::is_site_name;
use fedra_net::server::{Denial, REVOKED};
use fedra_net::{Authority, Invitation, Token};
use fedra_privacy::PublicKey;
use fedra_store::{clock, files, keys, names};
use rusqlite::{Connection, OptionalExtension, TransactionBehavior};
use serde::Serialize;
use tempfile::TempDir;

use crate::database;

const DATABASE: &str = "federation.sqlite";
const KEY: &str = "authority.key";
const FORMAT: u32 = 1;
/// A site's row is made when it is invited, and gets its key when it enrols. `token` is a digest.
const SCHEMA: &str = "
    CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);
    CREATE TABLE sites (name TEXT PRIMARY KEY, token BLOB NOT NULL, expires INTEGER NOT NULL, key BLOB UNIQUE,
                        revoked INTEGER NOT NULL DEFAULT 0);
    CREATE INDEX open_invitations ON sites (token) WHERE key IS NULL;
    CREATE TABLE revoked_keys (key BLOB PRIMARY KEY);";
const MAX_USES: u32 = 100_000;

pub struct Federation {
    pub home: PathBuf,
    pub authority: Arc<Authority>,
    database: Connection,
    /// Where the database really is, if the home cannot be written to.
    _copy: Option<TempDir>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Member {
    pub name: String,
    pub standing: Standing,
    pub fingerprint: Option<PublicKey>,
    /// When its invitation expires, while that is unused.
    pub expires: Option<String>,
    /// The Fedra with which it last asked for a job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Standing {
    Invited,
    Expired,
    Enrolled,
    Revoked,
}

impl Member {
    /// Whether it has enrolled, or still can.
    pub fn is_welcome(&self) -> bool {
        matches!(self.standing, Standing::Invited | Standing::Enrolled)
    }
}

impl Federation {
    pub fn is_at(home: &Path) -> bool {
        Federation::database_in(home).exists()
    }

    pub(crate) fn database_in(home: &Path) -> PathBuf {
        home.join(DATABASE)
    }

    /// Opens the federation at `home`, founding it if there is none.
    pub fn open_or_found(home: &Path) -> Result<Federation> {
        if !Federation::is_at(home) {
            if home.join(names::ENROLMENT).exists() {
                return Err(error!("{} is a site's home", home.display()).help("choose another --home"));
            }
            keys::create_private_folder(home)?;
            let _lock = Federation::lock(home)?;
            keys::read_or_create(&home.join(KEY))?;
            database::open(&home.join(DATABASE), FORMAT, SCHEMA)?;
        }
        Federation::open(home)
    }

    pub fn open(home: &Path) -> Result<Federation> {
        Federation::open_in(home, None)
    }

    /// Opens the federation only to look. SQLite writes even then, so a home that is read-only is read from a copy.
    pub fn read(home: &Path) -> Result<Federation> {
        if !Federation::is_at(home) || tempfile::tempfile_in(home).is_ok() {
            return Federation::open(home);
        }
        let copy = tempfile::tempdir().map_err(Error::cannot("write to", &std::env::temp_dir()))?;
        for name in
            [DATABASE.to_owned(), format!("{DATABASE}-wal")].iter().filter(|name| home.join(name).exists())
        {
            let bytes = std::fs::read(home.join(name)).map_err(Error::cannot("read", &home.join(name)))?;
            files::write(&copy.path().join(name), bytes)?;
        }
        Federation::open_in(home, Some(copy))
    }

    fn open_in(home: &Path, copy: Option<TempDir>) -> Result<Federation> {
        if !Federation::is_at(home) {
            let error = match home.join(KEY).exists() {
                true => error!("{} is missing", home.join(DATABASE).display())
                    .help("restore the home from a backup"),
                false => {
                    error!("there is no federation in {}", home.display()).help("`fedra invite` founds one")
                }
            };
            return Err(error);
        }
        let authority = Arc::new(Authority::new(keys::read(&home.join(KEY))?));
        let database =
            database::open(&copy.as_ref().map_or(home, TempDir::path).join(DATABASE), FORMAT, SCHEMA)?;
        // A revocation must not rest on a log file that a backup may leave out.
        database
            .pragma_update(None, "wal_autocheckpoint", 1)
            .map_err(Error::cannot("open", &home.join(DATABASE)))?;
        let federation = Federation { home: home.to_owned(), authority, database, _copy: copy };
        federation.check_key().map(|()| federation)
    }

    /// Any 32 bytes are a key, so a damaged one would found another federation without a word.
    fn check_key(&self) -> Result<()> {
        let fingerprint = self.fingerprint().to_string();
        match self.setting("fingerprint")? {
            Some(known) if known != fingerprint => Err(files::damaged(&self.home.join(KEY))),
            Some(_) => Ok(()),
            None => self
                .database
                .execute("INSERT OR IGNORE INTO settings VALUES ('fingerprint', ?)", [fingerprint])
                .map(drop)
                .map_err(self.cannot("write")),
        }
    }

    pub fn is_serving(&self) -> bool {
        files::is_locked(&self.home.join("lock"))
    }

    /// The lock that a coordinator holds, since a federation serves one job at a time.
    pub fn lock(home: &Path) -> Result<File> {
        files::lock(&home.join("lock"))?.ok_or_else(|| {
            error!("another coordinator is serving the federation in {}", home.display())
                .help("stop it first; `fedra status` shows what it is doing")
        })
    }

    pub fn fingerprint(&self) -> PublicKey {
        self.authority.key().public()
    }

    pub fn url(&self) -> Result<Option<String>> {
        self.setting("url")
    }

    fn setting(&self, name: &str) -> Result<Option<String>> {
        let value =
            self.database.query_row("SELECT value FROM settings WHERE name = ?", [name], |row| row.get(0));
        value.optional().map_err(self.cannot("read"))
    }

    /// One invitation for each name, all or none. With several uses, it admits NAME-1, NAME-2 and so on.
    pub fn invite(
        &self,
        names: &[String],
        url: &str,
        uses: u32,
        lifetime: Duration,
    ) -> Result<Vec<Invitation>> {
        if !(1..=MAX_USES).contains(&uses) {
            bail!("an invitation can have from 1 to {MAX_USES} uses");
        }
        let transaction = self.transaction().map_err(self.cannot("write"))?;
        let expires = clock::now().saturating_add_unsigned(lifetime.as_secs());
        let members = self.members()?.into_iter().map(|member| (member.name, member.standing));
        let mut standings: BTreeMap<_, _> =
            members.filter(|(_, standing)| *standing == Standing::Enrolled).collect();
        let mut invitations = Vec::new();
        for name in names {
            let token = Token::generate();
            for place in 1..=uses {
                let name = if uses == 1 { name.clone() } else { format!("{name}-{place}") };
                check_name(&name, standings.insert(name.clone(), Standing::Invited))?;
                let insert = "INSERT OR REPLACE INTO sites (name, token, expires) VALUES (?, ?, ?)";
                transaction
                    .execute(insert, (name, token.digest().0, expires))
                    .map_err(self.cannot("write"))?;
            }
            invitations.push(Invitation { authority: self.fingerprint(), token, url: url.to_owned() });
        }
        (transaction.execute("INSERT OR REPLACE INTO settings VALUES ('url', ?)", [url]))
            .and_then(|_| transaction.commit())
            .map_err(self.cannot("write"))?;
        Ok(invitations)
    }

    /// Every site that was ever invited, by name.
    pub fn members(&self) -> Result<Vec<Member>> {
        let now = clock::now();
        let member = |row: &rusqlite::Row| {
            let (key, expires, revoked): (Option<[u8; 32]>, i64, bool) =
                (row.get(1)?, row.get(2)?, row.get(3)?);
            let standing = match key {
                _ if revoked => Standing::Revoked,
                Some(_) => Standing::Enrolled,
                None if expires <= now => Standing::Expired,
                None => Standing::Invited,
            };
            let expires =
                matches!(standing, Standing::Invited | Standing::Expired).then(|| clock::text(expires));
            Ok(Member {
                name: row.get(0)?,
                standing,
                fingerprint: key.map(PublicKey),
                expires,
                version: key.and(row.get(4)?),
            })
        };
        (self.database.prepare("SELECT sites.name, key, expires, revoked, value FROM sites LEFT JOIN settings ON settings.name = 'version/' || sites.name ORDER BY 1"))
            .and_then(|mut query| query.query_map([], member)?.collect())
            .map_err(self.cannot("read"))
    }

    pub fn note_versions(&self, versions: &[(Arc<str>, String)]) -> Result<()> {
        let note = || {
            let transaction = self.transaction()?;
            let put = "INSERT INTO settings VALUES ('version/' || ?1, ?2) ON CONFLICT DO UPDATE SET value = ?2 WHERE value != ?2";
            versions
                .iter()
                .try_for_each(|(site, version)| transaction.execute(put, (&**site, version)).map(drop))?;
            transaction.commit()
        };
        note().map_err(self.cannot("write"))
    }

    /// Shuts a site out for good, or cancels its invitation. Its name can be invited again.
    pub fn revoke(&self, name: &str) -> Result<()> {
        let revoke = || {
            let transaction = self.transaction()?;
            let keep_out =
                "INSERT OR IGNORE INTO revoked_keys SELECT key FROM sites WHERE name = ? AND key NOT NULL";
            transaction.execute(keep_out, [name])?;
            let changed = transaction.execute("UPDATE sites SET revoked = 1 WHERE name = ?", [name])?;
            transaction.commit().map(|()| changed)
        };
        if revoke().map_err(self.cannot("write"))? > 0 {
            return Ok(());
        }
        let members = self.members()?;
        let help = closest(name, members.iter().map(|member| member.name.as_str()))
            .map_or("`fedra members` lists them".into(), |meant| format!("did you mean `{meant}`?"));
        Err(error!("the federation has no site `{name}`").help(help))
    }

    /// The name under which `key` is, or by this token becomes, a member. Asking twice is harmless.
    pub fn enrol(&self, key: PublicKey, token: Option<Token>) -> Result<String, Denial> {
        let enrol = || {
            let transaction = self.transaction()?;
            if transaction.prepare("SELECT 1 FROM revoked_keys WHERE key = ?")?.exists([key.0])? {
                return Ok(Err(REVOKED));
            }
            let known =
                transaction.query_row("SELECT name FROM sites WHERE key = ?", [key.0], |row| row.get(0));
            if let Some(name) = known.optional()? {
                return Ok(Ok(name));
            }
            let Some(token) = token else {
                return Ok(Err("this site is not a member; it needs an invitation"));
            };
            let open = "SELECT name, expires FROM sites WHERE token = ? AND key IS NULL AND NOT revoked ORDER BY rowid";
            let place = transaction.query_row(open, [token.digest().0], |row| {
                Ok((row.get::<_, String>(0)?, row.get::<_, i64>(1)?))
            });
            match place.optional()? {
                None => Ok(Err("the invitation is spent, revoked or replaced; ask for a new one")),
                Some((_, expires)) if expires <= clock::now() => {
                    Ok(Err("the invitation has expired; ask for a new one"))
                }
                Some((name, _)) => {
                    transaction.execute("UPDATE sites SET key = ? WHERE name = ?", (key.0, &name))?;
                    transaction.commit().map(|()| Ok(name))
                }
            }
        };
        enrol().map_err(|cause| Denial::Failed(cause.to_string()))?.map_err(Denial::Refused)
    }

    /// A number that changes whenever another process has changed the members.
    pub fn outside_changes(&self) -> Result<i64> {
        self.database.pragma_query_value(None, "data_version", |row| row.get(0)).map_err(self.cannot("read"))
    }

    fn transaction(&self) -> rusqlite::Result<rusqlite::Transaction<'_>> {
        rusqlite::Transaction::new_unchecked(&self.database, TransactionBehavior::Immediate)
    }

    fn cannot(&self, verb: &'static str) -> impl Fn(rusqlite::Error) -> Error {
        move |cause| Error::cannot(verb, &self.home.join(DATABASE))(cause)
    }
}

fn check_name(name: &str, standing: Option<Standing>) -> Result<()> {
    match standing {
        _ if !is_site_name(name) => {
            Err(error!("{name:?} cannot name a site").help("use 1 to 64 printable characters"))
        }
        Some(Standing::Enrolled) => Err(error!("`{name}` is a member already")
            .help("if it has lost its key, revoke it, then invite it again")),
        Some(_) => Err(error!("`{name}` is given twice")),
        None => Ok(()),
    }
}
