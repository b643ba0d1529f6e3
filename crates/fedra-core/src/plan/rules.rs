//! Which choices go together. Every job passes this table, whether it comes from the command, Rust or Python.

use fedra_privacy::masking::DEFAULT_DROPOUT;

use super::Plan;
use super::choices::{ClientState, Cohort, Patience, Weighting};
use super::privacy::{Mechanism, Privacy};

/// A broken rule: the job's key to point at, what is wrong with it, and what to try.
#[derive(Clone, Debug, PartialEq)]
pub struct Conflict {
    pub key: String,
    pub problem: String,
    pub help: String,
}

pub type Verdict = Result<(), Conflict>;

/// Why secure aggregation rules out anything that looks at single updates.
pub const NEEDS_EACH_UPDATE: &str = "needs each update on its own, and secure aggregation hides those";

pub const FIXED_COHORT: &str = "a fixed cohort, in which every site is in every sum";

pub fn refuse(is_broken: bool, key: &str, problem: &str, help: &str) -> Verdict {
    if is_broken {
        Err(Conflict { key: key.into(), problem: problem.into(), help: help.into() })
    } else {
        Ok(())
    }
}

/// Refuses a key that is given and would have no effect `under` some other choice.
pub fn unused(is_given: bool, key: &str, under: &str) -> Verdict {
    let help = format!("remove it from the job, or pass `--set {key}=`");
    refuse(is_given, key, &format!("has no effect with {under}"), &help)
}

/// Refuses `key` with the first of `others` that the job has too. The problem is `subject`, then that one's reason.
pub fn excludes(key: &str, subject: &str, others: &[(bool, &str)]) -> Verdict {
    let problem =
        others.iter().find(|(is_present, _)| *is_present).map(|(_, why)| format!("{subject} {why}"));
    problem.map_or(Ok(()), |problem| refuse(true, key, problem.trim_start(), "do without one of the two"))
}

pub(super) fn check(plan: &Plan, own_rules: impl FnOnce(&Plan) -> Verdict) -> Verdict {
    let (is_secure, protects_clients) = (plan.secure.is_some(), plan.client_privacy().is_some());
    let why = "picks other values at each client, so masked updates could not be added";
    let help = "use `keep`, which picks the same ones for all";
    refuse(is_secure && plan.compression.top_k.is_some(), "compression.top_k", why, help)?;
    plan.privacy.iter().try_for_each(|privacy| check_privacy(plan, privacy))?;
    own_rules(plan)?;
    if plan.has_fixed_cohort {
        check_fixed_cohort(plan)?;
    }
    if plan.needs.single_deltas {
        let others =
            [(is_secure, NEEDS_EACH_UPDATE), (plan.noises_the_sum(), "is not the sum that gets the noise")];
        excludes("aggregation", "looks at single updates, which", &others)?;
    }
    if plan.max_norm.is_some() {
        let others =
            [(is_secure, NEEDS_EACH_UPDATE), (protects_clients, "is what `privacy.clip` does already")];
        excludes("aggregation.max_norm", "is set, which", &others)?;
    }
    let why = "picks clients by their updates, and client-level privacy rules that out";
    excludes("federation.sampling", "is diverse, which", &[(plan.is_diverse && protects_clients, why)])?;
    plan.fleet.over_select.iter().try_for_each(|times| check_over_selection(plan, 1.0 - times.recip()))?;
    plan.fleet.buffer.iter().try_for_each(|_| check_buffer(plan))
}

fn check_fixed_cohort(plan: &Plan) -> Verdict {
    let (Patience { min_clients, min_reports, .. }, rule) =
        (plan.patience, plan.secure.map(|secure| secure.rule));
    let others = [
        ("training.clients_per_round", matches!(plan.cohort, Cohort::Count(_))),
        ("training.fraction", matches!(plan.cohort, Cohort::Fraction(_))),
        ("federation.min_clients", min_clients.is_some()),
        ("federation.min_reports", min_reports.is_some()),
        ("federation.require", !plan.fleet.require.is_empty()),
        ("federation.buffer", plan.fleet.buffer.is_some()),
        ("privacy.min_separation", plan.min_separation().is_some()),
        ("privacy.max_participations", plan.max_participations().is_some()),
        ("secure_aggregation.neighbours", rule.is_some_and(|rule| rule.neighbours.is_some())),
        ("secure_aggregation.threshold", rule.is_some_and(|rule| rule.threshold.is_some())),
        ("secure_aggregation.corruption", rule.is_some_and(|rule| rule.corruption.is_some())),
        ("secure_aggregation.dropout", rule.is_some_and(|rule| rule.dropout.is_some())),
    ];
    others.into_iter().try_for_each(|(key, is_set)| unused(is_set, key, FIXED_COHORT))
}

fn check_privacy(plan: &Plan, privacy: &Privacy) -> Verdict {
    let (mechanism, is_adaptive, give_a_norm) =
        (privacy.mechanism, privacy.clip.is_none(), "give a norm, such as 1.0");
    if privacy.correlation.is_some() {
        let others = [
            (mechanism != Mechanism::Central, "only the coordinator's noise on whole clients can be"),
            (is_adaptive, "needs the same clip in every round, and this job's is adaptive"),
            (
                privacy.shares_metrics,
                "must be stored before any client sees the model, and `share_metrics` shows that earlier",
            ),
            (
                plan.compression.rotate || plan.compression.keep.is_some(),
                "cancels only if every round sends the same values, unlike `compression` with `rotate` or `keep`",
            ),
        ];
        excludes("privacy.correlated", "makes the noise correlated, which", &others)?;
    }
    plan.buffer_excludes(&[(
        privacy.min_separation.is_some(),
        "has no rounds for `privacy.min_separation` to keep apart",
    )])?;
    if plan.shares_noise() {
        let why = "is distributed, and one site's share of the noise protects nothing outside a secure sum over all sites";
        let help = "set `secure_aggregation.enabled = true`, and leave its `cohort` fixed";
        refuse(plan.secure.is_none() || !plan.has_fixed_cohort, "privacy.noise", why, help)?;
        let why = "is distributed, so sites send whole numbers that cannot be compressed";
        excludes("privacy.noise", "", &[(plan.compression.shrinks_uploads(), why)])?;
    }
    if plan.client_privacy().is_none() {
        return refuse(
            is_adaptive,
            "privacy.clip",
            "is adaptive, which only client-level privacy has",
            give_a_norm,
        );
    }
    let why = "would let one client move the model further than its clip";
    refuse(plan.weighing.weighting != Weighting::Uniform, "aggregation.weighting", why, "remove it")?;
    let why = "is distributed, and one client's share of the noise protects nothing outside a secure sum";
    let help = "set `secure_aggregation.enabled = true`";
    refuse(mechanism == Mechanism::Distributed && plan.secure.is_none(), "privacy.noise", why, help)?;
    let why = "is adaptive, which needs a noisy count over all clients that local noise cannot give";
    refuse(mechanism == Mechanism::Local && is_adaptive, "privacy.clip", why, give_a_norm)?;
    let why = "would give away how many clients a secret sample drew";
    let help = "remove it; every round counts, however few answer";
    refuse(
        plan.samples_secretly() && plan.patience.min_reports.is_some(),
        "federation.min_reports",
        why,
        help,
    )
}

/// `left_out` is the share of those asked whose updates are not waited for.
fn check_over_selection(plan: &Plan, left_out: f64) -> Verdict {
    let (key, subject) = ("federation.over_select", "leaves out the slowest clients, which");
    let stateful =
        "central and distributed noise do not allow for if clients keep `error_feedback` or personal tensors";
    let is_distributed = plan.mechanism() == Some(Mechanism::Distributed);
    let others = [
        (plan.displaces() && plan.client_state() == ClientState::Always, stateful),
        (is_distributed && left_out > DEFAULT_DROPOUT, "distributed noise allows for only up to 1.4"),
    ];
    excludes(key, subject, &others)?;
    let is_too_many = plan.secure.is_some_and(|it| left_out > it.rule.dropout.unwrap_or(DEFAULT_DROPOUT));
    let help = format!("lower it, or raise `secure_aggregation.dropout` above {left_out:.3}");
    refuse(is_too_many, key, &format!("{subject} counts as dropping out of the secure sum"), &help)
}

fn check_buffer(plan: &Plan) -> Verdict {
    let under = "a `buffer`, which sets the updates in a step";
    unused(plan.patience.min_reports.is_some(), "federation.min_reports", under)?;
    let sketches = "mixes rounds, whose shared sketches differ; `top_k`, or `bits` with `rotate = false`, is each client's own";
    let stateful = "cannot keep a client's state, such as `error_feedback` or personal tensors";
    let robust = "mixes updates of different models, which a robust rule cannot compare";
    let twice = "may hold one client twice, which central and distributed noise do not allow for";
    plan.buffer_excludes(&[
        (
            plan.secure.is_some(),
            "has no fixed cohort whose masks could cancel, so it takes no secure aggregation",
        ),
        (plan.compression.rotate || plan.compression.keep.is_some(), sketches),
        (plan.client_state() == ClientState::Always, stateful),
        (plan.noises_the_sum(), twice),
        (plan.needs.single_deltas, robust),
        (plan.fleet.over_select.is_some(), "waits for no straggler, so `over_select` has nothing to do"),
        (plan.is_diverse, "asks whoever is free, so `sampling` has nothing to do"),
    ])
}

impl Plan {
    /// Refuses a plan that [takes stale updates](Plan::takes_stale_updates) and has one of `others`.
    pub fn buffer_excludes(&self, others: &[(bool, &str)]) -> Verdict {
        let others = if self.takes_stale_updates() { others } else { &[] };
        excludes("federation.buffer", "makes training asynchronous, which", others)
    }
}
