//! The steward's say on single jobs. A site leaves each job that it holds in its home, and the steward's decision goes
//! beside it, so the two need no contact and neither writes the other's file.

use std::path::{Path, PathBuf};

use fedra_core::{Error, Result, error};
use fedra_privacy::Digest;
use fedra_store::{clock, files, keys};
use serde::{Deserialize, Serialize};

use crate::Offered;

const FORMAT: u32 = 1;

/// A shorter start of a job's hash could be matched by a job made for the purpose.
const MIN_HASH_DIGITS: usize = 32;

/// A job that a site has held.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Review {
    pub hash: Digest,
    /// When it was last put to the site, in seconds since 1970.
    pub time: i64,
    pub job: String,
    pub sites: usize,
    /// What it would do with the site's data.
    pub notes: Vec<String>,
    /// Why it could single people out. Without any, it is held because every job is.
    pub concerns: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "decision", rename_all = "lowercase")]
pub enum Decision {
    /// It covers only the concerns that the steward was shown.
    Approved {
        concerns: Vec<String>,
    },
    Rejected {
        reason: String,
    },
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    format: u32,
    #[serde(flatten)]
    contents: T,
}

/// The folder of reviews in a site's home.
pub struct Reviews(PathBuf);

impl Review {
    pub(crate) fn new(offered: &Offered, notes: Vec<String>, concerns: Vec<String>) -> Review {
        Review {
            hash: offered.hash,
            time: clock::now(),
            job: offered.text.clone(),
            sites: offered.sites,
            notes,
            concerns,
        }
    }
}

impl Decision {
    pub fn allows(&self, concerns: &[String]) -> bool {
        matches!(self, Decision::Approved { concerns: shown } if concerns.iter().all(|it| shown.contains(it)))
    }
}

impl Reviews {
    pub fn of(home: &Path) -> Reviews {
        Reviews(home.join("reviews"))
    }

    /// Every job that was ever held, the latest first.
    pub fn all(&self) -> Result<Vec<Review>> {
        let paths = if self.0.exists() { files::children(&self.0)? } else { Vec::new() };
        let jobs = paths.iter().filter(|path| path.to_string_lossy().ends_with(".job.json"));
        let mut all = jobs.filter_map(|path| read(path).transpose()).collect::<Result<Vec<Review>>>()?;
        all.sort_by_key(|review| -review.time);
        Ok(all)
    }

    /// The one held job whose hash starts with these digits.
    pub fn find(&self, start: &str) -> Result<Review> {
        let mut matching =
            self.all()?.into_iter().filter(|it| it.hash.to_string().starts_with(&start.to_lowercase()));
        match (matching.next(), matching.next()) {
            (Some(review), None) => Ok(review),
            (None, _) => {
                Err(error!("this site has held no job {start}").help("`fedra review` lists those that wait"))
            }
            _ => Err(error!("several jobs' hashes start with {start}").help("give more digits")),
        }
    }

    pub fn decision(&self, hash: Digest) -> Result<Option<Decision>> {
        read(&self.path(hash, "decision"))
    }

    pub fn is_waiting(&self, review: &Review) -> Result<bool> {
        let is_settled =
            |it: Decision| matches!(it, Decision::Rejected { .. }) || it.allows(&review.concerns);
        Ok(!self.decision(review.hash)?.is_some_and(is_settled))
    }

    pub fn decide(&self, hash: Digest, decision: &Decision) -> Result<()> {
        self.write(self.path(hash, "decision"), decision)
    }

    pub(crate) fn submit(&self, review: &Review) -> Result<()> {
        self.write(self.path(review.hash, "job"), review)
    }

    /// Fails unless `start` is enough of a hash to stand for one job. `user` is the command or flag that takes it.
    pub fn check_hash(start: &str, user: &str) -> Result<(), Error> {
        match (MIN_HASH_DIGITS..=64).contains(&start.len())
            && start.bytes().all(|digit| digit.is_ascii_hexdigit())
        {
            true => Ok(()),
            false => Err(error!("{user} takes at least {MIN_HASH_DIGITS} digits of a job's hash")),
        }
    }

    fn write(&self, path: PathBuf, contents: impl Serialize) -> Result<()> {
        keys::create_private_folder(&self.0)?;
        files::write_checked_json(&path, &Stored { format: FORMAT, contents })
    }

    fn path(&self, hash: Digest, kind: &str) -> PathBuf {
        self.0.join(format!("{hash}.{kind}.json"))
    }
}

fn read<T: serde::de::DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    Ok(files::read_json(path)?.map(|stored: Stored<T>| stored.contents))
}
