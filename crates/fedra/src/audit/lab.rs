//! What every attack works with: the job's clients, its first model, and a limit on time.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use fedra_core::client::Turn;
use fedra_core::coordinator::{Action, Commit, Recipe, Start};
use fedra_core::message::{ClientId, Rejection, Task};
use fedra_core::model::Model;
use fedra_core::seed::Stream;

use crate::builtin::{Built, Subset, train_round};
use crate::error::{Error, Result};
use crate::job::Job;
use crate::run;
use crate::simulate::{Driver, Memories, Population, Sites};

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
        let name = self.sites.roster().name(client);
        let (task, state) = (Task { round: 1, ..Task::default() }, Default::default());
        let turn = Turn::new(&self.job.plan, &name, &task, &state, stop);
        turn.proceed()?;
        let session = (&turn.plan.local, turn.round, turn.stream("shuffle"), None);
        let (delta, _) =
            train_round(self.built, self.class_weights, self.model, rows, session, || turn.proceed())?;
        Ok(delta.narrow)
    }
}

/// Plays a federation on the simulator's own round path, until it ends or `stop` is set.
pub fn play(
    (job, population): (&Job, &dyn Population),
    recipe: Box<dyn Recipe>,
    stop: &AtomicBool,
    mut on_commit: impl FnMut(Commit),
) -> Result<()> {
    let scratch = tempfile::tempdir().map_err(Error::cannot("write to", &std::env::temp_dir()))?;
    let memories = Memories::new(scratch.path().into(), Default::default());
    let mut driver = Driver::new((job, population), recipe, Start::default(), memories, stop);
    loop {
        match driver.next_action() {
            Ok(Action::Commit(commit)) => {
                on_commit(*commit);
                // Nothing resumes, but this is what deletes old states.
                driver.memories().store(|_| Ok(()))?;
            }
            Ok(Action::Ask | Action::Charge { .. } | Action::Warn(_)) => {}
            Ok(Action::Finish(_)) => return Ok(()),
            Ok(Action::Fail(failure)) => return Err(run::explain(failure, job)),
            Err(error) if error.is_interruption() => return Ok(()),
            Err(error) => return Err(error),
        }
    }
}
