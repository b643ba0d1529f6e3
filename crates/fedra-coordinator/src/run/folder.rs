//! The run folder, kept up to date while a coordinator works.

use std::path::{Path, PathBuf};

use fedra_core::metrics::Metrics;
use fedra_core::{Checkpoint, Error, ErrorKind, Failure, Result, Round, Start, error};
use fedra_job::Job;
use fedra_privacy::Digest;
use fedra_report::{Baselines, Notes, RowsLeft, Setback, StoredOutcomes, Summary};
use fedra_stats::Findings;
use fedra_store::{Log, clock, files, model_file, names};

use super::Run;
use super::identity::{self, Likeness, difference};
use super::store::{self, Store};

const MAX_WARNINGS: usize = 100;
/// The folder of simulated clients' states, and the fact that says which are current.
pub const CLIENT_STATES: &str = "clients";
/// The fact with the scores that the baselines of personal models are compared with.
pub const OBSERVED: &str = "observed";
/// The fact that says when the run began. The first release did not note it.
pub const BEGAN: &str = "began";
/// The fact with the inputs that training never saw. A run that an earlier Fedra ended has none.
const UNTRAINED: &str = "untrained";

/// A run in progress. Only one process at a time can have it open.
pub struct RunFolder {
    pub path: PathBuf,
    store: Store,
    log: Log,
    /// The rounds that are logged, and not yet in the store.
    unstored: Vec<Round>,
    pub rounds_done: u32,
    /// Those of the latest round that has any.
    pub latest_metrics: Metrics,
    warnings: Vec<String>,
    notes: Notes,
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
            if identity::compare(&store, identity)? != Likeness::Other && !is_finished(&path, &store)? {
                return Ok(Some(path));
            }
        }
        Ok(None)
    }

    /// Opens the run of the job with this `identity`, and says where its coordinator starts.
    pub fn open(
        path: PathBuf,
        job_text: &str,
        identity: &str,
        resume: bool,
        job: &Job,
    ) -> Result<(RunFolder, Start)> {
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
                names::RESULTS,
                names::CLIENTS,
                names::STATE,
                names::LEDGER,
                names::CHECKPOINTS,
            ]
            .iter()
            .filter(|&&name| name != names::RESULTS || job.is_study())
            .filter(|&&name| name != names::CHECKPOINTS || job.settings.checkpoints.is_some())
            .filter(|&&name| name != names::REPORT || !path.join(names::AUDIT).exists())
            .find(|name| is_in_use(&path.join(name)))
        {
            let error = error!("a run in {} would overwrite its {name}", path.display());
            return Err(error.help("choose another --out"));
        }
        let store = open_store(&path)?;
        check_not_behind(&path, &store)?;
        let stored_identity: Option<String> = store.get("job")?;
        let likeness = identity::compare(&store, identity)?;
        let same_job = likeness != Likeness::Other;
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
        match store.progress()?.filter(|_| likeness == Likeness::ButForWeights) {
            Some(progress) => tracing::warn!(
                "{} goes on after round {}, so these other initial weights are not used; to start from them, choose a new folder",
                path.display(),
                progress.round
            ),
            None => store.put("job", &identity)?,
        }
        if store.get::<Digest>("run")?.is_none() {
            store.put("run", &Digest(fedra_privacy::random_bytes()))?;
        }
        files::write(&path.join(names::JOB), job_text)?;

        // The log may run ahead of the store, or end in half a line, so it is written anew.
        let rounds = store.rounds()?;
        let log = Log::rewrite(path.join(names::ROUNDS), rounds.iter().map(Round::log_line))?;
        let start = Start { checkpoint: store.checkpoint()?, restarts, ..Start::default() };
        let warnings = store.get("warnings")?.unwrap_or_default();
        let began = store.get(BEGAN)?.or(start.checkpoint.is_none().then(clock::now));
        began.iter().try_for_each(|began| store.put(BEGAN, began))?;
        if Notes::read(&path).failure.is_some() {
            _ = std::fs::remove_file(path.join(names::REPORT));
        }
        let mut folder = RunFolder {
            path,
            store,
            log,
            unstored: Vec::new(),
            rounds_done: rounds.len() as u32,
            latest_metrics: rounds.iter().rev().find_map(|round| round.metrics.clone()).unwrap_or_default(),
            warnings,
            notes: Notes::default(),
        };
        folder.note(|notes| (notes.began, notes.format) = (began, 1));
        start.checkpoint.iter().for_each(|checkpoint| folder.note_progress(checkpoint));
        Ok((folder, start))
    }

    /// What tells this run from all others.
    pub fn run_id(&self) -> Result<Digest> {
        self.store.get("run").map(Option::unwrap_or_default)
    }

    pub fn rounds(&self) -> Result<Vec<Round>> {
        Ok(self.store.rounds()?.into_iter().chain(self.unstored.iter().cloned()).collect())
    }

    /// Changes what the run's page can tell before there is a summary.
    pub fn note(&mut self, change: impl FnOnce(&mut Notes)) {
        let before = self.notes.clone();
        change(&mut self.notes);
        if self.notes != before {
            files::leave_json(&self.path.join(names::NOTES), &self.notes);
        }
    }

    pub fn note_progress(&mut self, Checkpoint { progress, .. }: &Checkpoint) {
        self.note(|notes| notes.follow(progress));
    }

    pub fn note_failure(&mut self, failure: &Failure) {
        self.note(|notes| notes.failure = Some(Setback::from(failure)));
    }

    /// Adds a round to the log. It is durable once the next commit is.
    pub fn log(&mut self, round: Round) -> Result<()> {
        self.append(&round)?;
        self.unstored.push(round);
        Ok(())
    }

    fn append(&mut self, round: &Round) -> Result<()> {
        self.rounds_done += 1;
        round.metrics.iter().for_each(|metrics| self.latest_metrics.clone_from(metrics));
        self.log.append(round.log_line())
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
        self.store.commit(checkpoint, self.unstored.iter().chain(&round), |store| {
            store.put("warnings", &self.warnings)?;
            also(store)
        })?;
        self.unstored.clear();
        self.note_progress(checkpoint);
        round.iter().try_for_each(|round| self.append(round))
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
        self.find_untrained(job, last)?;
        let run = self.write_results(job, last)?;
        files::write(&self.path.join(names::SUMMARY), run.summary.to_json() + "\n").map(|()| run)
    }

    /// Finds the inputs that training never saw, for the model's file to name.
    pub fn find_untrained(&self, job: &Job, last: &Checkpoint) -> Result<()> {
        self.store.put(UNTRAINED, &fedra_models::untrained_inputs(job, last.kept_model()))
    }

    /// Writes all but the summary.
    pub fn write_results(&self, job: &Job, last: &Checkpoint) -> Result<Run> {
        let rounds = self.rounds()?;
        let mut summary = Summary::new(&last.progress, &rounds, self.warnings.clone());
        summary.privacy = job.guarantee(last.progress.spending.as_ref());
        summary.absences = self.notes.absences.clone();
        summary
            .absences
            .retain(|site, _| summary.missed.contains_key(site) || summary.unscored.contains(site));
        summary.baselines = self.store.get("baselines")?;
        summary.flow = RowsLeft::of(job, &last.progress.flow);
        if let Some(findings) = Findings::parse(&last.model.blueprint().description)? {
            findings.write_tables(&self.path)?;
            summary.analyses = findings.overview();
        }
        let lacks_personal = !job.training.personal.tensors.is_empty();
        let marks = model_file::Marks { lacks_personal, untrained: self.store.get(UNTRAINED)?.flatten() };
        model_file::write(&self.path.join(names::MODEL), last.kept_model(), marks)?;
        if let Some(outcomes) = last.progress.kept.as_ref().and_then(|kept| kept.scores.outcomes.clone()) {
            let text = serde_json::to_string(&StoredOutcomes::from(outcomes)).expect("plain data");
            files::write(&self.path.join(names::OUTCOMES), text + "\n")?;
        }

        Ok(Run { folder: self.path.clone(), summary, rounds, model: last.kept_model().clone() })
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

pub(super) fn has_store(run: &Path) -> bool {
    run.join(names::STATE).join(store::DATABASE).exists()
}

/// Whether something of the user's is at `path`. A crash at the very start leaves a folder with a lock.
fn is_in_use(path: &Path) -> bool {
    files::children(path)
        .map_or(path.exists(), |children| children.iter().any(|child| !child.ends_with("lock")))
}

pub(super) fn open_store(run: &Path) -> Result<Store> {
    Store::open(&run.join(names::STATE))?.ok_or_else(|| {
        error!("another Fedra process is running {}", run.display())
            .help("stop it first, or choose another --out")
    })
}
