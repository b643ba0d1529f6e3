//! Takes deltas to and from the one vector that a [`DpVector`] protects.
//!
//! That vector is the parameters as the sketch leaves them, then every value that travels exactly.

use std::sync::Arc;

use fedra_privacy::SecretRng;

use super::codec::{Codec, EXACT, Encoded, SKETCH};
use super::dp_vector::DpVector;
use crate::message::Task;
use crate::model::{Blueprint, Flat};
use crate::plan::Plan;
use crate::sum::Shapes;
use crate::update::{DELTA, Shape, Totals, Update, Values, WIDE_DELTA};

/// How one round's deltas are encoded, where the noise goes on their sum.
#[derive(Clone, Debug)]
pub struct DpSum {
    vector: DpVector,
    /// Scales a subsample up to the norm of the whole, so that the clip means the same with and without one.
    gain: f64,
    /// The lanes of the vector, in order.
    lanes: Vec<(String, Shape)>,
}

impl DpSum {
    pub(super) fn new(
        plan: &Plan,
        task: &Task,
        blueprint: &Arc<Blueprint>,
        codec: Option<&Codec>,
        population: usize,
    ) -> Result<DpSum, String> {
        let shapes = codec.map_or_else(|| Shapes::for_training(blueprint), Codec::expanded_shapes);
        let mut lanes: Vec<_> = shapes.lanes().map(|(name, shape)| (name.to_owned(), shape)).collect();
        lanes.sort_by_key(|(name, _)| name != SKETCH);
        let len = lanes.iter().map(|(_, shape)| length(*shape)).sum();
        let is_sketched = Codec::compressible(blueprint) > 0;
        let is_spread = is_sketched && plan.compression.rotate && lanes.len() == 1;
        let multiplier = plan.client_account(population)?.expect("the plan noises the sum").noise_multiplier;
        let bits = plan.compression.bits.filter(|_| is_sketched);
        let vector = DpVector::new(plan, task, multiplier, len, is_spread, bits)?;
        Ok(DpSum { vector, gain: codec.map_or(1.0, |codec| f64::from(codec.gain()).sqrt()), lanes })
    }

    /// The lanes that a client masks, if the sum is secure.
    pub fn masked_shapes(&self) -> Option<Shapes> {
        let shape = Shape::Packed { bits: self.vector.ring_bits()?, len: self.vector.values() };
        Some(Shapes::default().with_metrics().with(SKETCH, shape))
    }

    /// The client's half in a secure sum.
    pub(crate) fn encode(
        &self,
        codec: &Codec,
        delta: Flat,
        update: Update,
        residual: Option<Vec<f32>>,
        rng: &mut SecretRng,
    ) -> Encoded {
        let (sketched, residual) = codec.only_sketch(delta, residual);
        let steps = self.vector.steps(self.gather(sketched), Some(rng));
        // Wrapping, never saturating: only the sum has to fit the ring.
        let levels =
            (steps.into_iter().map(|steps| steps as u32).collect(), self.vector.ring_bits().unwrap_or(32));
        Encoded { update, levels: Some(levels), residual }
    }

    /// The coordinator's half without a secure sum: takes a checked update's vector out of it, as whole numbers.
    pub(crate) fn take_steps(&self, update: &mut Update) -> Vec<i64> {
        let lanes = self.lanes.iter().filter_map(|(name, _)| Some((name, update.take(name)?)));
        self.vector
            .steps(self.gather(lanes.fold(Update::new(0), |all, (name, lane)| all.with(name, lane))), None)
    }

    /// The noisy means over the public `cohort`, and the next clipping norm.
    pub fn release(
        &self,
        sum: Vec<i64>,
        cohort: f64,
        state: &mut Vec<f64>,
        rng: &mut SecretRng,
    ) -> (Totals, f64) {
        let (mean, next_clip) = self.vector.release(sum, cohort, state, rng);
        let (mut values, mut means) = (mean.into_iter(), Update::new(0));
        for (name, shape) in &self.lanes {
            let lane = values.by_ref().take(length(*shape)).map(|value| value / self.gain(name));
            let lane = match shape {
                Shape::Floats(_) => Values::Floats(lane.map(|value| value as f32).collect()),
                _ => Values::Doubles(lane.collect()),
            };
            means = means.with(name, lane);
        }
        (Totals::of(means), next_clip)
    }

    fn gather(&self, mut update: Update) -> Vec<f32> {
        let mut vector = Vec::new();
        for name in [SKETCH, EXACT, DELTA, WIDE_DELTA] {
            match update.take(name) {
                Some(Values::Floats(values)) if vector.is_empty() && self.gain(name) == 1.0 => {
                    vector = values
                }
                Some(Values::Floats(values)) => {
                    vector.extend(values.iter().map(|value| value * self.gain(name) as f32))
                }
                Some(Values::Doubles(values)) => vector.extend(values.iter().map(|&value| value as f32)),
                _ => {}
            }
        }
        vector
    }

    fn gain(&self, lane: &str) -> f64 {
        if lane == SKETCH { self.gain } else { 1.0 }
    }
}

fn length(shape: Shape) -> usize {
    if let Shape::Floats(len) | Shape::Doubles(len) = shape { len } else { 0 }
}
