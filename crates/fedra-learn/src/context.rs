//! What a user's own trainer is told about its turn.

use fedra_core::{Error, Result, Turn, Weights};
use rand::Rng;
use serde::de::DeserializeOwned;

use crate::training::Training;

/// Sets a trainer's tensors apart from the rest of a client's state.
const OWN_STATE: &str = "trainer/";

/// The parts of a job file that a trainer may read.
pub trait JobTables {
    fn training(&self) -> &Training;
    /// `[training]`, or what stands for it in a turn that only tunes the model for this client.
    fn training_table(&self, is_tuning: bool) -> toml::Table;
    /// `[config]`, and what the client of this name gets on top of it.
    fn config_tables(&self, client: &str) -> (&toml::Table, Option<&toml::Table>);
    fn run(&self) -> fedra_privacy::Digest;
    /// An error about the dotted `key`, which points at its line.
    fn error_at(&self, key: &str, problem: &str) -> Error;
}

/// What a [`Trainer`](crate::Trainer) is told about its turn.
pub struct Context<'a> {
    pub(crate) job: &'a dyn JobTables,
    pub(crate) turn: &'a Turn<'a>,
    pub(crate) is_tuning: bool,
    /// The calls to the trainer that this turn has made before.
    pub(crate) call: u32,
}

impl Context<'_> {
    /// The round, from 1.
    pub fn round(&self) -> u32 {
        self.turn.task.round
    }

    /// This client's name.
    pub fn name(&self) -> &str {
        self.turn.name
    }

    /// A seed that is this client's own in this round, and the same if the round is repeated. Anyone who has the job can
    /// work it out, so it is for shuffling and dropout.
    pub fn seed(&self) -> u64 {
        self.turn.stream("trainer").next_u64()
    }

    /// A seed for randomness that must stay secret, such as a trainer's own privacy noise. At a site each call draws a
    /// new one from the operating system. In a simulation it follows the job's seed.
    pub fn secret_seed(&self) -> u64 {
        let mut rng = self.turn.plan.secret_rng("trainer's secret", self.turn.name, self.turn.task.round);
        rng.set_stream(self.call.into());
        rng.next_u64()
    }

    /// A number that tells this run from others, and stays the same when it resumes.
    pub fn run_id(&self) -> u64 {
        u64::from_le_bytes(*self.job.run().0.first_chunk().expect("a digest is longer"))
    }

    /// This round's learning rate, by the job's schedule and decay. A `learning_rate` in [`config`](Self::config) takes its place.
    pub fn learning_rate(&self) -> f64 {
        self.configured_rate().unwrap_or(self.job.training().local.learning_rate_in(self.turn.task.round))
    }

    fn configured_rate(&self) -> Option<f64> {
        self.config_table().ok()?.remove("learning_rate")?.try_into().ok()
    }

    /// Under SCAFFOLD, what `fit` must add to every gradient, as `f32` for each parameter. Otherwise it is empty.
    pub fn correction(&self) -> Weights {
        let variant =
            Some(&self.job.training().variant).filter(|it| it.keeps_client_state() && !self.is_tuning);
        let Some(term) = variant.and_then(|it| it.gradient_term(self.turn)) else { return Weights::new() };
        let parameters = self
            .turn
            .model
            .layout()
            .narrow()
            .filter(|(spec, _)| spec.role == fedra_core::TensorRole::Parameter);
        parameters
            .map(|(spec, range)| {
                (spec.name.clone(), fedra_core::Tensor::new(&spec.shape, &term.offset[range]))
            })
            .collect()
    }

    /// The job's `[training]` table, defaults filled in, as any type that serde can read from it.
    pub fn training<T: DeserializeOwned>(&self) -> Result<T> {
        self.read("training", self.job.training_table(self.is_tuning))
    }

    /// The job's `[config]` table, with what the coordinator adds in this round and then this site's own values, as any type that
    /// serde can read from it.
    pub fn config<T: DeserializeOwned>(&self) -> Result<T> {
        self.read("config", self.config_table()?)
    }

    /// Whether this client's [`config`](Self::config) differs from the others'.
    #[doc(hidden)]
    pub fn has_own_config(&self) -> bool {
        self.job.config_tables(self.turn.name).1.is_some()
    }

    fn config_table(&self) -> Result<toml::Table> {
        let (shared, own) = self.job.config_tables(self.turn.name);
        let mut config = shared.clone();
        if !self.turn.task.config.is_empty() {
            config.extend(self.turn.task.config.parse::<toml::Table>().map_err(Error::new)?);
        }
        own.into_iter().for_each(|own| overlay(&mut config, own));
        Ok(config)
    }

    /// What this client [kept](Self::keep_state) in the last committed round that used its update.
    pub fn state(&self) -> Weights {
        let state = self.turn.state.borrow();
        state
            .iter()
            .filter_map(|(name, tensor)| Some((name.strip_prefix(OWN_STATE)?.to_owned(), tensor.clone())))
            .collect()
    }

    /// From `fit`, keeps these tensors for this client across rounds and restarts. They are never sent.
    pub fn keep_state(&self, tensors: Weights) {
        let mut state = self.turn.state.borrow_mut();
        state.retain(|name, _| !name.starts_with(OWN_STATE));
        state.extend(tensors.into_iter().map(|(name, tensor)| (format!("{OWN_STATE}{name}"), tensor)));
    }

    /// Whether the work has been called off, so that a long turn can end early.
    pub fn is_cancelled(&self) -> bool {
        self.turn.proceed().is_err()
    }

    fn read<T: DeserializeOwned>(&self, name: &str, table: toml::Table) -> Result<T> {
        table
            .try_into()
            .map_err(|error| self.job.error_at(name, &format!("does not suit the trainer: {error}")))
    }
}

fn overlay(table: &mut toml::Table, top: &toml::Table) {
    for (key, value) in top {
        match (table.get_mut(key), value) {
            (Some(toml::Value::Table(inner)), toml::Value::Table(top)) => overlay(inner, top),
            _ => _ = table.insert(key.clone(), value.clone()),
        }
    }
}
