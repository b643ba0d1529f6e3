//! Plays simulated clients: gives each its instruction and its learner, and delivers its reply.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use fedra_core::wire::Framed;
use fedra_core::{
    Call, Client, ClientContext, ClientId, Error, Guard, Identity, Instruction, Learner, Limits, Memory,
    Purpose, Randomness, Result, Seed,
};
use fedra_job::Job;
use fedra_privacy::masking::Step;
use fedra_privacy::{Digest, SigningKey};
use rand::RngExt;
use rayon::prelude::*;

use super::executor::{Played, WorkerPool};
use super::memories::{ClientMemory, Memories};
use super::population::Population;

/// The clients that are in the middle of a secure sum.
pub type Engaged<'a> = HashMap<ClientId, Client<'a>>;

/// What the clients' threads share.
pub struct Stage<'a, 'p> {
    pub job: &'a Job,
    pub population: &'a Population<'p>,
    pub interrupt: &'a AtomicBool,
    pub memories: Memories,

    pub bytes_up: AtomicU64,
}

impl<'a> Stage<'a, '_> {
    pub fn play_all(&self, turns: &[(&Call, ClientId)], engaged: &mut Engaged<'a>) -> Result<()> {
        match &self.population.pool {
            None => self.play_here(turns, engaged),
            Some(pool) => {
                for turns in turns.chunk_by(|one, other| std::ptr::eq(one.0, other.0)) {
                    match turns[0].0.needs_learner() {
                        true => self.play_elsewhere(pool, turns, engaged)?,
                        false => self.play_here(turns, engaged),
                    }
                }
            }
        }
        (self.population.check)()?;
        self.memories.fault.get().cloned().map_or(Ok(()), Err)
    }

    fn play_here(&self, turns: &[(&Call, ClientId)], engaged: &mut Engaged<'a>) {
        let turns: Vec<_> = turns.iter().map(|&(call, id)| (call, id, engaged.remove(&id))).collect();
        // Small jobs keep every core busy when clients differ in size.
        engaged.par_extend(turns.into_par_iter().with_max_len(16).filter_map(|(call, id, client)| {
            let mut learner = call.needs_learner().then(|| (self.population.learner)(id, call.task.purpose));
            self.play(call, id, client, learner.as_deref_mut().map(|learner| learner as _))
        }));
    }

    fn play_elsewhere(
        &self,
        pool: &WorkerPool,
        turns: &[(&Call, ClientId)],
        engaged: &mut Engaged<'a>,
    ) -> Result<()> {
        let (call, clients): (_, Vec<_>) = (turns[0].0, turns.iter().map(|turn| turn.1).collect());
        let is_plain = call.step().is_none()
            && self.job.plan.privacy.is_none()
            && self.job.settings.simulation.attack.is_none();
        let folds = is_plain && call.task.purpose.trains() && call.inbox.takes_partial_sums();
        for wave in clients.chunks(pool.wave(call, folds)) {
            if folds {
                self.fold_elsewhere(pool, call, wave)?;
                continue;
            }
            let trained = pool.play(call, wave, &self.memories, None)?.into_iter();
            let trained: Vec<_> = trained.map(|played| (engaged.remove(&played.client), played)).collect();
            engaged.par_extend(trained.into_par_iter().filter_map(|(client, played)| {
                self.play(call, played.client, client, Some(&mut *(pool.replay)(played, call.task.purpose)))
            }));
        }
        Ok(())
    }

    fn fold_elsewhere(&self, pool: &WorkerPool, call: &Call, clients: &[ClientId]) -> Result<()> {
        let merge =
            &mut |sum: &[u8]| call.inbox.merge(sum).ok_or_else(|| Error::new("a worker's sum is garbled"));
        for Played { client, reply, state, bytes_up } in
            pool.play(call, clients, &self.memories, Some(merge))?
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
        id: ClientId,
        client: Option<Client<'a>>,
        learner: Option<&mut dyn Learner>,
    ) -> Option<(ClientId, Client<'a>)> {
        let (instruction, name) = (call.instruction(id)?, self.population.roster.name(id));
        let mut client = client.unwrap_or_else(|| {
            let identity = call.step().map(|_| self.identity(&name));
            let guard =
                Guard { plan: &self.job.plan, forms: &self.population.forms, limits: Limits::default() };
            Client::new(guard, name.into_owned(), identity)
        });
        let context = ClientContext {
            model: call.model.as_deref(),
            learner: learner.map(|learner| learner as _),
            memory: &mut ClientMemory(&self.memories, id),
            cancelled: self.interrupt,
        };
        let reply = client.respond(&instruction, context);
        self.bytes_up.fetch_add(reply.wire_len(), Ordering::Relaxed);
        // The inbox records a refusal, and the coordinator reports it.
        let _ = call.inbox.deliver(id, reply);
        call.step().is_some_and(|step| step < Step::Unmask).then_some((id, client))
    }

    /// A client vanishes while it trains. In a secure sum that is the costliest moment, as it has shared its keys.
    pub fn drops_out(&self, Instruction { task, prompt, .. }: &Instruction, id: ClientId) -> bool {
        let is_training = task.purpose == Purpose::Train
            && prompt.as_ref().is_none_or(|prompt| prompt.step() == Step::Upload);
        let chance = self.job.settings.simulation.dropout.filter(|_| is_training);
        chance.is_some_and(|chance| {
            self.job
                .plan
                .seed
                .stream(&format!("dropout {}", task.attempt), &self.population.roster.name(id), task.round)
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

pub fn key_of(seed: Seed, name: &str) -> SigningKey {
    SigningKey::from_seed(&seed.derive("identity", name, 0))
}
