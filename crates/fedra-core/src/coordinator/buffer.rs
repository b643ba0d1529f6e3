//! FedBuff: Nguyen et al., "Federated Learning with Buffered Asynchronous Aggregation", 2022.
//!
//! Clients train on whichever model was the latest when they began. The model takes a step for every few updates
//! that arrive, in which an update counts for less the staler it is. Each step sends out as many as have come back.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use super::attempt::{Attempt, Outcome};
use super::computation::RunState;
use super::exchange::Call;
use super::failure;
use super::failure::{Attempts, Failure};
use super::progress::Round;
use super::roster::{Presence, Roster};
use super::selection::Request;
use crate::inbox::{Collected, Report};
use crate::message::{ClientId, Task};
use crate::pipeline::Kept;
use crate::sum::Sum;

/// How long to wait for more devices when none is free.
const PAUSE: Duration = Duration::from_secs(1);
/// Each model that is still trained on stays in memory. Work is given up after this many times the usual staleness.
const STALEST: usize = 16;

/// The calls that stand, and what has come of them since the last step.
#[derive(Default)]
pub(super) struct Buffer {
    /// Oldest first, each with its deadline.
    calls: Vec<(Arc<Call>, Duration)>,
    /// Each update, with the round whose task it answers.
    arrived: Vec<(u32, Report)>,
    /// Those who were asked and gave nothing.
    failed: Collected,
    /// A client trains once on any one model.
    asked_for_this_step: HashSet<ClientId>,
    /// No more clients are looked for before this time.
    pause_until: Duration,
}

impl Buffer {
    pub fn calls(&self) -> impl DoubleEndedIterator<Item = &Arc<Call>> {
        self.calls.iter().map(|(call, _)| call)
    }

    pub fn holds(&self, client: ClientId) -> bool {
        self.calls().any(|call| call.inbox.awaits(client))
    }

    pub fn deadline(&self, run: &RunState) -> Option<Duration> {
        let first_call = self.calls.first().map(|(_, deadline)| *deadline);
        if self.working(&run.roster) < self.lacking(run) { Some(self.pause_until) } else { first_call }
    }

    pub fn lacking(&self, run: &RunState) -> usize {
        size(run).saturating_sub(self.arrived.len())
    }

    /// Takes in what has arrived, and closes the calls that are done, too late, or for a round before `oldest`.
    fn collect(&mut self, oldest: u32, now: Duration) {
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
    fn working(&self, roster: &Roster) -> usize {
        let is_working =
            |call: &Call, client| call.inbox.awaits(client) && roster.presence(client) == Presence::Present;
        self.calls()
            .map(|call| call.inbox.cohort().iter().filter(|&&client| is_working(call, client)).count())
            .sum()
    }

    /// Whether the buffer is full, or cannot become so without more clients.
    pub fn is_due(&mut self, round: u32, run: &RunState, now: Duration) -> bool {
        let usual_staleness = run.plan.selected(run.roster.members()).div_ceil(size(run));
        self.collect(round.saturating_sub((STALEST * usual_staleness) as u32), now);
        let lacking = self.lacking(run);
        lacking == 0 || (now >= self.pause_until && self.working(&run.roster) < lacking)
    }

    /// As many free clients as bring the number at work back up.
    pub fn draw(
        &self,
        request: &Request,
        attempts: &Attempts,
        run: &RunState,
        is_free: impl Fn(ClientId) -> bool,
    ) -> Vec<ClientId> {
        let wanted = run.plan.selected(run.roster.members()).saturating_sub(self.working(&run.roster));
        let attempt = format!("{} {}", attempts.failed, self.asked_for_this_step.len());
        let stream = &mut run.plan.seed.stream("cohort", &attempt, request.task.round);
        run.roster.sample_where(wanted, |it| is_free(it) && !self.asked_for_this_step.contains(&it), stream)
    }

    pub fn send(
        &mut self,
        request: &Request,
        cohort: Vec<ClientId>,
        attempts: &mut Attempts,
        run: &mut RunState,
        now: Duration,
    ) -> Result<(), Failure> {
        let (concurrency, rejected) = (run.plan.selected(run.roster.members()), self.failed.rejections.len());
        let is_stuck = cohort.is_empty() && self.working(&run.roster) == 0 && self.lacking(run) > 0;
        if rejected >= concurrency || is_stuck {
            // Only those who have trained on this model may be left, and a few devices must still make progress.
            self.asked_for_this_step.clear();
            let pause = self.give_up_rejected(&request.task, attempts, run, now)?;
            if !pause.is_zero() {
                self.pause_until = now + pause;
                return Ok(());
            }
        }
        self.pause_until = if cohort.is_empty() { now + PAUSE } else { now };
        if !cohort.is_empty() {
            self.asked_for_this_step.extend(&cohort);
            let call = Attempt::new(request.clone(), concurrency, attempts, run)?.call(cohort, 0, run);
            self.calls.push((call, now + run.plan.patience.round_timeout));
        }
        Ok(())
    }

    /// The rejections since the last step, if there are any, count as one failed attempt. Returns how long to wait.
    fn give_up_rejected(
        &mut self,
        task: &Task,
        attempts: &mut Attempts,
        run: &mut RunState,
        now: Duration,
    ) -> Result<Duration, Failure> {
        let failed =
            Collected { rejections: std::mem::take(&mut self.failed.rejections), ..Collected::default() };
        if failed.rejections.is_empty() {
            return Ok(Duration::ZERO);
        }
        let (round, reason) = (task.round, failure::absences(&failed, &run.roster));
        if attempts.is_at_last() && failure::mostly_diverged(&failed) {
            return Err(Failure::Diverged { round, evidence: reason });
        }
        attempts
            .fail(
                task,
                &reason,
                failure::may_pass(&failed, round > 1 || !self.arrived.is_empty(), &run.plan),
                &run.plan,
                now,
            )
            .inspect(|_| run.warn(format!("round {round} still lacks updates: {reason}")))
    }

    /// Adds up the oldest updates, as many as make a step.
    pub fn empty(&mut self, Request { task, question, .. }: &Request, run: &RunState) -> Outcome {
        let (sum, mut got) = (Sum::new(&question.shapes), std::mem::take(&mut self.failed));
        let mut total_staleness = 0;
        for (trained_in, mut report) in self.arrived.drain(..size(run)) {
            let Kept { delta, lanes, .. } = std::mem::take(&mut report.kept);
            let (mut delta, rest) = delta.zip(lanes).expect("a buffer keeps updates whole");
            total_staleness += task.round - trained_in;
            delta.scale(f64::from(1 + task.round - trained_in).sqrt().recip());
            let update = question
                .shapes
                .check(rest.into_update().with_delta(delta))
                .expect("it was checked on arrival");
            sum.add(&update, run.plan.weighing.weight(update.examples));
            got.reports.push(report);
        }
        got.reports.sort_by_key(|report| report.client);
        got.totals = sum.finish().0;
        self.asked_for_this_step.clear();
        let staleness = Some(f64::from(total_staleness) / size(run) as f64);
        Outcome::new(task, got, Round { staleness, ..Round::default() }, run)
    }
}

fn size(run: &RunState) -> usize {
    run.plan.fleet.buffer.unwrap_or(1)
}
