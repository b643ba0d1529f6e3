//! `summary.json`: a finished run in a few figures.

use std::collections::BTreeMap;
use std::ops::Add;

use fedra_core::metrics::Metrics;
use fedra_core::{Calibration, Ending, Intervals, Outcomes, Progress, Round};
use fedra_job::{Guarantee, Job};
use serde::{Deserialize, Serialize};

use crate::flow::RowsLeft;

const FORMAT: u32 = 1;
/// With fewer rows of a class, a binary model's metrics are mostly chance.
const FEW_OF_A_CLASS: f64 = 10.0;

/// A finished run in a few figures, as `summary.json` holds them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Summary {
    /// The version of this file's format.
    pub format: u32,
    /// The rounds that were run.
    pub rounds: u32,
    /// The round whose model was kept: the last, or under early stopping the best.
    pub kept_round: u32,
    #[doc(hidden)]
    pub ended: Ending,
    /// The wall time of all rounds.
    #[serde(default)]
    pub seconds: f64,
    /// The rows of all sites, and those that each of the job's conditions left.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub flow: Vec<RowsLeft>,
    /// For each analysis of a study, its rows and its overall figures, or its `error`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub analyses: BTreeMap<String, serde_json::Value>,
    /// The training examples of all clients.
    pub train_examples: u64,
    /// The held-out examples behind `metrics`.
    pub test_examples: u64,
    /// Whether the samples were secret. The time and the bytes then read as zero.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub secret: bool,
    /// Bytes from all clients to the coordinator.
    #[serde(default)]
    pub bytes_up: u64,
    /// Bytes from the coordinator to all clients.
    #[serde(default)]
    pub bytes_down: u64,
    /// In a simulated fleet, how long all rounds took on the virtual clock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub simulated_seconds: Option<f64>,
    /// In a simulated fleet, the devices' time that went to work that was lost or came too late.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wasted_seconds: Option<f64>,
    /// What those devices had downloaded for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wasted_bytes: Option<u64>,
    /// The kept model's metrics, on the clients' test rows together.
    pub metrics: Metrics,
    /// For a built-in model, the 95% intervals of the leading ones.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub intervals: Intervals,
    /// How well a built-in binary model's probabilities hold.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub calibration: Option<Calibration>,
    /// The scores of `evaluation.folds`: each fold's, and their `mean` and `sd`.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub folds: Option<fedra_core::CrossValidation>,
    /// Up to 100 sites whose test rows are known not to be behind `metrics`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unscored: Vec<String>,
    /// The `metrics` that some clients lacked or had no finite value for, each with the test examples that it covers.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub partial_metrics: BTreeMap<String, u64>,
    /// What differential privacy guarantees for the run, if it had any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub privacy: Option<Guarantee>,
    /// Where `metrics` are those of each client's own model, the shared model's.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub shared_metrics: Metrics,
    /// Each metric's lowest value among `sites`, its three quartiles and its highest.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub spread: BTreeMap<String, [f64; 5]>,
    /// Its metrics from the coordinator's own `evaluate` hook, if there is one.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub central_metrics: Metrics,
    /// Its metrics on the validation rows, if there are any.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub validation_metrics: Metrics,
    /// Its metrics at each site, if the job keeps them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub sites: BTreeMap<String, SiteScores>,
    /// For up to 100 clients, the first and last round of each stretch that lacked their update.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub missed: BTreeMap<String, Vec<[u32; 2]>>,
    /// Why each site that was out of the run was so.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub absences: BTreeMap<String, String>,
    /// In a deployment, the rounds after which the coordinator started again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resumed_after: Vec<u32>,
    /// What the same training gives without federating, if that was asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baselines: Option<Baselines>,
    /// The run's first hundred warnings.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// How the model does on one site's test rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SiteScores {
    /// The number of those rows.
    pub test_examples: u64,
    /// The metrics.
    pub metrics: Metrics,
}

/// Models trained without federating.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Baselines {
    /// Trained on all training rows in one place.
    pub pooled: Baseline,
    /// Trained on one site's rows, for each of up to 100 sites.
    pub alone: BTreeMap<String, Baseline>,
    /// Of all test rows together, each scored by its own site's model.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub each_alone: Metrics,
}

/// The scores of one model trained without federating. They are empty if it diverged.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Baseline {
    /// On the same test rows as the federated model.
    pub metrics: Metrics,
    /// For a site's own model, on that site's test rows.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub own_metrics: Metrics,
    /// The federated model's on those same rows.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub federated_metrics: Metrics,
}

impl Baseline {
    #[doc(hidden)]
    pub fn new(metrics: Metrics, own_metrics: Metrics, federated_metrics: Metrics) -> Baseline {
        Baseline { metrics, own_metrics, federated_metrics }
    }
}

pub const MAX_CLIENTS: usize = 10_000;

/// A line of `clients.jsonl`: what one simulated client trains on.
#[derive(Serialize, Deserialize)]
pub struct LabelMix {
    pub client: String,
    pub train_examples: usize,
    /// Its training rows of each class.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, usize>,
}

#[derive(Serialize, Deserialize)]
pub struct StoredOutcomes {
    format: u32,
    #[serde(flatten)]
    pub outcomes: Outcomes,
}

impl From<Outcomes> for StoredOutcomes {
    fn from(outcomes: Outcomes) -> StoredOutcomes {
        StoredOutcomes { format: FORMAT, outcomes }
    }
}

/// For Fedra's own crates.
#[doc(hidden)]
impl Summary {
    /// Reasons not to trust a model or its metrics.
    pub fn doubts(&self, job: &Job) -> Vec<String> {
        let mut doubts = Vec::from_iter(leaves_out(&self.unscored).filter(|_| !self.metrics.is_empty()));
        if job.is_external() {
            return doubts;
        }
        doubts.extend(scarce_class(&self.metrics, self.test_examples));
        // A coin toss has ln 2.
        if let Some(loss) =
            self.metrics.get("loss").filter(|&&loss| loss > 2.0 && self.metrics.contains_key("brier"))
        {
            doubts.push(format!("the loss is {} where a coin toss has 0.69, so the probabilities are far too sure; try a lower `training.learning_rate` or less noise", crate::figure(*loss)));
        }
        if let Some(r2) = self.metrics.get("r2").filter(|r2| **r2 < 0.0) {
            let mut doubt =
                format!("r2 is {r2:.2}, so the model predicts the test rows worse than their mean does");
            if self.rounds > 0 {
                let rate = job.training.local.learning_rate;
                doubt +=
                    &format!("; try a `training.learning_rate` below {rate}, more rounds or other features");
            }
            doubts.push(doubt);
        }
        doubts
    }

    pub fn to_json(&self) -> String {
        if !self.secret {
            return serde_json::to_string_pretty(self).expect("plain data");
        }
        // These add up figures that secret rounds do not have. A zero would be false.
        let (mut figures, unknown) = (serde_json::json!(self), ["seconds", "bytes_up", "bytes_down"]);
        figures
            .as_object_mut()
            .into_iter()
            .for_each(|all| all.retain(|key, _| !unknown.contains(&key.as_str())));
        format!("{figures:#}")
    }

    pub fn new(progress: &Progress, rounds: &[Round], warnings: Vec<String>) -> Summary {
        let kept = progress.kept.clone().unwrap_or_default();
        let spread = kept.scores.metrics.keys().filter_map(|metric| {
            let mut values: Vec<f64> =
                kept.sites.values().filter_map(|site| site.metrics.get(metric).copied()).collect();
            values.sort_by(f64::total_cmp);
            let quartile = |quarter: usize| values[((values.len() - 1) * quarter + 2) / 4];
            (values.len() > 1).then(|| (metric.clone(), std::array::from_fn(quartile)))
        });
        let (spread, sites) = (spread.collect(), kept.sites.into_iter());
        Summary {
            format: FORMAT,
            rounds: progress.round - progress.fold_rounds,
            folds: progress.folds.clone(),
            kept_round: kept.round,
            ended: progress.ended.unwrap_or(Ending::Rounds),
            seconds: rounds.iter().fold(0.0, |total, round| total + round.seconds),
            train_examples: progress.train_examples,
            test_examples: kept.scores.examples,
            bytes_up: rounds.iter().map(|round| round.bytes_up).sum(),
            bytes_down: rounds.iter().map(|round| round.bytes_down).sum(),
            metrics: kept.scores.metrics,
            intervals: kept.scores.intervals,
            calibration: kept.scores.calibration,
            unscored: kept.unscored,
            partial_metrics: kept.scores.partial,
            absences: BTreeMap::new(),
            resumed_after: Vec::new(),
            spread,
            simulated_seconds: rounds.iter().filter_map(|round| round.simulated_seconds).reduce(Add::add),
            wasted_seconds: rounds.iter().filter_map(|round| round.wasted_seconds).reduce(Add::add),
            wasted_bytes: rounds.iter().filter_map(|round| round.wasted_bytes).reduce(Add::add),
            shared_metrics: kept.scores.shared,
            central_metrics: kept.scores.central,
            validation_metrics: kept.scores.validation,
            sites: sites
                .map(|(name, s)| (name, SiteScores { test_examples: s.examples, metrics: s.metrics }))
                .collect(),
            missed: progress.missed.clone(),
            baselines: None,
            flow: Vec::new(),
            analyses: BTreeMap::new(),
            privacy: None,
            secret: rounds.iter().any(|round| round.secret),
            warnings,
        }
    }
}

/// A warning if the `examples` behind a binary model's metrics hold too few of one class.
pub fn scarce_class(metrics: &Metrics, examples: u64) -> Option<String> {
    let positives = (metrics.get("prevalence")? * examples as f64).round();
    let negatives = examples as f64 - positives;
    (positives.min(negatives) < FEW_OF_A_CLASS).then(|| {
        format!("the metrics rest on {positives} positive and {negatives} negative rows, too few to rely on")
    })
}

/// A warning that a score is not of every site's rows.
pub fn leaves_out(unscored: &[String]) -> Option<String> {
    let names = Vec::from_iter(unscored.iter().take(10).map(|name| fedra_core::printable(name))).join(", ");
    let more = if unscored.len() > 10 { " and others" } else { "" };
    (!unscored.is_empty()).then(|| format!("the score leaves out the held-out examples of {names}{more}, so it cannot be compared with one that has them"))
}
