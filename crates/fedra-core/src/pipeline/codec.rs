//! Turns a delta into the lanes that travel, and their sum back into a mean delta.
//!
//! The parameters form one vector, so no tensor is too small to compress, and none is padded.
//! Buffers, integer and f64 tensors would be ruined by the noise or swamp the scale, so they
//! travel exactly, as does a whole model that is too small to gain anything.

use std::ops::Range;
use std::sync::Arc;

use rand::Rng;

use super::quantise::Grid;
use super::range;
use super::sketch::Sketch;
use crate::message::{Purpose, Rejection, Task};
use crate::model::{Blueprint, Flat, TensorRole};
use crate::numbers::{Packed, low_bits, width_of};
use crate::plan::{Compression, Plan};
use crate::sum::Shapes;
use crate::update::{Lane, Shape, Totals, Update, Values};

/// The compressed parameters.
pub(super) const SKETCH: &str = "sketch";
const INDICES: &str = "indices";
const SCALE: &str = "scale";
pub(super) const EXACT: &str = "exact";

/// A model of up to this many parameters travels exactly, and no larger one is subsampled below it.
const SMALL: usize = 256;

#[derive(Clone, Debug)]
pub struct Codec {
    blueprint: Arc<Blueprint>,
    compression: Compression,
    /// The parts of the narrow store that are compressed, and those that travel exactly.
    bulk: Vec<Range<usize>>,
    exact: Vec<Range<usize>>,
    sketch: Sketch,
    /// The values that travel for the bulk.
    sent: usize,
    /// Under secure aggregation, the grid of all clients, and the width of their sum.
    shared: Option<(Grid, u8)>,
    /// Whether only the range that the delta needs is sent.
    pub(super) is_calibration: bool,
}

pub struct Encoded {
    pub update: Update,
    /// Under secure aggregation, the weighted parameters' levels, and the width of their sum.
    pub levels: Option<(Vec<u32>, u8)>,
    /// Under error feedback, what this encoding left out.
    pub residual: Option<Vec<f32>>,
}

impl From<Update> for Encoded {
    fn from(update: Update) -> Encoded {
        Encoded { update, levels: None, residual: None }
    }
}

impl Codec {
    /// The codec for a task that trains, unless its deltas travel as they are.
    pub fn new(plan: &Plan, blueprint: &Arc<Blueprint>, task: &Task) -> Option<Codec> {
        let compression = plan.compression;
        if plan.secure.is_none() && !compression.shrinks_uploads() {
            return None;
        }
        let parameters = Codec::compressible(blueprint);
        if parameters == 0 && plan.secure.is_none() {
            return None;
        }
        let tensors = blueprint
            .layout
            .narrow()
            .map(|(spec, range)| (spec.role == TensorRole::Parameter && parameters > 0, range));
        let (bulk, exact): (Vec<_>, Vec<_>) = tensors.partition(|(is_bulk, _)| *is_bulk);
        let share_of_all = |share: f64| (share * parameters as f64).ceil() as usize;
        let kept =
            compression.keep.map_or(parameters, |share| share_of_all(share).max(SMALL).min(parameters));
        let sent = compression
            .top_k
            .map_or(kept, |k| if k < 1.0 { share_of_all(k) } else { parameters.min(k as usize) });
        // The levels of the whole cohort fit in 32 bits, so a sum cannot wrap. An even top has a level for zero.
        let clients = task.cohort_size.max(1);
        let top =
            ((u32::MAX / clients) & !1).min(compression.bits.map_or(u32::MAX, |bits| low_bits(bits) as u32));
        let shared = (Grid { range: task.range, top }, width_of(u64::from(top) * u64::from(clients)));
        Some(Codec {
            blueprint: blueprint.clone(),
            compression,
            bulk: bulk.into_iter().map(|(_, range)| range).collect(),
            exact: exact.into_iter().map(|(_, range)| range).collect(),
            sketch: Sketch {
                len: parameters,
                kept,
                rotates: compression.rotate,
                seed: plan.seed.derive("sketch", "", task.round),
            },
            sent,
            shared: plan.secure.map(|_| shared),
            is_calibration: task.purpose == Purpose::Calibrate,
        })
    }

    /// The number of values that would be compressed, which is zero for a small model.
    pub fn compressible(blueprint: &Blueprint) -> usize {
        let parameters = blueprint.layout.narrow().filter(|(spec, _)| spec.role == TensorRole::Parameter);
        Some(parameters.map(|(_, range)| range.len()).sum()).filter(|&count| count > SMALL).unwrap_or(0)
    }

    /// The lanes that a client sends, or under secure aggregation masks.
    pub fn shapes(&self) -> Shapes {
        let shapes = self.with_exact_lane(Shapes::default());
        let (len, bits) = (self.sent, self.compression.bits);
        let shapes = match (self.shared, bits) {
            _ if self.is_calibration => {
                return Shapes::default().with(range::NEEDS.0, range::NEEDS.1);
            }
            _ if len == 0 => return shapes,
            (Some((_, bits)), _) => {
                let shapes =
                    shapes.with(range::NEEDS.0, range::NEEDS.1).with(range::SATURATED.0, range::SATURATED.1);
                shapes.with(SKETCH, Shape::Packed { bits, len })
            }
            (None, Some(bits)) => {
                shapes.with(SKETCH, Shape::Packed { bits, len }).with(SCALE, Shape::Reals(1))
            }
            (None, None) => shapes.with(SKETCH, Shape::Floats(len)),
        };
        self.index_bits()
            .into_iter()
            .fold(shapes, |shapes, bits| shapes.with(INDICES, Shape::Packed { bits, len }))
    }

    /// The lanes after [`Codec::expand`].
    pub(crate) fn expanded_shapes(&self) -> Shapes {
        let shapes = self.with_exact_lane(Shapes::default());
        if self.sent == 0 { shapes } else { shapes.with(SKETCH, Shape::Floats(self.sketch.kept)) }
    }

    /// Adds `delta` to `update`, which has this `weight` in the mean.
    pub(crate) fn encode(
        &self,
        delta: Flat,
        mut update: Update,
        weight: u64,
        residual: Option<Vec<f32>>,
        rng: &mut impl Rng,
    ) -> Encoded {
        let bulk = self.split(delta, &mut update, residual);
        if self.sent == 0 {
            return update.into();
        }
        let intended = self.compression.error_feedback.then(|| bulk.clone());

        let mut values = self.sketch.apply(bulk);
        let indices = self.index_bits().map(|bits| Packed::new(bits, &keep_largest(&mut values, self.sent)));
        let needed = range::needed(&values, &self.compression, self.shared.is_some());
        // The round itself may be summed over other clients, so this sum holds nothing that it need not.
        if self.is_calibration {
            return range::report(Update::new(0), needed * weight as f64).into();
        }
        let (grid, factor) = match self.shared {
            Some((grid, _)) => (Some(grid), weight as f64),
            None => (self.own_grid(needed), 1.0),
        };
        // Feedback makes up for the bias of the nearest level, and would not converge under the other's noise.
        // A client without weight keeps no residual, and its zeros lie between two levels.
        let is_random = self.compression.bits.is_some() && (intended.is_none() || weight == 0);
        let rounded = grid.map(|grid| {
            if is_random { grid.stochastic(&values, factor, rng) } else { grid.nearest(&values, factor) }
        });
        let residual = intended.filter(|_| weight > 0).map(|mut owed| {
            let received = match grid.zip(rounded.as_ref()) {
                Some((grid, (levels, _))) => {
                    levels.iter().map(|&level| (grid.total(level, 1) / factor) as f32).collect()
                }
                None => values.clone(),
            };
            let received = self
                .sketch
                .restore(self.scatter(received, indices.as_ref()).expect("the indices are its own"));
            owed.iter_mut().zip(received).for_each(|(owed, received)| *owed -= received);
            owed
        });

        update
            .lanes
            .extend(indices.map(|indices| Lane { name: INDICES.into(), values: Values::Packed(indices) }));
        let (update, levels) = match (rounded, self.compression.bits) {
            (Some((levels, saturated)), _) if self.shared.is_some() => (
                range::report(update, needed * factor)
                    .with(range::SATURATED.0, Values::Counts(vec![saturated])),
                self.shared.map(|(_, bits)| (levels, bits)),
            ),
            (Some((levels, _)), Some(bits)) => (
                update
                    .with(SKETCH, Values::Packed(Packed::new(bits, &levels)))
                    .with(SCALE, Values::Reals(vec![needed])),
                None,
            ),
            _ => (update.with(SKETCH, Values::Floats(values)), None),
        };
        Encoded { update, levels, residual }
    }

    /// The lanes of [`Codec::expanded_shapes`] for `delta`, and under error feedback what the subsample left out.
    pub(super) fn only_sketch(&self, delta: Flat, residual: Option<Vec<f32>>) -> (Update, Option<Vec<f32>>) {
        let mut update = Update::new(0);
        let bulk = self.split(delta, &mut update, residual);
        if self.sent == 0 {
            return (update, None);
        }
        let mut owed = self.compression.error_feedback.then(|| bulk.clone());
        let values = self.sketch.apply(bulk);
        if let Some(owed) = &mut owed {
            owed.iter_mut().zip(self.sketch.restore(values.clone())).for_each(|(owed, sent)| *owed -= sent);
        }
        (update.with(SKETCH, Values::Floats(values)), owed)
    }

    /// Adds to `update` what travels exactly, and returns the rest with the residual added.
    fn split(
        &self,
        Flat { narrow, wide }: Flat,
        update: &mut Update,
        residual: Option<Vec<f32>>,
    ) -> Vec<f32> {
        let exact = self.exact.iter().flat_map(|range| &narrow[range.clone()]).map(|&value| f64::from(value));
        if self.exact_len() > 0 {
            update
                .lanes
                .push(Lane { name: EXACT.into(), values: Values::Doubles(exact.chain(wide).collect()) });
        }
        let mut bulk = match self.exact.is_empty() {
            true => narrow,
            false => self.bulk.iter().flat_map(|range| &narrow[range.clone()]).copied().collect(),
        };
        bulk.iter_mut().zip(residual.iter().flatten()).for_each(|(value, owed)| *value += owed);
        bulk
    }

    /// Scaling up makes the subsample unbiased. Feedback sends what was left out later instead.
    pub(super) fn gain(&self) -> f32 {
        if self.compression.error_feedback { 1.0 } else { self.sketch.len as f32 / self.sketch.kept as f32 }
    }

    /// Undoes what is particular to one client, its scale and its indices, so that updates can be added.
    pub(crate) fn expand(&self, mut update: Update) -> Result<Update, Rejection> {
        let (sketch, scale, indices) = (update.take(SKETCH), update.take(SCALE), update.take(INDICES));
        let values = match (sketch, scale) {
            (Some(Values::Packed(levels)), Some(Values::Reals(scale))) => {
                let grid = self.own_grid(scale[0]).expect("the shapes have levels only under `bits`");
                levels.values().map(|level| grid.total(level as u32, 1) as f32).collect()
            }
            (Some(Values::Floats(values)), _) => values,
            _ => unreachable!("the update was checked against the shapes"),
        };
        let indices = if let Some(Values::Packed(indices)) = &indices { Some(indices) } else { None };
        let values = self
            .scatter(values, indices)
            .ok_or_else(|| Rejection::invalid("it has an index beyond the model"))?;
        Ok(update.with(SKETCH, Values::Floats(values)))
    }

    /// The weighted mean of the parameters, from the sum of the levels of so many `clients`.
    pub(super) fn mean_of_levels(&self, sums: &[u32], clients: usize, weight: u64) -> Option<Vec<f32>> {
        let (grid, bits) = self.shared?;
        let (mask, weight) = (low_bits(bits) as u32, weight.max(1) as f64);
        let largest = sums.iter().fold(0, |largest, sum| (sum & mask).max(largest));
        let mean = sums.iter().map(|sum| (grid.total(sum & mask, clients) / weight) as f32);
        (u64::from(largest) <= u64::from(grid.top) * clients as u64).then(|| mean.collect())
    }

    /// The mean delta, from the means of the lanes.
    pub fn decode(&self, totals: &mut Totals) -> Flat {
        let mut delta = Flat::zeros(&self.blueprint.layout);
        if let Some(Values::Floats(mut kept)) = totals.take(SKETCH) {
            let gain = self.gain();
            kept.iter_mut().for_each(|value| *value *= gain);
            let (bulk, mut start) = (self.sketch.restore(kept), 0);
            for range in &self.bulk {
                delta.narrow[range.clone()].copy_from_slice(&bulk[start..start + range.len()]);
                start += range.len();
            }
        }
        if let Some(Values::Doubles(mut exact)) = totals.take(EXACT) {
            delta.wide = exact.split_off(exact.len() - delta.wide.len());
            self.exact
                .iter()
                .cloned()
                .flatten()
                .zip(exact)
                .for_each(|(index, value)| delta.narrow[index] = value as f32);
        }
        delta
    }

    /// The values that each client sends for the parameters.
    pub(crate) fn values_sent(&self) -> usize {
        self.sent
    }

    fn own_grid(&self, range: f64) -> Option<Grid> {
        self.compression.bits.map(|bits| Grid { range, top: low_bits(bits) as u32 })
    }

    fn index_bits(&self) -> Option<u8> {
        self.compression.top_k.map(|_| width_of(self.sketch.len.saturating_sub(1) as u64))
    }

    fn exact_len(&self) -> usize {
        self.exact.iter().map(Range::len).sum::<usize>() + self.blueprint.layout.wide_len()
    }

    fn with_exact_lane(&self, shapes: Shapes) -> Shapes {
        match self.exact_len() {
            0 => shapes.with_metrics(),
            len => shapes.with_metrics().with(EXACT, Shape::Doubles(len)),
        }
    }

    fn scatter(&self, values: Vec<f32>, indices: Option<&Packed>) -> Option<Vec<f32>> {
        let Some(indices) = indices else { return Some(values) };
        let mut dense = vec![0.0; self.sketch.kept];
        for (index, value) in indices.values().zip(values) {
            *dense.get_mut(index as usize)? = value;
        }
        Some(dense)
    }
}

/// Keeps the `count` values of largest magnitude, and returns where they stood.
fn keep_largest(values: &mut Vec<f32>, count: usize) -> Vec<u64> {
    let mut indices: Vec<u64> = (0..values.len() as u64).collect();
    indices.select_nth_unstable_by_key(count - 1, |&index| (!values[index as usize].abs().to_bits(), index));
    indices.truncate(count);
    indices.sort_unstable();
    *values = indices.iter().map(|&index| values[index as usize]).collect();
    indices
}
