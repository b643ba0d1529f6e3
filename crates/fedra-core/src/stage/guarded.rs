//! Takes deltas to and from the one vector that a [`Guard`] protects.
//!
//! That vector is the parameters as the sketch leaves them, then every value that travels exactly.

use fedra_privacy::SecretRng;

use super::codec::{Codec, EXACT, Encoded, SKETCH};
use super::private::Guard;
use crate::form::Form;
use crate::message::Task;
use crate::model::{Blueprint, Flat};
use crate::plan::Plan;
use crate::privacy::Mechanism;
use crate::sum::Totals;
use crate::update::{DELTA, Shape, Update, Values, WIDE_DELTA};

/// How one round's deltas are encoded, where the noise goes on their sum.
#[derive(Clone, Debug)]
pub struct Guarded {
    guard: Guard,
    codec: Option<Codec>,
    /// The lanes of the vector, in order.
    lanes: Vec<(String, Shape)>,
}

impl Guarded {
    /// For a training `task` with this `codec`, unless the job's noise is added elsewhere. Only a job that samples
    /// in secret needs the `population`, and its clients need no guard.
    pub fn new(
        (plan, task): (&Plan, &Task),
        blueprint: &std::sync::Arc<Blueprint>,
        population: usize,
    ) -> Result<Option<Guarded>, String> {
        let on_the_sum = |mechanism| matches!(mechanism, Mechanism::Central | Mechanism::Distributed);
        let Some(privacy) =
            plan.privacy.as_ref().filter(|it| on_the_sum(it.mechanism) && task.purpose.trains())
        else {
            return Ok(None);
        };
        let codec = Codec::new(plan, blueprint, task);
        let form = codec.as_ref().map_or_else(|| Form::for_training(blueprint), Codec::expanded_form);
        let mut lanes: Vec<_> = form.lanes().map(|(name, shape)| (name.to_owned(), shape)).collect();
        lanes.sort_by_key(|(name, _)| name != SKETCH);
        let len = lanes.iter().map(|(_, shape)| length(*shape)).sum();
        let is_sketched = Codec::compressible(blueprint) > 0;
        let is_spread = is_sketched && plan.compression.rotate && lanes.len() == 1;
        let multiplier = plan.client_account(privacy, population)?.noise_multiplier;
        let guard = Guard::new(
            plan,
            task,
            multiplier,
            (len, is_spread),
            plan.compression.bits.filter(|_| is_sketched),
        )?;
        Ok(Some(Guarded { guard, codec, lanes }))
    }

    /// The lanes that a client masks, if the sum is secure.
    pub fn masked_form(&self) -> Option<Form> {
        let shape = Shape::Packed { bits: self.guard.ring_bits()?, len: self.guard.values() };
        Some(Form::default().with_metrics().with(SKETCH, shape))
    }

    /// The client's half in a secure sum.
    pub(crate) fn encode(
        &self,
        delta: Flat,
        update: Update,
        residual: Option<Vec<f32>>,
        rng: &mut SecretRng,
    ) -> Encoded {
        let codec = self.codec.as_ref().expect("a secure sum has a codec");
        let (sketched, residual) = codec.only_sketch(delta, residual);
        let steps = self.guard.steps(self.gather(sketched), Some(rng));
        // Wrapping, never saturating: only the sum has to fit the ring.
        let levels =
            (steps.into_iter().map(|steps| steps as u32).collect(), self.guard.ring_bits().unwrap_or(32));
        Encoded { update, levels: Some(levels), residual }
    }

    /// The coordinator's half without a secure sum: takes a checked update's vector out of it, as whole numbers.
    pub(crate) fn take_steps(&self, update: &mut Update) -> Vec<i64> {
        let lanes = self.lanes.iter().filter_map(|(name, _)| Some((name, update.take(name)?)));
        self.guard
            .steps(self.gather(lanes.fold(Update::new(0), |all, (name, lane)| all.with(name, lane))), None)
    }

    /// The codec that undoes a client's compression, if there is one.
    pub(crate) fn codec(&self) -> Option<&Codec> {
        self.codec.as_ref()
    }

    /// The noisy mean delta over the public `cohort`, and the next clipping norm.
    pub fn release(&self, sum: Vec<i64>, cohort: f64, rng: &mut SecretRng) -> (Flat, f64) {
        let release = self.guard.release(sum, cohort, rng);
        let (mut values, mut means) = (release.mean.into_iter(), Update::new(0));
        for (name, shape) in &self.lanes {
            let lane = values.by_ref().take(length(*shape)).map(|value| value / self.gain(name));
            let lane = match shape {
                Shape::Floats(_) => Values::Floats(lane.map(|value| value as f32).collect()),
                _ => Values::Doubles(lane.collect()),
            };
            means = means.with(name, lane);
        }
        let mut means = Totals::of(means);
        let delta =
            self.codec.as_ref().map(|codec| codec.decode(&mut means)).unwrap_or_else(|| means.take_delta());
        (delta, release.next_clip)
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

    /// A subsample is scaled up to the norm of the whole, so that the clip means the same with and without one.
    fn gain(&self, lane: &str) -> f64 {
        self.codec.as_ref().filter(|_| lane == SKETCH).map_or(1.0, |codec| f64::from(codec.gain()).sqrt())
    }
}

fn length(shape: Shape) -> usize {
    if let Shape::Floats(len) | Shape::Doubles(len) = shape { len } else { 0 }
}
