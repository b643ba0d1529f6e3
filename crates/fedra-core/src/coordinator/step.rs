//! From a round's sum to the next model.

use std::sync::Arc;

use super::asking::Encoding;
use super::{Coordinator, Failure, private};
use crate::algorithm::{Algorithm, MAX_HELD_BYTES, Rule, fedavg, fednova, scaffold};
use crate::inbox::Collected;
use crate::metrics::{EFFORT, SQUARED_NORM};
use crate::model::{Flat, Model};
use crate::update::{CONTROL, Values};

impl Coordinator {
    /// Refuses a first model that the job's rule or its personal tensors do not fit.
    pub(super) fn check_model(&self, model: &Model) -> Result<(), Failure> {
        self.plan.personal.check(model.layout()).map_err(Failure::Recipe)?;
        let bytes = 4 * model.layout().narrow_len() as u64 + 8 * model.layout().wide_len() as u64;
        let held = bytes * self.plan.cohort.size(self.roster.members()) as u64;
        if self.keeps_deltas() && held > MAX_HELD_BYTES {
            return Err(Failure::Recipe(format!(
                "the aggregation rule or the buffer holds every update of a round, which would take {} GiB of at most {}; lower \
                 `training.clients_per_round`, or use the mean with `aggregation.max_norm`",
                held.div_ceil(1 << 30),
                MAX_HELD_BYTES >> 30
            )));
        }
        Ok(())
    }

    pub(super) fn keeps_deltas(&self) -> bool {
        self.plan.aggregation.rule != Rule::Mean
            || self.hooks.aggregate.is_some()
            || self.plan.fleet.buffer.is_some()
    }

    /// Moves the model, and returns the round's drift if that can be told.
    pub(super) fn move_model(
        &mut self,
        round: u32,
        got: &mut Collected,
        encoding: &Encoding,
    ) -> Result<Option<f64>, Failure> {
        let (plan, model) = (self.plan.clone(), self.state().model.clone());
        let mut delta = match encoding {
            Encoding::Coded(codec) => codec.decode(&mut got.totals),
            Encoding::Guarded(guarded) => self.release(guarded, std::mem::take(&mut got.steps), round),
            Encoding::Plain | Encoding::Decoded(_) => got.totals.take_delta(),
        };
        let mut drift = None;
        if self.hooks.aggregate.is_some() {
            delta = self.hooks.aggregate(&model, got)?;
        } else if plan.aggregation.rule != Rule::Mean {
            let deltas: Vec<Flat> = got.take_deltas().map(|(delta, _)| delta).collect();
            delta = plan.aggregation.rule.combine(&deltas);
            let squares = deltas.iter().map(|own| model.layout().squared_distance(own, Some(&delta)));
            drift = Some((squares.sum::<f64>() / deltas.len() as f64).sqrt());
        } else if let Some(mean_square) = got.totals.weighted_mean(SQUARED_NORM) {
            // The mean squared distance from the mean follows from two sums, so it needs no single update.
            drift = Some((mean_square - model.layout().squared_distance(&delta, None)).max(0.0).sqrt());
        }
        if plan.local.algorithm == Algorithm::FedNova {
            let effort = got.totals.weighted_mean(EFFORT).unwrap_or(0.0);
            fednova::restore(effort, &mut delta);
            drift = drift.map(|drift| drift * effort);
        }
        if plan.privacy.is_some() {
            private::spare_buffers(&model, &mut delta);
        }
        plan.personal.clear(model.layout(), &mut delta);

        let moments = Arc::make_mut(&mut self.state_mut().moments);
        let next = fedavg::server_step(&plan.aggregation, &model, delta, moments);
        let mut next = next.map_err(|error| Failure::Diverged { round, evidence: error.to_string() })?;
        let change = match got.totals.take(CONTROL) {
            Some(Values::Floats(change)) => change,
            Some(Values::Doubles(change)) => change.into_iter().map(|value| value as f32).collect(),
            _ => Vec::new(),
        };
        next.control =
            scaffold::server_step(&model.control, &change, got.totals.weight, self.roster.members());
        self.state_mut().model = next.into();
        (self.model_version, self.download) = (self.next_serial(), None);
        Ok(drift.filter(|drift| drift.is_finite()))
    }
}
