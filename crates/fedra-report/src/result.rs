//! The opening: the result in plain words.

use fedra_core::{Cohort, Ending, Round};
use fedra_job::rounded_up;
use fedra_job::settings::{Format, ModelKind};
use maud::{Markup, html};

use crate::page::with_code;
use crate::run_data::RunData;
use crate::summary::{MAX_CLIENTS, Summary};
use crate::words;
use crate::words::{amount, byte_unit, capitalised, count, counted, time_unit};

pub fn opening(run: &RunData) -> Markup {
    let sentences = [Some(effort(run)), score(run), run.summary.as_ref().and_then(|it| comparison(run, it))];
    html! {
        header #result {
            p.kind { (kind(run)) }
            h1 { (run.name) }
            p.lead { (sentences.into_iter().flatten().collect::<Vec<_>>().join(" ")) }
            p { (protection(run)) }
            @for doubt in run.summary.iter().flat_map(|summary| summary.doubts(&run.job)) {
                p.caution { (with_code(&capitalised(&doubt))) "." }
            }
            @if is_chosen_by_test_rows(run) {
                p.caution { "These examples also decided where training stopped, which flatters the score." }
            }
            dl.tiles { @for (name, figure) in tiles(run) { div { dt { (name) } dd { (figure) } } } }
        }
    }
}

fn is_chosen_by_test_rows(run: &RunData) -> bool {
    run.summary.as_ref().is_some_and(|summary| {
        let was_chosen =
            summary.ended == Ending::Target || run.job.training.evaluation.early_stopping.is_some();
        was_chosen && summary.validation_metrics.is_empty()
    })
}

fn kind(run: &RunData) -> String {
    let model = match run.job.settings.model.kind {
        ModelKind::Linear => "linear model",
        ModelKind::Mlp => "neural network",
        ModelKind::Cnn => "convolutional network",
        ModelKind::Lstm => "LSTM",
        ModelKind::External => "own model",
    };
    format!(
        "{} · {model}",
        if run.job.plan.is_simulated { "Simulated federation" } else { "Deployed federation" }
    )
}

/// The number of parties, where the folder tells it.
fn parties(run: &RunData) -> Option<usize> {
    let simulation = &run.job.settings.simulation;
    let is_everyone = matches!(run.job.plan.cohort, Cohort::Everyone) && !run.job.plan.is_fleet();
    [
        Some(simulation.sites.len()),
        simulation.partition.as_ref().and_then(|partition| partition.clients),
        Some(run.clients.len()).filter(|&listed| listed < MAX_CLIENTS),
        run.rounds.iter().map(|round| round.selected).max().filter(|_| is_everyone),
    ]
    .into_iter()
    .flatten()
    .find(|&parties| parties > 0)
}

fn effort(run: &RunData) -> String {
    let (data, rounds) = (&run.job.settings.data, counted(run.rounds.len(), "round"));
    let who = parties(run).map_or(format!("The {}s", run.party()), |parties| counted(parties, run.party()));
    let model = match (data.format, &data.label) {
        (Some(Format::Table), Some(label)) => format!("one model to predict “{label}”"),
        (Some(Format::Idx), _) => "one model to classify images".into(),
        (Some(Format::Text), _) => "one model to continue text".into(),
        _ => "one model".into(),
    };
    let Some(summary) = &run.summary else {
        return format!(
            "{who} set out to train {model}, with {rounds} of {} done.",
            count(run.job.plan.rounds)
        );
    };
    if summary.rounds == 0 {
        return format!("{who} tested {model}, and did not train it.");
    }
    let ending = match summary.ended {
        Ending::Rounds | Ending::Stopped => "",
        Ending::Target => " It stopped once it met its target.",
        Ending::EarlyStopping => " It stopped once it no longer improved.",
        Ending::Budget => " It stopped when its privacy budget was spent.",
    };
    let kept = (summary.kept_round != summary.rounds)
        .then(|| format!(" The model kept is from round {}.", summary.kept_round));
    format!(
        "{who} trained {model} in {rounds}, without pooling any data.{ending}{}",
        kept.unwrap_or_default()
    )
}

fn score(run: &RunData) -> Option<String> {
    let Some((metric, value)) = run.headline() else {
        let reason = match run.job.plan.shares_metrics() {
            true => "No scores on held-out data reached the coordinator.",
            false => "Its scores are private: each site has its own, and the coordinator has none.",
        };
        return run.summary.as_ref().map(|_| reason.into());
    };
    let examples = match run.summary.as_ref().map_or(0, |summary| summary.test_examples) {
        // Only its author knows whether a trainer holds anything out.
        0 if run.job.is_external() => "the data that the trainers evaluate with".into(),
        examples if run.job.is_external() => {
            format!("the {} that the trainers evaluate with", counted(examples, "example"))
        }
        0 => "held-out data".into(),
        // A model from elsewhere may have been trained on them.
        examples if run.job.settings.model.initial.is_some() => counted(examples, "held-out example"),
        examples => format!("{} that it had not seen", counted(examples, "example")),
    };
    let meaning = match metric {
        _ if run.job.is_external() => "",
        "auc" => ", where 0.5 is a coin toss and 1 ranks every positive case above every negative one",
        "rmse" => ", which is the size of a typical error",
        _ => "",
    };
    Some(format!("On {examples}, its {} is {}{meaning}.", words::metric(metric), words::value(metric, value)))
}

fn comparison(run: &RunData, summary: &Summary) -> Option<String> {
    let (baselines, (metric, _)) = (summary.baselines.as_ref()?, run.headline()?);
    let alone = || baselines.alone.values().filter_map(|alone| alone.metrics.get(metric).copied());
    let figures =
        [*baselines.pooled.metrics.get(metric)?, alone().reduce(f64::min)?, alone().reduce(f64::max)?];
    let [pooled, lowest, highest] = figures.map(|value| words::value(metric, value));
    let noise = if summary.privacy.is_some() { "Without noise, pooling" } else { "Pooling" };
    Some(format!(
        "{noise} all the data gives {pooled}, and one {} alone gets {lowest} to {highest}.",
        run.party()
    ))
}

fn protection(run: &RunData) -> String {
    let (plan, party) = (&run.job.plan, run.party());
    let sent = if plan.rounds == 0 { "scores" } else { "update" };
    let sums = match plan.secure {
        Some(_) => format!("Secure aggregation hides each {party}’s {sent} from the coordinator."),
        None => format!("The coordinator sees each {party}’s {sent}."),
    };
    let noise = match (&plan.privacy, plan.is_simulated) {
        (None, _) => {
            "There is no differential privacy, so the model itself may reveal something of its data."
        }
        (Some(_), false) => "Differential privacy limits what the model can reveal.",
        (Some(_), true) => {
            "Differential privacy limits what a deployed model could reveal. It covers neither this simulated model nor \
             the scores on this page, which are the true ones."
        }
    };
    format!("{sums} {noise}")
}

fn tiles(run: &RunData) -> Vec<(String, String)> {
    let total =
        |figure: fn(&Round) -> f64| Some(run.rounds.iter().map(figure).sum()).filter(|&sum| sum > 0.0);
    let epsilon = run.summary.as_ref().and_then(|summary| summary.privacy.as_ref()?.epsilon);
    let examples = match () {
        _ if run.job.counts_with_noise() => "People trained on, roughly",
        _ if run.job.admits_latecomers() => "Training examples at the start",
        _ => "Training examples",
    };
    let tiles = [
        run.headline()
            .map(|(metric, value)| (capitalised(&words::metric(metric)), words::value(metric, value))),
        epsilon.map(|epsilon| ("Privacy spent".into(), format!("ε = {}", rounded_up(epsilon)))),
        Some(("Rounds".into(), count(run.rounds.len()))),
        (run.summary.as_ref().map(|summary| summary.train_examples).filter(|&examples| examples > 0))
            .map(|number| (examples.into(), count(number))),
        total(|round| round.bytes_up as f64 + round.bytes_down as f64)
            .map(|bytes| ("Data moved".into(), amount(bytes, byte_unit))),
        (total(|round| round.simulated_seconds.unwrap_or(0.0)).map(|seconds| ("Simulated time", seconds)))
            .or(total(|round| round.seconds).map(|seconds| ("Time", seconds)))
            .map(|(name, seconds)| (name.into(), amount(seconds, time_unit))),
    ];
    tiles.into_iter().flatten().collect()
}
