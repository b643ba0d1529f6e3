//! `[model]`, `[training]`, `[evaluation]` and `[aggregation]`.

use fedra_core::rules::{Verdict, refuse, unused};
use fedra_core::{Weighting, closest};
use fedra_learn::Curve;

use super::{BELOW_ONE, KEEP_ONE, POSITIVE, RATE, UP_TO_ONE, at_least_one, within};
use crate::settings::{Aggregation, Algorithm, Format, ModelKind, Rule, Settings, Task};
use crate::values::BatchSize;

const MAX_ROUNDS: u32 = 10_000_000;
const MAX_LAYERS: usize = 64;
const MAX_WIDTH: usize = 1 << 16;

pub fn check(settings: &Settings) -> Verdict {
    check_model(settings)?;
    check_training(settings)?;
    check_schedule(settings)?;
    check_keeping(settings)?;
    check_evaluation(settings)?;
    check_aggregation(settings)
}

/// The metrics that a built-in model reports for a task, the one to lead with first.
pub fn metrics_of(task: Task) -> &'static [&'static str] {
    match task {
        Task::Binary => {
            &["auc", "gini", "ks", "accuracy", "average_precision", "brier", "loss", "prevalence"]
        }
        Task::Multiclass | Task::NextCharacter => &["accuracy", "loss"],
        Task::Regression => &["rmse", "r2", "loss"],
    }
}

fn check_model(Settings { model, data, config, sites, evaluation, .. }: &Settings) -> Verdict {
    let (kind, is_built_in) = (format!("`kind = \"{}\"`", model.kind), model.kind != ModelKind::External);
    unused(!config.is_empty() && is_built_in, "config", &kind)?;
    unused(!sites.is_empty() && is_built_in, "sites", &kind)?;
    unused(!evaluation.direction.is_empty() && is_built_in, "evaluation.direction", &kind)?;
    let has_layers = matches!(model.kind, ModelKind::Mlp | ModelKind::Cnn | ModelKind::Lstm);
    unused(model.hidden.is_some() && !has_layers, "model.hidden", &kind)?;
    unused(!model.buffers.0.is_empty() && is_built_in, "model.buffers", &kind)?;
    let layers = model.hidden.as_ref().map(Vec::len);
    within("model.hidden", layers, (1..=MAX_LAYERS, "a list of 1 to 64 widths"))?;
    for &width in model.hidden.iter().flatten() {
        within("model.hidden", width, (1..=MAX_WIDTH, "widths from 1 to 65536"))?;
    }
    let is_misfit = model.kind == ModelKind::Cnn && data.format != Some(Format::Idx);
    refuse(is_misfit, "model.kind", "is cnn, which needs images", "use linear or mlp for a table")
}

fn check_training(Settings { training, model, data, .. }: &Settings) -> Verdict {
    within("training.rounds", training.rounds, (0..=MAX_ROUNDS, "at most ten million"))?;
    let is_idle = training.rounds == 0 && model.initial.is_none() && model.kind != ModelKind::External;
    refuse(is_idle, "training.rounds", "is 0, so there is no model", "set `model.initial` to evaluate one")?;
    let has_both = training.clients_per_round.is_some() && training.fraction.is_some();
    refuse(has_both, "training.fraction", "and `clients_per_round` are both set", KEEP_ONE)?;
    let has_both = training.epochs.is_some() && training.steps.is_some();
    refuse(has_both, "training.steps", "and `epochs` are both set", KEEP_ONE)?;
    at_least_one("training.clients_per_round", training.clients_per_round)?;
    at_least_one("training.epochs", training.epochs)?;
    at_least_one("training.steps", training.steps)?;
    at_least_one("training.finetune_epochs", training.finetune_epochs)?;
    within("training.fraction", training.fraction, UP_TO_ONE)?;
    within("training.learning_rate", training.learning_rate, RATE)?;
    within("training.learning_rate_decay", training.learning_rate_decay, UP_TO_ONE)?;
    within("training.momentum", training.momentum, BELOW_ONE)?;
    within("training.weight_decay", training.weight_decay, (0.0..1e30, "at least 0"))?;
    let is_weighted = training.class_weight.is_some();
    unused(is_weighted && data.task == Some(Task::Regression), "training.class_weight", "regression")?;
    unused(is_weighted && model.kind == ModelKind::External, "training.class_weight", "an external model")?;
    let has_stray_mu = training.proximal_mu.is_some() && training.algorithm != Algorithm::Fedprox;
    unused(has_stray_mu, "training.proximal_mu", "any algorithm but fedprox")?;
    within("training.proximal_mu", training.proximal_mu, (0.0..1e6, "at least 0 and below 1e6"))?;
    if training.algorithm == Algorithm::Fedsgd {
        let fedsgd = "fedsgd, which takes one step on the full batch";
        unused(training.batch_size != Some(BatchSize::Full), "training.batch_size", fedsgd)?;
        unused(training.epochs.is_some_and(|epochs| epochs > 1), "training.epochs", fedsgd)?;
        unused(training.steps.is_some_and(|steps| steps > 1), "training.steps", fedsgd)?;
        unused(training.momentum != 0.0, "training.momentum", fedsgd)?;
    }
    Ok(())
}

fn check_schedule(Settings { training, .. }: &Settings) -> Verdict {
    within("training.warmup", training.warmup, (..training.rounds.max(1), "below `training.rounds`"))?;
    let Some(Curve::Rates(rates)) = &training.schedule else { return Ok(()) };
    rates.iter().try_for_each(|&rate| within("training.schedule", rate, RATE))?;
    let why = format!(
        "has {} for {}",
        fedra_core::counted(rates.len(), "rate"),
        fedra_core::counted(training.rounds, "round")
    );
    refuse(
        rates.len() < training.rounds.max(1) as usize,
        "training.schedule",
        &why,
        "give one for each round",
    )?;
    let others = [
        ("training.learning_rate", training.learning_rate != rates.first().copied()),
        ("training.learning_rate_decay", training.learning_rate_decay != 1.0),
        ("training.warmup", training.warmup.is_some()),
    ];
    others
        .into_iter()
        .try_for_each(|(key, is_set)| unused(is_set, key, "a `schedule` that lists every round's rate"))
}

fn check_keeping(
    settings @ Settings { checkpoints, extends, training, evaluation, .. }: &Settings,
) -> Verdict {
    at_least_one("checkpoints.every", checkpoints.as_ref().map(|it| it.every))?;
    at_least_one("checkpoints.keep", checkpoints.as_ref().and_then(|it| it.keep))?;
    let mut spent = extends.iter().flat_map(|it| it.epsilon.into_iter().chain(it.delta));
    spent
        .try_for_each(|spent| within("extends", spent, (0.0.., "without a negative `epsilon` or `delta`")))?;
    let (earlier, help) = (settings.earlier_rounds(), "it counts the earlier rounds too, so raise it");
    let why = format!("is {}, and the run to extend has done {earlier}", training.rounds);
    refuse(extends.is_some() && training.rounds <= earlier, "training.rounds", &why, help)?;
    refuse(
        settings.model.initial.is_some() && evaluation.folds.is_some() && training.rounds > 0,
        "evaluation.folds",
        "would start each fold from `model.initial`, which may have been trained on that fold",
        "validate the job that trains from the start",
    )?;
    refuse(
        checkpoints.is_some() && evaluation.folds.is_some(),
        "evaluation.folds",
        "trains other models, which `[checkpoints]` would keep as this run's",
        "validate in a run of its own",
    )?;
    refuse(
        extends.is_some() && evaluation.folds.is_some(),
        "evaluation.folds",
        "trains afresh, so its run cannot be extended",
        "run the longer job from the start",
    )
}

fn check_evaluation(
    Settings { evaluation, data, secure_aggregation, training, simulation, .. }: &Settings,
) -> Verdict {
    unused(evaluation.folds.is_some() && training.rounds == 0, "evaluation.folds", "`rounds = 0`")?;
    unused(
        evaluation.folds.is_some() && simulation.attack.is_some(),
        "evaluation.folds",
        "a simulated attack",
    )?;
    let is_fixed = secure_aggregation.cohort == Some(crate::settings::SecureCohort::Fixed);
    unused(is_fixed && evaluation.clients < 1000, "evaluation.clients", fedra_core::rules::FIXED_COHORT)?;
    at_least_one("evaluation.every", Some(evaluation.every))?;
    within("evaluation.clients", evaluation.clients, (1..=1000, "from 1 to 1000"))?;
    let mut watched = Vec::new();
    for (metric, &target) in &evaluation.stop_at {
        let key = format!("evaluation.stop_at.{metric}");
        let is_share = matches!(&**metric, "accuracy" | "auc" | "gini" | "ks" | "average_precision")
            && data.task.is_some();
        within(
            &key,
            target,
            if is_share { (0.0..=1.0, "from 0 to 1") } else { (f64::MIN..=f64::MAX, "a number") },
        )?;
        watched.push((key, metric));
    }
    if let Some(early) = &evaluation.early_stopping {
        at_least_one("evaluation.early_stopping.patience", Some(early.patience))?;
        watched.push(("evaluation.early_stopping.metric".into(), &early.metric));
    }
    let Some((task, known)) = data.task.zip(data.task.map(metrics_of)) else { return Ok(()) };
    let holds_nothing_out = data.test_fraction == Some(0.0) && data.validation_fraction == Some(0.0);
    watched.iter().try_for_each(|(key, metric)| {
        let help = closest(metric, known.iter().copied()).map(|meant| format!("did you mean `{meant}`?"));
        let help = help.unwrap_or_else(|| format!("the choices are {}", known.join(", ")));
        refuse(!known.contains(&metric.as_str()), key, &format!("is no metric of a {task} task"), &help)?;
        refuse(holds_nothing_out, key, "needs held-out rows", "set `data.validation_fraction`")
    })
}

fn check_aggregation(Settings { aggregation, .. }: &Settings) -> Verdict {
    let &Aggregation { rule, trim, byzantine, max_norm, weighting, max_examples, learning_rate, .. } =
        aggregation;
    within("aggregation.learning_rate", learning_rate, RATE)?;
    at_least_one("aggregation.max_examples", max_examples)?;
    let is_uniform = weighting == Some(Weighting::Uniform);
    unused(is_uniform && max_examples.is_some(), "aggregation.max_examples", "uniform weighting")?;
    let under = format!("`rule = \"{rule}\"`");
    unused(trim.is_some() && rule != Rule::TrimmedMean, "aggregation.trim", &under)?;
    unused(
        byzantine.is_some() && !matches!(rule, Rule::Krum | Rule::MultiKrum),
        "aggregation.byzantine",
        &under,
    )?;
    within("aggregation.trim", trim, (0.0..0.5, "at least 0 and below 0.5"))?;
    within("aggregation.byzantine", byzantine, (0..1000, "below 1000"))?;
    within("aggregation.max_norm", max_norm, POSITIVE)
}
