//! What every attack works with: the job's clients, its first model, and a limit on time.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use fedra_coordinator::{Driver, Memories, Population, Sites, explain};
use fedra_core::{
    Account, Action, Checkpoint, ClientId, Error, Model, Program, Rejection, Result, Start, Stream, Task,
    Turn,
};
use fedra_job::Job;
use fedra_learn::dpsgd::DpSgd;
use fedra_learn::{Hooks, Lesson};
use fedra_models::{Built, Subset, train_round};

/// Why an attack has no result, if it ran out of time.
pub const NO_TIME: &str = "there was too little time; raise --seconds";
const WATCH_INTERVAL: Duration = Duration::from_millis(20);

/// All that an attack on the job's clipping and noise needs.
pub struct Terms<'a> {
    pub job: &'a Job,
    pub clients: usize,
    /// The clipping norm of the first round, if the job has privacy.
    pub first_clip: Option<f64>,
    pub limit: Duration,
    pub interrupt: &'a AtomicBool,
}

pub struct Lab<'a> {
    pub terms: Terms<'a>,
    pub sites: &'a Sites,
    pub built: &'a Built,
    pub class_weights: Option<&'a [f32]>,
    /// The model that training starts from.
    pub model: &'a Model,
}

impl<'a> std::ops::Deref for Lab<'a> {
    type Target = Terms<'a>;

    fn deref(&self) -> &Terms<'a> {
        &self.terms
    }
}

impl Terms<'_> {
    pub fn stream(&self, purpose: &str) -> Stream {
        self.job.plan.seed.stream("audit", purpose, 0)
    }

    /// The account of a private job. Where it protects each person, that is of a site with so many `people`, and
    /// comes with its batches in an epoch.
    pub fn account(&self, people: impl FnOnce() -> usize) -> Result<(Account, Option<u32>), String> {
        let Job { plan, training, .. } = self.job;
        let Some(dp_sgd) = DpSgd::new(plan, &training.local) else {
            return Ok((plan.client_account(self.clients)?.ok_or("the job has no [privacy]")?, None));
        };
        let batches = dp_sgd.batches(people());
        Ok((dp_sgd.account_of_batches(batches, plan.count_epsilon())?, Some(batches)))
    }

    /// Runs `work` with a flag that is set once its time is up. Only the user's interruption is an error.
    pub fn timed<T>(&self, work: impl FnOnce(&AtomicBool) -> Result<T>) -> Result<T> {
        let (stop, began) = (&AtomicBool::new(false), Instant::now());
        let outcome = std::thread::scope(|scope| {
            let (_working, done) = mpsc::channel::<()>();
            scope.spawn(move || {
                while done.recv_timeout(WATCH_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                    if began.elapsed() >= self.limit || self.interrupt.load(Ordering::Relaxed) {
                        stop.store(true, Ordering::Relaxed);
                    }
                }
            });
            work(stop)
        });
        if self.interrupt.load(Ordering::Relaxed) { Err(Error::interrupted("interrupted")) } else { outcome }
    }
}

impl Lab<'_> {
    /// Trains `job` for as long as time allows. Returns the last state, or why there is none.
    pub fn train(
        &self,
        job: &Job,
        population: &Population,
        mut on_round: impl FnMut(&[ClientId]),
    ) -> Result<Result<Checkpoint, String>> {
        let program = self.sites.program(Hooks::default())?;
        let played = self.timed(|stop| Ok(play(job, population, program, stop, &mut on_round)))?;
        let idle = if job.plan.rounds == 0 { "the job has no rounds" } else { NO_TIME };
        Ok(played
            .map_err(|error| format!("training failed: {error}"))
            .and_then(|last| last.ok_or(idle.into())))
    }

    /// The first round's delta from these rows, before any clipping, noise or compression.
    pub fn raw_update(
        &self,
        client: ClientId,
        rows: Subset,
        stop: &AtomicBool,
    ) -> Result<Vec<f32>, Rejection> {
        let name = self.sites.roster.name(client);
        let (task, state) = (Task { round: 1, ..Task::default() }, Default::default());
        let turn = Turn::new(&self.job.plan, &name, &task, self.model, &state, stop);
        turn.proceed()?;
        let (delta, _) =
            train_round(self.built, self.class_weights, rows, &Lesson::new(&self.job.training, turn))?;
        Ok(delta.narrow)
    }
}

/// Plays a federation on the simulator's own round path, until it ends or `stop` is set. Returns the last
/// state, if a round was done. `on_round` gets the participants.
pub fn play(
    job: &Job,
    population: &Population,
    program: Program,
    stop: &AtomicBool,
    mut on_round: impl FnMut(&[ClientId]),
) -> Result<Option<Checkpoint>> {
    let scratch = tempfile::tempdir().map_err(Error::cannot("write to", &std::env::temp_dir()))?;
    let memories = Memories::new(scratch.path().into(), Default::default());
    let mut driver = Driver::new(job, population, program, Start::default(), memories, stop);
    let mut last = None;
    loop {
        match driver.next_action() {
            Ok(Action::Commit(commit)) => {
                on_round(&commit.participants);
                last = Some(commit.checkpoint).filter(|it| it.progress.round > 0);
                // Nothing resumes, but this is what deletes old states.
                driver.memories().store(|_| Ok(()))?;
            }
            Ok(Action::Ask | Action::Charge { .. } | Action::Warn(_)) => {}
            Ok(Action::Finish(_)) => return Ok(last),
            Ok(Action::Fail(failure)) => return Err(explain(failure, job)),
            Err(error) if error.is_interruption() => return Ok(last),
            Err(error) => return Err(error),
        }
    }
}
