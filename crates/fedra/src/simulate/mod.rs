//! Running a whole federation on this machine.

mod attack;
mod baselines;
mod driver;
mod executor;
mod fleet;
pub(crate) mod label_mix;
mod memories;
mod population;
mod stage;
mod watch;
mod worker;

use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use fedra_core::coordinator::{Action, Checkpoint, Commit, Hooks, Recipe, Roster, Round, Start};
use fedra_core::model::{Model, Weights};

pub(crate) use driver::Driver;
use executor::Crew;
pub use executor::Executor;
pub(crate) use memories::Memories;
pub(crate) use population::{Population, Sites};
use population::{Remote, TrainerFactory, Trainers};
use watch::Watch;
pub use worker::Worker;

use crate::error::{Error, Result};
use crate::external::{ExternalRecipe, Trainer};
use crate::job::Job;
use crate::names;
use crate::report::Live;
use crate::run::{self, Run, RunFolder};

/// The most work that a crash can cost, unless storing a checkpoint takes over a twentieth of it.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(2);
/// The folder of the clients' states, and the fact that says which are current.
const CLIENT_STATES: &str = "clients";
const MAX_THREADS: usize = 1024;

/// A job to run on this machine, with every client simulated.
#[must_use]
pub struct Simulation<'a> {
    job: Job,
    pub(crate) out: Option<PathBuf>,
    threads: usize,
    baselines: bool,
    resume: bool,
    pub(crate) initial: Option<Weights>,
    pub(crate) hooks: Hooks,
    pub(crate) executor: Option<(usize, Box<dyn Executor>)>,
    trainers: Option<(usize, TrainerFactory<'a>)>,
    interrupt: Arc<AtomicBool>,
    pub(crate) dashboard: Option<TcpListener>,
    /// It outlasts the rounds, so that an open page gets the result too.
    live: Option<Live>,
    /// Returns whether the run goes on.
    pub(crate) on_round: Box<dyn FnMut(&Round) -> bool + Send + 'a>,
    on_warning: Box<dyn FnMut(&str) + Send + 'a>,
}

impl<'a> Simulation<'a> {
    /// A simulation of `job`, on every core, into a new folder under `runs/`.
    pub fn new(job: Job) -> Simulation<'a> {
        Simulation {
            job: job.simulated(),
            out: None,
            threads: 0,
            baselines: false,
            resume: false,
            initial: None,
            trainers: None,
            interrupt: Arc::default(),
            hooks: Hooks::default(),
            executor: None,
            dashboard: None,
            live: None,
            on_round: Box::new(|_| true),
            on_warning: Box::new(|_| {}),
        }
    }

    /// The run's folder. A run that is already there is never overwritten.
    pub fn out(self, folder: impl Into<PathBuf>) -> Self {
        Simulation { out: Some(folder.into()), ..self }
    }

    /// The number of threads; 0 is one for each core. It never changes the result.
    pub fn threads(self, threads: usize) -> Self {
        Simulation { threads, ..self }
    }

    /// Also trains the pooled model and each site's own, for [`Summary::baselines`](crate::Summary).
    pub fn baselines(self, baselines: bool) -> Self {
        Simulation { baselines, ..self }
    }

    /// Finishes the interrupted run in the folder, or else this job's latest under `runs/`.
    pub fn resume(self, resume: bool) -> Self {
        Simulation { resume, ..self }
    }

    /// The weights that an external model starts from, in place of the job's `model.initial`.
    pub fn initial(self, weights: Weights) -> Self {
        Simulation { initial: Some(weights), ..self }
    }

    /// The clients of an external model. `make` gets a client's index each time that its turn comes.
    pub fn trainers<T: Trainer + 'a>(
        self,
        clients: usize,
        make: impl Fn(usize) -> T + Send + Sync + 'a,
    ) -> Self {
        Simulation { trainers: Some((clients, Box::new(move |client| Box::new(make(client))))), ..self }
    }

    /// Setting this flag ends the run with an [interruption](Error::is_interruption), ready to resume.
    pub fn interrupt(self, flag: Arc<AtomicBool>) -> Self {
        Simulation { interrupt: flag, ..self }
    }

    /// Called after each round.
    pub fn on_round(self, mut callback: impl FnMut(&Round) + Send + 'a) -> Self {
        let on_round = move |round: &Round| {
            callback(round);
            true
        };
        Simulation { on_round: Box::new(on_round), ..self }
    }

    /// Called with each warning as it arises. The summary keeps them too.
    pub fn on_warning(self, callback: impl FnMut(&str) + Send + 'a) -> Self {
        Simulation { on_warning: Box::new(callback), ..self }
    }

    /// Runs the job to its end.
    pub fn run(self) -> Result<Run> {
        if self.threads > MAX_THREADS {
            return Err(Error::new(format!(
                "{} threads are more than the limit of {MAX_THREADS}",
                self.threads
            )));
        }
        let pool = rayon::ThreadPoolBuilder::new().num_threads(self.threads).build();
        let pool = pool.map_err(|cause| Error::new(format!("cannot start threads: {cause}")))?;
        pool.install(|| if self.job.is_external() { self.run_external() } else { self.run_builtin() })
    }

    fn run_builtin(mut self) -> Result<Run> {
        if self.trainers.is_some() || self.executor.is_some() || self.initial.is_some() {
            let error =
                self.job.error("model.kind", "is a built-in model, so it takes no trainers or weights");
            return Err(error.help("set it to \"external\""));
        }
        let job = &self.job;
        let (sites, identity) = rayon::join(|| Sites::load(job), || job.identity());
        let (sites, identity) = (sites?, identity?);
        job.check_fits(sites.roster().members())?;
        let recipe = sites.recipe()?;
        let (mut folder, start) = self.open_folder(&identity)?;
        sites.warnings().iter().for_each(|warning| self.warn(&mut folder, warning));
        let mut last = self.drive(&sites, recipe, &mut folder, start)?;
        if self.job.plan.privacy.is_some() {
            last.progress.train_examples = sites.train_rows();
        }
        for warning in sites.datasets.iter().flat_map(|dataset| dataset.encoding_warnings()) {
            self.warn(&mut folder, warning);
        }
        label_mix::write(&sites, &last.model, &folder.path)?;
        let baselines = self.baselines.then(|| baselines::measure(&sites, &last, &self.interrupt));
        let baselines = baselines.transpose().map_err(|error| resumable(error, &folder))?;
        folder.finish(&self.job, &last, baselines)
    }

    fn run_external(mut self) -> Result<Run> {
        let (trainers, executor) = (self.trainers.take(), self.executor.take());
        let Some(clients @ 1..) = trainers.as_ref().map(|it| it.0).or(executor.as_ref().map(|it| it.0))
        else {
            let error =
                self.job.error("model.kind", "is external, so the job needs clients with their own trainer");
            return Err(error.help("run it from a program that gives it clients: `fedra.simulate` in Python, or `Simulation::trainers` in Rust"));
        };
        if self.baselines {
            return Err(Error::new(
                "baselines need a built-in model, since Fedra cannot pool a trainer's data",
            ));
        }
        let job = self.job.clone();
        let recipe = ExternalRecipe::new(&job, self.initial.take())?;
        let first = recipe.first_model().map(Model::digest).unwrap_or_default();
        let identity = format!("{}clients = {clients}\nweights = \"sha256:{first}\"\n", job.identity()?);
        job.check_fits(clients)?;
        let ((mut folder, start), roster) = (self.open_folder(&identity)?, Roster::numbered(clients));
        let last = if let Some((_, executor)) = executor {
            let workers = executor.start(&job.for_sites()?).map_err(Error::new)?.max(1);
            self.drive(
                &Remote { roster, crew: Crew { executor, workers } },
                Box::new(recipe),
                &mut folder,
                start,
            )?
        } else {
            let (_, make) = trainers.expect("there are trainers where there is no executor");
            let population = Trainers { job: &job, roster, make: &|client| make(client) };
            self.drive(&population, Box::new(recipe), &mut folder, start)?
        };
        folder.finish(&job, &last, None)
    }

    fn open_folder(&mut self, identity: &str) -> Result<(RunFolder, Start)> {
        let path = match self.out.take() {
            Some(path) => path,
            None if self.resume => RunFolder::unfinished_path(&self.job, identity, |path, _| {
                Ok(path.join(names::SUMMARY).exists())
            })?
            .ok_or_else(|| {
                Error::new("there is no unfinished run of this job under runs/")
                    .help("name its folder with --out")
            })?,
            None => RunFolder::fresh_path(&self.job)?,
        };
        RunFolder::open(path, &self.job.as_run(), identity, self.resume)
    }

    /// Runs the rounds, and returns the last checkpoint. However it ends, the last round is stored.
    fn drive(
        &mut self,
        population: &dyn Population,
        recipe: Box<dyn Recipe>,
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
        let start = Start { hooks: std::mem::take(&mut self.hooks), ..start };
        let mut driver = Driver::new((&job, population), recipe, start, memories, &interrupt);
        driver.set_time(fleet::time_after(folder.rounds()));
        if let Some(listener) = self.dashboard.take() {
            let (roster, rounds_done) = (population.roster().clone(), folder.rounds().len() as u32);
            let watch =
                Arc::new(Watch::new(roster, job.plan.samples_secretly(), rounds_done, job.plan.rounds));
            driver.watch = Some(watch.clone());
            self.live =
                Some(Live::start(listener, folder.path.clone(), move || watch.status(), String::new)?);
        }
        let (mut round_began, mut store_at) = (Instant::now(), Instant::now() + CHECKPOINT_INTERVAL);
        let mut unstored = None;
        let outcome = loop {
            match driver.next_action() {
                Ok(Action::Commit(commit)) => {
                    let Commit { checkpoint, round, .. } = *commit;
                    let now = Instant::now();
                    if let Some(mut round) = round {
                        round.seconds = (now - round_began).as_secs_f64();
                        folder.log(round)?;
                        if !(self.on_round)(folder.rounds().last().expect("it was just logged")) {
                            driver.stop();
                        }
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
                Ok(Action::Fail(failure)) => break Err(run::explain(failure, &job)),
                // A round that is lost repeats with the same noise, so the checkpoint's own count is enough.
                Ok(Action::Ask | Action::Charge { .. }) => {}
                Err(error) => break Err(resumable(error, folder)),
            }
        };
        unstored.iter().try_for_each(|checkpoint| store(checkpoint, folder, &mut driver))?;
        outcome.inspect(|_| _ = std::fs::remove_dir_all(folder.state_path().join(CLIENT_STATES)))
    }

    fn warn(&mut self, folder: &mut RunFolder, warning: &str) {
        folder.note_warning(warning);
        (self.on_warning)(warning);
    }
}

fn store(checkpoint: &Checkpoint, folder: &mut RunFolder, driver: &mut Driver) -> Result<()> {
    driver
        .memories()
        .store(|adopted| folder.commit(checkpoint, None, |store| store.put(CLIENT_STATES, adopted)))
}

fn resumable(error: Error, folder: &RunFolder) -> Error {
    if !error.is_interruption() {
        return error;
    }
    Error::interrupted(format!("interrupted after round {}", folder.rounds().len()))
        .help(format!("the same command with --resume finishes {}", folder.path.display()))
}

/// Runs only the survey, which finds whatever would stop a run before its first round.
#[cfg(feature = "cli")]
pub(crate) fn rehearse(sites: &Sites) -> Result<(Checkpoint, Vec<String>)> {
    let (job, never) = (&sites.workshop.job, AtomicBool::new(false));
    job.check_fits(sites.roster().members())?;
    // The survey stores nothing.
    let memories = Memories::new(PathBuf::new(), Default::default());
    let mut driver = Driver::new((job, sites), sites.recipe()?, Start::default(), memories, &never);
    let mut warnings = sites.warnings();
    loop {
        match driver.next_action()? {
            Action::Warn(warning) => warnings.push(warning),
            Action::Fail(failure) => return Err(run::explain(failure, job)),
            Action::Commit(commit) => {
                let (built, _) = sites.workshop.built(commit.checkpoint.model.blueprint())?;
                for dataset in &sites.datasets {
                    dataset.subset(built, &[])?;
                    warnings.extend_from_slice(dataset.encoding_warnings());
                }
                return Ok((commit.checkpoint, warnings));
            }
            Action::Ask | Action::Charge { .. } | Action::Finish(_) => {}
        }
    }
}
