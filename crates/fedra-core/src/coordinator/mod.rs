//! The coordinator's state machine. Presence and the time go in; actions come out.
//!
//! A driver shows the standing [`Call`] to the clients, hands their replies to its inbox, and calls
//! [`Coordinator::poll`] until it returns nothing. An instruction stands until it is answered or
//! closed, so lost and repeated messages need no other handling.
//!
//! The agenda says what to ask next and steps the computations. The collector turns each question into a sum.

mod agenda;
mod attempt;
mod budget;
mod buffer;
mod collector;
mod computation;
mod diverse;
mod exchange;
mod failure;
mod progress;
mod protocol;
mod roster;
mod scores;
mod secure;
mod selection;

use std::sync::Arc;
use std::time::Duration;

use agenda::{Agenda, Next};
pub use budget::DROWNED_BELOW;
use collector::Collector;
pub use computation::{Action, Commit, Computation, Hook, Program, Question, RunState, Step};
pub use exchange::Call;
pub use failure::Failure;
pub use progress::{Assessment, Checkpoint, Coverage, Ending, Moments, Progress, Rejected, Round};
pub use roster::{Presence, Roster};
pub use scores::{
    Calibration, CrossValidation, Fold, Intervals, Outcomes, PredictionGroup, ScoreBin, Scores,
};
pub use secure::Membership;
pub use selection::Availability;

use crate::message::ClientId;
use crate::plan::Plan;

#[derive(Default)]
pub struct Start {
    /// The last commit of an earlier life, if there is one.
    pub checkpoint: Option<Checkpoint>,
    /// How many times this run's coordinator has started before. It keeps tickets unique.
    pub restarts: u32,
    /// The releases in the run's ledger, which may be ahead of the checkpoint.
    pub charged: u32,
    /// The number of invited clients that sites were told, where they [paid by it](Plan::has_rate_by_population).
    pub invited: Option<usize>,
    /// The clients' keys, which a job with secure aggregation needs.
    pub membership: Option<Membership>,
    /// Stands in for devices that check in, where they are simulated.
    pub availability: Option<Availability>,
}

pub struct Coordinator {
    run: RunState,
    agenda: Agenda,
    collector: Collector,
    phase: Phase,
}

#[derive(PartialEq)]
enum Phase {
    Starting,
    /// Waiting for the clients that the run had, but only for one `round_timeout`.
    Resuming,
    Running,
    Over,
}

impl Coordinator {
    pub fn new(plan: Arc<Plan>, roster: Roster, program: Program, start: Start) -> Coordinator {
        let phase = match &start.checkpoint {
            Some(checkpoint) if checkpoint.progress.ended.is_some() => Phase::Running,
            Some(_) => Phase::Resuming,
            None => Phase::Starting,
        };
        let (checkpoint, charged) = (start.checkpoint.unwrap_or_default(), start.charged);
        let (serial, actions) = (u64::from(start.restarts) << 32, Default::default());
        let mut run = RunState {
            plan,
            roster,
            checkpoint,
            round: None,
            is_round_skipped: false,
            actions,
            serial,
            charged,
            invited: start.invited,
        };
        run.catch_up_with_ledger();
        Coordinator {
            run,
            agenda: Agenda::new(program, phase != Phase::Starting),
            collector: Collector::new(start.membership, start.availability),
            phase,
        }
    }

    /// The next thing to do, or `None` until a reply, a change of presence or the deadline.
    pub fn poll(&mut self, now: Duration) -> Option<Action> {
        while self.run.actions.is_empty() && self.is_due(now) {
            if let Err(failure) = self.advance(now) {
                self.end(Action::Fail(failure));
            }
        }
        self.run.actions.pop_front()
    }

    fn is_due(&mut self, now: Duration) -> bool {
        match self.phase {
            Phase::Starting | Phase::Resuming => {
                self.deadline().is_some_and(|deadline| now >= deadline)
                    || self.run.roster.present() >= self.clients_to_start()
            }
            Phase::Running => self.collector.is_due(&self.run, now),
            Phase::Over => false,
        }
    }

    fn advance(&mut self, now: Duration) -> Result<(), Failure> {
        if self.is_starting() {
            // The run begins with whoever is here. One that has never come counts for nothing until it does.
            let latecomer = if self.phase == Phase::Starting { Presence::Gone } else { Presence::Absent };
            self.run
                .roster
                .with_presence(Presence::Missing)
                .into_iter()
                .for_each(|it| self.set_presence(it, latecomer));
            self.phase = Phase::Running;
            self.run.fix_cohort();
        }
        let run = &mut self.run;
        let outcome = match self.collector.is_idle() {
            false => self.collector.advance(run, now)?,
            true => match self.agenda.next(run)? {
                Next::Ask(request) => self.collector.ask(*request, run, now)?,
                Next::Committed => None,
                Next::Finish => {
                    let last = Box::new(run.checkpoint.clone());
                    self.end(Action::Finish(last));
                    return Ok(());
                }
            },
        };
        outcome.map_or(Ok(()), |outcome| self.agenda.take(outcome, run))
    }

    fn end(&mut self, last: Action) {
        (self.phase, self.collector) = (Phase::Over, Collector::new(None, None));
        self.run.actions.push_back(last);
    }

    /// Ends the run with the round that was last committed.
    pub fn stop(&mut self) {
        self.agenda.is_told_to_stop = true;
    }

    /// When to poll again if nothing else happens.
    pub fn deadline(&self) -> Option<Duration> {
        (self.phase == Phase::Resuming)
            .then_some(self.run.plan.patience.round_timeout)
            .or(self.collector.deadline(&self.run))
    }

    /// The request for answers that the run waits for now.
    pub fn call(&self) -> Option<&Arc<Call>> {
        self.collector.call()
    }

    /// Every call that stands, the newest first. There are several only where updates may be stale.
    pub fn calls(&self) -> impl Iterator<Item = &Arc<Call>> {
        self.collector.calls()
    }

    /// The updates after which the coordinator will act, even if others are yet to come.
    pub fn lacking(&self) -> usize {
        self.collector.lacking(&self.run)
    }

    /// Whether the run is still waiting for the clients that it starts, or resumes, with.
    pub fn is_starting(&self) -> bool {
        matches!(self.phase, Phase::Starting | Phase::Resuming)
    }

    /// Whether an attempt has failed, and the next one is yet to begin.
    pub fn is_backing_off(&self) -> bool {
        self.collector.is_backing_off()
    }

    pub fn is_over(&self) -> bool {
        self.phase == Phase::Over
    }

    pub fn roster(&self) -> &Roster {
        &self.run.roster
    }

    /// Notes whether the client of this name can be reached, and lists it if it is new.
    pub fn meet(&mut self, name: &str, presence: Presence) -> ClientId {
        let client = self.run.roster.admit(name);
        self.set_presence(client, presence);
        client
    }

    pub fn set_presence(&mut self, client: ClientId, presence: Presence) {
        if self.run.roster.presence(client) != presence {
            self.run.roster.set_presence(client, presence);
            self.collector.notice_presence();
        }
    }

    /// The clients that must be present for the run to start. To resume, it waits for all that it had,
    /// or in a fleet for one round's worth.
    pub fn clients_to_start(&self) -> usize {
        let (plan, members) = (&self.run.plan, self.run.roster.members());
        let min_clients =
            plan.patience.min_clients.or(plan.rotation(members)).filter(|_| self.phase == Phase::Starting);
        min_clients.unwrap_or(if plan.is_fleet() { plan.selected(members) } else { members }).max(1)
    }
}
