//! The folder that a site ends with: the final model, the record, and its own scores.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use fedra_core::metrics::Metrics;
use fedra_core::{Error, Event, Intervals, Limits, Model, Result, Task, Turn, error, printable};
use fedra_job::Job;
use fedra_net::Answered;
use fedra_privacy::Digest;
use fedra_store::{Verified, files, names};
use serde::Serialize;

use crate::budget::Budget;
use crate::journal::Journal;
use crate::link::Link;
use crate::session::Session;
use crate::stop::Stop;

const FORMAT: u32 = 1;
const JOURNAL_FILES: [&str; 3] = [names::RECORD, names::SENT, names::JOB];

/// What a site has when a run is over. It is also the site's `summary.json`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SiteRun {
    /// The folder with the final model.
    #[serde(skip)]
    pub folder: PathBuf,
    format: u32,
    /// This site's name.
    pub site: String,
    /// The rounds that the federation ran.
    pub rounds: u32,
    /// Those of them that used this site's update, unless the samples were secret or too large to list.
    pub own_rounds: Option<u32>,
    /// The ε that this site's own ledger charged for the run, if it was private.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub epsilon: Option<f64>,
    /// The held-out examples of all sites that evaluated.
    pub test_examples: u64,
    /// The final model's metrics on them, as the coordinator's record gives them.
    pub metrics: Metrics,
    /// This site's held-out examples.
    pub own_test_examples: u64,
    /// The final model's metrics on them.
    pub own_metrics: Metrics,
    /// The 95% intervals of the leading ones, for a built-in model.
    #[serde(skip_serializing_if = "Intervals::is_empty")]
    pub own_intervals: Intervals,
}

/// Fails if writing this run's results to `folder` would overwrite anything else.
pub fn check_vacant(folder: &Path, run: Digest) -> Result<()> {
    let is_taken = JOURNAL_FILES
        .iter()
        .chain(&[names::SUMMARY, names::MODEL, names::PERSONAL_MODEL])
        .any(|name| folder.join(name).exists());
    let is_ours = || {
        !folder.join(names::STATE).exists() && Verified::read(folder).is_ok_and(|record| record.run == run)
    };
    if is_taken && !is_ours() {
        return Err(error!("{} holds another run's files", folder.display()).help("choose another --out"));
    }
    Ok(())
}

/// Fetches the final model into `folder`, and scores it on the site's own rows.
pub fn collect(session: &mut Session, job: &Job, folder: PathBuf) -> Result<SiteRun, Stop> {
    let Some(Event::End { test_examples, metrics, .. }) = session.journal.last.clone() else {
        unreachable!("a session concludes only once the record has ended");
    };
    check_vacant(&folder, session.run)?;
    fs::create_dir_all(&folder).map_err(Error::cannot("create", &folder))?;
    for name in JOURNAL_FILES {
        files::replace(&folder.join(name), |draft| {
            fs::copy(session.journal.folder.join(name), draft).map(drop)
        })?;
    }
    let (path, interrupt) = (folder.join(names::MODEL), &session.gate.closed);
    let saved = download(session.link, session.run, session.journal, &path, interrupt);
    saved.map_err(|error| session.link.stop(error))??;

    let (site, rounds) = (session.link.enrolled().name, session.journal.chain.rounds());
    let (round, state) = session.journal.memory.kept_state(rounds)?;
    let state = &state.into();
    let task = Task { round, ..Task::default() };
    let (plan, model, limits) = (&*job.plan, &Model::default(), Limits { min_count: 0, ..session.limits });
    let turn = Turn { plan, name: &site, task: &task, model, state, limits, cancelled: interrupt };
    let own = session.learner.conclude(&folder, &turn);
    turn.proceed().map_err(|_| Error::interrupted("stopped"))?;
    let own = own?;
    let metrics = metrics.into_iter().map(|(name, value)| (printable(&name), value)).collect();
    let (own_test_examples, own_metrics) = (own.examples, own.metrics);
    let run = SiteRun {
        folder,
        format: FORMAT,
        site,
        rounds,
        own_rounds: session.journal.rounds_counted.filter(|_| !job.plan.hides_participants()),
        epsilon: session.journal.memory.budget.as_ref().map(Budget::spent),
        test_examples,
        metrics,
        own_test_examples,
        own_metrics,
        own_intervals: own.intervals,
    };
    files::write_json(&run.folder.join(names::SUMMARY), &run)?;
    Ok(run)
}

/// Saves the final model at `path`, if it is the one that the record ends with.
pub fn download(
    link: &Link,
    run: Digest,
    journal: &Journal,
    path: &Path,
    interrupt: &AtomicBool,
) -> Answered<Result<()>> {
    let Some(Event::End { model_file, model_bytes, .. }) = journal.last else {
        unreachable!("there is a final model only once the record has ended");
    };
    link.request(interrupt, |connection| {
        connection.model_file(run, journal.chain.entries(), interrupt)?.consume(|download| {
            files::replace(path, |draft| {
                io::copy(&mut download.take(model_bytes), &mut File::create(draft)?)?;
                match Digest::of_reader(File::open(draft)?)? == model_file {
                    true => Ok(()),
                    false => {
                        Err(io::Error::other("the coordinator sent another model than its record names"))
                    }
                }
            })
        })
    })
}
