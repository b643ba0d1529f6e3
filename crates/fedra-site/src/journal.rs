//! What a site keeps of one run: the record as it saw it, and a log of all that it sent.

use std::fs::{self};
use std::path::PathBuf;

use fedra_core::wire::Framed;
use fedra_core::{Answer, Chain, Error, Event, Instruction, Published, Reply, Result, Values, error};
use fedra_privacy::{Digest, PublicKey};
use fedra_store::{Log, clock, files, names};
use serde_json::json;

use crate::memory::SiteMemory;
use crate::offer::Offered;

/// Lanes up to this long are logged value by value.
const MAX_LOGGED_VALUES: usize = 256;

pub struct Journal {
    pub folder: PathBuf,
    pub chain: Chain,
    pub last: Option<Event>,
    /// The rounds that used this site's update, unless one of them did not list its participants.
    pub rounds_counted: Option<u32>,
    pub published: Published,
    pub memory: SiteMemory,
    site: String,
    /// The authority, the run and the job that the record's first entry must name.
    subject: (PublicKey, Digest, Digest),
    record: Log,
    sent: Log,
}

impl Journal {
    pub fn open(folder: PathBuf, authority: PublicKey, offered: &Offered, site: &str) -> Result<Journal> {
        fs::create_dir_all(&folder).map_err(Error::cannot("create", &folder))?;
        let ((record, lines), (sent, _)) =
            (Log::open(folder.join(names::RECORD))?, Log::open(folder.join(names::SENT))?);
        let mut journal = Journal {
            memory: SiteMemory::open(&folder, &offered.job.plan)?,
            site: site.to_owned(),
            folder,
            chain: Chain::default(),
            last: None,
            rounds_counted: Some(0),
            published: Published::default(),
            subject: (authority, offered.run, offered.hash),
            record,
            sent,
        };
        lines.lines().try_for_each(|line| journal.check(line))?;
        files::write(&journal.folder.join(names::JOB), &offered.text)?;
        Ok(journal)
    }

    /// Checks and keeps the next line of the record.
    pub fn witness(&mut self, line: &str) -> Result<()> {
        self.check(line)?;
        self.record.append(line)
    }

    fn check(&mut self, line: &str) -> Result<()> {
        let (rounds, path) = (self.chain.rounds(), self.folder.join(names::RECORD));
        let distrust = |problem: &dyn std::fmt::Display| {
            error!("the coordinator's record cannot be trusted: the entry after round {rounds} {problem}")
                .help(format!("keep {} as evidence, and ask the federation's operator", path.display()))
        };
        let event = self.chain.extend(line).map_err(|flaw| distrust(&flaw))?;
        if matches!(event, Event::Start { authority, run, job, .. } if (authority, run, job) != self.subject)
        {
            return Err(distrust(&"is about another run or job than the one offered"));
        }
        if let Event::Start { model, .. } | Event::Round { model, .. } = &event {
            self.published.models.push(*model);
        }
        if let Event::Round { round, participants, unlisted, .. } = &event {
            let is_counted = unlisted.is_none().then(|| participants.contains(&self.site));
            self.rounds_counted =
                self.rounds_counted.zip(is_counted).map(|(rounds, it)| rounds + u32::from(it));
            self.memory.settle(*round, is_counted);
        }
        (self.published.has_ended, self.last) = (self.chain.has_ended(), Some(event));
        Ok(())
    }

    /// Logs a reply, before it is sent.
    pub fn log(
        &mut self,
        Instruction { task, prompt, .. }: &Instruction,
        model: Option<Digest>,
        reply: &Reply,
    ) -> Result<()> {
        let mut entry = json!({
            "time": clock::text(clock::now()),
            "purpose": task.purpose.to_string(),
            "round": task.round,
            "model": model,
            "bytes": reply.wire_len(),
        });
        prompt.iter().for_each(|prompt| entry["step"] = json!(prompt.step().to_string()));
        match &reply.answer {
            Answer::Declined(why) => entry["declined"] = json!(why.reason),
            Answer::Update(update) => {
                entry["examples"] = json!(update.examples);
                for lane in &update.lanes {
                    entry["lanes"][&lane.name] = match &lane.values {
                        Values::Names(names) => json!(names),
                        Values::Counts(counts) if counts.len() <= MAX_LOGGED_VALUES => json!(counts),
                        Values::Reals(figures) if figures.len() <= MAX_LOGGED_VALUES => json!(figures),
                        other => json!(other.shape().to_string()),
                    };
                }
            }
        }
        self.sent.append(entry)
    }
}
