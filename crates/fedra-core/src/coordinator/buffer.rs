//! FedBuff: Nguyen et al., "Federated Learning with Buffered Asynchronous Aggregation", 2022.
//!
//! Clients train on whichever model was the latest when they began. The model takes a step for every few updates
//! that arrive, in which an update counts for less the staler it is. Each step sends out as many as have come back.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use super::asking::Encoding;
use super::{Call, Coordinator, Failure, MAX_ATTEMPTS, Phase, Presence, Request, Roster, failure};
use crate::inbox::{Collected, Report};
use crate::message::{ClientId, Purpose};
use crate::sum::Sum;

/// How long to wait for more devices when none is free.
const PAUSE: Duration = Duration::from_secs(1);
/// Each model that is still trained on stays in memory. Work is given up after this many times the usual staleness.
const STALEST: usize = 16;

/// The calls that stand, and what has come of them since the last step.
#[derive(Default)]
pub(super) struct Flights {
    /// Oldest first, each with its deadline.
    calls: Vec<(Arc<Call>, Duration)>,
    /// Each update, with the round whose task it answers.
    arrived: Vec<(u32, Report)>,
    /// Those who were asked and gave nothing.
    failed: Collected,
    /// A client trains once on any one model.
    asked_for_this_step: HashSet<ClientId>,
}

impl Flights {
    pub fn calls(&self) -> impl DoubleEndedIterator<Item = &Arc<Call>> {
        self.calls.iter().map(|(call, _)| call)
    }

    pub fn holds(&self, client: ClientId) -> bool {
        self.calls().any(|call| call.inbox.awaits(client))
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.calls.first().map(|(_, deadline)| *deadline)
    }

    pub fn arrived(&self) -> usize {
        self.arrived.len()
    }

    /// Takes in what has arrived, and closes the calls that are done, too late, or for a round before `oldest`.
    pub fn collect(&mut self, oldest: u32, now: Duration) {
        self.calls.retain(|(call, deadline)| {
            let is_done = !call.inbox.cohort().iter().any(|&client| call.inbox.awaits(client));
            let is_over = is_done || now >= *deadline || call.task.round < oldest;
            let mut got = if is_over { call.inbox.close() } else { call.inbox.drain() };
            self.arrived.extend(got.reports.into_iter().map(|report| (call.task.round, report)));
            self.failed.rejections.append(&mut got.rejections);
            self.failed.silent.append(&mut got.silent);
            !is_over
        });
    }

    /// The clients whose updates may yet come.
    pub fn working(&self, roster: &Roster) -> usize {
        let is_working =
            |call: &Call, client| call.inbox.awaits(client) && roster.presence(client) == Presence::Present;
        self.calls()
            .map(|call| call.inbox.cohort().iter().filter(|&&client| is_working(call, client)).count())
            .sum()
    }
}

impl Coordinator {
    pub(super) fn buffer_size(&self) -> usize {
        self.plan.fleet.buffer.unwrap_or(1)
    }

    /// Whether the buffer is full, or cannot become so without more clients.
    pub(super) fn buffer_needs_attention(
        &mut self,
        round: u32,
        pause_until: Duration,
        now: Duration,
    ) -> bool {
        let usual_staleness = self.plan.selected(self.roster.members()).div_ceil(self.buffer_size());
        self.flights.collect(round.saturating_sub((STALEST * usual_staleness) as u32), now);
        let lacking = self.buffer_size().saturating_sub(self.flights.arrived());
        lacking == 0 || (now >= pause_until && self.flights.working(&self.roster) < lacking)
    }

    pub(super) fn tend_buffer(&mut self, request: Request, now: Duration) -> Result<Phase, Failure> {
        if self.flights.arrived() >= self.buffer_size() {
            return self.empty_buffer(&request, now);
        }
        self.ask(request, now)
    }

    /// Sends the latest model to as many free clients as bring the number at work back up.
    pub(super) fn fill_buffer(&mut self, request: Request, now: Duration) -> Result<Phase, Failure> {
        let (round, concurrency) = (request.task.round, self.plan.selected(self.roster.members()));
        let (flights, working) = (&self.flights, self.flights.working(&self.roster));
        let is_free = |client| {
            self.is_free(client, Purpose::Train, now) && !flights.asked_for_this_step.contains(&client)
        };
        let attempt = format!("{} {}", self.failed_attempts, flights.asked_for_this_step.len());
        let mut stream = self.plan.seed.stream("cohort", &attempt, round);
        let cohort = self.roster.sample_where(concurrency.saturating_sub(working), is_free, &mut stream);

        let is_stuck = cohort.is_empty() && working == 0 && flights.arrived() < self.buffer_size();
        if flights.failed.rejections.len() >= concurrency
            || (is_stuck && !flights.failed.rejections.is_empty())
        {
            self.give_up_rejected(round)?;
        } else if is_stuck {
            // Only those who have trained on this model are left, and a few devices must still make progress.
            self.flights.asked_for_this_step.clear();
        }
        if cohort.is_empty() {
            return Ok(Phase::Buffering { request, pause_until: now + PAUSE });
        }
        self.flights.asked_for_this_step.extend(&cohort);
        let call = self.call_on(request.clone(), cohort, concurrency)?;
        self.flights.calls.push((call, now + self.plan.patience.round_timeout));
        Ok(Phase::Buffering { request, pause_until: now })
    }

    /// So many rejections without a step count as one failed attempt.
    fn give_up_rejected(&mut self, round: u32) -> Result<(), Failure> {
        let failed = Collected {
            rejections: std::mem::take(&mut self.flights.failed.rejections),
            ..Collected::default()
        };
        let reason = failure::absences(&failed, &self.roster);
        self.flights.asked_for_this_step.clear();
        self.failed_attempts += 1;
        if self.failed_attempts < MAX_ATTEMPTS {
            self.warn(format!("round {round} still lacks updates: {reason}"));
            return Ok(());
        }
        Err(match failure::mostly_diverged(&failed) {
            true => Failure::Diverged { round, evidence: reason },
            false => {
                Failure::TooFewReports { purpose: Purpose::Train, round, attempts: MAX_ATTEMPTS, reason }
            }
        })
    }

    fn empty_buffer(&mut self, request: &Request, now: Duration) -> Result<Phase, Failure> {
        let (round, size, sum) = (request.task.round, self.buffer_size(), Sum::new(&request.form));
        let mut got = std::mem::take(&mut self.flights.failed);
        let mut total_staleness = 0;
        for (trained_in, mut report) in self.flights.arrived.drain(..size) {
            let (mut delta, rest) =
                report.delta.take().zip(report.alone.take()).expect("a buffer keeps updates whole");
            total_staleness += round - trained_in;
            delta.scale(f64::from(1 + round - trained_in).sqrt().recip());
            let update =
                request.form.check(rest.into_update().with_delta(delta)).expect("it was checked on arrival");
            sum.add(&update, self.plan.aggregation.weight(update.examples));
            got.reports.push(report);
        }
        got.reports.sort_by_key(|report| report.client);
        (got.totals, got.staleness) = (sum.finish().0, Some(f64::from(total_staleness) / size as f64));
        self.flights.asked_for_this_step.clear();
        self.failed_attempts = 0;
        self.take_step(round, got, &Encoding::Plain, now)
    }
}
