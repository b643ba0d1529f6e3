//! What a site keeps of one run: the record as it saw it, and a log of all that it sent.

use std::fs;
use std::path::PathBuf;

use fedra_core::wire::Framed;
use fedra_core::{
    Answer, Chain, Error, Event, Instruction, Published, Purpose, Reply, Result, TaskGuard, Values, error,
};
use fedra_privacy::{Digest, PublicKey};
use fedra_store::{Log, clock, files, names};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::memory::{CLAIMS, SiteMemory};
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
    /// The authority, the run and the job that the record's first entry must name, and the rounds before it.
    subject: (PublicKey, Digest, Digest, u32),
    record: Log,
    sent: Log,
    /// Whether the times of replies would be those of a secret sample's rounds.
    hides_times: bool,
}

/// The data that a site has in a run.
#[derive(Serialize, Deserialize)]
struct Edition {
    format: u32,
    digest: Digest,
    /// The changes so far.
    number: u32,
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
            published: Published { earlier_rounds: offered.job.plan.earlier_rounds, ..Published::default() },
            subject: (authority, offered.run, offered.hash, offered.job.plan.earlier_rounds),
            record,
            sent,
            hides_times: offered.job.plan.hides_participants(),
        };
        if lines.is_empty() {
            journal.inherit(&offered.job)?;
        }
        lines.lines().try_for_each(|line| journal.check(line))?;
        files::write(&journal.folder.join(names::JOB), &offered.text)?;
        Ok(journal)
    }

    /// Takes over the site's state from the run that `job` extends, if it was in that. Another job's state might hold what
    /// this one may not send.
    fn inherit(&self, job: &fedra_job::Job) -> Result<()> {
        let Some(earlier) = &job.settings.extends else { return Ok(()) };
        let folder = self.folder.with_file_name(format!("{:.32}", earlier.run));
        let Ok(text) = fs::read_to_string(folder.join(names::JOB)) else { return Ok(()) };
        let then = fedra_job::Job::from_peer(&text)?.settings;
        if job.settings.rewound_to(&then) != then {
            return Err(error!(
                "the coordinator's job is not an extension of the run that it names, whose job is in {}",
                folder.display()
            ));
        }
        self.memory.inherit(&folder, earlier.rounds)
    }

    /// Notes the `digest` of the site's data, and returns how often that has changed during the run.
    /// It fails on a change if the run `needs_the_same` data.
    pub fn note_data(&self, digest: Digest, needs_the_same: bool) -> Result<u32> {
        let path = self.folder.join("data.json");
        let number = match files::read_json::<Edition>(&path)? {
            Some(earlier) if earlier.digest == digest => return Ok(earlier.number),
            Some(_) if needs_the_same => {
                let error = Error::invalid_data("this site's data has changed in the middle of the study");
                return Err(
                    error.help("restore the data that it began with, or have the study served as a new run")
                );
            }
            Some(earlier) => {
                tracing::warn!(
                    "this site's data has changed since it last worked on this run; the run's record will say so"
                );
                earlier.number + 1
            }
            None => 0,
        };
        files::write_checked_json(&path, &Edition { format: 1, digest, number }).map(|()| number)
    }

    /// Tells `tasks` what the site has answered in this run, so that no restart resets a limit. Returns whether that
    /// was more than a survey.
    pub fn recall(&self, tasks: &mut TaskGuard) -> Result<bool> {
        #[derive(Deserialize)]
        struct Answered {
            purpose: String,
            round: u32,
            question: Digest,
            step: Option<String>,
        }
        let (path, claims) = (self.folder.join(names::SENT), self.folder.join(CLAIMS));
        let (log, mut has_begun) = (fs::read(&path).map_err(Error::cannot("read", &path))?, false);
        for Answered { purpose, round, question, step } in
            log.split(|&byte| byte == b'\n').flat_map(serde_json::from_slice)
        {
            if step.as_deref() == Some("unmask") && !claims.exists() {
                return Err(error!("{} is missing", claims.display())
                    .help("restore it, or have the job served as a new run"));
            }
            let named = [Purpose::Survey, Purpose::Train, Purpose::Evaluate, Purpose::Compute]
                .into_iter()
                .find(|it| it.to_string() == purpose);
            named.into_iter().for_each(|purpose| tasks.note_answer(purpose, round, question));
            has_begun |= named != Some(Purpose::Survey);
        }
        Ok(has_begun)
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
        if matches!(event, Event::Start { authority, run, job, after, .. } if (authority, run, job, after.unwrap_or(0)) != self.subject)
        {
            return Err(distrust(&"is about another run or job than the one offered"));
        }
        if let Event::Start { after: Some(rounds), best, .. } = event {
            self.memory.settle_inherited(rounds, best);
        }
        if let Event::Start { model, .. } | Event::Round { model, .. } = &event {
            self.published.models.push(*model);
        }
        if let Event::Round { round, participants, unlisted, is_best, .. } = &event {
            let is_counted = unlisted.is_none().then(|| participants.contains(&self.site));
            self.rounds_counted =
                self.rounds_counted.zip(is_counted).map(|(rounds, it)| rounds + u32::from(it));
            self.memory.settle(*round, is_counted);
            if *is_best {
                self.memory.keep_as_best(*round);
            }
        }
        (self.published.has_ended, self.last) = (self.chain.has_ended(), Some(event));
        Ok(())
    }

    /// Logs a reply, before it is sent.
    pub fn log(
        &mut self,
        instruction @ Instruction { task, prompt, .. }: &Instruction,
        model: Option<Digest>,
        reply: &Reply,
    ) -> Result<()> {
        let mut entry = json!({
            "time": (!self.hides_times).then(|| clock::text(clock::now())),
            "purpose": task.purpose.to_string(),
            "round": task.round,
            "model": model,
            "bytes": reply.wire_len(),
        });
        prompt.iter().for_each(|prompt| entry["step"] = json!(prompt.step().to_string()));
        match &reply.answer {
            Answer::Declined(why) => entry["declined"] = json!(why.reason),
            Answer::Update(update) => {
                entry["question"] = json!(TaskGuard::question(instruction, model));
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
