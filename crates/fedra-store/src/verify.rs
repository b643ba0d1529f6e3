//! Checks a run's record, and the files that it vouches for.

use std::fs;
use std::path::Path;

use fedra_core::{Chain, Error, Event, Result, bail, error};
use fedra_privacy::{Digest, PublicKey};
use serde::Serialize;
use serde_json::json;

use crate::{Ledger, files, names};

/// A record that holds together.
#[derive(Serialize)]
pub struct Verified {
    pub authority: PublicKey,
    pub run: Digest,
    pub job: Digest,
    pub rounds: u32,
    pub finished: bool,
    pub head: Digest,
    #[serde(skip)]
    lines: Vec<String>,
    #[serde(skip)]
    events: Vec<Event>,
}

impl Verified {
    /// Checks the signatures and links of the record in `folder`.
    pub fn read(folder: &Path) -> Result<Verified> {
        let path = folder.join(names::RECORD);
        let text = fs::read_to_string(&path).map_err(|cause| {
            Error::cannot("read", &path)(cause)
                .help("`serve` and `join` leave a record; a simulation does not")
        })?;
        let (lines, mut chain): (Vec<String>, _) =
            (text.lines().map(str::to_owned).collect(), Chain::default());
        let events = lines.iter().map(|line| {
            let (number, rounds) = (chain.entries() + 1, chain.rounds());
            let flawed = |flaw| error!("{}:{number}: the entry after round {rounds} {flaw}", path.display());
            chain.extend(line).map_err(flawed)
        });
        let events = events.collect::<Result<Vec<_>>>()?;
        let Some(&Event::Start { authority, run, job, .. }) = events.first() else {
            bail!("{} is empty", path.display());
        };
        Ok(Verified {
            authority,
            run,
            job,
            rounds: chain.rounds(),
            finished: chain.has_ended(),
            head: chain.head(),
            lines,
            events,
        })
    }

    /// Checks the files in `folder` that the record vouches for.
    pub fn check_files(&self, folder: &Path) -> Result<()> {
        let check = |name: &str, expected: Digest| match files::digest(&folder.join(name))? == expected {
            true => Ok(()),
            false => {
                Err(error!("{} was edited: it is not the file in the record", folder.join(name).display()))
            }
        };
        check(names::JOB, self.job)?;
        // A site has its own summary, and not the coordinator's log, which may hold other sites' figures.
        let summary: Option<serde_json::Value> =
            fs::read(folder.join(names::SUMMARY)).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let site_summary: Option<serde_json::Value> =
            summary.clone().filter(|summary| summary["site"].is_string());
        let is_site = folder.join(names::SENT).exists() && (site_summary.is_some() || !self.finished);
        match self.events.last() {
            Some(Event::End { model_file, summary_file, test_examples, metrics, .. }) => {
                check(names::MODEL, *model_file)?;
                let recorded = json!([self.rounds, test_examples, metrics]);
                if !site_summary.is_some_and(|own| {
                    json!([own["rounds"], own["test_examples"], own["metrics"]]) == recorded
                }) {
                    check(names::SUMMARY, *summary_file)?;
                    check_ledger(folder, &summary.unwrap_or_default())?;
                }
            }
            _ if folder.join(names::MODEL).exists() => {
                let path = folder.join(names::RECORD);
                bail!("{} stops after round {}: its end was dropped", path.display(), self.rounds);
            }
            _ => {}
        }
        let log = folder.join(names::ROUNDS);
        if is_site && !log.exists() { Ok(()) } else { self.check_log(&log, &self.earlier_events(folder)?) }
    }

    /// The entries of the runs that this one extends. Its job names their last.
    fn earlier_events(&self, folder: &Path) -> Result<Vec<Event>> {
        if !matches!(self.events[0], Event::Start { after: Some(_), .. }) {
            return Ok(Vec::new());
        }
        let read =
            |name| fs::read_to_string(folder.join(name)).map_err(Error::cannot("read", &folder.join(name)));
        let edited = || {
            error!(
                "{} was edited: it is not the record that the job names",
                folder.join(names::EARLIER_RECORD).display()
            )
        };
        let (mut chain, mut events) = (Chain::default(), Vec::new());
        for line in read(names::EARLIER_RECORD)?.lines() {
            if chain.has_ended() {
                chain = Chain::default();
            }
            events.push(chain.extend(line).map_err(|_| edited())?);
        }
        let is_foreign =
            |event: &Event| matches!(event, Event::Start { authority, .. } if *authority != self.authority);
        let is_named = read(names::JOB)?.contains(&format!("record = \"{}\"", chain.head()));
        if is_named && !events.iter().any(is_foreign) { Ok(events) } else { Err(edited()) }
    }

    fn check_log(&self, path: &Path, earlier: &[Event]) -> Result<()> {
        let text = fs::read_to_string(path).map_err(Error::cannot("read", path))?;
        let mut lines = text.lines();
        for event in earlier.iter().chain(&self.events) {
            if let Event::Round { round, log, .. } = event
                && lines.next().map(|line| Digest::of([line.as_bytes()])) != Some(*log)
            {
                bail!("{}:{round}: round {round} was edited or dropped", path.display());
            }
        }
        match lines.next() {
            Some(_) => Err(error!("{} has rounds beyond the record's {}", path.display(), self.rounds)),
            None => Ok(()),
        }
    }

    /// Checks that another copy, called `name`, tells the same story as far as it goes.
    pub fn compare(&self, other: &Verified, name: &Path) -> Result<()> {
        let name = name.display();
        if (self.authority, self.run) != (other.authority, other.run) {
            let help =
                "compare parties' folders of one run; an extension is a run of its own, and is checked alone";
            return Err(error!("{name} is the record of another run").help(help));
        }
        match self.lines.iter().zip(&other.lines).position(|(ours, theirs)| ours != theirs) {
            Some(index) => Err(error!("the record has forked: {name} has another entry for round {index}")),
            None if other.lines.len() > self.lines.len() => Err(error!(
                "the record stops after round {}, but {name} goes on: entries were dropped",
                self.rounds
            )),
            None => Ok(()),
        }
    }
}

/// A summary must not state less than the run's ledger has charged.
fn check_ledger(folder: &Path, summary: &serde_json::Value) -> Result<()> {
    let path = folder.join(names::LEDGER);
    let (_, mut charges) = Ledger::open::<serde_json::Value>(path.clone())?;
    charges.retain(|charge| charge["metrics"] != true);
    match summary["privacy"]["releases"].as_u64().filter(|&stated| stated < charges.len() as u64) {
        Some(stated) => Err(error!(
            "{} has {} charges, and the summary's ε counts only {stated}",
            path.display(),
            charges.len()
        )),
        None => Ok(()),
    }
}
