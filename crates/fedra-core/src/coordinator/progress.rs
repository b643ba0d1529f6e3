//! What a run has achieved: all that a restart needs, and the line that each round leaves.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::diverse::SamplingHistory;
use super::scores::{CrossValidation, Scores};
use crate::message::ClientId;
use crate::metrics::Metrics;
use crate::model::{Flat, Model};
use crate::plan::Spending;

/// The most clients whose missed rounds the summary lists.
const MAX_MISSED_CLIENTS: usize = 100;

/// The coordinator's whole state between two rounds.
#[derive(Clone, Debug, Default)]
pub struct Checkpoint {
    /// What is published: the latest model or, for another computation, its next question.
    pub model: Arc<Model>,
    /// What the computation remembers, and never publishes.
    pub moments: Arc<Moments>,
    /// Under early stopping, the best model so far.
    pub best: Option<Arc<Model>>,
    pub progress: Progress,
}

/// The running mean of the deltas and of their squares, for a server optimiser. Empty until it first needs them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Moments {
    pub first: Flat,
    pub second: Flat,
    /// The secret state of correlated noise, which is deleted when the run ends.
    pub noise: Vec<f64>,
}

impl Checkpoint {
    /// Notes that the latest model has no scores, where it is the one to keep. Older scores do not describe it.
    pub fn leave_unscored(&mut self) {
        let Progress { round, kept, .. } = &mut self.progress;
        if self.best.is_none() && kept.as_ref().is_none_or(|kept| kept.round != *round) {
            *kept = Some(Assessment { round: *round, ..Assessment::default() });
        }
    }

    /// The model that the run hands over: the best under early stopping, otherwise the latest.
    pub fn kept_model(&self) -> &Arc<Model> {
        self.best.as_ref().unwrap_or(&self.model)
    }
}

/// A checkpoint without its tensors.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub round: u32,
    /// Local passes over the data so far, for an average client that took part.
    pub epochs: f64,
    /// The training examples of all clients, as far as is known.
    pub train_examples: u64,
    /// The rows of all clients, and those that each of the job's conditions left.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub flow: Vec<u64>,
    /// What the setup has to tell the learners of the first round.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub briefing: Option<String>,
    /// The sites of a deployed run's fixed cohort.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cohort: Vec<String>,
    /// What a computation remembers beside its tensors, and never publishes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory: Option<Arc<serde_json::Value>>,
    /// The range of the next secure sum of deltas, once it is known.
    pub range: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spending: Option<Spending>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "acquaintance")]
    pub sampling_history: Option<Arc<SamplingHistory>>,
    /// The folds of a cross-validation that have been scored, and how many of the rounds so far were theirs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub folds: Option<CrossValidation>,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub fold_rounds: u32,
    pub kept: Option<Assessment>,
    /// Evaluations since the kept model's.
    pub stale_evaluations: u32,
    /// Under early stopping, the first watched score since the sites became other than those of the kept model's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interim: Option<f64>,
    /// For each client, the first and last round of each stretch that lacked its update.
    pub missed: BTreeMap<String, Vec<[u32; 2]>>,
    /// Why the run is over, once it is.
    pub ended: Option<Ending>,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

impl Progress {
    pub(super) fn note_missed(&mut self, client: &str, round: u32) {
        if self.missed.len() >= MAX_MISSED_CLIENTS && !self.missed.contains_key(client) {
            return;
        }
        let stretches = self.missed.entry(client.to_owned()).or_default();
        match stretches.last_mut() {
            Some([_, last]) if *last + 1 >= round => *last = round,
            _ => stretches.push([round, round]),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Assessment {
    pub round: u32,
    /// Over all clients that answered.
    pub scores: Scores,
    /// For each of them, where the job keeps that.
    pub sites: BTreeMap<String, Scores>,
    /// In a simulation, which they were, so that its baselines can be scored on the same rows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub answered: Vec<ClientId>,
    /// Where every site is meant to be in the scores, up to 100 that are known not to be.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unscored: Vec<String>,
    /// Where every real site is meant to be in the scores, those that are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub coverage: Option<Coverage>,
}

/// A set of sites, in a few bytes. Scores over different ones cannot be compared.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Coverage {
    pub sites: usize,
    names: u64,
}

impl Coverage {
    pub fn of(names: impl Iterator<Item = impl AsRef<str>>) -> Coverage {
        names.fold(Coverage { sites: 0, names: 0 }, |all, name| Coverage {
            sites: all.sites + 1,
            names: all.names ^ fedra_privacy::Digest::of([name.as_ref().as_bytes()]).short(),
        })
    }
}

/// Why a run ended well.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// It did all its rounds.
    Rounds,
    /// It met its `stop_at`.
    Target,
    /// It stopped improving.
    EarlyStopping,
    /// It spent its privacy budget.
    Budget,
    /// The program that ran it said so.
    Stopped,
}

/// One line of `rounds.jsonl`. The driver fills in the time and the bytes, which only it can see.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Round {
    /// The round, from 1.
    pub round: u32,
    /// In the rounds of a cross-validation, which follow the others, the fold that is left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fold: Option<String>,
    /// Wall time of this round, evaluation included.
    pub seconds: f64,
    /// Whether the sample was secret. The time and the counts of clients and bytes then read as zero.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub secret: bool,
    /// The number of clients asked to train.
    pub selected: usize,
    /// The number whose updates were averaged.
    pub reported: usize,
    /// The clients whose answers were not used, and why.
    pub rejected: Vec<Rejected>,
    /// The clients that were asked and did not answer in time.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<String>,
    /// In a secure sum, the number of values that lay outside its range and were clipped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub saturated: Option<u64>,
    /// The root mean square distance of the clients' deltas from the round's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drift: Option<f64>,
    /// In asynchronous training, the mean number of steps that the model took while this step's updates were made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub staleness: Option<f64>,
    /// In a simulated fleet, how long the round took on the virtual clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub simulated_seconds: Option<f64>,
    /// In a simulated fleet, the devices' time that went to work that was lost or came too late.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wasted_seconds: Option<f64>,
    /// What those devices had downloaded for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wasted_bytes: Option<u64>,
    /// Under adaptive clipping, the norm that the next round clips to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clip: Option<f64>,
    /// Bytes from all clients to the coordinator.
    pub bytes_up: u64,
    /// Bytes from the coordinator to all clients.
    pub bytes_down: u64,
    /// Local passes over the data so far, for an average client that took part.
    pub epochs: f64,
    /// What the clients measured while training.
    pub train_metrics: Metrics,
    /// The metrics on the test rows, if this round was evaluated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metrics: Option<Metrics>,
    /// Where `metrics` are those of each client's own model, the shared model's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shared_metrics: Option<Metrics>,
    /// The metrics from the coordinator's own `evaluate` hook, if this round was evaluated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub central_metrics: Option<Metrics>,
    /// The metrics on the validation rows, if there are any and this round was evaluated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub validation_metrics: Option<Metrics>,
}

/// All that may be known of a round whose sample was secret. It has no time and no count, which would tell the
/// sample's size, so a new field of [`Round`] stays hidden until it is added here.
#[derive(Serialize, Deserialize)]
struct SecretRound {
    round: u32,
    #[serde(default)]
    secret: bool,
    clip: Option<f64>,
    epochs: f64,
    train_metrics: Metrics,
    metrics: Option<Metrics>,
    shared_metrics: Option<Metrics>,
    central_metrics: Option<Metrics>,
    validation_metrics: Option<Metrics>,
}

/// For Fedra's own crates.
#[doc(hidden)]
impl Round {
    /// Its line in the log, without the line break. The signed record has the digest of exactly this text.
    pub fn log_line(&self) -> String {
        if self.secret {
            self.as_secret().to_string()
        } else {
            serde_json::to_string(self).expect("plain data")
        }
    }

    /// The round as a deployment that samples in secret would have logged it.
    pub fn without_counts(&self) -> Round {
        serde_json::from_value(self.as_secret()).expect("every field has a default")
    }

    pub fn reject(&mut self, client: &str, reason: String) {
        self.rejected.push(Rejected { client: client.into(), reason });
    }

    fn as_secret(&self) -> serde_json::Value {
        let known: SecretRound =
            serde_json::from_value(serde_json::json!(self)).expect("a round has these fields");
        let mut fields = serde_json::json!(known);
        fields.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        fields
    }
}

/// A client whose answer was not used.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rejected {
    /// Its name.
    pub client: String,
    /// Why.
    pub reason: String,
}
