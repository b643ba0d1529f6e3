//! A finished run's summary, for a person to read.

use fedra_coordinator::Run;
use fedra_core::metrics::Metrics;
use fedra_core::{Ending, Result, counted};
use fedra_job::Job;
use fedra_report::{RowsLeft, Summary, duration, figure};
use fedra_stats::Findings;
use fedra_store::names;
use indicatif::DecimalBytes;

use super::output::{self, table};

/// The most sites that get a line. `summary.json` has the rest.
const MAX_SITES: usize = 12;

pub fn print(run: &Run, job: &Job, json: bool) -> Result<()> {
    run.summary.doubts(job).iter().for_each(output::warn);
    let findings = job.is_study().then(|| Findings::read(&run.folder)).transpose()?.flatten();
    match &findings {
        _ if json => {
            output::tell(format!("The run is in {}", run.folder.display()));
            output::print(run.summary.to_json())
        }
        Some(findings) => super::study::print(job, findings, &run.folder),
        None => print_training(run, job),
    }?;
    findings.iter().try_for_each(super::study::check_complete)
}

fn print_training(run: &Run, job: &Job) -> Result<()> {
    let summary = &run.summary;
    let report = super::report::whereabouts(&run.folder.join(names::REPORT));
    let model = format!("The model is {}\n{report}", run.folder.join(names::MODEL).display());
    let privacy = summary.privacy.as_ref().map(|privacy| privacy.paragraphs().join("\n"));
    let parts = [
        flow(&summary.flow),
        Some(effort(summary, job)),
        scores(summary, job),
        sites(summary, job),
        summary.folds.as_ref().filter(|it| !it.folds.is_empty()).map(|folds| {
            format!(
                "On each fold, for a model that was trained without it:\n{}",
                table(&fedra_report::fold_table(folds))
            )
        }),
        summary.worth(job, if job.settings.simulation.sites.is_empty() { "client" } else { "site" }),
        missed(summary),
        privacy,
        Some(model),
    ];
    output::print(parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n"))
}

pub fn flow(flow: &[RowsLeft]) -> Option<String> {
    (!flow.is_empty()).then(|| table(&RowsLeft::table(flow)))
}

fn why_nothing_is_held_out(job: &Job) -> &'static str {
    let data = &job.settings.data;
    if job.is_external() {
        "No trainer reported any."
    } else if data.split.is_some() {
        "The `split` column says `test` for no row of an evaluating client."
    } else if data.test_fraction == Some(0.0) {
        "`data.test_fraction` is 0."
    } else if data.subject.is_some() {
        "With `subject`, whole people are held out and each client keeps one to train on, so the clients \
         probably have too few."
    } else {
        "Each client keeps a row to train on, so the clients probably have too few."
    }
}

fn effort(summary: &Summary, job: &Job) -> String {
    let Summary { rounds, kept_round, seconds, train_examples, .. } = summary;
    if *rounds == 0 {
        return "Evaluated the model without training it.".into();
    }
    let (up, down) = (DecimalBytes(summary.bytes_up), DecimalBytes(summary.bytes_down));
    let is_counted = *train_examples > 0 && !job.admits_latecomers();
    let examples = match is_counted {
        true if job.counts_with_noise() => format!(" on about {train_examples} people"),
        true if !summary.absences.is_empty() => format!(" on up to {train_examples} examples"),
        true => format!(" on {train_examples} examples"),
        false => String::new(),
    };
    let bytes = if summary.secret {
        String::new()
    } else {
        format!(" in {} ({up} up, {down} down)", duration(*seconds))
    };
    let mut text = format!("Trained{examples} for {}{bytes}.", counted(*rounds, "round"));
    if let (Some(simulated), Some(wasted), Some(bytes)) =
        (summary.simulated_seconds, summary.wasted_seconds, summary.wasted_bytes)
    {
        let [simulated, wasted] = [simulated, wasted]
            .map(|it| humantime::format_duration(std::time::Duration::from_secs(it as u64)));
        let bytes = DecimalBytes(bytes);
        text += &format!(
            "\nThe fleet would take {simulated}. Its devices spent {wasted} and {bytes} on work that was not used."
        );
    }
    match summary.ended {
        Ending::Rounds | Ending::Stopped => {}
        Ending::Budget => text += "\nThe run stopped because its privacy budget was spent.",
        Ending::Target => text += "\nThe run stopped because it met `stop_at`.",
        Ending::EarlyStopping => text += "\nThe run stopped because it was no longer improving.",
    }
    if kept_round != rounds {
        text += &format!("\nThe model kept is the best one, from round {kept_round}.");
    }
    text
}

fn scores(summary: &Summary, job: &Job) -> Option<String> {
    if summary.metrics.is_empty() && job.plan.has_noisy_metrics() {
        return Some("There are no scores: they did not come, or the held-out people are too few to stand out of the noise.".into());
    }
    if summary.metrics.is_empty() && !job.plan.shares_metrics() {
        return Some("A private job keeps metrics at the sites, each of which sees its own.".into());
    }
    if summary.metrics.is_empty() && summary.ended == Ending::Budget {
        return Some("The last model was not evaluated.".into());
    }
    if summary.metrics.is_empty() {
        return Some(format!(
            "No test rows were held out, so there are no metrics. {}",
            why_nothing_is_held_out(job)
        ));
    }
    let mut names = job.metrics_to_show(&summary.metrics);
    names.retain(|name| !job.plan.has_noisy_metrics() || summary.metrics.contains_key(*name));
    let examples = match job.plan.has_noisy_metrics() {
        true => format!("With privacy noise, on roughly {} held-out people", summary.test_examples),
        false => format!("On {} held-out examples", summary.test_examples),
    };
    let row = |model: String, metrics: &Metrics| {
        std::iter::once(model)
            .chain(names.iter().map(|name| output::metric(metrics, name)))
            .collect::<Vec<_>>()
    };
    let mut rows = vec![std::iter::once("").chain(names.iter().copied()).map(str::to_owned).collect()];
    rows.push(row(
        if job.training.personal.is_on() { "personal" } else { "federated" }.into(),
        &summary.metrics,
    ));
    rows.extend(job.training.personal.is_on().then(|| row("shared".into(), &summary.shared_metrics)));
    if let Some(baselines) = &summary.baselines {
        let pooled = if summary.privacy.is_some() { "pooled, no noise" } else { "pooled" };
        rows.push(row(pooled.into(), &baselines.pooled.metrics));
        rows.extend(
            (!baselines.each_alone.is_empty())
                .then(|| row("each alone, on its own rows".into(), &baselines.each_alone)),
        );
        // Personal models are each scored at home, so one site's model on everyone's rows is no match for them.
        if !job.training.personal.is_on() {
            let alone = baselines.alone.iter().take(MAX_SITES);
            rows.extend(alone.map(|(name, baseline)| row(format!("{name} alone"), &baseline.metrics)));
            let more = baselines.alone.len().saturating_sub(MAX_SITES);
            rows.extend((more > 0).then(|| vec![format!("({more} more in summary.json)")]));
        }
    }
    let baselines = summary.baselines.iter();
    let mut shown = baselines.flat_map(|all| all.alone.values().take(MAX_SITES).chain([&all.pooled]));
    let diverged = if shown.any(|baseline| baseline.metrics.is_empty()) {
        "\nA row of dashes is a baseline that diverged, or has no rows. If it diverged, a lower `training.learning_rate` may let it train."
    } else {
        ""
    };
    let noise = if summary.privacy.is_some() && summary.baselines.is_some() {
        "\nOnly the federated model has noise."
    } else {
        ""
    };
    let positive =
        summary.metrics.get("prevalence").map(|share| format!(", {:.1}% of them positive", 100.0 * share));
    Some(format!(
        "{examples}{}:\n{}{}{diverged}{noise}",
        positive.unwrap_or_default(),
        table(&rows),
        output::certainty(&summary.intervals, summary.calibration)
    ))
}

fn sites(summary: &Summary, job: &Job) -> Option<String> {
    let (metric, _) = job.headline(&summary.metrics)?;
    let sites = summary.own_results(metric);
    if sites.len() > MAX_SITES {
        let [lowest, low, median, high, highest] = summary.spread.get(metric)?.map(figure);
        return Some(format!(
            "Over {} clients, the {metric} runs from {lowest} to {highest}. Its median is {median}, and half lie between {low} and {high}.",
            summary.sites.len()
        ));
    }
    let cell = |value: Option<f64>| value.map_or("-".into(), figure);
    let header = ["", "examples", "federated", "alone"].map(String::from);
    let rows = sites.iter().map(|site| {
        [
            site.name.into(),
            site.examples.map_or("-".into(), |it| it.to_string()),
            cell(site.federated),
            cell(site.alone),
        ]
    });
    let is_shown = [true, !summary.sites.is_empty(), true, summary.baselines.is_some()];
    let rows = std::iter::once(header).chain(rows).map(|row| {
        row.into_iter().zip(is_shown).filter_map(|(cell, is_shown)| is_shown.then_some(cell)).collect()
    });
    (sites.len() > 1).then(|| {
        format!("The {metric} on each site's own held-out examples:\n{}", table(&Vec::from_iter(rows)))
    })
}

fn missed(summary: &Summary) -> Option<String> {
    let lines = summary.missed.iter().take(MAX_SITES).map(|(name, stretches)| {
        let shown = stretches.iter().take(10);
        let shown = shown
            .map(|[first, last]| if first == last { first.to_string() } else { format!("{first}-{last}") });
        let more = if stretches.len() > 10 { " and more" } else { "" };
        let why = summary
            .absences
            .get(name)
            .map_or(String::new(), |why| format!(" ({})", fedra_core::one_line(why)));
        format!("  {name}: {}{more}{why}", shown.collect::<Vec<_>>().join(", "))
    });
    let lines: Vec<_> = lines.collect();
    (!lines.is_empty()).then(|| format!("Rounds that went without a client's update:\n{}", lines.join("\n")))
}
