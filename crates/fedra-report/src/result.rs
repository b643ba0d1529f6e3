//! The opening: the result in plain words.

use fedra_core::{Cohort, Ending, Round};
use fedra_job::rounded_up;
use fedra_job::settings::{Format, ModelKind};
use fedra_models::REUSED_ROWS;
use maud::{Markup, html};

use crate::page::with_code;
use crate::run_data::RunData;
use crate::summary::{MAX_CLIENTS, Summary, leaves_out};
use crate::words;
use crate::words::{amount, byte_unit, capitalised, count, counted};

pub fn opening(run: &RunData) -> Markup {
    let sentences = [Some(effort(run)), score(run), folds(run)];
    let mut doubts = run
        .summary
        .as_ref()
        .map_or(Vec::from_iter(leaves_out(&run.notes.unscored)), |it| it.doubts(&run.job));
    doubts.extend(
        run.summary.iter().flat_map(|it| &it.warnings).filter(|it| it.starts_with(REUSED_ROWS)).cloned(),
    );
    html! {
        header #result {
            p.kind { (kind(run)) }
            h1 { (run.name) }
            @if let Some(failure) = run.notes.failure.as_ref().filter(|_| run.summary.is_none()) {
                p.caution #failure { strong { "This run failed. " } (with_code(&capitalised(&failure.reason))) "." }
            }
            p.lead { (sentences.into_iter().flatten().collect::<Vec<_>>().join(" ")) }
            @if let Some(comparison) = run.summary.as_ref().and_then(|it| comparison(run, it)) {
                p #worth { strong { "Was it worth it? " } (comparison) }
            }
            p { (protection(run)) }
            @for doubt in doubts {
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
        ModelKind::Trees => "boosted trees",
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
        Some(run.notes.site_count),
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
    let is_idle =
        |stretches: &&Vec<[u32; 2]>| run.summary.is_some() && **stretches == [[1, run.rounds.len() as u32]];
    let who = match (parties(run), run.notes.missed.values().filter(is_idle).count()) {
        (Some(parties), 0) => counted(parties, run.party()),
        (Some(parties), idle) => {
            format!("{} of {}", count(parties.saturating_sub(idle)), counted(parties, run.party()))
        }
        (None, _) => format!("The {}s", run.party()),
    };
    let model = match (data.format, &data.label) {
        (Some(Format::Table), Some(label)) => format!("one model to predict “{label}”"),
        (Some(Format::Idx), _) => "one model to classify images".into(),
        (Some(Format::Text), _) => "one model to continue text".into(),
        _ => "one model".into(),
    };
    let Some(summary) = &run.summary else {
        return format!(
            "{who} set out to train {model}, with {rounds} of {} done. The run has not finished.",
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
    let personal = match run.job.training.personal.is_on() {
        true => format!(
            " Each {} has a personal version of it, and the scores are of those versions.",
            run.party()
        ),
        false => String::new(),
    };
    format!(
        "{who} trained {model} in {rounds}, without pooling any data.{personal}{ending}{}",
        kept.unwrap_or_default()
    )
}

fn score(run: &RunData) -> Option<String> {
    let Some((metric, value)) = run.headline() else {
        let reason = match run.job.plan.shares_metrics() {
            true => "No scores on held-out data reached the coordinator.",
            false if run.job.plan.has_noisy_metrics() => {
                "It has no scores: they did not come, or its held-out people are too few to stand out of the noise."
            }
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
        people if run.job.plan.has_noisy_metrics() => {
            format!("roughly {} people that it had not seen", count(people))
        }
        examples if run.job.settings.data.test_fraction == Some(1.0) => {
            format!("all {}", counted(examples, "example"))
        }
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
    let interval =
        interval(run, metric).map_or(String::new(), |interval| format!(" (95% interval {interval})"));
    let when = if run.summary.is_some() { "its" } else { "its latest" };
    let caveat = match run.job.settings.data.subject.is_some() && !interval.is_empty() {
        _ if run.job.plan.has_noisy_metrics() => {
            " These figures carry privacy noise, and the interval allows for it."
        }
        true => " The interval counts each row as a person, so it is too narrow where people have several.",
        false => "",
    };
    let positive = run.metrics()?.get("prevalence").filter(|_| !run.job.is_external());
    let positive =
        positive.map_or(String::new(), |share| format!(", {:.1}% of them positive", 100.0 * share));
    Some(format!(
        "On {examples}{positive}, {when} {} is {}{interval}{meaning}.{caveat}",
        words::metric(metric),
        words::value(metric, value)
    ))
}

fn folds(run: &RunData) -> Option<String> {
    let (folds, (metric, _)) = (run.summary.as_ref()?.folds.as_ref()?, run.headline()?);
    let (name, mean) = (words::metric(metric), words::value(metric, *folds.mean.get(metric)?));
    let fold =
        if run.job.settings.evaluation.folds == Some(fedra_job::Folds::Sites) { run.party() } else { "fold" };
    Some(format!("On a {fold} that was left out of training, the {name} is {mean} on average."))
}

fn interval(run: &RunData, metric: &str) -> Option<String> {
    let [low, high] = run.summary.as_ref()?.intervals.get(metric)?.map(|end| words::value(metric, end));
    Some(format!("{low} to {high}"))
}

fn comparison(run: &RunData, summary: &Summary) -> Option<String> {
    let (baselines, (metric, _), party) = (summary.baselines.as_ref()?, run.headline()?, run.party());
    let noise = summary.privacy.as_ref().map(|_| {
        "Only the federated model has noise, so these comparisons include the price of privacy.".into()
    });
    let kind = if run.job.training.personal.is_on() { ", with no personal part," } else { "" };
    let pooled = baselines.pooled.metrics.get(metric).map(|&pooled| {
        format!("One model trained on all the data pooled{kind} gets {}.", words::value(metric, pooled))
    });
    // Personal models are each scored at home, so one site's model on everyone's rows is no match for them.
    let alone = || {
        baselines
            .alone
            .values()
            .filter_map(|it| it.metrics.get(metric).copied())
            .filter(|_| !run.job.training.personal.is_on())
    };
    let abroad = alone().reduce(f64::min).zip(alone().reduce(f64::max)).map(|(lowest, highest)| {
        format!(
            "A model of one {party} alone gets {} to {} on those same examples.",
            words::value(metric, lowest),
            words::value(metric, highest)
        )
    });
    Some(
        Vec::from_iter([noise, pooled, abroad, summary.worth(&run.job, party)].into_iter().flatten())
            .join(" "),
    )
    .filter(|it| !it.is_empty())
}

fn protection(run: &RunData) -> String {
    let (plan, party) = (&run.job.plan, run.party());
    let sent = match plan.rounds {
        0 => "scores",
        _ if run.job.has_trees() => "histograms",
        _ => "update",
    };
    let sums = match plan.secure {
        Some(_) if let Some(why) = run.job.singles_out_sites() => {
            format!("Its sums are masked, but that may not hide a {party}’s own: {why}.")
        }
        Some(_) => format!("Secure aggregation hides each {party}’s {sent} from the coordinator."),
        None => format!("The coordinator sees each {party}’s {sent}."),
    };
    let noise = match (&plan.privacy, plan.is_simulated) {
        (None, _) => {
            "There is no differential privacy, so the model itself may reveal something of its data."
        }
        (Some(_), false) => "Differential privacy limits what the model can reveal.",
        (Some(_), true) if plan.has_noisy_metrics() => {
            "Differential privacy limits what a deployed model and its scores could reveal. It does not cover this simulation, whose noise follows the seed."
        }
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
    let epsilon = run.spent().and_then(|spent| spent.epsilon);
    let examples = match () {
        _ if run.job.counts_with_noise() => "People trained on, roughly",
        _ if run.job.admits_latecomers() || !run.notes.absences.is_empty() => {
            "Training examples at the start"
        }
        _ => "Training examples",
    };
    let tiles = [
        run.headline()
            .map(|(metric, value)| (capitalised(&words::metric(metric)), words::value(metric, value))),
        run.headline().and_then(|(metric, _)| Some(("Its 95% interval".into(), interval(run, metric)?))),
        epsilon.map(|epsilon| ("Privacy spent, at most".into(), format!("ε = {}", rounded_up(epsilon)))),
        Some(("Rounds".into(), count(run.rounds.len()))),
        (run.summary.as_ref().map(|summary| summary.train_examples).filter(|&examples| examples > 0))
            .map(|number| (examples.into(), count(number))),
        total(|round| round.bytes_up as f64 + round.bytes_down as f64)
            .map(|bytes| ("Data moved".into(), amount(bytes, byte_unit))),
        (total(|round| round.simulated_seconds.unwrap_or(0.0)).map(|seconds| ("Simulated time", seconds)))
            .or(total(|round| round.seconds).map(|seconds| ("Time", seconds)))
            .map(|(name, seconds)| (name.into(), words::duration(seconds))),
    ];
    tiles.into_iter().flatten().collect()
}
