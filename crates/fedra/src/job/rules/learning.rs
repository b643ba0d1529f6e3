//! Which algorithms, rules and attacks go with what. Each refusal gives its reason.

use fedra_core::plan::Weighting;

use super::{POSITIVE, Rules};
use crate::error::Result;
use crate::job::settings::{Algorithm, AttackKind, Compression, ModelKind, Rule, Sampling, Settings, Unit};

/// Something that a job may have, and why another feature cannot go with it.
type Conflict<'a> = (bool, &'a str);

impl Rules<'_> {
    pub(super) fn learning(&self) -> Result<()> {
        self.algorithm()?;
        self.rule()?;
        self.personalisation()?;
        self.sampling()?;
        self.attack()
    }

    fn algorithm(&self) -> Result<()> {
        let Settings { training, aggregation, model, privacy, compression, .. } = self.settings;
        let is_prox = training.algorithm == Algorithm::Fedprox;
        self.unused(
            training.proximal_mu.is_some() && !is_prox,
            "training.proximal_mu",
            "any algorithm but fedprox",
        )?;
        self.within(
            "training.proximal_mu",
            training.proximal_mu.unwrap_or(0.0),
            0.0..1e6,
            "at least 0 and below 1e6",
        )?;
        let (is_external, is_robust) = (model.kind == ModelKind::External, aggregation.rule != Rule::Mean);
        let conflicts: &[Conflict] = match training.algorithm {
            Algorithm::Scaffold => &[
                (is_external, "corrects every gradient, which an external trainer does not do"),
                (
                    privacy.is_some(),
                    "sends a control beside each delta, which the privacy account does not cover",
                ),
                (
                    *compression != Compression::default(),
                    "sends controls that must arrive exactly, so it takes no compression",
                ),
                (
                    is_robust || aggregation.max_norm.is_some(),
                    "averages controls, which a robust rule or bound would not guard",
                ),
                (
                    training.momentum != 0.0,
                    "reads a client's mean gradient off its delta, which `momentum` distorts",
                ),
                (
                    aggregation.weighting != Some(Weighting::Uniform),
                    "keeps a plain mean of controls, so `weighting` must be uniform",
                ),
                (
                    !model.personal.0.is_empty(),
                    "steers every tensor the federation's way, so none can be personal",
                ),
            ],
            Algorithm::Fednova => &[
                (
                    is_external,
                    "needs each client's number of steps, which an external trainer does not report",
                ),
                (
                    self.protects_clients(),
                    "sends each client's number of steps, which client-level privacy must hide",
                ),
                (
                    is_robust || aggregation.max_norm.is_some(),
                    "trusts each client's number of steps, which defeats a robust rule or bound",
                ),
            ],
            Algorithm::Fedavg | Algorithm::Fedsgd | Algorithm::Fedprox => &[],
        };
        self.conflicts("training.algorithm", &format!("is {}, which", training.algorithm), conflicts)
    }

    fn rule(&self) -> Result<()> {
        let Settings { aggregation, secure_aggregation, .. } = self.settings;
        let (rule, is_krum) = (
            format!("`rule = \"{}\"`", aggregation.rule),
            matches!(aggregation.rule, Rule::Krum | Rule::MultiKrum),
        );
        self.unused(
            aggregation.trim.is_some() && aggregation.rule != Rule::TrimmedMean,
            "aggregation.trim",
            &rule,
        )?;
        self.unused(aggregation.byzantine.is_some() && !is_krum, "aggregation.byzantine", &rule)?;
        self.within(
            "aggregation.trim",
            aggregation.trim.unwrap_or(0.0),
            0.0..0.5,
            "at least 0 and below 0.5",
        )?;
        self.within("aggregation.byzantine", aggregation.byzantine.unwrap_or(0), 0..1000, "below 1000")?;
        self.within("aggregation.max_norm", aggregation.max_norm.unwrap_or(1.0), POSITIVE, "above 0")?;
        let hidden =
            (secure_aggregation.enabled, "needs each update on its own, and secure aggregation hides those");
        if aggregation.max_norm.is_some() {
            let clipped = (self.protects_clients(), "is what `privacy.clip` does already");
            self.conflicts("aggregation.max_norm", "is set, which", &[hidden, clipped])?;
        }
        if aggregation.rule == Rule::Mean {
            return Ok(());
        }
        let is_central = self.protects_clients()
            && self
                .settings
                .privacy
                .as_ref()
                .is_some_and(|it| it.noise != Some(crate::job::settings::Noise::Local));
        let conflicts = [
            hidden,
            (is_central, "is not the sum that central noise is made for"),
            (
                aggregation.weighting != Some(Weighting::Uniform),
                "gives each client the same say, so `weighting` must be uniform",
            ),
        ];
        self.conflicts("aggregation.rule", &format!("is {}, which", aggregation.rule), &conflicts)
    }

    fn personalisation(&self) -> Result<()> {
        let Settings { training, model, privacy, .. } = self.settings;
        self.at_least_one("training.finetune_epochs", training.finetune_epochs)?;
        let by_record = privacy.as_ref().filter(|privacy| privacy.unit == Unit::Record);
        let noised = (
            by_record.is_some() && !model.personal.0.is_empty(),
            "record-level privacy would noise for nothing",
        );
        self.conflicts("model.personal", "names tensors, which", &[noised])?;
        let is_shared =
            by_record.is_some_and(|privacy| privacy.share_metrics) && training.finetune_epochs.is_some();
        self.conflicts(
            "training.finetune_epochs",
            "trains without noise, which",
            &[(is_shared, "`privacy.share_metrics` would expose")],
        )
    }

    fn sampling(&self) -> Result<()> {
        let Settings { training, federation, .. } = self.settings;
        if federation.sampling == Sampling::Uniform {
            return Ok(());
        }
        let is_sampled = training.clients_per_round.is_some() || training.fraction.is_some();
        self.unused(!is_sampled, "federation.sampling", "every client in every round")?;
        let follows_data = (
            self.protects_clients(),
            "picks clients by their updates, and client-level privacy rules that out",
        );
        self.conflicts("federation.sampling", "is diverse, which", &[follows_data])
    }

    fn attack(&self) -> Result<()> {
        let Settings { simulation, model, data, privacy, .. } = self.settings;
        let Some(attack) = &simulation.attack else { return Ok(()) };
        self.within("simulation.attack.fraction", attack.fraction, 0.0..=1.0, "from 0 to 1")?;
        self.within("simulation.attack.scale", attack.scale, 0.0..=1e9, "from 0 to 1e9")?;
        let conflicts = [
            (
                attack.kind == AttackKind::LabelFlip && !data.has_labels(),
                "needs a built-in model with labels",
            ),
            (
                attack.kind == AttackKind::LittleIsEnough && model.kind == ModelKind::External,
                "needs a built-in model",
            ),
            (
                privacy.as_ref().is_some_and(|it| it.unit == Unit::Record),
                "is not played under record-level privacy",
            ),
        ];
        self.conflicts("simulation.attack", &format!("is {}, which", attack.kind), &conflicts)
    }

    fn protects_clients(&self) -> bool {
        self.settings.privacy.as_ref().is_some_and(|privacy| privacy.unit == Unit::Client)
    }

    pub(super) fn conflicts(&self, key: &str, subject: &str, conflicts: &[Conflict]) -> Result<()> {
        conflicts.iter().try_for_each(|(has, why)| {
            self.refuse(*has, key, &format!("{subject} {why}"), "do without one of the two")
        })
    }
}
