//! The stages between a client's update and the totals. They are chosen once for each task, from the plan, and each
//! has a half on either side.
//!
//! ```text
//! delta ─► + residual ─► rotate ─► subsample or top-k ─► clip ─► quantise ─► noise ─► mask
//! ```

mod clip;
mod codec;
mod decoding;
mod dp_sum;
mod dp_vector;
mod noisy_metrics;
mod quantise;
pub mod range;
pub mod ring;
mod sketch;

use std::sync::Arc;

pub use clip::{Clip, spare_buffers};
pub use codec::{Codec, Encoded};
use decoding::Decoding;
pub use decoding::Signature;
use dp_sum::DpSum;
use fedra_privacy::SecretRng;
use fedra_privacy::masking::Masks;
pub use noisy_metrics::NoisyMetrics;

use crate::guard::Cleared;
use crate::message::{Rejection, Task};
use crate::model::{Blueprint, Flat};
use crate::plan::{Plan, Weighing};
use crate::sum::{Checked, RingSums, Shapes, Sum};
use crate::update::{DELTA, Lane, Totals, Values, WIDE_DELTA};

pub struct Pipeline {
    /// The lanes of an answer, before any stage.
    answer: Shapes,
    /// Compresses the delta, or makes it whole numbers to be masked.
    codec: Option<Codec>,
    summing: Summing,
    weighing: Weighing,
}

/// What the coordinator does with an update once the codec has expanded it.
pub enum Summing {
    Together,
    /// Adds it, and also keeps its lanes.
    AlsoApart,
    /// Only keeps its lanes.
    OnlyApart,
    /// Turns it back into a whole delta, which it then adds or keeps.
    Whole(Decoding),
    /// Clips it, and adds it as whole numbers to a sum that gets noise.
    Private(DpSum),
}

/// What is kept of one update, beside or in place of its part in the sum.
#[derive(Debug, Default)]
pub struct Kept {
    pub lanes: Option<Totals>,
    pub delta: Option<Flat>,
    /// The delta's direction, for diverse sampling.
    pub signature: Option<Signature>,
}

/// An update that is ready for the sum.
pub(crate) struct Received {
    pub update: Checked,
    pub kept: Kept,
    /// Its part of a private sum.
    pub steps: Vec<i64>,
}

impl Pipeline {
    pub fn plain(answer: Shapes, summing: Summing, weighing: Weighing) -> Pipeline {
        Pipeline { answer, codec: None, summing, weighing }
    }

    /// For a `task` that trains a model of this blueprint, among a `population` of clients.
    pub(crate) fn for_deltas(
        plan: &Plan,
        task: &Task,
        answer: Shapes,
        population: usize,
    ) -> Result<Pipeline, String> {
        if plan.shares_noise() {
            return Ok(Pipeline::plain(answer, Summing::Together, plan.weighing));
        }
        let blueprint = answer.blueprint.clone().ok_or("a question that trains has no delta")?;
        let codec = Codec::new(plan, &blueprint, task);
        let (keeps, signs) = (plan.holds_deltas(), plan.is_diverse && plan.secure.is_none());
        let summing = if plan.noises_the_sum() {
            Summing::Private(DpSum::new(plan, task, &blueprint, codec.as_ref(), population)?)
        } else if keeps || signs || plan.max_norm.is_some() {
            Summing::Whole(Decoding { blueprint, max_norm: plan.max_norm, keeps, signs })
        } else {
            Summing::Together
        };
        Ok(Pipeline { answer, codec, summing, weighing: plan.weighing })
    }

    /// The client's half. Outside a secure sum that is only the codec, since the coordinator clips and adds noise.
    pub(crate) fn at_client(
        plan: &Plan,
        task: &Task,
        blueprint: &Arc<Blueprint>,
    ) -> Result<Pipeline, String> {
        let answer = Shapes::for_training(blueprint);
        if plan.secure.is_some() && task.purpose.trains() {
            return Pipeline::for_deltas(plan, task, answer, 0);
        }
        let codec = task.purpose.trains().then(|| Codec::new(plan, blueprint, task)).flatten();
        Ok(Pipeline { codec, ..Pipeline::plain(answer, Summing::Together, plan.weighing) })
    }

    /// Takes a client's update through the stages, up to the mask.
    pub(crate) fn encode(
        &self,
        update: Cleared,
        residual: Option<Vec<f32>>,
        rounding: &mut SecretRng,
        noise: impl FnOnce() -> SecretRng,
    ) -> Result<Encoded, Rejection> {
        let mut update = update.into_update();
        let Some(codec) = &self.codec else { return Ok(update.into()) };
        if let Summing::Private(sum) = &self.summing {
            return Ok(sum.encode(codec, update.take_delta(), update, residual, &mut noise()));
        }
        let is_beside = |lane: &mut Lane| matches!(lane.values, Values::Floats(_)) && lane.name != DELTA;
        let beside: Vec<Lane> = update.lanes.extract_if(.., is_beside).collect();
        // Once a delta is encoded or masked, nobody can tell a NaN in it, or which tensor held it.
        let checked = self.answer.check(update)?;
        let (weight, mut update) = (self.weighing.weight(checked.examples), checked.into_update());
        let mut encoded = codec.encode(update.take_delta(), update, weight, residual, rounding);
        encoded.update.lanes.extend(beside.into_iter().filter(|_| !codec.is_calibration));
        Ok(encoded)
    }

    /// The lanes that a client sends, or under secure aggregation masks.
    pub(crate) fn sent(&self) -> Shapes {
        match (&self.codec, &self.summing) {
            (_, Summing::Private(sum)) if let Some(masked) = sum.masked_shapes() => masked,
            (Some(codec), _) if codec.is_calibration => codec.shapes(),
            (Some(codec), _) => self.with_lanes_beside_the_delta(codec.shapes()),
            (None, _) => self.answer.clone(),
        }
    }

    /// An empty sum of what [`Pipeline::receive`] makes.
    pub(crate) fn new_sum(&self) -> Sum {
        Sum::new(&match &self.summing {
            Summing::Whole(Decoding { keeps: false, .. }) => self.answer.clone(),
            Summing::Whole(_) | Summing::Private(_) | Summing::OnlyApart => Shapes::default(),
            Summing::Together | Summing::AlsoApart => self.expanded(),
        })
    }

    /// The weight of `update` in the sum, unless it is only kept.
    pub(crate) fn weight(&self, update: &Checked) -> Option<u64> {
        (!matches!(self.summing, Summing::OnlyApart)).then(|| self.weighing.weight(update.examples))
    }

    /// Whether updates are added just as they come, so that another process can add some of them.
    pub fn is_plain_sum(&self) -> bool {
        self.codec.is_none() && matches!(self.summing, Summing::Together)
    }

    /// Undoes what is particular to one client, for an update that fits [`Pipeline::sent`].
    pub(crate) fn receive(&self, mut update: Checked) -> Result<Received, Rejection> {
        if let Some(codec) = &self.codec {
            update = self.expanded().check(codec.expand(update.into_update())?)?;
        }
        let (mut kept, mut steps, codec) = (Kept::default(), Vec::new(), self.codec.as_ref());
        let rest = match &self.summing {
            Summing::Together => return Ok(Received { update, kept, steps }),
            Summing::AlsoApart | Summing::OnlyApart => update.into_update(),
            Summing::Private(sum) => {
                let mut rest = update.into_update();
                steps = sum.take_steps(&mut rest);
                rest
            }
            Summing::Whole(decoding) => {
                let mut rest = Totals::of(update.into_update());
                let delta = decoding.bound(mean_delta(codec, &mut rest));
                kept.signature = decoding.sign(&delta);
                if !decoding.keeps {
                    return Ok(Received {
                        update: self.answer.check(rest.into_update().with_delta(delta))?,
                        kept,
                        steps,
                    });
                }
                kept.delta = Some(delta);
                rest.into_update()
            }
        };
        kept.lanes = (!matches!(self.summing, Summing::Private(_))).then(|| Totals::of(rest.clone()));
        Ok(Received { update: Shapes::of(&rest).check(rest)?, kept, steps })
    }

    /// The totals of so many `clients`' masked lanes, and their private sum. `None` if they are garbled.
    pub(crate) fn unmask(
        &self,
        mut sums: RingSums,
        clients: usize,
        masks: &Masks,
    ) -> Option<(Totals, Vec<i64>)> {
        let (sent, is_private) = (self.sent(), matches!(self.summing, Summing::Private(_)));
        let steps = if is_private { ring::unmask_steps(&mut sums, &sent, masks) } else { Vec::new() };
        Some((ring::unmask(sums, clients, &sent, self.codec.as_ref(), masks)?, steps))
    }

    /// The codec, if the totals are still in its terms.
    pub(crate) fn summed_codec(&self) -> Option<&Codec> {
        self.codec.as_ref().filter(|codec| matches!(self.summing, Summing::Together) && !codec.is_calibration)
    }

    /// The noisy mean of a private sum over the public size of its `cohort`, and the next clipping norm.
    pub(crate) fn release(
        &self,
        steps: Vec<i64>,
        cohort: f64,
        state: &mut Vec<f64>,
        rng: &mut SecretRng,
    ) -> Option<(Flat, f64)> {
        let Summing::Private(sum) = &self.summing else { return None };
        let (mut means, next_clip) = sum.release(steps, cohort, state, rng);
        Some((mean_delta(self.codec.as_ref(), &mut means), next_clip))
    }

    fn expanded(&self) -> Shapes {
        let expanded =
            self.codec.as_ref().map(|codec| self.with_lanes_beside_the_delta(codec.expanded_shapes()));
        expanded.unwrap_or_else(|| self.answer.clone())
    }

    /// An algorithm's own vectors pass the codec by, and travel exactly.
    fn with_lanes_beside_the_delta(&self, coded: Shapes) -> Shapes {
        let beside = self.answer.lanes().filter(|(name, _)| ![DELTA, WIDE_DELTA].contains(name));
        beside.fold(coded, |shapes, (name, shape)| shapes.with(name, shape))
    }
}

fn mean_delta(codec: Option<&Codec>, totals: &mut Totals) -> Flat {
    codec.map(|codec| codec.decode(totals)).unwrap_or_else(|| totals.take_delta())
}
