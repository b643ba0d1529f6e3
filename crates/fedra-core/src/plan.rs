//! The validated settings that both state machines follow.

use std::collections::BTreeMap;
use std::time::Duration;

use fedra_privacy::SecretRng;
use fedra_privacy::masking::GraphRule;
use rand::SeedableRng;
use serde::{Deserialize, Serialize};

use crate::algorithm::{Algorithm, Optimizer, Rule};
use crate::client::Personal;
use crate::message::Task;
use crate::privacy::{Mechanism, Privacy};
use crate::seed::Seed;

/// A job, reduced to what a round needs.
#[derive(Clone, Debug)]
pub struct Plan {
    /// Governs initialisation, shuffles and selection.
    pub seed: Seed,
    /// The most rounds to train. Zero evaluates the initial model.
    pub rounds: u32,
    /// Who trains in a round.
    pub cohort: Cohort,
    /// How the run treats devices that come and go.
    pub fleet: crate::fleet::Fleet,
    /// Whether cohorts are picked to cover the population, and not evenly at random.
    pub is_diverse: bool,
    /// How each client makes the model its own.
    pub personal: Personal,
    /// What a client does with its turn.
    pub local: LocalTraining,
    /// How updates become the next model.
    pub aggregation: Aggregation,
    /// When the model is scored, and when that ends the run.
    pub evaluation: Evaluation,
    /// How long a round waits, and for how many.
    pub patience: Patience,
    /// Secure aggregation, if the job has it.
    pub secure: Option<Secure>,
    /// How updates and models are made smaller.
    pub compression: Compression,
    /// Differential privacy, if the job has it.
    pub privacy: Option<Privacy>,
    /// Whether all runs on one machine, where secrets follow the seed and true metrics are shown.
    pub is_simulated: bool,
}

impl Plan {
    /// Randomness for keys, noise and private samples: the operating system's, except in a simulation.
    pub fn secret_rng(&self, purpose: &str, client: &str, round: u32) -> SecretRng {
        SecretRng::from_seed(match self.is_simulated {
            true => self.seed.derive(purpose, client, round),
            false => fedra_privacy::random_bytes(),
        })
    }

    /// The fewest inputs that a secure sum for `task` may have. Clients and the coordinator both hold to it.
    pub fn min_inputs(&self, task: &Task) -> usize {
        match self.secure {
            Some(secure) if self.mechanism() == Some(Mechanism::Distributed) && task.purpose.trains() => {
                secure.noisy_inputs(task.cohort_size)
            }
            secure => secure.map_or(0, |secure| secure.min_clients),
        }
    }
}

/// Secure aggregation.
#[derive(Clone, Copy, Debug)]
pub struct Secure {
    /// Gives the graph for a cohort of any size.
    pub rule: GraphRule,
    /// The fewest inputs that a sum may have.
    pub min_clients: usize,
}

impl Secure {
    /// Under distributed noise, the inputs that a sum over this `cohort` must have.
    pub fn noisy_inputs(&self, cohort: u32) -> usize {
        self.min_clients.max(2 * cohort as usize / 3 + 1)
    }

    /// Those of them whose noise an observer does not know. Any client may be the observer, and knows its own.
    pub fn honest_inputs(&self, cohort: u32) -> usize {
        self.noisy_inputs(cohort).saturating_sub(self.rule.colluders(cohort).max(1)).max(1)
    }
}

/// How updates and models are made smaller. The default leaves them as they are.
#[derive(Clone, Copy, Debug, Default)]
pub struct Compression {
    /// Bits for each value that is sent.
    pub bits: Option<u8>,
    /// The share of the values that is sent, chosen at random.
    pub keep: Option<f64>,
    /// Whether the vector is rotated first.
    pub rotate: bool,
    /// The largest values are sent: this share of them, or from 1 up this many.
    pub top_k: Option<f64>,
    /// Whether a client adds what it left out to its next delta.
    pub error_feedback: bool,
    /// Bits for each value of the model that clients train from.
    pub download_bits: Option<u8>,
}

impl Compression {
    /// Whether deltas are compressed.
    pub fn shrinks_uploads(&self) -> bool {
        self.bits.is_some() || self.keep.is_some() || self.top_k.is_some()
    }
}

/// Who trains in a round.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cohort {
    /// Every client.
    Everyone,
    /// A sample of this many.
    Count(usize),
    /// A sample of this share.
    Fraction(f64),
}

impl Cohort {
    /// The size of a cohort drawn from `population` clients.
    pub fn size(self, population: usize) -> usize {
        match self {
            Cohort::Everyone => population,
            Cohort::Count(count) => count.min(population),
            Cohort::Fraction(share) => ((share * population as f64).round() as usize).max(1).min(population),
        }
    }
}

/// A client's stochastic gradient descent.
#[derive(Clone, Debug)]
pub struct LocalTraining {
    /// What it does beyond plain SGD.
    pub algorithm: Algorithm,
    /// How long it lasts.
    pub effort: Effort,
    /// Rows per step; `None` is all of them.
    pub batch_size: Option<usize>,
    /// The rate in round 1.
    pub learning_rate: f64,
    /// Multiplies the rate after each round.
    pub learning_rate_decay: f64,
    /// Momentum, which starts from rest in each round.
    pub momentum: f64,
    /// The L2 penalty's coefficient.
    pub weight_decay: f64,
}

impl LocalTraining {
    /// The learning rate in `round`, counted from 1.
    pub fn learning_rate_in(&self, round: u32) -> f64 {
        self.learning_rate * self.learning_rate_decay.powf(round.saturating_sub(1).into())
    }
}

/// How long a client trains in one round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    /// Passes over its rows.
    Epochs(u32),
    /// Batches, however many rows it has.
    Steps(u32),
}

/// How updates become the next model.
#[derive(Clone, Copy, Debug)]
pub struct Aggregation {
    /// How deltas become one.
    pub rule: Rule,
    /// Longer deltas are first scaled down to this norm.
    pub max_norm: Option<f64>,
    /// What an update's weight follows.
    pub weighting: Weighting,
    /// The most examples that one client is credited with.
    pub max_examples: Option<u64>,
    /// Turns the mean delta into a step.
    pub optimizer: Optimizer,
    /// Scales that step.
    pub learning_rate: f64,
}

impl Aggregation {
    /// The weight of an update made from `examples` rows.
    pub fn weight(&self, examples: u64) -> u64 {
        match self.weighting {
            Weighting::Examples => examples.min(self.max_examples.unwrap_or(u64::MAX)),
            Weighting::Uniform => examples.min(1),
        }
    }
}

/// What an update's weight follows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Weighting {
    /// The client's number of training examples.
    #[default]
    Examples,
    /// Nothing: every client with data counts once.
    Uniform,
}

/// When the model is scored, and when that ends the run.
#[derive(Clone, Debug)]
pub struct Evaluation {
    /// Rounds between evaluations. The last round is always evaluated.
    pub every: u32,
    /// The most clients that evaluate.
    pub clients: usize,
    /// Whether each client's own metrics are kept.
    pub per_site: bool,
    /// Metrics and the values at which, all met, the run stops.
    pub stop_at: BTreeMap<String, f64>,
    /// Stops a run that no longer improves.
    pub early_stopping: Option<EarlyStopping>,
}

/// Stops a run that no longer improves, and keeps its best model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct EarlyStopping {
    /// The metric to watch.
    pub metric: String,
    /// Evaluations without improvement before the run stops.
    pub patience: u32,
}

impl Default for EarlyStopping {
    fn default() -> Self {
        EarlyStopping { metric: "loss".into(), patience: 5 }
    }
}

/// How long the coordinator waits, and for how many.
#[derive(Clone, Copy, Debug)]
pub struct Patience {
    /// Clients that must be present before the run starts; `None` is all.
    pub min_clients: Option<usize>,
    /// Updates that a round needs; `None` is over half of those selected.
    pub min_reports: Option<usize>,
    /// How long clients have to answer.
    pub round_timeout: Duration,
}

impl Patience {
    /// The reports needed from a cohort of `selected`.
    pub fn quorum(&self, selected: usize) -> usize {
        self.min_reports.unwrap_or(selected / 2 + 1)
    }
}
