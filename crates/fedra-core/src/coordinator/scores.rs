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
    /// The `metrics` that some clients lack, each with the examples that it covers.
    #[serde(default, skip_serializing_if = "std::collections::BTreeMap::is_empty")]
    pub partial: std::collections::BTreeMap<String, u64>,
    /// The 95% interval of the leading metric, for a built-in model.
    #[serde(default, skip_serializing_if = "Intervals::is_empty")]
    pub intervals: Intervals,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub calibration: Option<Calibration>,
    /// How the test rows' predictions and labels fell together, for a built-in model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outcomes: Option<Outcomes>,
}

/// The lower and upper end of a 95% interval, by metric.
pub type Intervals = std::collections::BTreeMap<String, [f64; 2]>;

/// How a binary model's probabilities hold, by logistic regression of the label on the model's log-odds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Calibration {
    /// Ideally 1. Below that, the probabilities are too extreme.
    pub slope: f64,
    /// With the slope held at 1. Ideally 0; below that, the probabilities are too high.
    pub intercept: f64,
}

impl Calibration {
    #[doc(hidden)]
    pub fn new(slope: f64, intercept: f64) -> Calibration {
        Calibration { slope, intercept }
    }
}

/// What a model's curves, or its confusion matrix, are drawn from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcomes {
    /// Of a binary task, from the lowest scores up.
    Scores(Vec<ScoreBin>),
    /// For each true class, how often each class was predicted.
    Confusion(Vec<Vec<u64>>),
    /// Of a regression, from the lowest predictions up.
    Groups(Vec<PredictionGroup>),
}

/// Rows with neighbouring predictions, and their means in the label's units.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PredictionGroup {
    pub examples: u64,
    pub predicted: f64,
    pub actual: f64,
}

/// Rows with neighbouring scores.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ScoreBin {
    /// The mean probability that the model gave them.
    pub probability: f64,
    pub negatives: u64,
    pub positives: u64,
}

/// The scores of models on rows that were left out of their training, one fold at a time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CrossValidation {
    pub folds: Vec<Fold>,
    /// Of each metric, over the folds that have it.
    pub mean: Metrics,
    /// Its standard deviation among them.
    pub sd: Metrics,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fold {
    /// A site, or a number from 1.
    pub name: String,
    pub examples: u64,
    /// With `calibration_slope` and `calibration_intercept`, where there are those.
    pub metrics: Metrics,
    #[serde(default, skip_serializing_if = "Intervals::is_empty")]
    pub intervals: Intervals,
}

impl CrossValidation {
    pub fn push(&mut self, name: String, scores: Scores) {
        let Scores { mut metrics, examples, intervals, calibration, .. } = scores.finite();
        for Calibration { slope, intercept } in calibration.into_iter() {
            metrics
                .extend([("calibration_slope".into(), slope), ("calibration_intercept".into(), intercept)]);
        }
        self.folds.push(Fold { name, examples, metrics, intervals });
        for name in self.folds.iter().flat_map(|fold| fold.metrics.keys()) {
            let values = Vec::from_iter(self.folds.iter().filter_map(|fold| fold.metrics.get(name).copied()));
            let mean = values.iter().sum::<f64>() / values.len() as f64;
            let variance =
                values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (values.len() - 1) as f64;
            self.mean.extend(mean.is_finite().then(|| (name.clone(), mean)));
            self.sd.extend(variance.is_finite().then(|| (name.clone(), variance.sqrt())));
        }
    }
}

impl Scores {
    /// Without the metrics that a client's false sums made NaN or infinite, which JSON cannot store.
    pub fn finite(mut self) -> Scores {
        self.metrics.retain(|_, value| value.is_finite());
        self.shared.retain(|_, value| value.is_finite());
        self.central.retain(|_, value| value.is_finite());
        self.validation.retain(|_, value| value.is_finite());
        self.intervals.retain(|_, ends| ends.iter().all(|end| end.is_finite()));
        self
    }
}
