//! What a fleet of devices, and training without rounds, can go with.

use fedra_core::privacy::Mechanism;
use fedra_privacy::masking::DEFAULT_DROPOUT;

use super::{POSITIVE, Rules, UP_TO_ONE};
use crate::error::Result;
use crate::job::settings::{Algorithm, Noise, Rule, Sampling, Settings};

impl Rules<'_> {
    pub(super) fn fleet(&self) -> Result<()> {
        let privacy = self.settings.privacy.as_ref();
        self.at_least_one("privacy.max_participations", privacy.and_then(|it| it.max_participations))?;
        self.over_selection()?;
        self.buffer()?;
        self.simulated_fleet()
    }

    fn over_selection(&self) -> Result<()> {
        let Settings { federation, training, secure_aggregation, compression, model, .. } = self.settings;
        self.within("federation.over_select", federation.over_select, 1.0..=10.0, "from 1 to 10")?;
        let is_sampled = training.clients_per_round.is_some() || training.fraction.is_some();
        self.unused(
            federation.over_select > 1.0 && !is_sampled,
            "federation.over_select",
            "every client in every round",
        )?;
        let (plan, left_out) = (crate::job::plan(self.settings), 1.0 - federation.over_select.recip());
        let conflicts = [
            (
                plan.displaces()
                    && (compression.error_feedback == Some(true) || !model.personal.0.is_empty()),
                "central and distributed noise do not allow for if clients keep `error_feedback` or personal tensors",
            ),
            (
                plan.mechanism() == Some(Mechanism::Distributed) && left_out > DEFAULT_DROPOUT,
                "distributed noise allows for only up to 1.4",
            ),
        ];
        self.conflicts("federation.over_select", "leaves out the slowest clients, which", &conflicts)?;
        self.refuse(
            plan.secure.is_some() && left_out > secure_aggregation.dropout.unwrap_or(DEFAULT_DROPOUT),
            "federation.over_select",
            "leaves out the slowest clients, which counts as dropping out of the secure sum",
            &format!("lower it, or raise `secure_aggregation.dropout` above {left_out:.3}"),
        )
    }

    fn buffer(&self) -> Result<()> {
        let Settings {
            federation,
            training,
            privacy,
            secure_aggregation,
            compression,
            aggregation,
            model,
            ..
        } = self.settings;
        if federation.buffer.is_none() {
            return Ok(());
        }
        self.at_least_one("federation.buffer", federation.buffer)?;
        self.unused(
            federation.min_reports.is_some(),
            "federation.min_reports",
            "a `buffer`, which sets the updates in a step",
        )?;
        let noises_the_sum =
            privacy.as_ref().is_some_and(|it| matches!(it.noise, Some(Noise::Central | Noise::Distributed)));
        let conflicts = [
            (
                secure_aggregation.enabled,
                "has no fixed cohort whose masks could cancel, so it takes no secure aggregation",
            ),
            (
                compression.rotate == Some(true) || compression.keep.is_some(),
                "mixes rounds, whose shared sketches differ; `top_k`, or `bits` with `rotate = false`, is each client's own",
            ),
            (
                matches!(training.algorithm, Algorithm::Scaffold | Algorithm::Fednova),
                "gives scaffold and fednova no common starting point",
            ),
            (
                compression.error_feedback == Some(true) || !model.personal.0.is_empty(),
                "cannot keep a client's state, such as `error_feedback` or personal tensors",
            ),
            (
                noises_the_sum,
                "may hold one client twice, which central and distributed noise do not allow for",
            ),
            (
                aggregation.rule != Rule::Mean,
                "mixes updates of different models, which a robust rule cannot compare",
            ),
            (federation.over_select > 1.0, "waits for no straggler, so `over_select` has nothing to do"),
            (
                federation.sampling != Sampling::Uniform,
                "asks whoever is free, so `sampling` has nothing to do",
            ),
        ];
        self.conflicts("federation.buffer", "makes training asynchronous, which", &conflicts)
    }

    fn simulated_fleet(&self) -> Result<()> {
        let Some(fleet) = &self.settings.simulation.fleet else { return Ok(()) };
        let sigmas = [
            ("compute", fleet.compute_sigma),
            ("bandwidth", fleet.bandwidth_sigma),
            ("latency", fleet.latency_sigma),
        ];
        for (name, sigma) in sigmas {
            self.within(&format!("simulation.fleet.{name}_sigma"), sigma, 0.0..=5.0, "from 0 to 5")?;
        }
        self.within("simulation.fleet.upload_mbps", fleet.upload_mbps, POSITIVE, "above 0")?;
        self.within("simulation.fleet.download_mbps", fleet.download_mbps, POSITIVE, "above 0")?;
        self.within("simulation.fleet.dropout", fleet.dropout, 0.0..1.0, "at least 0 and below 1")?;
        self.within("simulation.fleet.availability", fleet.availability, UP_TO_ONE, "above 0 and at most 1")?;
        self.refuse(
            fleet.availability < 1.0 && !crate::job::plan(self.settings).is_fleet(),
            "simulation.fleet.availability",
            "is below 1, but this job expects its clients to be there",
            "make them devices that check in, with `federation.require`",
        )
    }
}
