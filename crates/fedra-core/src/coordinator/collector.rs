//! From a request to its sum: waiting for a cohort, putting the calls, and trying again.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use super::attempt::{Attempt, Outcome};
use super::buffer::Buffer;
use super::computation::RunState;
use super::exchange::{Call, Exchange};
use super::failure;
use super::failure::{Attempts, Failure};
use super::progress::Round;
use super::roster::Presence;
use super::secure::{Membership, SecureSum};
use super::selection::{Availability, Request};
use crate::inbox::{Collected, Report};
use crate::message::{Cause, ClientId, Purpose, Rejection, Task};
use crate::metrics;

/// How long a fleet waits before it looks again for free devices.
const FLEET_PAUSE: Duration = Duration::from_secs(5);

/// What came of a request, or `None` while that is still open.
type Pending = Result<Option<Outcome>, Failure>;

#[derive(Default)]
pub(super) struct Collector {
    waiting: Option<Waiting>,
    attempts: Attempts,
    buffer: Buffer,
    membership: Option<Membership>,
    availability: Option<Availability>,
    /// In a fixed cohort whose last sum went well, the next sum on the same keys.
    next_sum: Option<SecureSum>,
    /// The trainers' metrics that masked evaluations, and masked training updates, have had.
    metrics: [Vec<String>; 2],
    warned_of_absence: HashSet<ClientId>,
}

enum Waiting {
    /// For enough clients to draw a cohort from. With `is_paused` they are present but not free, so only time helps.
    Cohort {
        request: Request,
        deadline: Duration,
        is_paused: bool,
    },
    Answers {
        attempt: Attempt,
        exchange: Exchange,
    },
    /// For the time to try again.
    Pause {
        request: Request,
        until: Duration,
    },
    /// For the [`Buffer`] to fill.
    Buffer(Request),
}

impl Collector {
    pub fn new(membership: Option<Membership>, availability: Option<Availability>) -> Collector {
        Collector { membership, availability, ..Collector::default() }
    }

    /// Whether it is waiting to try again.
    pub fn is_backing_off(&self) -> bool {
        matches!(self.waiting, Some(Waiting::Pause { .. }))
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_none()
    }

    /// Whether it is idle, or has something to do.
    pub fn is_due(&mut self, run: &RunState, now: Duration) -> bool {
        match &mut self.waiting {
            Some(Waiting::Cohort { request, deadline, is_paused }) => {
                now >= *deadline || (!*is_paused && run.roster.present() >= request.quorum(run))
            }
            Some(Waiting::Answers { exchange, .. }) => exchange.is_over(&run.roster, now),
            Some(Waiting::Pause { until, .. }) => now >= *until,
            Some(Waiting::Buffer(request)) => self.buffer.is_due(request.task.round, run, now),
            None => true,
        }
    }

    pub fn deadline(&self, run: &RunState) -> Option<Duration> {
        match self.waiting.as_ref()? {
            Waiting::Cohort { deadline, .. } | Waiting::Pause { until: deadline, .. } => Some(*deadline),
            Waiting::Answers { exchange, .. } => Some(exchange.deadline),
            Waiting::Buffer(_) => self.buffer.deadline(run),
        }
    }

    pub fn call(&self) -> Option<&Arc<Call>> {
        if let Some(Waiting::Answers { exchange, .. }) = &self.waiting { Some(&exchange.call) } else { None }
    }

    pub fn calls(&self) -> impl Iterator<Item = &Arc<Call>> {
        self.call().into_iter().chain(self.buffer.calls().rev())
    }

    pub fn lacking(&self, run: &RunState) -> usize {
        self.call().map_or(self.buffer.lacking(run), |call| call.inbox.lacking())
    }

    pub fn notice_presence(&mut self) {
        if let Some(Waiting::Answers { exchange, .. }) = &mut self.waiting {
            exchange.settled_seats = 0;
        }
    }

    /// Does what [is due](Collector::is_due).
    pub fn advance(&mut self, run: &mut RunState, now: Duration) -> Pending {
        match self.waiting.take().expect("it is not idle") {
            Waiting::Cohort { request, .. } => self.open(request, run, now),
            Waiting::Pause { request, .. } => self.ask(request, run, now),
            Waiting::Answers { attempt, exchange } => self.close(attempt, &exchange, run, now),
            Waiting::Buffer(request) if self.buffer.lacking(run) > 0 => self.ask(request, run, now),
            Waiting::Buffer(request) => {
                self.attempts.failed = 0;
                Ok(Some(self.buffer.empty(&request, run)))
            }
        }
    }

    /// Puts a task to a cohort, as soon as there is one to draw.
    pub fn ask(&mut self, request: Request, run: &mut RunState, now: Duration) -> Pending {
        if request.task.purpose.trains() && run.is_budget_spent() {
            return Ok(Some(Outcome::OutOfBudget(self.attempts.reason.clone())));
        }
        if request.task.purpose == Purpose::Train && run.plan.takes_stale_updates() {
            let cohort = self.buffer.draw(&request, &self.attempts, run, self.is_free(&request, run, now));
            self.buffer.send(&request, cohort, &mut self.attempts, run, now)?;
            return self.wait(Waiting::Buffer(request));
        }
        let is_for_everyone = request.is_for_everyone(run);
        let reachable = match is_for_everyone {
            true => run.roster.members() - run.roster.with_presence(Presence::Absent).len(),
            false => run.roster.present(),
        };
        let waits_in_the_call = is_for_everyone && (run.plan.secure.is_none() || run.plan.has_fixed_cohort);
        if waits_in_the_call || reachable >= request.quorum(run) {
            return self.open(request, run, now);
        }
        self.wait(Waiting::Cohort {
            request,
            deadline: now + run.plan.patience.round_timeout,
            is_paused: false,
        })
    }

    /// Tells whether a client could take on `request` now.
    fn is_free(&self, request: &Request, run: &RunState, now: Duration) -> impl Fn(ClientId) -> bool {
        let spending = run.spending().filter(|_| request.task.purpose.trains());
        move |client| {
            run.roster.presence(client) == Presence::Present
                && self.availability.as_ref().is_none_or(|is_available| is_available(client, now))
                && !self.buffer.holds(client)
                && spending
                    .is_none_or(|it| it.allows(&run.roster.name(client), request.task.round, &run.plan))
        }
    }

    fn open(&mut self, mut request: Request, run: &mut RunState, now: Duration) -> Pending {
        let (cohort, quorum) =
            (request.draw(&self.attempts, run, self.is_free(&request, run, now)), request.quorum(run));
        // Devices are away for hours as a matter of course, so a fleet waits for as long as it takes.
        if run.plan.is_fleet() && cohort.len() < quorum {
            let is_paused = run.roster.present() >= quorum;
            return self.wait(Waiting::Cohort { request, deadline: now + FLEET_PAUSE, is_paused });
        }
        let Some(secure) = run.plan.secure.filter(|_| !request.question.shapes.has_only_names()) else {
            let attempt = Attempt::new(request, cohort.len(), &self.attempts, run)?;
            return self.put(attempt, cohort, quorum, run, now);
        };
        request.task.metrics = self.known_metrics(&request).cloned().unwrap_or_default();
        if let Some(secure) = self.next_sum.take() {
            let attempt = Attempt::new(request, quorum, &self.attempts, run)?;
            return self.put_step(attempt, Box::new(secure), run, now);
        }
        let membership = self.membership.as_ref().expect("the driver of a secure job gives a membership");
        let seats = membership.seat(cohort, request.task.round, run);
        let size = seats.members.len();
        let too_few = format!("{size} clients can take part, and the secure sum needs {quorum}");
        let graph = (!run.plan.has_fixed_cohort).then(|| secure.rule.graph(size as u32)).transpose();
        match if size < quorum { Err(too_few) } else { graph } {
            Ok(graph) => {
                let attempt = Attempt::new(request, size, &self.attempts, run)?;
                let quorum = quorum.max(run.plan.min_inputs(&attempt.task));
                let secure = membership.begin(&attempt, seats, graph, quorum, run.next_serial());
                self.put_step(attempt, Box::new(secure), run, now)
            }
            Err(why) => self.retry(
                request,
                why,
                &Collected { silent: seats.left_out, ..Collected::default() },
                run,
                now,
            ),
        }
    }

    fn put_step(
        &mut self,
        attempt: Attempt,
        secure: Box<SecureSum>,
        run: &mut RunState,
        now: Duration,
    ) -> Pending {
        let (cohort, quorum) = secure.cohort();
        self.put(Attempt { secure: Some(secure), ..attempt }, cohort, quorum, run, now)
    }

    fn put(
        &mut self,
        attempt: Attempt,
        cohort: Vec<ClientId>,
        quorum: usize,
        run: &mut RunState,
        now: Duration,
    ) -> Pending {
        let (call, deadline) = (attempt.call(cohort, quorum, run), now + run.plan.patience.round_timeout);
        self.wait(Waiting::Answers {
            attempt,
            exchange: Exchange { call, deadline, quorum, settled_seats: 0 },
        })
    }

    fn wait(&mut self, waiting: Waiting) -> Pending {
        self.waiting = Some(waiting);
        Ok(None)
    }

    fn close(
        &mut self,
        mut attempt: Attempt,
        exchange: &Exchange,
        run: &mut RunState,
        now: Duration,
    ) -> Pending {
        let mut sum = exchange.close(&mut run.roster);
        if let Some(mut secure) = attempt.secure.take() {
            // Nothing has been unmasked yet, so starting again leaves no trace of the blip in the model.
            let has_restarted = sum.rejections.iter().any(|(_, why)| why.cause == Cause::Restarted);
            if has_restarted && exchange.call.of_everyone && !self.attempts.is_at_last() {
                return self.retry(attempt.request, "a client restarted".into(), &sum, run, now);
            }
            let unmasked = match secure.advance(sum) {
                Ok(true) => return self.put_step(attempt, secure, run, now),
                Ok(false) if self.learn_metrics(&attempt.request, &secure) => {
                    self.next_sum = secure.successor();
                    return self.ask(attempt.request, run, now);
                }
                Ok(false) => secure.unmask(&attempt.pipeline),
                Err(shortfall) => Err(shortfall),
            };
            self.next_sum = secure.successor().filter(|_| unmasked.is_ok());
            sum = secure.outcome;
            match unmasked {
                Ok(()) => {}
                Err(_) if secure.is_spent && attempt.request.question.may_skip => {
                    self.attempts.failed = 0;
                    return Ok(Some(skip(&attempt.task, sum, run)));
                }
                Err(shortfall) => return self.retry(attempt.request, shortfall, &sum, run, now),
            }
        } else if sum.reports.len() < exchange.quorum {
            let shortfall = format!("{} of the {} reports needed came", sum.reports.len(), exchange.quorum);
            return self.retry(attempt.request, shortfall, &sum, run, now);
        }
        self.warn_of_absences(&attempt.request, &sum, run);
        self.attempts.failed = 0;
        Ok(Some(attempt.decode(sum, run)))
    }

    fn retry(
        &mut self,
        request: Request,
        shortfall: String,
        sum: &Collected,
        run: &mut RunState,
        now: Duration,
    ) -> Pending {
        let (Task { purpose, round, .. }, absences) = (&request.task, failure::absences(sum, &run.roster));
        if *purpose != Purpose::Survey && *round > 0 && failure::mostly_diverged(sum) {
            return Err(Failure::Diverged { round: *round, evidence: absences });
        }
        let reason = if absences.is_empty() { shortfall } else { format!("{shortfall} ({absences})") };
        let may_pass = failure::may_pass(sum, *round > 1 || !sum.reports.is_empty(), &run.plan);
        let pause = self.attempts.fail(&request.task, &reason, may_pass, &run.plan, now)?;
        run.warn(format!("{} starts again: {reason}", failure::stage(*purpose, *round)));
        self.wait(Waiting::Pause { request, until: now + pause })
    }

    /// Each client's absence is told once. A sampled cohort loses some as a matter of course.
    fn warn_of_absences(&mut self, request: &Request, sum: &Collected, run: &mut RunState) {
        if request.is_secret(&run.plan) && run.plan.hides_participants() {
            return;
        }
        let silent = sum.silent.iter().filter(|_| request.is_for_everyone(run));
        let absent = silent.chain(sum.rejections.iter().map(|(client, _)| client));
        if absent.filter(|&&client| self.warned_of_absence.insert(client)).count() > 0 {
            let stage = failure::stage(request.task.purpose, request.task.round);
            let has_diverged = sum.rejections.iter().any(|(_, why)| why.cause == Cause::Diverged);
            let hint = if has_diverged { "; a lower learning rate may help" } else { "" };
            run.warn(format!("{stage} goes on without {}{hint}", failure::absences(sum, &run.roster)));
        }
    }

    /// The metrics that clients have named so far for this kind of task, if it takes any.
    fn known_metrics(&mut self, Request { task, question, .. }: &Request) -> Option<&mut Vec<String>> {
        (question.shapes.takes_metrics() && task.purpose != Purpose::Calibrate)
            .then(|| &mut self.metrics[usize::from(task.purpose.trains())])
    }

    /// A masked metric adds up only if every client sends it, so later tasks list the ones seen here.
    /// Returns whether this sum lost one and is an evaluation, which is then worth asking again.
    fn learn_metrics(&mut self, request: &Request, secure: &SecureSum) -> bool {
        let Some(known) = self.known_metrics(request) else { return false };
        let mut has_lost_one = false;
        for (name, is_whole) in secure.lanes().filter(|(lane, _)| metrics::figures_in(lane).is_some()) {
            if known.len() < metrics::MAX_PER_UPDATE && !known.iter().any(|other| other == name) {
                known.push(name.to_owned());
                has_lost_one |= !is_whole;
            }
        }
        has_lost_one && request.task.purpose == Purpose::Evaluate
    }
}

/// Gives up a task that clients will not unmask for a second set of survivors.
fn skip(task: &Task, mut sum: Collected, run: &mut RunState) -> Outcome {
    let stage = failure::stage(task.purpose, task.round);
    run.warn(format!("{stage} is skipped: a second sum of it, over other clients, could expose one of them"));
    for Report { client, .. } in std::mem::take(&mut sum.reports) {
        if !sum.silent.contains(&client) && sum.rejections.iter().all(|(other, _)| *other != client) {
            sum.rejections.push((client, Rejection::new(Cause::Spent, "the round was skipped")));
        }
    }
    Outcome::new(task, Collected { is_skipped: true, ..sum }, Round::default(), run)
}
