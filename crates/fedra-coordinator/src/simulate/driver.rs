//! Drives the coordinator and its clients on threads and a virtual clock.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fedra_core::wire::Framed;
use fedra_core::{
    Action, Call, ClientId, Commit, Coordinator, Error, Membership, Program, Published, Result, Start,
    TaskGuard, Ticket,
};
use fedra_job::Job;
use fedra_privacy::Digest;
use fedra_privacy::masking::Step;

use super::fleet::{Errand, Timeline};
use super::memories::Memories;
use super::population::Population;
use super::stage::{Engaged, Stage, key_of};
use super::watch::Watch;

/// Availability repeats daily, so a fleet that has done nothing for this long never will.
const LONGEST_WAIT: Duration = Duration::from_secs(2 * 24 * 3600);

/// Carries instructions and replies between a coordinator and a population, and counts their bytes.
pub struct Driver<'a, 'p> {
    coordinator: Coordinator,
    stage: Stage<'a, 'p>,
    /// Without one, clients take no time.
    timeline: Option<Timeline>,
    now: Duration,
    /// The time and the ticket of the newest call that was handed out.
    last_call: (Duration, Ticket),
    engaged: Engaged<'a>,
    /// The clients that have fetched the model of this version, and need not again.
    holders: (u64, HashSet<ClientId>),
    bytes_down: u64,
    /// Refuses the tasks that a real site would. All clients get the same ones, so they share it.
    tasks: TaskGuard<'a>,
    published: Published,
    pub watch: Option<Arc<Watch>>,
}

impl<'a, 'p> Driver<'a, 'p> {
    pub fn new(
        job: &'a Job,
        population: &'a Population<'p>,
        program: Program,
        start: Start,
        memories: Memories,
        interrupt: &'a AtomicBool,
    ) -> Self {
        let seed = job.plan.seed;
        let membership = Some(Membership {
            run: Digest::default(),
            directory: Box::new(move |name| Some(key_of(seed, name).public())),
            has_cryptography: job.settings.simulation.cryptography != Some(false),
        });
        let timeline = job.settings.simulation.fleet.as_ref().map(|fleet| Timeline::new(fleet, seed));
        let start =
            Start { membership, availability: timeline.as_ref().map(Timeline::availability), ..start };
        let earlier_rounds =
            start.checkpoint.as_ref().map_or(job.plan.earlier_rounds, |checkpoint| checkpoint.progress.round);
        let (tasks, published) =
            (TaskGuard::new(&job.plan), Published { earlier_rounds, ..Published::default() });
        let coordinator = Coordinator::new(job.plan.clone(), population.roster.clone(), program, start);
        let (bytes_up, bytes_down, engaged, holders, now, last_call) = Default::default();

        let stage = Stage { job, population, interrupt, memories, bytes_up };
        Driver {
            coordinator,
            stage,
            timeline,
            now,
            last_call,
            engaged,
            holders,
            bytes_down,
            tasks,
            published,
            watch: None,
        }
    }

    /// Sets the virtual clock, between two rounds.
    pub fn set_time(&mut self, now: Duration) {
        (self.now, self.last_call.0) = (now, now);
        self.timeline.iter_mut().for_each(|timeline| timeline.begin_round(now));
    }

    pub fn memories(&mut self) -> &mut Memories {
        &mut self.stage.memories
    }

    /// Ends the run with the round that was last committed.
    pub fn stop(&mut self) {
        self.coordinator.stop();
    }

    /// Plays the clients until the coordinator has something to store or say.
    pub fn next_action(&mut self) -> Result<Action> {
        loop {
            if self.stage.interrupt.load(Ordering::Relaxed) {
                return Err(Error::interrupted("interrupted"));
            }
            let action = self.coordinator.poll(self.now);
            self.timeline.iter_mut().for_each(|timeline| timeline.cancel_late(self.now));
            match action {
                Some(Action::Ask) => {
                    let call =
                        self.coordinator.calls().next().filter(|call| call.inbox.ticket() > self.last_call.1);
                    call.cloned().into_iter().try_for_each(|call| self.hand_out(call))?;
                }
                Some(Action::Commit(mut commit)) => {
                    self.settle(&mut commit);
                    return Ok(Action::Commit(commit));
                }
                Some(action) => return Ok(action),
                None => self.let_time_pass()?,
            }
        }
    }

    fn hand_out(&mut self, call: Arc<Call>) -> Result<()> {
        let model = call.model.as_ref().map(|_| stand_in_digest(call.task.model_version));
        // A resumed run has not committed the model that it begins with.
        if self.published.models.is_empty() {
            self.published.models.extend(model);
        }
        self.tasks.admit(&call.task, model, &self.published)?;
        self.last_call = (self.now, call.inbox.ticket());
        self.watch.iter().for_each(|watch| watch.note_call(&call));
        if self.holders.0 != call.task.model_version {
            self.holders = (call.task.model_version, HashSet::new());
        }
        if call.step().is_none_or(|step| step == Step::Advertise) {
            self.engaged.clear();
        }
        if call.needs_learner() {
            (self.stage.population.prepare)(&call, self.stage.interrupt);
        }
        let (model_bytes, mut turns) = (call.model.as_ref().map_or(0, |model| model.wire_len()), Vec::new());
        for &client in call.inbox.cohort() {
            let Some(instruction) = call.instruction(client) else { continue };
            let bytes_down =
                instruction.to_bytes().len() as u64 + u64::from(self.holders.1.insert(client)) * model_bytes;
            self.bytes_down += bytes_down;
            let is_lost = self.stage.drops_out(&instruction, client);
            if let Some(timeline) = &mut self.timeline {
                let work =
                    if call.needs_learner() { (self.stage.population.relative_size)(client) } else { 0.0 };
                let bytes_up = call.inbox.shapes().usual_bytes();
                timeline.begin(
                    Errand { call: call.clone(), client, bytes_down, bytes_up, work, is_lost },
                    self.now,
                );
            } else if !is_lost {
                turns.push((&*call, client));
            }
        }
        self.stage.play_all(&turns, &mut self.engaged)
    }

    /// Goes on to the next replies or, if none comes before it, to the coordinator's deadline.
    fn let_time_pass(&mut self) -> Result<()> {
        let (awaited, deadline) =
            (self.coordinator.call().map(|call| call.inbox.ticket()), self.coordinator.deadline());
        let ended =
            self.timeline.as_mut().and_then(|it| it.advance(awaited, self.coordinator.lacking(), deadline));
        let Some((errands, now)) = ended else {
            if self.coordinator.calls().next().is_none() && self.now > self.last_call.0 + LONGEST_WAIT {
                let error =
                    self.stage.job.error("simulation.fleet", "never has enough free devices at one time");
                return Err(error
                    .help("use more devices, a higher `availability`, or a lower `federation.min_reports`"));
            }
            self.now = deadline.expect("with every client present, a wait has an end");
            return Ok(());
        };
        self.now = now;
        let (lost, arrived): (Vec<_>, Vec<_>) = errands.iter().partition(|errand| errand.is_lost);
        // A real coordinator sees a device hang up, and waits on only if it expects everyone.
        lost.iter().filter(|it| !it.call.of_everyone).for_each(|it| it.call.inbox.excuse(it.client));
        let turns: Vec<_> = arrived.iter().map(|errand| (&*errand.call, errand.client)).collect();
        self.stage.play_all(&turns, &mut self.engaged)
    }

    fn settle(&mut self, commit: &mut Commit) {
        self.stage.memories.adopt(&commit.participants);
        self.published.models.push(stand_in_digest(commit.version));
        let Some(round) = &mut commit.round else {
            // The clock starts with round 1, as it does for a run that resumes there.
            return self.set_time(Duration::ZERO);
        };
        self.watch.iter().for_each(|watch| watch.note_round(round));
        round.bytes_up = std::mem::take(self.stage.bytes_up.get_mut());
        round.bytes_down = std::mem::take(&mut self.bytes_down);
        self.timeline.iter_mut().for_each(|timeline| timeline.close_round(round, self.now));
    }
}

/// A simulation's coordinator can be trusted to number its models, which spares hashing each.
fn stand_in_digest(version: u64) -> Digest {
    Digest::of([&version.to_le_bytes()[..]])
}
