//! What differential privacy rules out. A job gets the guarantee that it names, or is refused.

use fedra_core::message::Task;
use fedra_core::plan::Weighting;

use super::{POSITIVE, Rules};
use crate::error::Result;
use crate::job::settings::{Format, ModelKind, Noise, Settings, Unit};
use crate::job::values::{ClassWeight, Clip};

impl Rules<'_> {
    pub(super) fn privacy(&self) -> Result<()> {
        let Settings { privacy, data, training, evaluation, .. } = self.settings;
        let Some(privacy) = privacy else {
            return self.unused(
                data.classes.is_some(),
                "data.classes",
                "no [privacy], since the survey counts them",
            );
        };
        let is_open = privacy.epsilon.is_none() && privacy.noise_multiplier.is_none();
        self.refuse(is_open, "privacy.epsilon", "is missing", "give the budget, such as `epsilon = 2`")?;
        self.within("privacy.epsilon", privacy.epsilon.unwrap_or(1.0), POSITIVE, "above 0")?;
        let multiplier = privacy.noise_multiplier.unwrap_or(1.0);
        self.within("privacy.noise_multiplier", multiplier, 1e-3..=1e7, "from 0.001 to 1e7")?;
        self.within(
            "privacy.delta",
            privacy.delta,
            1e-30..=0.01,
            "from 1e-30 to 0.01, and is usually 1e-5 or less",
        )?;
        if let Clip::Norm(norm) = privacy.clip {
            self.within("privacy.clip", norm, Task::CLIPS, "from 1e-9 to 1e6, or \"adaptive\"")?;
        }
        self.unused(training.rounds == 0, "privacy", "`rounds = 0`, since evaluations are not noised")?;
        self.unused(data.classes.is_some() && data.format != Some(Format::Idx), "data.classes", "a table")?;
        self.within("data.classes", data.classes.unwrap_or(2), 2..=256, "from 2 to 256")?;

        let why = "is \"balanced\", which needs counts of the classes that a private job does not collect";
        let is_balanced = training.class_weight == Some(ClassWeight::Balanced);
        self.refuse(is_balanced, "training.class_weight", why, "give the weights, such as { yes = 5 }")?;
        let watching = [
            ("evaluation.stop_at", !evaluation.stop_at.is_empty()),
            ("evaluation.early_stopping", evaluation.early_stopping.is_some()),
        ];
        for (key, _) in watching.into_iter().filter(|(_, is_set)| *is_set) {
            let help =
                "remove it, or set `privacy.share_metrics = true` and leave the held-out rows unprotected";
            self.refuse(!privacy.share_metrics, key, "needs metrics, which a private job withholds", help)?;
        }
        match privacy.unit {
            Unit::Client => self.client_privacy(privacy.noise.unwrap_or_default(), privacy.clip),
            Unit::Record => self.record_privacy(privacy.noise, privacy.clip),
        }
    }

    fn client_privacy(&self, noise: Noise, clip: Clip) -> Result<()> {
        let Settings { aggregation, secure_aggregation, .. } = self.settings;
        let why = "would let one client move the model further than its clip";
        self.refuse(
            aggregation.weighting != Some(Weighting::Uniform),
            "aggregation.weighting",
            why,
            "remove it",
        )?;
        self.refuse(
            noise == Noise::Distributed && !secure_aggregation.enabled,
            "privacy.noise",
            "is distributed, and one client's share of the noise protects nothing outside a secure sum",
            "set `secure_aggregation.enabled = true`",
        )?;
        let why = "is adaptive, which needs a noisy count over all clients that local noise cannot give";
        self.refuse(
            noise == Noise::Local && clip == Clip::Adaptive,
            "privacy.clip",
            why,
            "give a norm, such as 1.0",
        )?;
        self.refuse(
            crate::job::plan(self.settings).samples_secretly()
                && self.settings.federation.min_reports.is_some(),
            "federation.min_reports",
            "would give away how many clients a secret sample drew",
            "remove it; every round counts, however few answer",
        )
    }

    fn record_privacy(&self, noise: Option<Noise>, clip: Clip) -> Result<()> {
        self.unused(
            noise.is_some(),
            "privacy.noise",
            "`unit = \"record\"`, where each site adds all the noise",
        )?;
        let why = "is adaptive, which only client-level privacy has";
        self.refuse(clip == Clip::Adaptive, "privacy.clip", why, "give a norm, such as 1.0")?;
        self.refuse(
            self.settings.model.kind == ModelKind::External,
            "privacy.unit",
            "is record, which needs each person's gradient, and an external trainer does not give those",
            "use `unit = \"client\"`, or a built-in model",
        )
    }
}
