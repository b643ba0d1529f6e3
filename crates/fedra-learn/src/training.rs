//! How a job trains: its settings, its rows in the table of rules, and its forms.

use std::collections::BTreeMap;
use std::sync::Arc;

use fedra_core::rules::{Conflict, NEEDS_EACH_UPDATE, Verdict, excludes, refuse};
use fedra_core::{
    Choices, ClientState, DELTA, EXAMPLES, Form, Mechanism, Needs, PEOPLE, Plan, Purpose, Role, WIDE_DELTA,
    Weighting, metrics,
};
use serde::{Deserialize, Serialize};

use crate::algorithm::{Averaging, Variant};
use crate::local::LocalTraining;
use crate::optimizer::Optimizer;
use crate::personal::Personal;
use crate::rule::Rule;

/// The lane with a delta's squared norm times the client's weight, from which the round's drift follows.
pub(crate) const SQUARED_NORM: &str = "sum//@norm";

/// What the consent text says of a model that is trained without differential privacy.
pub const PUBLISHED_MODEL: &str = "Every site receives the model, with the shared means and categories. There is no \
    differential privacy, so the model may reveal something about the people that it was trained on.";

#[derive(Clone, Debug)]
pub struct Training {
    pub local: LocalTraining,
    pub variant: Arc<dyn Variant>,
    /// How deltas become one.
    pub rule: Rule,
    /// Whether the user's `aggregate` hook takes the place of the rule.
    pub has_custom_rule: bool,
    /// Turns that one delta into a step.
    pub optimizer: Optimizer,
    /// Scales that step.
    pub server_learning_rate: f64,
    pub evaluation: EvaluationRules,
    pub personal: Personal,
    /// Whether the model is the user's own.
    pub is_external: bool,
    /// A simulation would otherwise warn for each of its clients, in each round.
    pub has_warned_of_frozen: Arc<std::sync::atomic::AtomicBool>,
}

/// When the model is scored, and when that ends the run.
#[derive(Clone, Debug)]
pub struct EvaluationRules {
    /// Rounds between evaluations. The last round is always evaluated.
    pub every: u32,
    /// The most clients that evaluate.
    pub clients: usize,
    pub per_site: bool,
    /// Metrics and the values at which, all met, the run stops.
    pub stop_at: BTreeMap<String, f64>,
    pub early_stopping: Option<EarlyStopping>,
    /// The better end of each metric whose name may not tell.
    pub direction: BTreeMap<String, metrics::Direction>,
}

impl EvaluationRules {
    pub fn lower_is_better(&self, metric: &str) -> bool {
        self.direction
            .get(metric)
            .map_or(metrics::lower_is_better(metric), |&it| it == metrics::Direction::Min)
    }

    /// A warning for each metric that a stopping rule watches in a direction that is only a guess.
    pub(crate) fn guesses(&self) -> impl Iterator<Item = String> {
        let watched = self.stop_at.keys().chain(self.early_stopping.iter().map(|early| &early.metric));
        watched.filter(|it| !self.direction.contains_key(*it) && !metrics::has_known_direction(it)).map(|metric| {
let guess = if self.lower_is_better(metric) { "lower" } else { "higher" };
format!("the stopping rule guesses that a {guess} `{metric}` is better; set `evaluation.direction.{metric}` to \"min\" or \"max\"")
})
    }
}

/// Stops a run that no longer improves, and keeps its best model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct EarlyStopping {
    pub metric: String,
    /// Evaluations without improvement before the run stops.
    pub patience: u32,
}

impl Default for EarlyStopping {
    fn default() -> Self {
        EarlyStopping { metric: "loss".into(), patience: 5 }
    }
}

impl Training {
    /// The plan for this training, if it goes with the job's other `choices`.
    pub fn plan(&self, choices: Choices) -> Result<Plan, Conflict> {
        let client_state = match self.variant.keeps_client_state() || !self.personal.tensors.is_empty() {
            true => ClientState::Always,
            false if self.is_external => ClientState::Optional,
            false => ClientState::Never,
        };
        let single_deltas = self.rule != Rule::Mean || self.has_custom_rule;
        let needs = Needs { single_deltas, min_updates: self.rule.min_deltas(), client_state };
        Plan::new(Choices { needs, ..choices }, |plan| {
            self.check_evaluation(plan)?;
            self.check_rule(plan)?;
            self.check_folds(plan)?;
            self.check_record_privacy(plan)
        })
    }

    /// What a site sends in each round.
    pub fn forms(&self, plan: &Plan) -> Vec<Form> {
        if plan.shares_noise() {
            let phrase = "the sum of the clipped gradients of a secret sample of its people, and in the first rounds the size of that sample, both with its share of the noise";
            let form = Form::in_each_round(Purpose::Train, plan.own_rounds());
            return vec![form.with(Role::Delta, &[crate::shared_noise::GRADIENT], phrase)];
        }
        let protection = match plan.mechanism() {
            None => "",
            Some(Mechanism::Central) => ", clipped",
            Some(Mechanism::Local | Mechanism::Distributed) => ", clipped and with noise",
            Some(Mechanism::Record) => ", with noise in every step",
        };
        let delta = format!("the change that its training made to the model{protection}");
        let mut form = Form::in_each_round(Purpose::Train, plan.own_rounds());
        form = form.with(Role::Delta, &[DELTA, WIDE_DELTA], delta);
        if plan.record_privacy().is_some() {
            let noise = if plan.counts_exactly { "" } else { ", with noise that is drawn once" };
            form = form.with(Role::Statistic, &[PEOPLE], format!("its number of people{noise}"));
        } else if plan.privacy.is_none() || plan.is_simulated {
            form = form.with(Role::Delta, &[SQUARED_NORM], "the size of that change");
            form = form.with(Role::Statistic, &[EXAMPLES], "its number of training examples");
            form = form.with(Role::Metric, metrics::LANES, "its training metrics");
        }
        std::iter::once(form).chain(self.variant.form()).filter(|_| plan.rounds > 0).collect()
    }

    fn check_evaluation(&self, plan: &Plan) -> Verdict {
        let EvaluationRules { per_site, stop_at, early_stopping, .. } = &self.evaluation;
        let why = "needs each site's own figures, which secure aggregation hides";
        refuse(
            *per_site && plan.secure.is_some(),
            "evaluation.per_site",
            why,
            "remove it; each site sees its own",
        )?;
        let is_withheld = plan.privacy.as_ref().is_some_and(|privacy| !privacy.shares_metrics);
        let why = "needs metrics, which a private job withholds";
        let help = "remove it, or set `privacy.share_metrics = true` and leave the held-out rows unprotected";
        refuse(is_withheld && !stop_at.is_empty(), "evaluation.stop_at", why, help)?;
        refuse(is_withheld && early_stopping.is_some(), "evaluation.early_stopping", why, help)
    }

    fn check_folds(&self, plan: &Plan) -> Verdict {
        let others = [
            (self.is_external, "an external trainer's rows cannot be divided for"),
            (plan.privacy.is_some(), "would spend the privacy budget once more for each fold"),
            (
                plan.client_state() != ClientState::Never || self.personal.is_on(),
                "starts afresh for each fold, and this job's clients keep a state or a model of their own",
            ),
            (
                plan.is_fleet() || plan.is_diverse,
                "needs the same sites throughout, unlike a fleet or diverse sampling",
            ),
        ];
        excludes(
            "evaluation.folds",
            "trains again, which",
            if plan.further_rounds > 0 { &others } else { &[] },
        )
    }

    fn check_rule(&self, plan: &Plan) -> Verdict {
        let (is_custom, is_mean) = (self.has_custom_rule, self.rule == Rule::Mean);
        excludes("aggregation.rule", "", &[(is_custom && !is_mean, "would be replaced by `aggregate`")])?;
        let averaging = Averaging {
            is_robust: !is_mean || plan.max_norm.is_some(),
            is_custom,
            has_momentum: self.local.momentum != 0.0,
            has_personal_tensors: !self.personal.tensors.is_empty(),
        };
        self.variant.check(plan, averaging)?;
        let hook_excludes = [
            (
                "federation.buffer",
                plan.takes_stale_updates(),
                "mixes updates of different models, which `aggregate` cannot tell apart",
            ),
            ("secure_aggregation", plan.secure.is_some(), "hides the single updates that `aggregate` needs"),
            ("privacy", plan.client_privacy().is_some(), "accounts for a mean, not for `aggregate`"),
        ];
        hook_excludes
            .into_iter()
            .try_for_each(|(key, is_set, why)| excludes(key, "", &[(is_custom && is_set, why)]))?;
        let is_weighted = plan.weighing.weighting != Weighting::Uniform;
        let others = [
            (plan.secure.is_some(), NEEDS_EACH_UPDATE),
            (plan.noises_the_sum(), "is not the sum that central noise is made for"),
            (is_weighted, "gives each client the same say, so `weighting` must be uniform"),
        ];
        excludes(
            "aggregation.rule",
            &format!("is {}, which", self.rule.name()),
            if is_mean { &[] } else { &others },
        )
    }

    fn check_record_privacy(&self, plan: &Plan) -> Verdict {
        let Some(privacy) = plan.record_privacy() else { return Ok(()) };
        let others = [
            (privacy.shares_metrics, "would be pointless beside `share_metrics`"),
            (
                self.personal.finetune_epochs.is_some(),
                "cannot cover models that `finetune_epochs` trains without noise",
            ),
            (
                self.evaluation.per_site,
                "leaves too much noise on one site's scores for `evaluation.per_site`",
            ),
            (self.evaluation.every > 1, "scores only the last model, whatever `evaluation.every` says"),
        ];
        excludes(
            "privacy.metrics",
            "is noisy, which",
            if privacy.has_noisy_metrics { &others } else { &[] },
        )?;
        let noised = (!self.personal.tensors.is_empty(), "record-level privacy would noise for nothing");
        excludes("model.personal", "names tensors, which", &[noised])?;
        let exposed = (
            privacy.shares_metrics && self.personal.finetune_epochs.is_some(),
            "`privacy.share_metrics` would expose",
        );
        excludes("training.finetune_epochs", "trains without noise, which", &[exposed])
    }
}
