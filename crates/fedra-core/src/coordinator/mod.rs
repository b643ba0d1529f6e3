//! The coordinator's state machine. Presence and the time go in; actions come out.
//!
//! A driver shows the standing [`Call`] to the clients, hands their replies to its inbox, and calls
//! [`Coordinator::poll`] until it returns nothing. An instruction stands until it is answered or
//! closed, so lost and repeated messages need no other handling.

mod asking;
mod buffer;
mod diverse;
mod exchange;
mod failure;
mod hooks;
mod private;
mod progress;
mod recipe;
mod roster;
mod round;
mod secure;
mod selection;
mod step;
mod stopping;

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use asking::Attempt;
use buffer::Flights;
pub use exchange::Call;
use exchange::Exchange;
pub use failure::Failure;
pub use hooks::Hooks;
pub use private::DROWNED_BELOW;
pub use progress::{Assessment, Checkpoint, Ending, IN_EVALUATION, Progress, Rejected, Round};
pub use recipe::{Outcomes, Preparation, Recipe, ScoreBin, Scores};
pub use roster::{Presence, Roster};
pub use secure::Membership;
pub use selection::Availability;
use selection::Request;

use crate::message::{ClientId, Task};
use crate::model::Model;
use crate::plan::Plan;

/// Failures in a row that end the run.
pub const MAX_ATTEMPTS: u32 = 3;

/// What the driver must do before it polls again.
#[derive(Debug)]
pub enum Action {
    /// New instructions stand: show them to the clients.
    Ask,
    /// Make this charge durable. The instructions that follow must not be shown before it is.
    Charge {
        /// Its number, from 1.
        release: u32,
        /// The round that it is for.
        round: u32,
    },
    /// Tell the user.
    Warn(String),
    /// Store this.
    Commit(Box<Commit>),
    /// The run is over, and this, its last commit, is the result.
    Finish(Box<Checkpoint>),
    /// The run cannot go on.
    Fail(Failure),
}

/// A state to store, with the round that led to it.
#[derive(Debug)]
pub struct Commit {
    /// All that a restart needs.
    pub checkpoint: Checkpoint,
    /// `None` for the first model, and for its evaluation in a job of no rounds.
    pub round: Option<Round>,
    /// The clients whose updates made this model.
    pub participants: Vec<ClientId>,
}

/// Where a coordinator begins.
#[derive(Default)]
pub struct Start {
    /// The last commit of an earlier life, if there is one.
    pub checkpoint: Option<Checkpoint>,
    /// How many times this run's coordinator has started before. It keeps tickets unique.
    pub restarts: u32,
    /// The releases in the run's ledger, which may be ahead of the checkpoint.
    pub charged: u32,
    /// The clients' keys, which a job with secure aggregation needs.
    pub membership: Option<Membership>,
    /// The user's own code.
    pub hooks: Hooks,
    /// Stands in for devices that check in, where they are simulated.
    pub availability: Option<Availability>,
}

/// The coordinator of one run.
pub struct Coordinator {
    plan: Arc<Plan>,
    roster: Roster,
    recipe: Box<dyn Recipe>,
    membership: Option<Membership>,
    hooks: Hooks,
    /// What the `configure` hook gave for the latest round.
    config: Option<(u32, String)>,
    is_told_to_stop: bool,
    availability: Option<Availability>,
    flights: Flights,
    /// The clients that the survey's totals stand for.
    surveyed: usize,
    phase: Phase,
    /// `None` until the survey is done. It runs ahead of the last commit during a round.
    state: Option<Checkpoint>,
    model_version: u64,
    /// The latest model as it is rounded for download, and that copy's own version.
    download: Option<(u64, Arc<Model>)>,
    /// The metrics that masked evaluations, and masked training updates, have had.
    metrics: [Vec<String>; 2],
    /// The round under way, and whose updates it averaged.
    round: Option<(Round, Vec<ClientId>)>,
    last_serial: u64,
    failed_attempts: u32,
    warned_of_weight: HashSet<ClientId>,
    warned_of_absence: HashSet<ClientId>,
    actions: VecDeque<Action>,
}

enum Phase {
    /// Waiting for enough clients to start with, and after a restart no longer than the deadline.
    Starting {
        deadline: Option<Duration>,
    },
    /// A task is ready, but too few clients are present to draw its cohort from.
    Gathering {
        request: Request,
        deadline: Duration,
        /// Whether enough are present but not free, so that only time can help.
        is_paused: bool,
    },
    /// Asynchronous training waits for its buffer to fill.
    Buffering {
        request: Request,
        pause_until: Duration,
    },
    Asking {
        attempt: Attempt,
        exchange: Exchange,
    },
    /// The last sum is dealt with, and the next round has not begun.
    BetweenRounds,
    Over,
}

impl Coordinator {
    /// A coordinator at time zero.
    pub fn new(plan: Arc<Plan>, roster: Roster, recipe: Box<dyn Recipe>, mut start: Start) -> Coordinator {
        for spending in start.checkpoint.iter_mut().flat_map(|checkpoint| &mut checkpoint.progress.spending) {
            spending.releases = spending.releases.max(start.charged);
        }
        let first_serial = u64::from(start.restarts) << 32 | 1;
        let phase = match &start.checkpoint {
            Some(checkpoint) if checkpoint.progress.ended.is_some() => Phase::BetweenRounds,
            Some(_) => Phase::Starting { deadline: Some(plan.patience.round_timeout) },
            None => Phase::Starting { deadline: None },
        };
        Coordinator {
            plan,
            roster,
            recipe,
            membership: start.membership,
            hooks: start.hooks,
            config: None,
            is_told_to_stop: false,
            availability: start.availability,
            flights: Flights::default(),
            surveyed: 0,
            download: None,
            metrics: Default::default(),
            phase,
            state: start.checkpoint,
            model_version: first_serial,
            round: None,
            last_serial: first_serial,
            failed_attempts: 0,
            warned_of_weight: HashSet::new(),
            warned_of_absence: HashSet::new(),
            actions: VecDeque::new(),
        }
    }

    /// The next thing to do, or `None` until a reply, a change of presence or the deadline.
    pub fn poll(&mut self, now: Duration) -> Option<Action> {
        while self.actions.is_empty() {
            match self.advance(now) {
                Ok(true) => {}
                Ok(false) => break,
                Err(failure) => self.actions.push_back(Action::Fail(failure)),
            }
        }
        self.actions.pop_front()
    }

    /// Ends the run with the round that was last committed.
    pub fn stop(&mut self) {
        self.is_told_to_stop = true;
    }

    /// When to poll again if nothing else happens.
    pub fn deadline(&self) -> Option<Duration> {
        match &self.phase {
            Phase::Starting { deadline } => *deadline,
            Phase::Gathering { deadline, .. } => Some(*deadline),
            Phase::Asking { exchange, .. } => Some(exchange.deadline),
            Phase::Buffering { pause_until, .. } => match self.flights.working(&self.roster) < self.lacking()
            {
                true => Some(*pause_until),
                false => self.flights.deadline(),
            },
            Phase::BetweenRounds | Phase::Over => None,
        }
    }

    /// The request for answers that stands now.
    pub fn call(&self) -> Option<&Arc<Call>> {
        match &self.phase {
            Phase::Asking { exchange, .. } => Some(&exchange.call),
            _ => None,
        }
    }

    /// Every call that stands, the newest first. Only asynchronous training has more than one.
    pub fn calls(&self) -> impl Iterator<Item = &Arc<Call>> {
        self.call().into_iter().chain(self.flights.calls().rev())
    }

    /// The updates after which the coordinator will act, even if others are yet to come.
    pub fn lacking(&self) -> usize {
        self.call()
            .map_or(self.buffer_size().saturating_sub(self.flights.arrived()), |call| call.inbox.lacking())
    }

    /// Whether the run is still waiting for the clients that it starts, or resumes, with.
    pub fn is_starting(&self) -> bool {
        matches!(self.phase, Phase::Starting { .. })
    }

    /// Whether the run has finished or failed.
    pub fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Over)
    }

    /// The clients.
    pub fn roster(&self) -> &Roster {
        &self.roster
    }

    /// Notes whether the client of this name can be reached, and lists it if it is new.
    pub fn meet(&mut self, name: &str, presence: Presence) -> ClientId {
        let client = self.roster.admit(name);
        self.set_presence(client, presence);
        client
    }

    /// Notes whether `client` can be reached.
    pub fn set_presence(&mut self, client: ClientId, presence: Presence) {
        if self.roster.presence(client) != presence {
            self.roster.set_presence(client, presence);
            if let Phase::Asking { exchange, .. } = &mut self.phase {
                exchange.settled_seats = 0;
            }
        }
    }

    /// The clients that must be present for the run to start. To resume, it waits for all that it had,
    /// or in a fleet for one round's worth.
    pub fn clients_to_start(&self) -> usize {
        let min_clients = self.plan.patience.min_clients.filter(|_| self.state.is_none());
        let members = self.roster.members();
        min_clients.unwrap_or(if self.plan.is_fleet() { self.plan.selected(members) } else { members }).max(1)
    }

    /// Begins with whoever is here. One that has never come counts for nothing until it does.
    fn start(&mut self, now: Duration) -> Result<Phase, Failure> {
        let latecomer = if self.state.is_none() { Presence::Gone } else { Presence::Absent };
        for client in self.roster.with_presence(Presence::Missing) {
            self.roster.set_presence(client, latecomer);
        }
        if self.state.is_none() { self.prepare(None, now) } else { self.next_round(now) }
    }

    /// Takes one transition if one is due. A failure leaves the run over.
    fn advance(&mut self, now: Duration) -> Result<bool, Failure> {
        let due = match &mut self.phase {
            Phase::Starting { deadline } => {
                deadline.is_some_and(|deadline| now >= deadline)
                    || self.roster.present() >= self.clients_to_start()
            }
            Phase::Gathering { request, deadline, is_paused } => {
                now >= *deadline
                    || (!*is_paused && self.roster.present() >= request.quorum(&self.plan, &self.roster))
            }
            &mut Phase::Buffering { request: Request { task: Task { round, .. }, .. }, pause_until } => {
                self.buffer_needs_attention(round, pause_until, now)
            }
            Phase::Asking { exchange, .. } => exchange.is_over(&self.roster, now),
            Phase::BetweenRounds => true,
            Phase::Over => false,
        };
        if due {
            self.phase = match std::mem::replace(&mut self.phase, Phase::Over) {
                Phase::Starting { .. } => self.start(now)?,
                Phase::BetweenRounds => self.next_round(now)?,
                Phase::Gathering { request, .. } => self.open(request, now)?,
                Phase::Buffering { request, .. } => self.tend_buffer(request, now)?,
                Phase::Asking { attempt, exchange } => self.close(attempt, &exchange, now)?,
                Phase::Over => Phase::Over,
            };
        }
        Ok(due)
    }

    fn next_serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    fn warn(&mut self, warning: String) {
        self.actions.push_back(Action::Warn(warning));
    }
}
