//! What every attack works with: the job's clients, its first model, and a limit on time.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{
    RecvTimeoutError, {self},
};
use std::time::{Duration, Instant};

use fedra_coordinator::{Driver, Memories, Population, Sites, explain};
use fedra_core::{
    Account, Action, ClientId, Commit, Error, Limits, Model, Program, Rejection, Result, Start, Stream, Task,
    Turn,
};
use fedra_job::Job;
use fedra_learn::Lesson;
use fedra_learn::dpsgd::DpSgd;
use fedra_models::{Built, Subset, train_round};

/// Why an attack has no result, if it ran out of time.
pub const NO_TIME: &str = "there was too little time; raise --seconds";
const WATCH_INTERVAL: Duration = Duration::from_millis(20);

pub struct Lab<'a> {
    pub job: &'a Job,
    pub sites: &'a Sites,
    pub built: &'a Built,
    pub class_weights: Option<&'a [f32]>,
    /// The model that training starts from.
    pub model: &'a Model,
    /// The clipping norm of the first round, if the job has privacy.
    pub first_clip: Option<f64>,
    pub limit: Duration,
    pub interrupt: &'a AtomicBool,
}

impl Lab<'_> {
    pub fn stream(&self, purpose: &str) -> Stream {
        self.job.plan.seed.stream("audit", purpose, 0)
    }

    /// The account of a private job. Where it protects each person, that is of a site with so many `people`, and
    /// comes with its batches in an epoch.
    pub fn account(&self, people: impl FnOnce() -> usize) -> Result<(Account, Option<u32>), String> {
        let Job { plan, training, .. } = self.job;
        let Some(dp_sgd) = DpSgd::new(plan, &training.local) else {
            return Ok((
                plan.client_account(self.sites.roster.members())?.ok_or("the job has no [privacy]")?,
                None,
            ));
        };
        let batches = dp_sgd.batches(people());
        Ok((dp_sgd.account_of_batches(batches)?, Some(batches)))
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

    /// The first round's delta from these rows, before any clipping, noise or compression.
    pub fn raw_update(
        &self,
        client: ClientId,
        rows: Subset,
        stop: &AtomicBool,
    ) -> Result<Vec<f32>, Rejection> {
        let name = self.sites.roster.name(client);
        let (task, state) = (Task { round: 1, ..Task::default() }, Default::default());
        let (Job { plan, training, .. }, limits) = (self.job, Limits::default());
        let turn = Turn {
            plan,
            name: &name,
            task: &task,
            model: self.model,
            state: &state,
            limits,
            cancelled: stop,
        };
        turn.proceed()?;
        let lesson = Lesson { turn, local: &training.local, variant: &*training.variant, is_tuning: false };
        let (delta, _) = train_round(self.built, self.class_weights, rows, &lesson)?;
        Ok(delta.narrow)
    }
}

/// Plays a federation on the simulator's own round path, until it ends or `stop` is set.
pub fn play(
    job: &Job,
    population: &Population,
    program: Program,
    stop: &AtomicBool,
    mut on_commit: impl FnMut(Commit),
) -> Result<()> {
    let scratch = tempfile::tempdir().map_err(Error::cannot("write to", &std::env::temp_dir()))?;
    let memories = Memories::new(scratch.path().into(), Default::default());
    let mut driver = Driver::new(job, population, program, Start::default(), memories, stop);
    loop {
        match driver.next_action() {
            Ok(Action::Commit(commit)) => {
                on_commit(*commit);
                // Nothing resumes, but this is what deletes old states.
                driver.memories().store(|_| Ok(()))?;
            }
            Ok(Action::Ask | Action::Charge { .. } | Action::Warn(_)) => {}
            Ok(Action::Finish(_)) => return Ok(()),
            Ok(Action::Fail(failure)) => return Err(explain(failure, job)),
            Err(error) if error.is_interruption() => return Ok(()),
            Err(error) => return Err(error),
        }
    }
}
