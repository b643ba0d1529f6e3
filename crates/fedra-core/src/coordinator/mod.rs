//! The coordinator's state machine. Presence and the time go in; actions come out.
//!
//! A driver shows the standing [`Call`] to the clients, hands their replies to its inbox, and calls
//! [`Coordinator::poll`] until it returns nothing. An instruction stands until it is answered or
//! closed, so lost and repeated messages need no other handling.

mod exchange;
mod failure;
mod progress;
mod recipe;
mod roster;
mod round;
mod stopping;

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

pub use exchange::Call;
use exchange::Exchange;
pub use failure::Failure;
pub use progress::{Assessment, Checkpoint, Ending, Progress, Rejected, Round};
pub use recipe::{Preparation, Recipe, Scores};
pub use roster::{Presence, Roster};

use crate::form::Form;
use crate::inbox::{Collected, Inbox};
use crate::message::{Cause, ClientId, Purpose, Task, Ticket};
use crate::model::Model;
use crate::plan::{Cohort, Plan};

/// Failures in a row that end the run.
pub const MAX_ATTEMPTS: u32 = 3;

/// What the driver must do before it polls again.
#[derive(Debug)]
pub enum Action {
    /// New instructions stand: show them to the clients.
    Ask,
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
}

/// The coordinator of one run.
pub struct Coordinator {
    plan: Arc<Plan>,
    roster: Roster,
    recipe: Box<dyn Recipe>,
    phase: Phase,
    /// `None` until the survey is done. It runs ahead of the last commit during a round.
    state: Option<Checkpoint>,
    model_version: u64,
    /// The round under way, and whose updates it averaged.
    round: Option<(Round, Vec<ClientId>)>,
    last_serial: u64,
    failed_attempts: u32,
    warned_of_weight: HashSet<ClientId>,
    warned_of_rejection: HashSet<ClientId>,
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
    },
    Asking {
        request: Request,
        exchange: Exchange,
    },
    /// The last sum is dealt with, and the next round has not begun.
    BetweenRounds,
    Over,
}

/// A task before it has a cohort.
struct Request {
    task: Task,
    form: Form,
    cohort: Cohort,
}

impl Coordinator {
    /// A coordinator at time zero.
    pub fn new(plan: Arc<Plan>, roster: Roster, recipe: Box<dyn Recipe>, start: Start) -> Coordinator {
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
            phase,
            state: start.checkpoint,
            model_version: first_serial,
            round: None,
            last_serial: first_serial,
            failed_attempts: 0,
            warned_of_weight: HashSet::new(),
            warned_of_rejection: HashSet::new(),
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

    /// When to poll again if nothing else happens.
    pub fn deadline(&self) -> Option<Duration> {
        match &self.phase {
            Phase::Starting { deadline } => *deadline,
            Phase::Gathering { deadline, .. } => Some(*deadline),
            Phase::Asking { exchange, .. } => Some(exchange.deadline),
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

    /// Whether the run is still waiting for the clients that it starts, or resumes, with.
    pub fn is_starting(&self) -> bool {
        matches!(self.phase, Phase::Starting { .. })
    }

    /// Whether the run has finished or failed.
    pub fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Over)
    }

    /// The current model and its version.
    pub fn model(&self) -> Option<(u64, &Arc<Model>)> {
        self.state.as_ref().map(|state| (self.model_version, &state.model))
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

    /// The clients that must be present for the run to start. To resume, it waits for all that it had.
    pub fn clients_to_start(&self) -> usize {
        let min_clients = self.plan.patience.min_clients.filter(|_| self.state.is_none());
        min_clients.unwrap_or(self.roster.members()).max(1)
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
            Phase::Gathering { request, deadline } => {
                now >= *deadline || self.roster.present() >= request.quorum(&self.plan, &self.roster)
            }
            Phase::Asking { exchange, .. } => exchange.is_over(&self.roster, now),
            Phase::BetweenRounds => true,
            Phase::Over => false,
        };
        if due {
            self.phase = match std::mem::replace(&mut self.phase, Phase::Over) {
                Phase::Starting { .. } => self.start(now)?,
                Phase::BetweenRounds => self.next_round(now)?,
                Phase::Gathering { request, .. } => self.open(request, now),
                Phase::Asking { request, exchange } => self.close(request, &exchange, now)?,
                Phase::Over => Phase::Over,
            };
        }
        Ok(due)
    }

    /// Puts a task to a cohort, as soon as there is one to draw.
    fn ask(&mut self, request: Request, now: Duration) -> Phase {
        if request.is_for_everyone(&self.roster)
            || self.roster.present() >= request.quorum(&self.plan, &self.roster)
        {
            return self.open(request, now);
        }
        Phase::Gathering { request, deadline: now + self.plan.patience.round_timeout }
    }

    fn open(&mut self, request: Request, now: Duration) -> Phase {
        let Task { purpose, round, .. } = request.task;
        let of_everyone = request.is_for_everyone(&self.roster);
        let cohort = if of_everyone {
            self.roster.everyone()
        } else if purpose == Purpose::Evaluate {
            self.roster.evaluators(&self.plan)
        } else {
            let mut stream = self.plan.seed.stream("cohort", &self.failed_attempts.to_string(), round);
            self.roster.sample(request.cohort.size(self.roster.members()), &mut stream)
        };
        let keep_each = purpose == Purpose::Evaluate && self.plan.evaluation.per_site;
        let ticket = Ticket(self.next_serial());
        let task = Arc::new(Task { cohort_size: cohort.len() as u32, ..request.task.clone() });
        let inbox = Inbox::new(ticket, cohort, request.form.clone(), self.plan.aggregation, keep_each);
        let exchange = Exchange {
            call: Arc::new(Call { task, inbox }),
            deadline: now + self.plan.patience.round_timeout,
            quorum: request.quorum(&self.plan, &self.roster),
            of_everyone,
            settled_seats: 0,
        };
        self.actions.push_back(Action::Ask);
        Phase::Asking { request, exchange }
    }

    fn close(&mut self, request: Request, exchange: &Exchange, now: Duration) -> Result<Phase, Failure> {
        let collected = exchange.close(&mut self.roster);
        let Task { purpose, round, .. } = request.task;
        if collected.reports.len() < exchange.quorum {
            return self.retry(request, exchange.quorum, &collected, now);
        }
        self.failed_attempts = 0;
        // A sampled cohort loses clients as a matter of course, and a lasting fault is told once.
        let silent =
            collected.silent.iter().copied().filter(|_| exchange.of_everyone && now >= exchange.deadline);
        let rejected = collected
            .rejections
            .iter()
            .map(|(client, _)| *client)
            .filter(|&c| self.warned_of_rejection.insert(c));
        if silent.chain(rejected).count() > 0 {
            let (stage, absences) =
                (failure::stage(purpose, round), failure::absences(&collected, &self.roster));
            let diverged = collected.rejections.iter().any(|(_, why)| why.cause == Cause::Diverged);
            self.warn(format!(
                "{stage} goes on without {absences}{}",
                if diverged { "; a lower learning rate may help" } else { "" }
            ));
        }
        match purpose {
            Purpose::Survey => self.prepare(Some((round, &collected.totals)), now),
            Purpose::Train => self.take_step(round, collected, now),
            Purpose::Evaluate => self.assess(Some(collected)),
        }
    }

    fn retry(
        &mut self,
        request: Request,
        quorum: usize,
        got: &Collected,
        now: Duration,
    ) -> Result<Phase, Failure> {
        let Task { purpose, round, .. } = request.task;
        let absences = failure::absences(got, &self.roster);
        if purpose != Purpose::Survey && round > 0 && failure::mostly_diverged(got) {
            return Err(Failure::Diverged { round, evidence: absences });
        }
        let absences =
            if absences.is_empty() { "too few clients are connected".to_owned() } else { absences };
        let reason = format!("{} of the {quorum} reports needed came ({absences})", got.reports.len());
        self.failed_attempts += 1;
        if self.failed_attempts >= MAX_ATTEMPTS {
            return Err(Failure::TooFewReports { purpose, round, attempts: self.failed_attempts, reason });
        }
        self.warn(format!("{} starts again: {reason}", failure::stage(purpose, round)));
        Ok(self.ask(request, now))
    }

    fn next_serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    fn warn(&mut self, warning: String) {
        self.actions.push_back(Action::Warn(warning));
    }
}

impl Request {
    fn is_for_everyone(&self, roster: &Roster) -> bool {
        self.cohort.size(roster.members()) == roster.members()
    }

    fn quorum(&self, plan: &Plan, roster: &Roster) -> usize {
        let selected = self.cohort.size(roster.members());
        match self.task.purpose {
            // `min_reports` is set with the training cohort in mind, and fewer may evaluate.
            Purpose::Evaluate => plan.patience.quorum(selected).min(selected).max(1),
            _ => plan.patience.quorum(selected),
        }
    }
}
