//! Metrics that a trainer names itself, carried as lanes: averaged by examples, added up, or the most extreme.

use std::collections::BTreeMap;

use crate::update::{Totals, Update, Values};

/// Metrics by name. An array has one entry for each of its values, as `name[0,1]`.
pub type Metrics = BTreeMap<String, f64>;

/// The lane `mean/NAME` holds the value times the examples, and the examples.
const MEAN: &str = "mean/";
/// The lane `sum/SHAPE/NAME` holds an array's values. With the shape in the name, unlike arrays are never added.
const SUM: &str = "sum/";
/// The lanes `max/NAME` and `min/NAME` hold a value and a 1, so that a blank lane has no say. They cannot be masked.
const MAX: &str = "max/";
const MIN: &str = "min/";
/// An array with a client's weight for each tensor that it left as it was. No log shows it.
pub const UNCHANGED: &str = "@unchanged";
/// Begins the name of a sum that an algorithm needs for its step, and that no log shows.
const INTERNAL: &str = "sum//@";
/// Every lane of this module, as a [`Form`](crate::Form) names them.
pub const LANES: &[&str] = &["mean/*", "sum/*", "max/*", "min/*"];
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

/// Which end of a metric's range is meant: the best, or the one to report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Min,
    Max,
}

/// Adds a lane for a metric of which only the most extreme client's value counts.
pub fn attach_extreme(update: Update, name: &str, direction: Direction, value: f64) -> Update {
    let (prefix, say) = (if direction == Direction::Max { MAX } else { MIN }, f64::from(update.examples > 0));
    update.with([prefix, name].concat(), Values::Reals(vec![value, say]))
}

/// Notes that the client has no finite value for a metric. The lane holds its examples, and no say in a mean.
pub fn attach_gap(update: Update, name: &str, is_mean: bool) -> Update {
    let lacking = if is_mean { 0.0 } else { update.examples as f64 };
    update.with([MEAN, name].concat(), Values::Reals(vec![lacking, 0.0]))
}

/// For a lane of an extreme, its metric and the function that picks between two values.
pub(crate) fn extreme_in(lane: &str) -> Option<(&str, Pick)> {
    lane.strip_prefix(MAX)
        .map(|name| (name, f64::max as Pick))
        .or(lane.strip_prefix(MIN).map(|name| (name, f64::min as Pick)))
}

type Pick = fn(f64, f64) -> f64;

/// The metrics that some clients lack, each with the examples of the others.
pub fn partial(totals: &Totals) -> BTreeMap<String, u64> {
    let covered =
        totals.lanes.keys().filter_map(|lane| match (lane.strip_prefix(MEAN)?, totals.reals(lane)) {
            (name, &[lacking, 0.0]) if lacking > 0.0 => {
                Some((name.to_owned(), totals.examples.saturating_sub(lacking as u64)))
            }
            (name, &[_, examples]) => Some((name.to_owned(), examples as u64)),
            _ => None,
        });
    covered.filter(|&(_, examples)| examples < totals.examples).collect()
}

/// The array of this `name` and length, or nothing.
pub fn array<'a>(totals: &'a Totals, name: &str, len: usize) -> &'a [f64] {
    totals.reals(&format!("{SUM}{len}/{name}"))
}

/// Whether `update` has room for a further metric of so many `figures`, beside the round's own.
pub fn has_room(update: &Update, figures: usize) -> bool {
    update.lanes.iter().filter_map(|lane| figures_in(&lane.name)).sum::<usize>() + figures + 2 <= MAX_FIGURES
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
        } else if let (Some((name, _)), &[value, 1.0]) = (extreme_in(lane), figures) {
            metrics.insert(name.to_owned(), value);
        } else if let Some((shape, name)) =
            parse_sum(lane).filter(|(_, name)| !lane.starts_with(INTERNAL) && *name != UNCHANGED)
        {
            metrics.extend(
                figures.iter().enumerate().map(|(at, &figure)| (element_name(name, &shape, at), figure)),
            );
        }
    }
    metrics
}

/// The number of figures in the lane of this name, if it is a metric's.
pub(crate) fn figures_in(lane: &str) -> Option<usize> {
    let (figures, name) = match lane.strip_prefix(MEAN).or(extreme_in(lane).map(|(name, _)| name)) {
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
    words_of(metric).iter().any(|word| is_cost(word))
}

/// Whether the name leaves no doubt about that.
pub fn has_known_direction(metric: &str) -> bool {
    const GAINS: &str = "acc accuracy auc auroc auprc ap map precision recall sensitivity specificity f1 dice iou miou r2 gini bleu rouge mcc kappa ndcg psnr ssim";
    const REVERSALS: &str = "neg negative negated minus inverse reduction improvement gain gap drop decrease";
    let words = words_of(metric);
    let has = |list: &str| words.iter().any(|word| list.split(' ').any(|known| known == word));
    !has(REVERSALS) && has(GAINS) != lower_is_better(metric)
}

fn words_of(metric: &str) -> Vec<String> {
    metric.split(|c: char| !c.is_alphanumeric()).map(str::to_lowercase).collect()
}

fn is_cost(word: &str) -> bool {
    const COSTS: &str =
        "brier rmse rmsle mse mae mape nll perplexity ppl crossentropy bce xent wer cer ece deviance";
    word.ends_with("loss") || word.ends_with("error") || COSTS.split(' ').any(|cost| cost == word)
}

/// A figure as logs show it.
pub fn rounded(value: f64) -> f64 {
    (value * 1e4).round() / 1e4
}
