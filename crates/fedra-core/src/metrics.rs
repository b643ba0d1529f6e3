//! Metrics that a trainer names itself, carried as lanes: averaged by examples, or added up.

use std::collections::BTreeMap;

use crate::update::{Totals, Update, Values};

/// Metrics by name. An array has one entry for each of its values, as `name[0,1]`.
pub type Metrics = BTreeMap<String, f64>;

/// The lane `mean/NAME` holds the value times the examples, and the examples.
const MEAN: &str = "mean/";
/// The lane `sum/SHAPE/NAME` holds an array's values. With the shape in the name, unlike arrays are never added.
const SUM: &str = "sum/";
/// Begins the name of a sum that an algorithm needs for its step, and that no log shows.
const INTERNAL: &str = "sum//@";
/// Every lane of this module, as a [`Form`](crate::Form) names them.
pub const LANES: &[&str] = &["mean/*", "sum/*"];
const MAX_NAME_BYTES: usize = 64 + crate::update::SHARED.len();
const MAX_DIMENSIONS: usize = 4;
/// The most metrics in one update: a trainer's on its own and on the shared model, and the round's.
pub(crate) const MAX_PER_UPDATE: usize = 2 * 64 + 2;
/// The most figures in all of them together.
pub(crate) const MAX_FIGURES: usize = (1 << 14) + 2;

/// Adds a lane for each metric. A client without examples has no say in any.
pub fn attach<'a>(update: Update, metrics: impl IntoIterator<Item = (&'a str, f64)>) -> Update {
    let examples = update.examples as f64;
    metrics.into_iter().fold(update, |update, (name, value)| {
        let sum = if examples == 0.0 { 0.0 } else { value * examples };
        update.with([MEAN, name].concat(), Values::Reals(vec![sum, examples]))
    })
}

/// Adds a lane for an array that is added up over the clients.
pub fn attach_sum(update: Update, name: &str, shape: &[usize], values: Vec<f64>) -> Update {
    let shape: Vec<String> = shape.iter().map(usize::to_string).collect();
    update.with(format!("{SUM}{}/{name}", shape.join("x")), Values::Reals(values))
}

/// Adds, as zeros, each of these metric `lanes` that `update` lacks.
pub(crate) fn complete(mut update: Update, lanes: &[String]) -> Update {
    let mut room = MAX_FIGURES;
    for lane in lanes {
        let Some(figures) = figures_in(lane).filter(|&figures| figures <= room) else { continue };
        room -= figures;
        if update.lanes.iter().all(|other| other.name != *lane) {
            update = update.with(lane, Values::Reals(vec![0.0; figures]));
        }
    }
    update
}

/// Each metric's mean or sum over the clients that reported it.
pub fn read(totals: &Totals) -> Metrics {
    let mut metrics = Metrics::new();
    for (lane, figures) in totals.lanes.keys().map(|lane| (lane, totals.reals(lane))) {
        if let (Some(name), &[sum, examples]) = (lane.strip_prefix(MEAN), figures)
            && examples >= 1.0
        {
            metrics.insert(name.to_owned(), sum / examples);
        } else if let Some((shape, name)) = parse_sum(lane).filter(|_| !lane.starts_with(INTERNAL)) {
            metrics.extend(
                figures.iter().enumerate().map(|(at, &figure)| (element_name(name, &shape, at), figure)),
            );
        }
    }
    metrics
}

/// The number of figures in the lane of this name, if it is a metric's.
pub(crate) fn figures_in(lane: &str) -> Option<usize> {
    let (figures, name) = match lane.strip_prefix(MEAN) {
        Some(name) => (2, name),
        None => {
            let (shape, name) = parse_sum(lane)?;
            (shape.iter().try_fold(1usize, |len, &side| len.checked_mul(side))?, name)
        }
    };
    let is_named = (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains(char::is_control);
    (is_named && figures <= MAX_FIGURES).then_some(figures)
}

/// The name that a trainer gave to the metric in this lane.
pub(crate) fn name_of(lane: &str) -> &str {
    lane.strip_prefix(MEAN).or(parse_sum(lane).map(|(_, name)| name)).unwrap_or(lane)
}

fn parse_sum(lane: &str) -> Option<(Vec<usize>, &str)> {
    let (shape, name) = lane.strip_prefix(SUM)?.split_once('/')?;
    let shape: Vec<usize> = shape.split_terminator('x').map(str::parse).collect::<Result<_, _>>().ok()?;
    (shape.len() <= MAX_DIMENSIONS).then_some((shape, name))
}

fn element_name(name: &str, shape: &[usize], mut at: usize) -> String {
    let mut indices = Vec::new();
    for side in shape.iter().rev() {
        indices.insert(0, (at % side).to_string());
        at /= side;
    }
    if shape.is_empty() { name.to_owned() } else { format!("{name}[{}]", indices.join(",")) }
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
