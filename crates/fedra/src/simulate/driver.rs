//! Drives the coordinator and its clients on threads and a virtual clock.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use fedra_core::client::{Client, Means};
use fedra_core::coordinator::{Action, Coordinator};
use fedra_core::message::ClientId;
use fedra_core::wire::Framed;
use rayon::prelude::*;

use super::population::Population;
use crate::error::{Error, Result};
use crate::job::Job;

/// Carries instructions and replies between a coordinator and a population, and counts their bytes.
pub struct Driver<'a> {
    coordinator: Coordinator,
    job: &'a Job,
    population: &'a dyn Population,
    interrupt: &'a AtomicBool,
    now: Duration,
    bytes_up: AtomicU64,
    bytes_down: AtomicU64,
    /// The clients that have fetched the model of this version, and need not again.
    holders: (u64, HashSet<ClientId>),
}

impl<'a> Driver<'a> {
    pub fn new(
        coordinator: Coordinator,
        job: &'a Job,
        population: &'a dyn Population,
        interrupt: &'a AtomicBool,
    ) -> Driver<'a> {
        let (bytes_up, bytes_down, holders) = Default::default();
        Driver { coordinator, job, population, interrupt, now: Duration::ZERO, bytes_up, bytes_down, holders }
    }

    /// Plays the clients until the coordinator has something to store or say.
    pub fn next_action(&mut self) -> Result<Action> {
        loop {
            if self.interrupt.load(Ordering::Relaxed) {
                return Err(Error::interrupted("interrupted"));
            }
            match self.coordinator.poll(self.now) {
                Some(Action::Ask) => {
                    self.play_cohort();
                    self.population.check()?;
                }
                Some(Action::Commit(mut commit)) => {
                    if let Some(round) = &mut commit.round {
                        round.bytes_up = std::mem::take(self.bytes_up.get_mut());
                        round.bytes_down = std::mem::take(self.bytes_down.get_mut());
                    }
                    return Ok(Action::Commit(commit));
                }
                Some(action) => return Ok(action),
                None => {
                    self.now =
                        self.coordinator.deadline().expect("with every client present, a wait has an end")
                }
            }
        }
    }

    fn play_cohort(&mut self) {
        let Some(call) = self.coordinator.call() else { return };
        let inbox = &call.inbox;
        let model = self.coordinator.model();
        if let Some((version, model)) = model {
            if self.holders.0 != version {
                self.holders = (version, HashSet::new());
            }
            let fetching = inbox.cohort().iter().filter(|&&client| self.holders.1.insert(client)).count();
            *self.bytes_down.get_mut() += fetching as u64 * model.wire_len();
        }
        let instructions: Vec<_> =
            inbox.cohort().iter().filter_map(|&client| Some((client, call.instruction(client)?))).collect();
        let (plan, population, cancelled) = (&self.job.plan, self.population, self.interrupt);
        let (bytes_up, bytes_down) = (&self.bytes_up, &self.bytes_down);
        // Small jobs keep both cores busy when clients differ in size.
        instructions.into_par_iter().with_max_len(16).for_each(|(id, instruction)| {
            let mut client = Client::new(plan, population.roster().name(id).into_owned());
            let learner = &mut *population.learner(id);
            let reply =
                client.respond(&instruction, Means { model: model.map(|(_, m)| &**m), learner, cancelled });
            bytes_down.fetch_add(instruction.to_bytes().len() as u64, Ordering::Relaxed);
            bytes_up.fetch_add(reply.wire_len(), Ordering::Relaxed);
            // The inbox records a refusal, and the coordinator reports it.
            let _ = inbox.deliver(id, reply);
        });
    }
}
