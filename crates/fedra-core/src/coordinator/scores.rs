//! How a model did on held-out data.

use serde::{Deserialize, Serialize};

use crate::metrics::Metrics;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scores {
    pub metrics: Metrics,
    pub examples: u64,
    /// On the validation rows; empty if there are none.
    pub validation: Metrics,
    /// Where the others are of each client's own model, the shared model's on the test rows.
    #[serde(default, skip_serializing_if = "Metrics::is_empty")]
    pub shared: Metrics,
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
pub struct ScoreBin {
    /// The mean probability that the model gave them.
    pub probability: f64,
    pub negatives: u64,
    pub positives: u64,
}

impl Scores {
    /// Without the metrics that a client's false sums made NaN or infinite, which JSON cannot store.
    pub fn finite(mut self) -> Scores {
        self.metrics.retain(|_, value| value.is_finite());
        self.shared.retain(|_, value| value.is_finite());
        self.central.retain(|_, value| value.is_finite());
        self.validation.retain(|_, value| value.is_finite());
        self
    }
}
