//! The run folder, kept up to date while a coordinator works.

use fedra_report::RowsLeft;
use std::path::{Path, PathBuf};

use fedra_core::{Checkpoint, Error, ErrorKind, Result, Round, Start, error};
use fedra_job::Job;
use fedra_report::{Baselines, StoredOutcomes, Summary};
use fedra_store::{Log, files, model_file, names};

use super::Run;
use super::store::{
    Store, {self},
};

const MAX_WARNINGS: usize = 100;

/// A run in progress. Only one process at a time can have it open.
pub struct RunFolder {
    pub path: PathBuf,
    store: Store,
    log: Log,
    rounds: Vec<Round>,
    stored_rounds: usize,
    warnings: Vec<String>,
}

impl RunFolder {
    /// The latest unfinished run of this job under `runs/`.
    pub fn unfinished_path(
        job: &Job,
        identity: &str,
        is_finished: impl Fn(&Path, &Store) -> Result<bool>,
    ) -> Result<Option<PathBuf>> {
        for (_, path) in
            files::run_folders(&job.short_name()).into_iter().rev().filter(|(_, path)| has_store(path))
        {
            // A run that another process has open is not one to take over.
            let Some(store) = Store::open(&path.join(names::STATE))? else { continue };
            if store.get::<String>("job")?.as_deref() == Some(identity) && !is_finished(&path, &store)? {
                return Ok(Some(path));
            }
        }
        Ok(None)
    }

    /// Opens the run of the job with this `identity`, and says where its coordinator starts.
    pub fn open(path: PathBuf, job_text: &str, identity: &str, resume: bool) -> Result<(RunFolder, Start)> {
        let elsewhere = "choose another --out, or delete that folder";
        if !has_store(&path) && path.join(names::ROUNDS).exists() && path.join(names::STATE).is_dir() {
            let error = error!("{} is missing", path.join(names::STATE).join(store::DATABASE).display());
            return Err(error.help("restore the run's folder from a backup, or choose another --out"));
        }
        if !has_store(&path)
            && let Some(name) = [
                names::MODEL,
                names::JOB,
                names::ROUNDS,
                names::SUMMARY,
                names::REPORT,
                names::OUTCOMES,
                names::CLIENTS,
                names::STATE,
                names::LEDGER,
            ]
            .iter()
            .find(|name| is_in_use(&path.join(name)))
        {
            let error = error!("a run in {} would overwrite its {name}", path.display());
            return Err(error.help("choose another --out"));
        }
        let store = open_store(&path)?;
        check_not_behind(&path, &store)?;
        let stored_identity: Option<String> = store.get("job")?;
        let same_job = stored_identity.as_deref() == Some(identity);
        match store.progress()?.filter(|progress| progress.round > 0 || progress.ended.is_some()) {
            _ if resume && same_job => {}
            _ if resume && stored_identity.is_some() => {
                let difference = difference(&stored_identity.unwrap_or_default(), identity);
                let error = error!("{} is a run of another job: {difference}", path.display());
                return Err(
                    error.help("resume it with the job and data that began it, or choose another --out")
                );
            }
            None => store.clear()?,
            Some(_) if path.join(names::SUMMARY).exists() => {
                return Err(error!("{} holds a finished run", path.display()).help(elsewhere));
            }
            Some(_) => {
                let help = if same_job {
                    format!("pass --resume to finish it; or {elsewhere}")
                } else {
                    elsewhere.into()
                };
                return Err(error!("{} holds an unfinished run", path.display()).help(help));
            }
        }
        let restarts = store.get::<u32>("restarts")?.map_or(0, |restarts| restarts + 1);
        store.put("restarts", &restarts)?;
        store.put("job", &identity)?;
        files::write(&path.join(names::JOB), job_text)?;

        // The log may run ahead of the store, or end in half a line, so it is written anew.
        let rounds = store.rounds()?;
        let log = Log::rewrite(path.join(names::ROUNDS), rounds.iter().map(Round::log_line))?;
        let start = Start { checkpoint: store.checkpoint()?, restarts, ..Start::default() };
        let warnings = store.get("warnings")?.unwrap_or_default();
        Ok((RunFolder { path, store, log, stored_rounds: rounds.len(), rounds, warnings }, start))
    }

    pub fn rounds(&self) -> &[Round] {
        &self.rounds
    }

    /// Adds a round to the log. It is durable once the next commit is.
    pub fn log(&mut self, round: Round) -> Result<()> {
        self.log.append(round.log_line())?;
        self.rounds.push(round);
        Ok(())
    }

    /// Keeps a warning for the summary.
    pub fn note_warning(&mut self, warning: &str) {
        if self.warnings.len() < MAX_WARNINGS && !self.warnings.iter().any(|earlier| earlier == warning) {
            self.warnings.push(warning.to_owned());
        }
    }

    /// Makes `checkpoint` durable with the rounds logged so far, with one more `round` that is logged
    /// only then, and with what `also` writes.
    pub fn commit(
        &mut self,
        checkpoint: &Checkpoint,
        round: Option<Round>,
        also: impl FnOnce(&Store) -> Result<()>,
    ) -> Result<()> {
        self.store.commit(checkpoint, self.rounds[self.stored_rounds..].iter().chain(&round), |store| {
            store.put("warnings", &self.warnings)?;
            also(store)
        })?;
        round.into_iter().try_for_each(|round| self.log(round))?;
        self.stored_rounds = self.rounds.len();
        Ok(())
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn state_path(&self) -> PathBuf {
        self.path.join(names::STATE)
    }

    /// Writes the model, and then the summary, whose presence marks the run as finished.
    pub fn finish(&self, job: &Job, last: &Checkpoint, baselines: Option<Baselines>) -> Result<Run> {
        if let Some(baselines) = &baselines {
            self.store.put("baselines", baselines)?;
        }
        let run = self.write_results(job, last)?;
        files::write(&self.path.join(names::SUMMARY), run.summary.to_json() + "\n").map(|()| run)
    }

    /// Writes all but the summary.
    pub fn write_results(&self, job: &Job, last: &Checkpoint) -> Result<Run> {
        let mut summary = Summary::new(&last.progress, &self.rounds, self.warnings.clone());
        summary.privacy = job.guarantee(last.progress.spending.as_ref());
        summary.baselines = self.store.get("baselines")?;
        summary.flow = RowsLeft::of(job, &last.progress.flow);
        let lacks_personal = !job.training.personal.tensors.is_empty();
        model_file::write(&self.path.join(names::MODEL), last.kept_model(), lacks_personal)?;
        if let Some(outcomes) = last.progress.kept.as_ref().and_then(|kept| kept.scores.outcomes.clone()) {
            let text = serde_json::to_string(&StoredOutcomes::from(outcomes)).expect("plain data");
            files::write(&self.path.join(names::OUTCOMES), text + "\n")?;
        }

        Ok(Run {
            folder: self.path.clone(),
            summary,
            rounds: self.rounds.clone(),
            model: last.kept_model().clone(),
        })
    }
}

/// The record is written after each commit, so it outlives a store that has lost some. Going on would erase it.
fn check_not_behind(run: &Path, store: &Store) -> Result<()> {
    let (record, database) = (run.join(names::RECORD), run.join(names::STATE).join(store::DATABASE));
    let (written, stored) = (std::fs::read(&record).unwrap_or_default(), store.record()?.len());
    let entries = written.split(|&byte| byte == b'\n').filter(|line| line.starts_with(b"{\"entry\"")).count();
    if entries <= stored {
        return Ok(());
    }
    let problem = format!(
        "{0} has {stored} of the {entries} entries in {1}: it or {0}-wal was lost or damaged",
        database.display(),
        record.display()
    );
    Err(Error::of(ErrorKind::Storage, problem)
        .help("restore the run's folder from a backup, or start a new run with another --out"))
}

fn has_store(run: &Path) -> bool {
    run.join(names::STATE).join(store::DATABASE).exists()
}

/// Whether something of the user's is at `path`. A crash at the very start leaves a folder with a lock.
fn is_in_use(path: &Path) -> bool {
    files::children(path)
        .map_or(path.exists(), |children| children.iter().any(|child| !child.ends_with("lock")))
}

fn open_store(run: &Path) -> Result<Store> {
    Store::open(&run.join(names::STATE))?.ok_or_else(|| {
        error!("another Fedra process is running {}", run.display())
            .help("stop it first, or choose another --out")
    })
}

/// The first line in which two identities differ.
fn difference(before: &str, now: &str) -> String {
    let only_in = |one: &str, other: &str| {
        one.lines().find(|line| other.lines().all(|o| o != *line)).map(str::to_owned)
    };
    match (only_in(before, now), only_in(now, before)) {
        (Some(old), Some(_)) if old.contains("\"sha256:") => {
            format!("the file of `{}` has changed", old.split(" = ").next().unwrap_or_default())
        }
        (Some(old), Some(new)) => format!("it had `{old}`, and this has `{new}`"),
        (Some(old), None) => format!("it had `{old}`"),
        (None, Some(new)) => format!("it did not have `{new}`"),
        (None, None) => "its settings differ".into(),
    }
}
