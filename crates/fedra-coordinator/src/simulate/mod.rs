//! Running a whole federation on this machine.

mod driver;
mod executor;
mod files;
mod fleet;
mod memories;
mod population;
mod stage;
mod watch;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

pub use driver::Driver;
pub use executor::{Executor, Order, Outcome, Played, Seat, WorkerPool, read_state};
use fedra_core::{Action, Checkpoint, Commit, Error, Program, Result, Round, Start};
use fedra_job::Job;
use fedra_net::server::DashboardPort;
use fedra_report::Live;
use fedra_store::names;
pub use files::{divided_file, named_groups, repeated_files, site_files};
pub use memories::Memories;
pub use population::Population;
use watch::Watch;

use crate::run::{self, CLIENT_STATES, Earlier, OnRound, Response, Run, RunFolder};

/// The most work that a crash can cost, unless storing a checkpoint takes over a twentieth of it.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(2);
/// A run without this fact began by [counting exactly](fedra_core::Choices::counts_exactly).
const ISOLATES_ROWS: &str = "isolates_rows";

/// Runs a job's program on this machine, with every client simulated.
pub struct Simulator<'a> {
    pub job: Job,
    pub out: Option<PathBuf>,
    pub resume: bool,
    pub interrupt: Arc<AtomicBool>,
    pub dashboard: Option<DashboardPort>,
    /// It outlasts the rounds, so that an open page gets the result too.
    live: Option<Live>,
    pub on_round: OnRound<'a>,
    /// The finished run to go on from.
    pub(crate) earlier: Option<Earlier>,
    pub on_warning: Box<dyn FnMut(&str) + Send + 'a>,
}

impl<'a> Simulator<'a> {
    pub fn new(job: &Job) -> Simulator<'a> {
        let (job, (out, resume, interrupt, dashboard, live)) = (job.simulated(), Default::default());
        let (on_round, on_warning) =
            (Box::new(|_: &Round, _: &fedra_core::Model| Response::GoOn), Box::new(|_: &str| {}));
        Simulator { job, out, resume, interrupt, dashboard, live, on_round, on_warning, earlier: None }
    }

    /// Opens the run's folder, runs the rounds and writes the results.
    pub fn run(mut self, population: &Population, program: Program) -> Result<Run> {
        let (mut folder, start) = self.open_folder(&self.job.identity()?, population.roster.members())?;
        let last = self.drive(population, program, &mut folder, start)?;
        folder.finish(&self.job, &last, None)
    }

    /// Only a run with the same `identity` is resumed.
    pub(crate) fn open_folder(&mut self, identity: &str, clients: usize) -> Result<(RunFolder, Start)> {
        self.job.check_fits(clients)?;
        self.earlier.iter().try_for_each(|earlier| earlier.check(identity))?;
        let path = match self.out.take() {
            Some(path) => path,
            None if self.resume => RunFolder::unfinished_path(&self.job, identity, |path, _| {
                Ok(path.join(names::SUMMARY).exists())
            })?
            .ok_or_else(|| {
                Error::new("there is no unfinished run of this job under runs/")
                    .help("name its folder with --out")
            })?,
            None => fedra_store::files::fresh_run_folder(&self.job.short_name())?,
        };
        let (mut folder, start) =
            RunFolder::open(path, &self.job.as_run(), identity, self.resume, &self.job)?;
        if start.checkpoint.is_none() {
            folder.store().put(ISOLATES_ROWS, &true)?;
            self.earlier.iter().try_for_each(|earlier| earlier.bequeath(&mut folder))?;
        } else if self.job.plan.privacy.is_some() && folder.store().get::<bool>(ISOLATES_ROWS)?.is_none() {
            // A run must keep the split that it began with.
            self.job = self.job.counting_exactly();
        }
        Ok((folder, start))
    }

    /// Runs the rounds, and returns the last checkpoint. However it ends, the last round is stored.
    pub(crate) fn drive(
        &mut self,
        population: &Population,
        program: Program,
        folder: &mut RunFolder,
        start: Start,
    ) -> Result<Checkpoint> {
        if self.resume && start.checkpoint.is_none() {
            (self.on_warning)(&format!(
                "{} has nothing to resume, so the run starts from round 1",
                folder.path.display()
            ));
        }
        let (job, interrupt) = (self.job.clone(), self.interrupt.clone());
        let memories = Memories::new(
            folder.state_path().join(CLIENT_STATES),
            folder.store().get(CLIENT_STATES)?.unwrap_or_default(),
        );

        let goes_on = folder.retell(&job, start.checkpoint.as_ref(), &mut self.on_round)?;
        let program =
            self.earlier.take().into_iter().fold(program, |program, earlier| earlier.go_on(program, &job));
        let mut driver = Driver::new(&job, population, program, start, memories, &interrupt);
        if !goes_on {
            driver.stop();
        }
        driver.set_time(fleet::time_after(&folder.rounds()?));
        let (hash, roster) = (
            job.for_sites().ok().map(|text| fedra_privacy::Digest::of([text.as_bytes()])),
            &population.roster,
        );
        folder.note(|notes| notes.introduce(hash, roster));
        if let Some(listener) = self.dashboard.take() {
            let (roster, rounds_done) = (population.roster.clone(), folder.rounds_done);
            let watch =
                Arc::new(Watch::new(roster, job.plan.samples_secretly(), rounds_done, job.expected_rounds()));
            driver.watch = Some(watch.clone());
            self.live =
                Some(Live::start(listener, folder.path.clone(), move || watch.status(), String::new)?);
        }
        let (mut round_began, mut store_at) = (Instant::now(), Instant::now() + CHECKPOINT_INTERVAL);
        let (mut unstored, mut releases, mut has_failed) = (None, 0, false);
        let outcome = loop {
            match driver.next_action() {
                Ok(Action::Commit(commit)) => {
                    let Commit { checkpoint, round, .. } = *commit;
                    let now = Instant::now();
                    if let Some(mut round) = round {
                        round.seconds = (now - round_began).as_secs_f64();
                        folder.log(round.clone())?;
                        match folder.tell(&job, &round, &checkpoint.model, &mut self.on_round) {
                            Ok(true) => {}
                            Ok(false) => driver.stop(),
                            Err(error) => {
                                unstored = Some(checkpoint);
                                break Err(resumable(error, folder));
                            }
                        }
                    }
                    if folder.rounds_done == 0 {
                        folder.note_progress(&checkpoint);
                    }
                    unstored = Some(checkpoint);
                    if let Some(checkpoint) = unstored.take_if(|_| now >= store_at) {
                        store(&checkpoint, folder, &mut driver)?;
                        store_at = Instant::now() + CHECKPOINT_INTERVAL.max(20 * now.elapsed());
                    }
                    round_began = now;
                }
                Ok(Action::Warn(warning)) => self.warn(folder, &warning),
                Ok(Action::Finish(last)) => break Ok(*last),
                Ok(Action::Fail(failure)) => {
                    folder.note(|notes| notes.releases = notes.releases.max(releases));
                    folder.note_failure(&failure);
                    has_failed = true;
                    break Err(run::explain(failure, &job));
                }
                // A round that is lost repeats with the same noise, so the checkpoint's own count is enough.
                Ok(Action::Charge { release, .. }) => releases = release,
                Ok(Action::Ask) => {}
                Err(error) => break Err(resumable(error, folder)),
            }
        };
        unstored.iter().try_for_each(|checkpoint| store(checkpoint, folder, &mut driver))?;
        if has_failed {
            _ = run::write_report(&folder.path);
        }
        outcome
    }

    pub(crate) fn warn(&mut self, folder: &mut RunFolder, warning: &str) {
        folder.note_warning(warning);
        (self.on_warning)(warning);
    }
}

/// Runs the setup and so many `rounds`, and stores nothing. Returns the last commit, and the warnings.
pub(crate) fn rehearse(
    job: &Job,
    population: &Population,
    program: Program,
    rounds: u32,
) -> Result<(Checkpoint, Vec<String>)> {
    job.check_fits(population.roster.members())?;
    let (memories, never) = (Memories::new(PathBuf::new(), Default::default()), AtomicBool::new(false));
    let (mut driver, mut warnings) =
        (Driver::new(job, population, program, Start::default(), memories, &never), Vec::new());
    loop {
        match driver.next_action()? {
            Action::Warn(warning) => warnings.push(warning),
            Action::Fail(failure) => return Err(run::explain(failure, job)),
            Action::Commit(commit) if commit.checkpoint.progress.round >= rounds => {
                return Ok((commit.checkpoint, warnings));
            }
            Action::Finish(last) => return Ok((*last, warnings)),
            Action::Ask | Action::Charge { .. } | Action::Commit(_) => {}
        }
    }
}

fn store(checkpoint: &Checkpoint, folder: &mut RunFolder, driver: &mut Driver) -> Result<()> {
    driver
        .memories()
        .store(|adopted| folder.commit(checkpoint, None, |store| store.put(CLIENT_STATES, adopted)))
}

pub(crate) fn resumable(error: Error, folder: &RunFolder) -> Error {
    if !error.is_interruption() {
        return error;
    }
    Error::interrupted(format!("interrupted after round {}", folder.rounds_done))
        .help(format!("the same command with --resume finishes {}", folder.path.display()))
}
