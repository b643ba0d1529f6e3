//! Commits a deployed run's rounds together with their signed entries.

use std::sync::Arc;

use fedra_core::{Chain, Checkpoint, ClientState, Commit, Error, Event, Result, Roster, error};
use fedra_job::Job;
use fedra_net::Authority;
use fedra_privacy::Digest;
use fedra_store::{Ledger, Log, files, names};

use super::announced::Announced;
use crate::run::{Run, RunFolder};

/// Above this, a round's entry only counts its participants.
const MAX_LISTED: u32 = 100;

const ANNOUNCED: &str = "announced";

pub struct Recorder {
    pub folder: RunFolder,
    pub run: Digest,
    job: Digest,
    has_state: bool,
    is_personal: bool,
    authority: Arc<Authority>,
    chain: Chain,
    file: Log,
    ledger: Option<Ledger>,
    /// The releases in the ledger when it was opened.
    pub charged: u32,
    pub announced: Announced,
}

#[derive(serde::Serialize, serde::Deserialize)]
struct Charge {
    release: u32,
    round: u32,
    /// Whether it is for the noisy metrics that follow that release.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    metrics: bool,
}

impl Recorder {
    /// Picks up the folder's record, and returns its lines so far.
    pub fn open(
        mut folder: RunFolder,
        authority: Arc<Authority>,
        job: Digest,
        Job { plan, training, .. }: &Job,
    ) -> Result<(Recorder, Vec<String>)> {
        let (has_state, is_personal) = (plan.client_state() != ClientState::Never, training.personal.is_on());
        let run = folder.run_id()?;
        let (lines, mut chain) = (folder.store().record()?, Chain::default());
        for line in &lines {
            chain
                .extend(line)
                .map_err(|flaw| error!("an entry in the state of {} {flaw}", folder.path.display()))?;
        }
        let file = Log::rewrite(folder.path.join(names::RECORD), lines.iter().cloned())?;
        let ledger = plan
            .privacy
            .as_ref()
            .map(|_| Ledger::open::<Charge>(folder.path.join(names::LEDGER)))
            .transpose()?;
        let charged =
            ledger.iter().flat_map(|(_, charges)| charges).map(|charge| charge.release).max().unwrap_or(0);
        let ledger = ledger.map(|(ledger, _)| ledger);
        let announced = folder.store().get(ANNOUNCED)?.unwrap_or_default();
        folder.note(|notes| notes.releases = notes.releases.max(charged));
        Ok((
            Recorder {
                announced,
                folder,
                run,
                job,
                has_state,
                is_personal,
                authority,
                chain,
                file,
                ledger,
                charged,
            },
            lines,
        ))
    }

    pub fn charge(&mut self, release: u32, round: u32, metrics: bool) -> Result<()> {
        self.folder.note(|notes| notes.releases = release);
        self.ledger.as_mut().expect("only a private run is charged").append(Charge {
            release,
            round,
            metrics,
        })
    }

    /// Makes a commit durable, with `sites` as those to wait for after a restart. Returns its entry.
    pub fn commit(&mut self, commit: Commit, roster: &Roster, sites: &[String]) -> Result<Option<String>> {
        let (model, Commit { checkpoint, round, participants, .. }) = (commit.published.digest(), commit);
        let kept = checkpoint.progress.kept.as_ref().map(|kept| kept.round);
        let best = kept.filter(|_| self.is_personal && checkpoint.best.is_some());
        let event = match &round {
            Some(round) => {
                // A client with state learns from the list whether to adopt it.
                let unlisted =
                    Some(participants.len() as u32).filter(|&count| count > MAX_LISTED && !self.has_state);
                let listed = participants.iter().filter(|_| unlisted.is_none());
                let participants = listed.map(|&client| roster.name(client).into_owned()).collect();
                let log = Digest::of([round.log_line().as_bytes()]);
                let data_changed = std::mem::take(&mut self.announced.unrecorded).into_iter().collect();
                let is_best = best == Some(round.round);
                Some(Event::Round {
                    round: round.round,
                    participants,
                    unlisted,
                    model,
                    log,
                    data_changed,
                    is_best,
                })
            }
            None if self.chain.entries() == 0 => Some(Event::start(
                self.authority.key().public(),
                self.run,
                self.job,
                model,
                Some(checkpoint.progress.round).filter(|&rounds| rounds > 0),
                best,
            )),
            None => None,
        };
        let line = event.map(|event| self.chain.sign(self.authority.key(), event));
        self.folder.commit(&checkpoint, round, |store| {
            store.put("sites", &sites)?;
            store.put(ANNOUNCED, &self.announced)?;
            line.iter().try_for_each(|line| store.extend_record(line))
        })?;
        line.map(|line| self.append(line)).transpose()
    }

    /// Writes the results, and the entry that vouches for them unless an earlier start has.
    pub fn finish(&mut self, job: &Job, last: &Checkpoint) -> Result<(Run, Option<String>)> {
        if !self.chain.has_ended() {
            self.folder.find_untrained(job, last)?;
        }
        let mut run = self.folder.write_results(job, last)?;
        self.announced.qualify(job, &mut run.summary);
        // A record that has ended vouches for the summary as it was worded then.
        let summary = run.folder.join(names::SUMMARY);
        if !(self.chain.has_ended() && summary.exists()) {
            files::write(&summary, run.summary.to_json() + "\n")?;
        }
        if self.chain.has_ended() {
            return Ok((run, None));
        }
        let path = run.folder.join(names::MODEL);
        let event = Event::End {
            model_file: files::digest(&path)?,
            model_bytes: path.metadata().map_err(Error::cannot("read", &path))?.len(),
            summary_file: files::digest(&summary)?,
            test_examples: run.summary.test_examples,
            metrics: run.summary.metrics.clone(),
        };
        let line = self.chain.sign(self.authority.key(), event);
        self.folder.store().extend_record(&line)?;
        Ok((run, Some(self.append(line)?)))
    }

    fn append(&mut self, line: String) -> Result<String> {
        self.chain.extend(&line).expect("it was signed to continue this chain");
        self.file.append(&line).map(|()| line)
    }
}
