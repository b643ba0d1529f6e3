//! Whether federating was worth it, and how the parties differ.

use std::collections::BTreeMap;

use fedra_core::metrics::Metrics;
use maud::{Markup, html};

use crate::chart::{Chart, Kind, MAX_POINTS, Series, thin};
use crate::page::{section, table};
use crate::run_data::RunData;
use crate::summary::Summary;
use crate::words;
use crate::words::{capitalised, cell, counted};

/// The most parties that get a row each.
const MAX_ROWS: usize = 16;
/// Rarer classes share one colour.
const MAX_CLASSES: usize = 10;
const MAX_METRICS: usize = 8;

pub fn baselines(run: &RunData) -> Markup {
    let (Some(summary), Some((metric, _))) = (&run.summary, run.headline()) else { return html! {} };
    let mut models: Vec<(String, &Metrics)> = vec![(
        if run.job.training.personal.is_on() { "Federated, personal" } else { "Federated" }.into(),
        run.metrics().unwrap_or(&summary.metrics),
    )];
    models.extend(
        (!summary.shared_metrics.is_empty())
            .then(|| ("Its shared part alone".into(), &summary.shared_metrics)),
    );
    let Some(baselines) = &summary.baselines else {
        return section("scores", "Its scores", scores(run, &models));
    };
    models.push(("All data pooled".into(), &baselines.pooled.metrics));
    let (together, is_personal) = (models.len(), run.job.training.personal.is_on());
    models.extend(
        (!baselines.each_alone.is_empty()).then(|| ("Each alone, at home".into(), &baselines.each_alone)),
    );
    let alone = thin(&Vec::from_iter(baselines.alone.iter().filter(|_| !is_personal)), MAX_ROWS);
    models.extend(alone.iter().map(|(name, baseline)| (format!("{name} alone"), &baseline.metrics)));

    let dots = |name, colour, rows: std::ops::Range<usize>| {
        let values = models
            .iter()
            .enumerate()
            .map(|(row, (_, it))| it.get(metric).copied().filter(|_| rows.contains(&row)));
        Series::of_rows(name, colour, values)
    };
    let series = [
        dots("Federated", 0, 0..together - 1),
        dots("Pooled", 2, together - 1..together),
        dots("Alone", 1, together..models.len()),
    ];
    let (name, party) = (words::metric(metric), run.party());
    let body = html! {
        p {
            "Each model is scored on the same held-out examples. Only a simulation can train the others"
            @if summary.privacy.is_some() { ", and they have no noise" } "."
            @if !baselines.each_alone.is_empty() { " For “each alone, at home”, every example is scored by a model of its own " (party) "." }
            @if !is_personal && alone.len() < baselines.alone.len() { " " (counted(alone.len(), party)) " are shown." }
        }
        div.grid.pairs {
            (Chart::new(Kind::Dots, capitalised(&name), [&name, ""], series).with_rows(models.iter().map(|(name, _)| name)))
        }
        (scores(run, &models))
        (at_home(run, summary, metric))
    };
    section("baselines", "Was federating worth it?", body)
}

/// Whether federating helped each party on its own examples.
fn at_home(run: &RunData, summary: &Summary, metric: &str) -> Markup {
    let sites = Vec::from_iter(
        summary.own_results(metric).into_iter().filter(|site| site.federated.and(site.alone).is_some()),
    );
    let has_counts = !summary.sites.is_empty();
    let rows = sites.iter().map(|site| {
        let [federated, alone] =
            [site.federated, site.alone].map(|it| it.map_or("–".into(), |it| words::value(metric, it)));
        let better = site
            .has_gained(metric)
            .map_or("neither", |has_gained| if has_gained { "federated" } else { "alone" });
        [site.name.into(), better.into(), federated, alone]
            .into_iter()
            .chain(has_counts.then(|| site.examples.map_or("–".into(), words::count)))
            .collect()
    });
    let header = [&capitalised(run.party()), "Better", "Federated", "Alone", "Examples"].map(String::from)
        [..4 + usize::from(has_counts)]
        .to_vec();
    html! {
        @if !sites.is_empty() {
            details #own open[sites.len() <= MAX_ROWS] {
                summary { (capitalised(&words::metric(metric))) " on each " (run.party()) "’s own held-out examples" }
                (table(std::iter::once(header).chain(rows)))
                p.note { "Where a " (run.party()) " has few examples, or few of one class, even a large difference may be chance." }
            }
        }
    }
}

fn scores(run: &RunData, models: &[(String, &Metrics)]) -> Markup {
    let names = run.job.metrics_to_show(models[0].1);
    let names = &names[..names.len().min(MAX_METRICS)];
    let header =
        std::iter::once(String::new()).chain(names.iter().map(|name| capitalised(&words::metric(name))));
    let rows = models.iter().map(|(model, metrics)| {
        std::iter::once(model.clone()).chain(names.iter().map(|name| cell(metrics, name))).collect()
    });
    table(std::iter::once(header.collect()).chain(rows))
}

pub fn differences(run: &RunData) -> Markup {
    let drift: Vec<_> =
        run.rounds.iter().filter_map(|round| Some([round.round.into(), round.drift?])).collect();
    let drift = [Series::new("Drift", 0, thin(&drift, MAX_POINTS))];
    let charts = html! {
        @if run.may_single_out() { (label_mix(run)) }
        (spread(run).unwrap_or_default())
        (Chart::new(Kind::Lines, "Drift: how far the updates stand from their mean", ["rounds", "distance"], drift).by_round())
    };
    let body = html! {
        @if !charts.0.is_empty() {
            @if !run.may_single_out() && run.job.settings.data.has_labels() && run.job.settings.data.task != Some(fedra_job::settings::Task::Regression) {
                p { "This job keeps each " (run.party()) "’s mix of labels from the coordinator, so it is not shown." }
            }
            div.grid.pairs { (charts) }
        }
    };
    section("sites", &format!("How the {}s differ", run.party()), body)
}

fn label_mix(run: &RunData) -> Chart {
    let shown = thin(&Vec::from_iter(&run.clients), MAX_ROWS);
    let mut totals = BTreeMap::<&str, u128>::new();
    for (class, rows) in shown.iter().flat_map(|client| &client.labels) {
        *totals.entry(class).or_default() += *rows as u128;
    }
    let mut classes: Vec<&str> = totals.keys().copied().collect();
    classes.sort_by_key(|class| std::cmp::Reverse(totals[class]));
    let rare = classes.split_off(classes.len().min(MAX_CLASSES));
    classes.sort_unstable();
    let groups = classes.iter().map(|class| (*class, std::slice::from_ref(class)));
    let series = groups.chain((!rare.is_empty()).then_some(("other", &rare[..]))).enumerate().map(
        |(colour, (name, members))| {
            let shares = shown.iter().map(|client| {
                let rows: f64 =
                    members.iter().filter_map(|&class| Some(*client.labels.get(class)? as f64)).sum();
                Some(100.0 * rows / client.labels.values().map(|&rows| rows as f64).sum::<f64>().max(1.0))
            });
            Series::of_rows(name, colour, shares)
        },
    );
    let whose = if shown.len() < run.clients.len() {
        format!(", for {}", counted(shown.len(), run.party()))
    } else {
        String::new()
    };
    Chart::new(Kind::Shares, format!("Mix of labels{whose}"), ["% of training examples", ""], series)
        .with_rows(shown.iter().map(|client| &client.client))
}

/// The kept model on each party's own held-out examples, where the job lets the coordinator keep that.
fn spread(run: &RunData) -> Option<Chart> {
    let (summary, (metric, _)) = (run.summary.as_ref()?, run.headline()?);
    if summary.sites.len() < 2 || run.job.plan.privacy.as_ref().is_some_and(|privacy| !privacy.shares_metrics)
    {
        return None;
    }
    let (name, party) = (words::metric(metric), run.party());
    let title = format!("{} on each {party}’s own examples", capitalised(&name));
    let federated = summary.sites.values().map(|site| site.metrics.get(metric).copied());
    if summary.sites.len() > MAX_ROWS {
        let mut values: Vec<f64> = federated.flatten().collect();
        values.sort_by(f64::total_cmp);
        let ranked = values
            .iter()
            .zip(1u32..)
            .map(|(&value, rank)| [100.0 * f64::from(rank) / values.len() as f64, value]);
        let line = Series::new(&name, 0, thin(&Vec::from_iter(ranked), MAX_POINTS));
        return Some(Chart::new(
            Kind::Lines,
            title,
            [&format!("% of {party}s, lowest first"), &name],
            [line],
        ));
    }
    let alone = summary
        .sites
        .keys()
        .map(|site| summary.baselines.as_ref()?.alone.get(site)?.own_metrics.get(metric).copied());
    let series = [Series::of_rows("Federated", 0, federated), Series::of_rows("Alone", 1, alone)];
    Some(Chart::new(Kind::Dots, title, [&name, ""], series).with_rows(summary.sites.keys()))
}
