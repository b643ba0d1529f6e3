//! What a job chooses about the path from a question to its sum.

use std::time::Duration;

use fedra_privacy::masking::GraphRule;
use serde::{Deserialize, Serialize};

use super::privacy::Privacy;
use crate::seed::Seed;

/// A job's choices, before [`Plan::new`](super::Plan::new) has checked that they go together.
#[derive(Clone, Debug, Default)]
pub struct Choices {
    /// Governs initialisation, shuffles and selection.
    pub seed: Seed,
    /// The most rounds. Zero only evaluates the initial model.
    pub rounds: u32,
    /// The first of them, which a run that this one extends has done.
    pub earlier_rounds: u32,
    /// The most rounds that may follow those, for cross-validation.
    pub further_rounds: u32,
    /// The most questions that the survey, or one round, may have beyond the usual few.
    pub further_questions: u32,
    /// Whether every site is in every sum. A missing one is then waited for, and a secure sum takes one trip.
    pub has_fixed_cohort: bool,
    /// Who trains in a round.
    pub cohort: Cohort,
    /// Whether cohorts are picked to cover the population, and not evenly at random.
    pub is_diverse: bool,
    pub fleet: Fleet,
    pub weighing: Weighing,
    /// Longer deltas are scaled down to this norm before they are summed.
    pub max_norm: Option<f64>,
    pub patience: Patience,
    pub secure: Option<Secure>,
    pub compression: Compression,
    pub privacy: Option<Privacy>,
    pub needs: Needs,
    /// Whether all runs on one machine, where secrets follow the seed and true metrics are shown.
    pub is_simulated: bool,
    /// Whether a private run splits by the job's seed, counts people without noise, and lets cells settle how others are
    /// read. Only a stored run that began that way does, and an audit's experiments.
    pub counts_exactly: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Needs {
    /// Whether a step takes each delta on its own, and not only their mean.
    pub single_deltas: bool,
    /// The fewest updates that a step can use.
    pub min_updates: usize,
    pub client_state: ClientState,
}

/// Whether learners carry anything from one round to the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ClientState {
    #[default]
    Never,
    /// A user's own trainer may. Where the plan forbids it, that client is refused.
    Optional,
    Always,
}

/// What sets a fleet of devices apart from a few sites: they come and go, and nothing waits for the slow.
#[derive(Clone, Debug, Default)]
pub struct Fleet {
    /// When a device may work.
    pub require: Vec<Condition>,
    /// How many times the report goal are asked, if that is more than once.
    pub over_select: Option<f64>,
    /// For asynchronous training, the updates in each step.
    pub buffer: Option<usize>,
}

/// A state in which a device can work without bothering its owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Condition {
    /// Nobody is using it.
    Idle,
    /// It is on mains power.
    Charging,
    /// Its network does not charge by the byte.
    Unmetered,
}

#[derive(Clone, Copy, Debug)]
pub struct Secure {
    /// Gives the graph for a cohort of any size.
    pub rule: GraphRule,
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
    pub fn shrinks_uploads(&self) -> bool {
        self.bits.is_some() || self.keep.is_some() || self.top_k.is_some()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Cohort {
    #[default]
    Everyone,
    Count(usize),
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

#[derive(Clone, Copy, Debug, Default)]
pub struct Weighing {
    pub weighting: Weighting,
    /// The most examples that one client is credited with.
    pub max_examples: Option<u64>,
}

impl Weighing {
    /// The weight of an update made from `examples` rows.
    pub fn weight(&self, examples: u64) -> u64 {
        match self.weighting {
            Weighting::Examples => examples.min(self.max_examples.unwrap_or(u64::MAX)),
            Weighting::Uniform => examples.min(1),
        }
    }
}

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

/// How long the coordinator waits, and for how many.
#[derive(Clone, Copy, Debug, Default)]
pub struct Patience {
    /// Clients that must be present before the run starts; `None` is all.
    pub min_clients: Option<usize>,
    /// Updates that a round needs; `None` is over half of those selected.
    pub min_reports: Option<usize>,
    pub round_timeout: Duration,
}

impl Patience {
    /// The reports needed from a cohort of `selected`.
    pub fn quorum(&self, selected: usize) -> usize {
        self.min_reports.unwrap_or(selected / 2 + 1)
    }
}
