//! Drives the coordinator and its clients on threads and a virtual clock.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use fedra_core::client::{Client, Identity, Learner, Means, Memory, Randomness};
use fedra_core::coordinator::{Action, Call, Coordinator, Membership, Recipe, Start};
use fedra_core::message::{ClientId, Instruction, Purpose};
use fedra_core::seed::Seed;
use fedra_core::wire::Framed;
use fedra_privacy::masking::Step;
use fedra_privacy::{Digest, SigningKey};
use rand::RngExt;
use rayon::prelude::*;

use super::attack::Attack;
use super::executor::{Crew, Played};
use super::memories::{ClientMemory, Memories};
use super::population::Population;
use crate::error::{Error, Result};
use crate::job::Job;

/// Carries instructions and replies between a coordinator and a population, and counts their bytes.
pub struct Driver<'a> {
    coordinator: Coordinator,
    stage: Stage<'a>,
    now: Duration,
    /// The clients that are in the middle of a secure sum.
    engaged: HashMap<ClientId, Client<'a>>,
    /// The clients that have fetched the model of this version, and need not again.
    holders: (u64, HashSet<ClientId>),
}

/// What the clients' threads share.
struct Stage<'a> {
    job: &'a Job,
    population: &'a dyn Population,
    interrupt: &'a AtomicBool,
    memories: Memories,
    attack: Option<Attack>,
    bytes_up: AtomicU64,
    bytes_down: AtomicU64,
}

impl<'a> Driver<'a> {
    pub fn new(
        (job, population): (&'a Job, &'a dyn Population),
        recipe: Box<dyn Recipe>,
        start: Start,
        memories: Memories,
        interrupt: &'a AtomicBool,
    ) -> Driver<'a> {
        let seed = job.plan.seed;
        let membership = Membership {
            run: Digest::default(),
            directory: Box::new(move |name| Some(key_of(seed, name).public())),
            has_cryptography: job.settings.simulation.cryptography != Some(false),
        };
        let start = Start { membership: Some(membership), ..start };
        let coordinator = Coordinator::new(job.plan.clone(), population.roster().clone(), recipe, start);
        let (bytes_up, bytes_down, engaged, holders) = Default::default();
        let attack = Attack::of(job, population.roster().members());
        let stage = Stage { job, population, interrupt, memories, attack, bytes_up, bytes_down };
        Driver { coordinator, stage, now: Duration::ZERO, engaged, holders }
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
            match self.coordinator.poll(self.now) {
                Some(Action::Ask) => {
                    self.play_cohort()?;
                    self.stage.population.check()?;
                    self.stage.memories.fault.get().cloned().map_or(Ok(()), Err)?;
                }
                Some(Action::Commit(mut commit)) => {
                    self.stage.memories.adopt(&commit.participants);
                    if let Some(round) = &mut commit.round {
                        round.bytes_up = std::mem::take(self.stage.bytes_up.get_mut());
                        round.bytes_down = std::mem::take(self.stage.bytes_down.get_mut());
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

    fn play_cohort(&mut self) -> Result<()> {
        let Some(call) = self.coordinator.call() else { return Ok(()) };
        if let Some(model) = &call.model {
            if self.holders.0 != call.task.model_version {
                self.holders = (call.task.model_version, HashSet::new());
            }
            let fetching =
                call.inbox.cohort().iter().filter(|&&client| self.holders.1.insert(client)).count();
            *self.stage.bytes_down.get_mut() += fetching as u64 * model.wire_len();
        }
        let is_training = call.task.purpose.trains() && call.step().is_none_or(|step| step == Step::Upload);
        if let Some(attack) = self.stage.attack.as_mut().filter(|_| is_training) {
            attack.collude(call, self.stage.population, (self.stage.job, self.stage.interrupt));
        }
        let (stage, mut engaged) = (&self.stage, std::mem::take(&mut self.engaged));
        let crew = stage.population.crew().filter(|_| call.step().is_none_or(|step| step == Step::Upload));
        let Some(crew) = crew else {
            let cohort: Vec<_> = call.inbox.cohort().iter().map(|&id| (id, engaged.remove(&id))).collect();
            // Small jobs keep every core busy when clients differ in size.
            let played = cohort.into_par_iter().with_max_len(16).filter_map(|(id, client)| {
                let instruction = stage.invite(call, id)?;
                let mut learner = instruction.needs_learner().then(|| match &stage.attack {
                    Some(attack) if is_training && attack.flips_labels(id) => {
                        stage.population.mislabelled(id)
                    }
                    _ => stage.population.learner(id),
                });
                stage.play(
                    call,
                    (id, client),
                    &instruction,
                    learner.as_deref_mut().map(|learner| learner as _),
                )
            });
            self.engaged = played.collect();
            return Ok(());
        };

        let is_plain = call.step().is_none() && stage.job.plan.privacy.is_none() && stage.attack.is_none();
        let folds = is_plain && call.task.purpose.trains() && call.inbox.takes_partial_sums();
        let invited: Vec<_> =
            call.inbox.cohort().iter().copied().filter(|&id| stage.invite(call, id).is_some()).collect();
        for wave in invited.chunks(crew.wave(call, folds)) {
            if folds {
                stage.fold_elsewhere(crew, call, wave)?;
                continue;
            }
            let trained = crew.play((call, wave), &stage.memories, None)?.into_iter();
            let trained: Vec<_> = trained.map(|played| (engaged.remove(&played.client), played)).collect();
            self.engaged.par_extend(trained.into_par_iter().filter_map(|(client, mut played)| {
                stage.play(
                    call,
                    (played.client, client),
                    &call.instruction(played.client)?,
                    Some(&mut played),
                )
            }));
        }
        Ok(())
    }
}

impl<'a> Stage<'a> {
    /// Sends a client its instruction, and returns that unless the client then vanishes.
    fn invite(&self, call: &Call, id: ClientId) -> Option<Instruction> {
        let instruction = call.instruction(id)?;
        self.bytes_down.fetch_add(instruction.to_bytes().len() as u64, Ordering::Relaxed);
        (!self.drops_out(&instruction, id)).then_some(instruction)
    }

    fn fold_elsewhere(&self, crew: &Crew, call: &Call, clients: &[ClientId]) -> Result<()> {
        let merge =
            &mut |sum: &[u8]| call.inbox.merge(sum).ok_or_else(|| Error::new("a worker's sum is garbled"));
        for Played { client, reply, state, bytes_up } in
            crew.play((call, clients), &self.memories, Some(merge))?
        {
            let mut memory = ClientMemory(&self.memories, client);
            state.iter().try_for_each(|state| memory.propose(call.task.round, state)).map_err(Error::new)?;
            self.bytes_up.fetch_add(bytes_up, Ordering::Relaxed);
            let _ = call.inbox.deliver_folded(client, reply);
        }
        Ok(())
    }

    /// Plays one client's answer. Returns the client if it has further steps to take.
    fn play(
        &self,
        call: &Call,
        (id, client): (ClientId, Option<Client<'a>>),
        instruction: &Instruction,
        learner: Option<&mut dyn Learner>,
    ) -> Option<(ClientId, Client<'a>)> {
        let name = self.population.roster().name(id);
        let mut client = client.unwrap_or_else(|| {
            let identity = call.step().map(|_| self.identity(&name));
            Client::new(&self.job.plan, name.into_owned(), identity)
        });
        let attack = self.attack.as_ref().filter(|attack| call.task.purpose.trains() && attack.includes(id));
        let mut attacker = None;
        let learner = learner.map(|honest| match attack {
            Some(attack) => attacker.insert(attack.corrupt(honest)) as &mut dyn Learner,
            None => honest as _,
        });
        let means = Means {
            model: call.model.as_deref(),
            learner: learner.map(|learner| learner as _),
            memory: &mut ClientMemory(&self.memories, id),
            cancelled: self.interrupt,
        };
        let reply = client.respond(instruction, means);
        self.bytes_up.fetch_add(reply.wire_len(), Ordering::Relaxed);
        // The inbox records a refusal, and the coordinator reports it.
        let _ = call.inbox.deliver(id, reply);
        call.step().is_some_and(|step| step < Step::Unmask).then_some((id, client))
    }

    /// A client vanishes while it trains. In a secure sum that is the costliest moment, as it has shared its keys.
    fn drops_out(&self, Instruction { task, prompt, .. }: &Instruction, id: ClientId) -> bool {
        let is_training = task.purpose == Purpose::Train
            && prompt.as_ref().is_none_or(|prompt| prompt.step() == Step::Upload);
        let chance = self.job.settings.simulation.dropout.filter(|_| is_training);
        chance.is_some_and(|chance| {
            self.job
                .plan
                .seed
                .stream(&format!("dropout {}", task.attempt), &self.population.roster().name(id), task.round)
                .random_bool(chance)
        })
    }

    fn identity(&self, name: &str) -> Identity {
        let randomness = match self.job.settings.simulation.cryptography {
            Some(false) => Randomness::UnmaskedForSimulation,
            _ => Randomness::SeededForSimulation,
        };
        Identity {
            key: key_of(self.job.plan.seed, name).into(),
            run: Digest::default(),
            randomness,
            min_clients: 0,
            peers: None,
        }
    }
}

fn key_of(seed: Seed, name: &str) -> SigningKey {
    SigningKey::from_seed(&seed.derive("identity", name, 0))
}
