//! The coordinator's half of a kind of model: what to survey, and how to read its scores.

use serde::{Deserialize, Serialize};

use crate::form::Form;
use crate::metrics::Metrics;
use crate::model::Model;
use crate::sum::Totals;

/// What the coordinator needs to know about a kind of model. Its other half is a `Learner`.
pub trait Recipe: Send {
    /// The next thing to do before training, given the totals of the last survey step if any.
    fn prepare(&mut self, surveyed: Option<&Totals>) -> Result<Preparation, String>;
    /// The lanes of a client's evaluation, or `None` if clients hold nothing out.
    fn evaluation_form(&mut self, model: &Model) -> Result<Option<Form>, String>;
    /// Reads the totals of an evaluation, of all clients or of one.
    fn read_scores(&self, totals: &Totals) -> Scores;
    /// Scores the model on a test set that the coordinator holds itself, as a simulation may.
    fn score_centrally(&self, _model: &Model) -> Option<Scores> {
        None
    }
}

/// A step on the way to the first model.
pub enum Preparation {
    /// Ask every client this.
    Survey {
        /// The question, as the clients' learners understand it.
        brief: String,
        /// The lanes of an answer.
        form: Form,
    },
    /// Begin training.
    Begin {
        /// The first model.
        model: Model,
        /// The training examples of all clients, where the survey counted them.
        train_examples: u64,
        /// Under record-level privacy with a given noise, the batches in an epoch at the various sites.
        batches: std::collections::BTreeSet<u32>,
        /// What the survey found that the user should know.
        warnings: Vec<String>,
    },
}

/// How a model did on held-out data.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scores {
    /// On the test rows.
    pub metrics: Metrics,
    /// The number of test rows.
    pub examples: u64,
    /// On the validation rows; empty if there are none.
    pub validation: Metrics,
    /// Where the others are of each client's own model, the shared model's on the test rows.
    #[serde(default, skip_serializing_if = "Metrics::is_empty")]
    pub shared: Metrics,
    /// From the coordinator's own hook.
    #[serde(default, skip_serializing_if = "Metrics::is_empty")]
    pub central: Metrics,
    /// How the test rows' predictions and labels fell together, for a built-in classifier.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outcomes: Option<Outcomes>,
}

/// What a classifier's curves, or its confusion matrix, are drawn from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcomes {
    /// Of a binary task, from the lowest scores up.
    Scores(Vec<ScoreBin>),
    /// For each true class, how often each class was predicted.
    Confusion(Vec<Vec<u64>>),
}

/// Rows with neighbouring scores.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct ScoreBin {
    /// The mean probability that the model gave them.
    pub probability: f64,
    pub negatives: u64,
    pub positives: u64,
}

impl Scores {
    /// Without the metrics that a client's false sums made NaN or infinite, which JSON cannot store.
    pub(super) fn finite(mut self) -> Scores {
        self.metrics.retain(|_, value| value.is_finite());
        self.shared.retain(|_, value| value.is_finite());
        self.central.retain(|_, value| value.is_finite());
        self.validation.retain(|_, value| value.is_finite());
        self
    }
}
