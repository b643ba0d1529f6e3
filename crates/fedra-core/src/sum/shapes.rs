//! The sizes of the lanes that a task expects, and the check that every update passes before it is summed.

use std::ops::Range;
use std::sync::Arc;

use super::figure::MAX_FIGURE;
use super::fixed::MAX_DELTA;
use crate::message::{Cause, Rejection, printable};
use crate::metrics;
use crate::model::{Blueprint, TensorSpec};
use crate::numbers::{Packed, Real};
use crate::update::{DELTA, Lane, SHARED, Shape, Update, Values, WIDE_DELTA};

/// The most examples that one client may claim.
pub const MAX_EXAMPLES: u64 = 10_000_000_000;
/// The largest count in a lane. Sixteen million clients at this value still fit a `u64`.
const MAX_COUNT: u64 = 1 << 40;

#[derive(Clone, Debug, Default)]
pub struct Shapes {
    lanes: Vec<(String, Shape)>,
    /// If metrics are admitted, what becomes of the shape of their lanes.
    metric_shape: Option<fn(Shape) -> Shape>,
    /// The model whose delta is among the lanes.
    pub(crate) blueprint: Option<Arc<Blueprint>>,
}

/// An update that fits its shapes. Only [`Shapes::check`] makes one.
#[derive(Debug)]
pub struct Checked {
    pub(crate) examples: u64,
    /// Each lane, with the largest magnitude in it where it is averaged.
    pub(crate) lanes: Vec<(Lane, f64)>,
}

impl Checked {
    pub(crate) fn into_update(self) -> Update {
        Update {
            examples: self.examples as i64,
            lanes: self.lanes.into_iter().map(|(lane, _)| lane).collect(),
        }
    }
}

impl Shapes {
    /// The shapes of a training update: the model's delta, and any metrics.
    pub fn for_training(blueprint: &Arc<Blueprint>) -> Shapes {
        let mut shapes = Shapes { blueprint: Some(blueprint.clone()), ..Shapes::default() }.with_metrics();
        let (narrow, wide) = (blueprint.layout.narrow_len(), blueprint.layout.wide_len());
        if narrow > 0 {
            shapes = shapes.with(DELTA, Shape::Floats(narrow));
        }
        if wide > 0 {
            shapes = shapes.with(WIDE_DELTA, Shape::Doubles(wide));
        }
        shapes
    }

    /// The shapes that `update` has, so that its values alone can be checked.
    pub(crate) fn of(update: &Update) -> Shapes {
        let lanes = update.lanes.iter().map(|lane| (lane.name.clone(), lane.values.shape()));
        Shapes { lanes: lanes.collect(), ..Shapes::default() }
    }

    /// The same lanes in other shapes.
    pub(crate) fn reshaped(&self, reshape: fn(Shape) -> Shape) -> Shapes {
        let lanes = self.lanes().map(|(name, shape)| (name.to_owned(), reshape(shape))).collect();
        Shapes { lanes, metric_shape: self.metric_shape.and(Some(reshape)), blueprint: None }
    }

    /// The shapes of what is left of an update once its vectors are folded.
    pub(crate) fn without_vectors(&self) -> Shapes {
        let mut shapes = self.clone();
        shapes.lanes.retain(|(_, shape)| !matches!(shape, Shape::Floats(_) | Shape::Doubles(_)));
        shapes
    }

    pub(crate) fn takes_metrics(&self) -> bool {
        self.metric_shape.is_some()
    }

    /// The shape that the most metrics would have as one lane, if any are admitted.
    pub(crate) fn most_metrics(&self) -> Option<Shape> {
        self.metric_shape.map(|reshape| reshape(Shape::Reals(metrics::MAX_FIGURES)))
    }

    /// About how long a reply of these shapes is, which a simulation needs before there is one.
    pub fn usual_bytes(&self) -> u64 {
        let lanes = self.lanes().map(|(_, shape)| match shape {
            Shape::Floats(len) => 4 * len as u64,
            Shape::Doubles(len) | Shape::Reals(len) | Shape::Integers(len) => 8 * len as u64,
            Shape::Counts(len) => len as u64,
            Shape::Packed { bits, len } => Packed::byte_len(bits, len as u64),
            Shape::Names => 0,
        });
        100 + lanes.sum::<u64>()
    }

    /// Whether nothing in it can be added up.
    pub(crate) fn has_only_names(&self) -> bool {
        !self.takes_metrics() && self.lanes().all(|(_, shape)| shape == Shape::Names)
    }

    /// Requires one more lane.
    pub fn with(mut self, name: impl Into<String>, shape: Shape) -> Shapes {
        self.lanes.push((name.into(), shape));
        self
    }

    /// The same lanes a second time, for scores of the shared model.
    pub fn with_shared_copy(self) -> Shapes {
        self.lanes.clone().into_iter().fold(self, |shapes, (name, shape)| shapes.with(name + SHARED, shape))
    }

    /// Also admits metrics under names of the trainer's choosing.
    pub fn with_metrics(mut self) -> Shapes {
        self.metric_shape = Some(std::convert::identity);
        self
    }

    pub fn lanes(&self) -> impl Iterator<Item = (&str, Shape)> {
        self.lanes.iter().map(|(name, shape)| (name.as_str(), *shape))
    }

    /// Checks the whole update, so that a bad one leaves no trace in a sum.
    pub fn check(&self, update: Update) -> Result<Checked, Rejection> {
        let examples = (u64::try_from(update.examples).ok().filter(|&count| count <= MAX_EXAMPLES))
            .ok_or_else(|| Rejection::invalid(format!("it claims {} examples", update.examples)))?;
        if update.lanes.len() > self.lanes.len() + metrics::MAX_PER_UPDATE {
            return Err(Rejection::invalid(format!("it has over {} metrics", metrics::MAX_PER_UPDATE)));
        }
        if update.lanes.iter().filter_map(|lane| metrics::figures_in(&lane.name)).sum::<usize>()
            > metrics::MAX_FIGURES
        {
            return Err(Rejection::invalid(format!("its metrics have over {} values", metrics::MAX_FIGURES)));
        }
        for (name, _) in &self.lanes {
            if update.lanes.iter().all(|lane| lane.name != *name) {
                return Err(Rejection::invalid(format!("its `{name}` is missing")));
            }
        }
        let mut lanes: Vec<(Lane, f64)> = Vec::with_capacity(update.lanes.len());
        for lane in update.lanes {
            if lanes.iter().any(|(earlier, _)| earlier.name == lane.name) {
                return Err(Rejection::invalid(format!("it has `{}` twice", lane.name)));
            }
            let peak = self.check_lane(&lane)?;
            lanes.push((lane, peak));
        }
        Ok(Checked { examples, lanes })
    }

    fn check_lane(&self, Lane { name, values }: &Lane) -> Result<f64, Rejection> {
        let expected = match self.lanes().find(|(required, _)| required == name) {
            Some((_, shape)) => shape,
            None if let Some((reshape, figures)) = self.metric_shape.zip(metrics::figures_in(name)) => {
                reshape(Shape::Reals(figures))
            }
            None => return Err(Rejection::invalid(format!("its `{}` was not asked for", printable(name)))),
        };
        if values.shape() != expected {
            return Err(Rejection::invalid(format!("its `{name}` has {}, not {expected}", values.shape())));
        }
        let layout = self.blueprint.as_ref().map(|blueprint| &blueprint.layout);
        match values {
            Values::Floats(values) => check_delta(values, layout.into_iter().flat_map(|l| l.narrow())),
            Values::Doubles(values) => check_delta(values, layout.into_iter().flat_map(|l| l.wide())),
            Values::Counts(counts) if counts.iter().any(|&count| count > MAX_COUNT) => {
                Err(Rejection::invalid(format!("its `{name}` holds a count above {MAX_COUNT}")))
            }
            Values::Reals(figures) if !figures.iter().all(|figure| figure.abs() < MAX_FIGURE) => {
                Err(Rejection::new(
                    Cause::Diverged,
                    format!("its `{}` is NaN, infinite or above 1e60", metrics::name_of(name)),
                ))
            }
            _ => Ok(0.0),
        }
    }
}

fn check_delta<'a, T: Real>(
    values: &[T],
    mut tensors: impl Iterator<Item = (&'a TensorSpec, Range<usize>)>,
) -> Result<f64, Rejection> {
    let peak = T::peak(values);
    if peak <= MAX_DELTA {
        return Ok(peak);
    }
    let at = values.iter().position(|&value| !(..=MAX_DELTA).contains(&value.into().abs())).unwrap_or(0);
    let tensor = tensors.find(|(_, range)| range.contains(&at)).map_or("?", |(spec, _)| &spec.name);
    let problem =
        if values[at].into().is_finite() { "moved by more than 6e10" } else { "holds NaN or infinity" };
    Err(Rejection::new(Cause::Diverged, format!("tensor `{tensor}` {problem}")))
}
