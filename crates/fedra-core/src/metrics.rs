//! Metrics that a trainer names itself, carried as lanes and averaged by examples.

use std::collections::BTreeMap;

use crate::sum::Totals;
use crate::update::{Shape, Update, Values};

/// Metrics by name.
pub type Metrics = BTreeMap<String, f64>;

const LANE_PREFIX: &str = "mean/";
const MAX_NAME_BYTES: usize = 64;

/// A metric's lane holds its value times the examples, and the examples.
pub(crate) const LANE_SHAPE: Shape = Shape::Reals(2);
/// The most metrics in one update.
pub(crate) const MAX_PER_UPDATE: usize = 64;

/// Adds a lane for each metric. A client without examples has no say in any.
pub fn attach<'a>(update: Update, metrics: impl IntoIterator<Item = (&'a str, f64)>) -> Update {
    let examples = update.examples as f64;
    metrics.into_iter().fold(update, |update, (name, value)| {
        let sum = if examples == 0.0 { 0.0 } else { value * examples };
        update.with([LANE_PREFIX, name].concat(), Values::Reals(vec![sum, examples]))
    })
}

/// Adds, with no weight, each of these metrics that `update` lacks.
pub(crate) fn complete(mut update: Update, names: &[String]) -> Update {
    for lane in names.iter().map(|name| [LANE_PREFIX, name].concat()) {
        if is_metric_lane(&lane) && update.lanes.iter().all(|other| other.name != lane) {
            update = update.with(lane, Values::Reals(vec![0.0; 2]));
        }
    }
    update
}

/// The same lanes as `update` with zeros in them, as from a client without examples.
pub fn withhold(update: Update) -> Update {
    update.lanes.into_iter().fold(Update::new(0), |update, lane| match lane.values {
        Values::Counts(counts) => update.with(lane.name, Values::Counts(vec![0; counts.len()])),
        Values::Reals(figures) => update.with(lane.name, Values::Reals(vec![0.0; figures.len()])),
        _ => update,
    })
}

/// Each metric's mean over the clients that reported it.
pub fn means(totals: &Totals) -> Metrics {
    let means = totals.all_reals().filter_map(|(lane, sums)| match (lane.strip_prefix(LANE_PREFIX), sums) {
        (Some(name), &[sum, examples]) if examples >= 1.0 => Some((name.to_owned(), sum / examples)),
        _ => None,
    });
    means.collect()
}

/// The metric that a lane carries, if it carries one.
pub(crate) fn name_of(lane: &str) -> Option<&str> {
    lane.strip_prefix(LANE_PREFIX)
}

pub(crate) fn is_metric_lane(lane: &str) -> bool {
    lane.strip_prefix(LANE_PREFIX)
        .is_some_and(|name| (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains(char::is_control))
}

/// Whether a smaller value of this metric is the better one, judged by the words of its name.
pub fn lower_is_better(metric: &str) -> bool {
    const COSTS: [&str; 8] = ["loss", "error", "brier", "rmse", "mse", "mae", "nll", "perplexity"];
    metric.to_lowercase().split(|c: char| !c.is_alphanumeric()).any(|word| COSTS.contains(&word))
}

/// A figure as logs show it.
pub fn rounded(value: f64) -> f64 {
    (value * 1e4).round() / 1e4
}
