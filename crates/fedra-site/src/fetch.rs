//! Fetching a run's latest model, without taking part in it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use fedra_core::{Blueprint, Error, Model, Result, error};
use fedra_job::Job;
use fedra_net::messages::Farewell;
use fedra_privacy::Digest;
use fedra_store::{files, model_file, names};
use serde::{Deserialize, Serialize};

use crate::home::{Enrolled, SiteHome};
use crate::journal::Journal;
use crate::link::{Link, pause, read_invitation};
use crate::offer::Offered;
use crate::outcome::download;
use crate::participation::WITHDRAWN;

const FORMAT: u32 = 1;
/// Says which model a folder holds, and that a later one may replace it.
const NOTE: &str = "fetched.json";
/// In the home, the record as far as it was fetched. A running `join` has its own copy.
const RECORDS: &str = "fetched";
/// Somebody is waiting for the answer.
const DEFAULT_PATIENCE: Duration = Duration::from_secs(30);
/// Bytes of record, well below what the coordinator sends at a time.
const SHORT_PORTION: usize = 16 << 10;
/// How often the record is asked for a model's entry, which may be written a moment after the model is served.
const LOOKS: usize = 20;
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

pub struct Fetch {
    pub home: PathBuf,
    pub out: PathBuf,
    pub invitation: Option<String>,
    pub interrupt: Arc<AtomicBool>,
    pub patience: Duration,
    /// Refuses a model that is not the job's, before memory is taken for it.
    pub admit: fn(&Job, &Blueprint) -> Result<()>,
}

/// The model that a fetch left in its folder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Fetched {
    format: u32,
    run: Digest,
    /// The rounds that it has had.
    pub rounds: u32,
    /// Whether it is the run's final model.
    pub finished: bool,
}

impl Fetch {
    pub fn new(home: PathBuf, out: PathBuf, admit: fn(&Job, &Blueprint) -> Result<()>) -> Fetch {
        Fetch { home, out, invitation: None, interrupt: Arc::default(), patience: DEFAULT_PATIENCE, admit }
    }

    /// Only enrols, and returns the site's name.
    pub fn enrol(self) -> Result<String> {
        let invitation = read_invitation(self.invitation.as_deref())?;
        Link::open(SiteHome::visit(&self.home)?, invitation, None, self.patience, &self.interrupt)
            .map(|link| link.enrolled().name)
    }

    /// Only tells the coordinator that the owner has withdrawn the site, as a site at work does by itself.
    pub fn take_leave(self) -> Result<()> {
        let link = Link::open(SiteHome::visit(&self.home)?, None, None, self.patience, &self.interrupt)?;
        let farewell = Farewell { declined: Some(WITHDRAWN.into()), is_waiting: false };
        let run = Offered::by(&link, &self.interrupt)?.run;
        link.connection().leave(run, &farewell, &self.interrupt).map_err(|error| link.explain(error))
    }

    /// Fetches the model, unless the folder has it already, and checks it against the run's signed record.
    pub fn run(self) -> Result<Fetched> {
        let (invitation, held) = (read_invitation(self.invitation.as_deref())?, held_in(&self.out)?);
        let link =
            &Link::open(SiteHome::visit(&self.home)?, invitation, None, self.patience, &self.interrupt)?;
        let _lock = files::lock(&self.home.join("fetch.lock"))?
            .ok_or_else(|| error!("another fetch is using {}", self.home.display()))?;
        let offered = Offered::by(link, &self.interrupt)?;
        let journal = &mut self.open_journal(link, &offered)?;
        self.catch_up(link, offered.run, journal)?;
        if journal.last.is_none() {
            return Err(Error::new("the run has no model yet").help("fetch again once it has begun"));
        }
        let (rounds, finished) = (journal.chain.rounds(), journal.chain.has_ended());
        let mut fetched = Fetched { format: FORMAT, run: offered.run, rounds, finished };
        let (path, note) = (self.out.join(names::MODEL), self.out.join(NOTE));
        if held.as_ref() == Some(&fetched) && path.exists() {
            return Ok(fetched);
        }
        fs::create_dir_all(&self.out).map_err(Error::cannot("create", &self.out))?;
        // Emptied first, so that after a crash the folder is still a fetch's, and claims no model.
        files::write(&note, "")?;
        if finished {
            download(link, offered.run, journal, &path, &self.interrupt)
                .map_err(|error| link.explain(error))??;
        } else {
            let model;
            (fetched.rounds, model) = self.latest(link, &offered, journal)?;
            let lacks_personal = !offered.job.training.personal.tensors.is_empty();
            model_file::write(&path, &model, model_file::Marks { lacks_personal, untrained: None })?;
        }
        files::write_json(&note, &fetched)?;
        Ok(fetched)
    }

    fn open_journal(&self, link: &Link, offered @ Offered { run, .. }: &Offered) -> Result<Journal> {
        let (Enrolled { name, authority, .. }, records) = (link.enrolled(), self.home.join(RECORDS));
        let folder = records.join(format!("{run:.32}"));
        for earlier in files::children(&records).unwrap_or_default().iter().filter(|other| **other != folder)
        {
            let _ = fs::remove_dir_all(earlier);
        }
        Journal::open(folder, authority, offered, &name)
    }

    fn catch_up(&self, link: &Link, run: Digest, journal: &mut Journal) -> Result<()> {
        let cancel = &*self.interrupt;
        loop {
            let lines =
                link.request(cancel, |connection| connection.record(run, journal.chain.entries(), cancel));
            let lines = lines.map_err(|error| link.explain(error))?;
            lines.iter().try_for_each(|line| journal.witness(line))?;
            // A fast run may always have a line more, so a portion that is far from full counts as the last.
            if lines.iter().map(String::len).sum::<usize>() < SHORT_PORTION {
                return Ok(());
            }
        }
    }

    /// The last committed model, and the rounds that it has had.
    fn latest(&self, link: &Link, offered: &Offered, journal: &mut Journal) -> Result<(u32, Model)> {
        let (cancel, known) = (&*self.interrupt, journal.chain.rounds());
        let model = link.request(cancel, |connection| {
            connection
                .latest(offered.run, cancel)?
                .consume(|bytes| Model::read(bytes, |blueprint| (self.admit)(&offered.job, blueprint)))
        });
        let model = model.map_err(|error| link.explain(error))?;
        let model = model.map_err(|cause| error!("the coordinator's model cannot be used: {cause}"))?;
        let digest = Some(model.digest());
        for _ in 0..LOOKS {
            self.catch_up(link, offered.run, journal)?;
            // The run may have moved on during the download, or the record be a moment ahead of what is served.
            let mut candidates = known.saturating_sub(1)..=journal.chain.rounds();
            if let Some(rounds) = candidates.rfind(|&rounds| journal.published.model_after(rounds) == digest)
            {
                return Ok((rounds, model));
            }
            pause(LOOK_INTERVAL, cancel).map_err(|error| link.explain(error))?;
        }
        Err(Error::new("the coordinator sent another model than its record names"))
    }
}

/// The model that an earlier fetch left in `folder`. Fails if the folder holds one from anywhere else.
fn held_in(folder: &Path) -> Result<Option<Fetched>> {
    let note = fs::read(folder.join(NOTE)).ok();
    let has = |name: &str| folder.join(name).exists();
    if has(names::JOB) || has(names::PERSONAL_MODEL) || (note.is_none() && has(names::MODEL)) {
        return Err(error!("{} holds a run's files", folder.display()).help("choose another --out"));
    }
    Ok(note.and_then(|note| serde_json::from_slice(&note).ok()))
}
