//! Client-level privacy on a sum: each delta is clipped and made whole numbers, and the sum is noised.
//!
//! Clipping comes after every stage that could lengthen a delta. In a secure sum that is at the client, and
//! otherwise at the coordinator, once it has undone the compression.

use fedra_privacy::SecretRng;
use fedra_privacy::clipping::{self, FineGrid};
use fedra_privacy::correlated::Strategy;
use fedra_privacy::noise::DiscreteGaussian;

use crate::message::Task;
use crate::numbers::width_of;
use crate::plan::{Mechanism, Plan};

/// A ring has room for this many standard deviations of the noise, and of a rotated value.
const REACH: f64 = 7.0;
/// From here up, a sum of discrete Gaussians is one too, as far as any ε can tell (Kairouz et al. 2021).
const MIN_CLIENT_SIGMA: f64 = 4.0;
/// The noise on the count of unclipped deltas is the cohort over this (Andrew et al. 2021).
const COUNT_NOISE_DIVISOR: f64 = 20.0;
const CLIP_RATE: f64 = 0.2;

/// The protected vector of one round: a delta's values, and under adaptive clipping one more, which says whether
/// it was within the clip. Both share one norm, so one Gaussian mechanism covers them.
#[derive(Clone, Debug)]
pub struct DpVector {
    len: usize,
    clip: f64,
    multiplier: f64,
    /// The share of the norm that the extra value takes; zero under a fixed clip.
    count_share: f64,
    /// The clipping norm, in steps.
    norm: f64,
    ring: Option<Ring>,
    /// With the rounds of the run.
    correlation: Option<(Strategy, u32)>,
}

#[derive(Clone, Copy, Debug)]
struct Ring {
    bits: u8,
    /// Each client's share of the noise, if the clients add it.
    noise: Option<DiscreteGaussian>,
}

impl DpVector {
    /// For vectors of `len` values, which are `spread` evenly if they were rotated.
    pub(super) fn new(
        plan: &Plan,
        task: &Task,
        multiplier: f64,
        len: usize,
        spread: bool,
        bits: Option<u8>,
    ) -> Result<DpVector, String> {
        let privacy = plan.privacy.as_ref().expect("the plan noises the sum");
        let (clients, clip) = (f64::from(task.cohort_size.max(1)), privacy.clip.unwrap_or(task.clip));
        let count_share = privacy.clip.map_or(multiplier * COUNT_NOISE_DIVISOR / 2.0 / clients, |_| 0.0);
        if count_share >= 1.0 {
            return Err(format!(
                "adaptive clipping at a noise multiplier of {multiplier} needs over {:.0} clients in a round, and there \
                 are {clients}; give `privacy.clip` a number",
                count_share * clients
            ));
        }
        let vector = DpVector {
            len,
            clip,
            multiplier,
            count_share,
            norm: FineGrid::new(multiplier).norm(),
            ring: None,
            correlation: privacy.correlation.clone().map(|strategy| (strategy, plan.rounds)),
        };
        let Some(secure) = plan.secure else { return Ok(vector) };

        let honest =
            (privacy.mechanism == Mechanism::Distributed).then(|| secure.honest_inputs(task.cohort_size));
        let signal =
            if spread { (REACH / (len as f64).sqrt()).clamp(count_share, 1.0) } else { 1.0 } * clients;
        let noise = honest.map_or(0.0, |honest| REACH * multiplier * (clients / honest as f64).sqrt());
        let on_ring = |bits: u8| {
            // Rounding adds under a step for each client, and lengthens a vector by under a tenth.
            let room = 2f64.powi(i32::from(bits) - 1) - (REACH * clients.sqrt() / 2.0).min(clients);
            let norm = (room / (signal + 1.1 * noise)).min(vector.norm / 2.0).floor();
            let sensitivity = clipping::rounded_norm(norm, vector.values());
            let sigma = honest.map(|honest| multiplier * sensitivity / (honest as f64).sqrt());
            let is_sound = norm >= 2.0 * (vector.values() as f64).sqrt()
                && sigma.is_none_or(|it| it >= MIN_CLIENT_SIGMA);
            let noise =
                sigma.filter(|_| is_sound).map(|sigma| DiscreteGaussian::new(sigma).expect("it fits a ring"));
            is_sound.then_some(DpVector { norm, ring: Some(Ring { bits, noise }), ..vector.clone() })
        };
        let headroom = width_of(u64::from(task.cohort_size.saturating_sub(1)));
        let width = bits.map_or(32, |bits| (bits + headroom).min(32));
        on_ring(width).ok_or_else(|| match (width..=32).find(|&bits| on_ring(bits).is_some()) {
            Some(enough) if enough - headroom <= 16 => {
                format!("this model and noise need `compression.bits` of at least {}", enough - headroom)
            }
            Some(_) => "this model and noise need more than `compression.bits` allows; remove that key".into(),
            None => format!(
                "a secure sum cannot hold {len} values from {clients} clients at a noise multiplier of {multiplier}; \
                 send fewer values with `compression.keep`, or change the noise"
            ),
        })
    }

    pub fn values(&self) -> usize {
        self.len + usize::from(self.count_share > 0.0)
    }

    /// The width of the secure sum, if there is one.
    pub fn ring_bits(&self) -> Option<u8> {
        self.ring.map(|ring| ring.bits)
    }

    /// The whole numbers that stand for `vector` in the sum, with this client's noise if it adds any. Before the
    /// noise, their norm is within the sensitivity whatever `vector` holds.
    pub fn steps(&self, mut vector: Vec<f32>, rng: Option<&mut SecretRng>) -> Vec<i64> {
        let is_within = clipping::clip(&mut vector, self.clip);
        let factor = self.norm * self.delta_share() / self.clip;
        let count = (self.count_share > 0.0)
            .then(|| self.norm * self.count_share * if is_within { 1.0 } else { -1.0 });
        let scaled = vector.into_iter().map(|value| f64::from(value) * factor).chain(count);
        let (Some(ring), Some(rng)) = (self.ring, rng) else {
            return scaled.map(|steps| steps as i64).collect();
        };
        let mut steps = clipping::round(&scaled.collect::<Vec<_>>(), self.norm, rng);
        ring.noise.iter().for_each(|noise| noise.add_to(&mut steps, rng));
        steps
    }

    /// Noises `sum`, unless the clients have, and divides it by the public `cohort`. Also returns the
    /// clipping norm of the next round. Only correlated noise has a `state`.
    pub fn release(
        &self,
        mut sum: Vec<i64>,
        cohort: f64,
        state: &mut Vec<f64>,
        rng: &mut SecretRng,
    ) -> (Vec<f64>, f64) {
        // A round that nobody answered releases noise like any other.
        sum.resize(self.values(), 0);
        let norm = self.ring.map_or(self.norm, |_| clipping::rounded_norm(self.norm, self.values()));
        let mut noisy = match (self.ring, &self.correlation) {
            (Some(Ring { noise: Some(_), .. }), _) => sum.into_iter().map(|steps| steps as f64).collect(),
            (_, Some((strategy, rounds))) => {
                strategy.release(sum, norm, self.multiplier, *rounds, state, rng)
            }
            (_, None) => clipping::release(sum, norm, self.multiplier, rng),
        };
        let excess =
            noisy.drain(self.len..).next().map_or(0.0, |count| count / self.norm / self.count_share / 2.0);
        let step = self.clip / (self.norm * self.delta_share() * cohort);
        noisy.iter_mut().for_each(|value| *value *= step);
        let next_clip = self.clip * (-CLIP_RATE * (excess / cohort).clamp(-0.5, 0.5)).exp();
        (noisy, next_clip.clamp(*Task::CLIPS.start(), *Task::CLIPS.end()))
    }

    fn delta_share(&self) -> f64 {
        (1.0 - self.count_share * self.count_share).sqrt()
    }
}
