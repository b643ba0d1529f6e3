//! The coordinator's half of a computation: ask, sum, step.

use std::collections::VecDeque;
use std::sync::Arc;

use super::failure::Failure;
use super::progress::{Checkpoint, Round};
use super::roster::Roster;
use crate::inbox::Collected;
use crate::message::{ClientId, Purpose};
use crate::model::Model;
use crate::plan::{Cohort, Plan};
use crate::sum::Shapes;

/// A question to the sites, and what to do with the sum of their answers. Its other half is a
/// [`Learner`](crate::Learner).
///
/// All that it must remember across a restart goes in [`RunState::checkpoint`], which is committed after each round.
pub trait Computation: Send {
    /// What the sites are asked now. With `None`, the step gets an empty sum.
    fn ask(&mut self, run: &RunState) -> Result<Option<Question>, Failure>;

    fn step(&mut self, run: &mut RunState, sum: Collected) -> Result<Step, Failure>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Continue,
    /// It has a further question in the same round.
    Again,
    /// The run has a further round, even past the plan's last.
    Prolong,
    Done,
}

#[derive(Clone)]
pub struct Question {
    pub purpose: Purpose,
    /// The lanes of an answer, before any compression or masking.
    pub shapes: Shapes,
    pub cohort: Cohort,
    /// What the learners are told beside the published model.
    pub brief: String,
    /// Whether they get the model itself, even where downloads are rounded.
    pub is_exact: bool,
    /// Whether each site's own lanes are kept beside the sum. A secure sum has none to keep.
    pub keeps_apart: bool,
    /// Whether the step can do without the sum, if sites will not unmask it a second time. Otherwise it is retried.
    pub may_skip: bool,
}

impl Question {
    /// A question to every site.
    pub fn new(purpose: Purpose, shapes: Shapes) -> Question {
        let (cohort, brief, is_exact, keeps_apart, may_skip) = Default::default();
        Question { purpose, shapes, cohort, brief, is_exact, keeps_apart, may_skip }
    }
}

/// A user's function. Its error ends the run.
pub type Hook<In, Out> = Box<dyn FnMut(In) -> Result<Out, String> + Send>;

#[derive(Default)]
pub struct Program {
    /// Each is asked until it is done, before the first commit. A run that resumes does without them.
    pub setup: Vec<Box<dyn Computation>>,
    /// Each takes one step in every round. The run ends when one is done, or with the plan's last round.
    pub round: Vec<Box<dyn Computation>>,
    /// From a round and its model, to TOML that its clients get on top of the job's `[config]`.
    pub configure: Option<Hook<(u32, Arc<Model>), String>>,
}

/// What the driver must do before it polls again.
#[derive(Debug)]
pub enum Action {
    /// New instructions stand: show them to the clients.
    Ask,
    /// Make this charge, numbered from 1, durable. The instructions that follow must not be shown before it is.
    Charge {
        release: u32,
        round: u32,
        /// Whether it is for the noisy metrics that follow that release.
        is_of_metrics: bool,
    },
    Warn(String),
    Commit(Box<Commit>),
    /// The run is over, and this, its last commit, is the result.
    Finish(Box<Checkpoint>),
    Fail(Failure),
}

/// A state to store, with the round that led to it.
#[derive(Debug)]
pub struct Commit {
    pub checkpoint: Checkpoint,
    /// The checkpoint's model as clients download it, which is what the record names.
    pub published: Arc<Model>,
    /// The version under which tasks name that model.
    pub version: u64,
    /// `None` for the first model, and for an end between rounds.
    pub round: Option<Round>,
    /// The clients whose updates made this model.
    pub participants: Vec<ClientId>,
}

pub struct RunState {
    pub plan: Arc<Plan>,
    pub roster: Roster,
    /// It runs ahead of the last commit during a round.
    pub checkpoint: Checkpoint,
    /// The log's line for the round under way, from the moment that its sum is in.
    pub round: Option<Round>,
    /// Whether that sum was [skipped](Question::may_skip).
    pub is_round_skipped: bool,
    pub(super) actions: VecDeque<Action>,
    /// Numbers tickets and models, so that none repeats across restarts.
    pub(super) serial: u64,
    /// The releases in the ledger when this coordinator started.
    pub(super) charged: u32,
    /// As in [`Start`](super::Start::invited).
    pub(super) invited: Option<usize>,
}

impl RunState {
    pub fn warn(&mut self, warning: impl Into<String>) {
        self.actions.push_back(Action::Warn(warning.into()));
    }

    /// Whether the rounds or the privacy budget allow no round after the one under way.
    pub fn is_last_round(&self) -> bool {
        self.checkpoint.progress.round >= self.plan.rounds || self.is_budget_spent()
    }

    /// Settles who is in a fixed cohort. A simulation's clients never change, so it needs no list.
    pub(super) fn fix_cohort(&mut self) {
        let (roster, cohort) = (&self.roster, &mut self.checkpoint.progress.cohort);
        if self.plan.has_fixed_cohort && !self.plan.is_simulated && cohort.is_empty() {
            cohort.extend(roster.everyone().into_iter().map(|client| roster.name(client).into_owned()));
        }
    }

    /// The names of the sites that every sum is over, in a plan with a fixed cohort.
    pub fn cohort(&self) -> Vec<String> {
        match &self.checkpoint.progress.cohort[..] {
            [] => self.roster.clients().map(|client| self.roster.name(client).into_owned()).collect(),
            names => names.to_vec(),
        }
    }

    pub(super) fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }
}
