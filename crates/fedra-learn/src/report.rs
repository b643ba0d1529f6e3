//! What a user's own trainer says about its work.

use std::collections::{BTreeMap, HashSet};

use fedra_core::metrics::{self, Direction, Metrics};
use fedra_core::{Plan, Rejection, RunState, Totals, Update, printable};

/// What a [`Trainer`](crate::Trainer) says about its work.
///
/// A metric that is not finite, such as the AUC of one class, is left out for this client alone.
#[derive(Clone, Debug)]
pub struct Report {
    examples: usize,
    pub(crate) metrics: Metrics,
    sums: BTreeMap<String, (Vec<usize>, Vec<f64>)>,
    extremes: BTreeMap<String, (Direction, f64)>,
}

impl Report {
    /// Work on this many examples, which is its weight in the average.
    pub fn new(examples: usize) -> Report {
        Report { examples, metrics: Metrics::new(), sums: BTreeMap::new(), extremes: BTreeMap::new() }
    }

    /// Adds a metric, to be averaged over the clients by their examples.
    pub fn metric(mut self, name: impl Into<String>, value: f64) -> Report {
        self.metrics.insert(name.into(), value);
        self
    }

    /// Adds an array of this shape, to be added up over the clients. Its values are reported as `name[0,1]`.
    pub fn sum(mut self, name: impl Into<String>, shape: &[usize], values: &[f64]) -> Report {
        self.sums.insert(name.into(), (shape.to_vec(), values.to_vec()));
        self
    }

    /// Adds a metric of which the largest client's value is reported. Secure aggregation rules that out.
    pub fn max(mut self, name: impl Into<String>, value: f64) -> Report {
        self.extremes.insert(name.into(), (Direction::Max, value));
        self
    }

    /// The same for the smallest.
    pub fn min(mut self, name: impl Into<String>, value: f64) -> Report {
        self.extremes.insert(name.into(), (Direction::Min, value));
        self
    }

    pub(crate) fn into_update(self, plan: &Plan) -> Result<Update, Rejection> {
        if let Some(name) = self.extremes.keys().next().filter(|_| plan.secure.is_some()) {
            return Err(Rejection::refused(format!(
                "its `{name}` is a maximum or a minimum, and secure aggregation can only add up"
            )));
        }
        let mut update = Update::new(self.examples);
        for (name, value) in self.metrics {
            update = if value.is_finite() {
                metrics::attach(update, [(&*name, value)])
            } else {
                metrics::attach_gap(update, &name, true)
            };
        }
        for (name, (shape, values)) in self.sums {
            update = match values.iter().all(|value| value.is_finite()) {
                true => metrics::attach_sum(update, &name, &shape, values),
                false => metrics::attach_gap(update, &name, false),
            };
        }
        for (name, (direction, value)) in self.extremes {
            update = match value.is_finite() {
                true => metrics::attach_extreme(update, &name, direction, value),
                false => metrics::attach_gap(update, &name, false),
            };
        }
        Ok(update)
    }
}

/// The metrics that the run has said some clients lack.
#[derive(Default)]
pub(crate) struct Gaps(HashSet<String>);

impl Gaps {
    const MAX_WARNINGS: usize = 10;

    /// Warns once of each metric that covers only part of the examples of this `kind`.
    pub fn warn(&mut self, totals: &Totals, kind: &str, run: &mut RunState) {
        for (metric, covered) in metrics::partial(totals) {
            if self.0.len() < Self::MAX_WARNINGS && self.0.insert(metric.clone()) {
                run.warn(format!("in round {}, `{}` covers {covered} of the {} {kind} examples: the other clients lack it, or have no finite value",
run.checkpoint.progress.round, printable(&metric), totals.examples));
            }
        }
    }
}
