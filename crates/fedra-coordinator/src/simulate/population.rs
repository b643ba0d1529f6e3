//! The clients of a simulation. Each is made when its turn comes, so memory follows the threads.

use std::sync::atomic::AtomicBool;

use fedra_core::{Call, ClientId, Forms, Learner, Purpose, Result, Roster};

use super::executor::WorkerPool;

type MakeLearner<'a> = Box<dyn Fn(ClientId, Purpose) -> Box<dyn Learner + 'a> + Sync + 'a>;
type Prepare<'a> = Box<dyn Fn(&Call, &AtomicBool) + Sync + 'a>;

pub struct Population<'a> {
    pub roster: Roster,
    /// All that may leave a client. The guard holds each to them, as it does at a real site.
    pub forms: Forms,
    pub learner: MakeLearner<'a>,
    /// Called before the learners answer a call, with the flag that calls the work off.
    pub prepare: Prepare<'a>,
    /// A client's data against an average one's.
    pub relative_size: Box<dyn Fn(ClientId) -> f64 + Sync + 'a>,
    /// Fails if a round has found that some data cannot be used.
    pub check: Box<dyn Fn() -> Result<()> + Sync + 'a>,
    /// The workers that do the learners' work in other processes, if there are any.
    pub pool: Option<WorkerPool<'a>>,
}

impl<'a> Population<'a> {
    pub fn new(
        roster: Roster,
        forms: Forms,
        learner: impl Fn(ClientId, Purpose) -> Box<dyn Learner + 'a> + Sync + 'a,
    ) -> Self {
        let (learner, prepare) = (Box::new(learner), Box::new(|_: &Call, _: &AtomicBool| {}));
        Population {
            roster,
            forms,
            learner,
            prepare,
            relative_size: Box::new(|_| 1.0),
            check: Box::new(|| Ok(())),
            pool: None,
        }
    }
}
