//! What boosted trees go by: each feature's share of the gain, and the shape of the main effects.

use fedra_data::Input;
use fedra_trees::{Bins, Forest, gains, main_effect};
use maud::{Markup, html};

use crate::chart::{Chart, Kind, Series};
use crate::model::class_name;
use crate::page::{self, table};
use crate::run_data::RunData;
use crate::words::listed;

const MAX_RANKED: usize = 24;
const MAX_SHAPES: usize = 6;
const MAX_LEVELS: usize = 12;
const MAX_OUTPUTS: usize = 4;
const DAYS_A_YEAR: f64 = 365.2425;

pub fn section(run: &RunData) -> Markup {
    body(run).map_or(html! {}, |body| page::section("features", "What it goes by", body))
}

fn body(run: &RunData) -> Option<Markup> {
    let (built, weights) = run.model.as_ref().filter(|(built, _)| built.has_trees())?;
    let (encoding, bins, outputs) = (built.encoding()?, &built.description.bins, built.outputs());
    let trees = Forest::of(&built.model_of(weights).ok()?).ok()?.trees(bins).ok()?;
    let (features, spec, spellings) = (encoding.features(), encoding.spec(), &run.notes.spellings);
    let mut ranked =
        Vec::from_iter(gains(&trees, bins.len()).into_iter().enumerate().filter(|(_, gain)| *gain > 0.0));
    ranked.sort_by(|one, other| other.1.total_cmp(&one.1));
    let (total, name) = (ranked.iter().map(|(_, gain)| gain).sum::<f64>(), spec.names(spellings));
    let shares = Vec::from_iter(
        ranked.iter().take(MAX_RANKED).map(|&(at, gain)| (name(features[at].key), 100.0 * gain / total)),
    );
    let series = Series::of_rows("Share", 0, shares.iter().map(|(_, share)| Some(*share)));
    let rows = shares.iter().map(|(name, share)| vec![name.clone(), format!("{share:.1}%")]);
    let (axis, meaning) = match (encoding.classes(), &spec.positive[..]) {
        ([], _) => ("change in the prediction", format!("the predicted “{}”", spec.label)),
        ([_, class], []) if outputs == 1 => {
            ("change in the log-odds", format!("the odds that “{}” is {class}", spec.label))
        }
        (_, classes) if outputs == 1 => {
            ("change in the log-odds", format!("the odds that “{}” is {}", spec.label, listed(classes, "or")))
        }
        _ => ("change in the log-odds", "each class’s odds".into()),
    };
    let shape = |&(at, _): &(usize, f64)| {
        let effects = (0..outputs.min(MAX_OUTPUTS)).map(|output| {
            let own = trees.iter().skip(output).step_by(outputs);
            let effect =
                main_effect(own, at as u32, &bins[at]).into_iter().map(|it| it * built.target_scale().1);
            (
                if outputs > 1 { format!("Class {}", class_name(run, output)) } else { "Effect".into() },
                effect.collect(),
            )
        });
        let (feature, title, effects) = (&features[at], name(features[at].key), Vec::from_iter(effects));
        match &bins[at] {
            Bins::Edges(edges) => steps(title, axis, feature, edges, &effects),
            Bins::Levels(_) => bars(
                title,
                axis,
                feature.levels.unwrap_or_default().iter().map(|it| spec.level_names(spellings)(it)),
                &effects,
            ),
        }
    };
    Some(html! {
        @if ranked.is_empty() {
            p.caution { "The trees have no split, so every row gets the same prediction." }
        } @else {
            p { "A feature’s share is its part of all that the splits gained on the training rows. One with many values has more "
                "chances to gain. These are associations, not causes." }
            (Chart::new(Kind::Bars, "The features that it uses most", ["% of the gain", ""], [series]).with_rows(shares.iter().map(|(name, _)| name)))
            details { summary { "As a table" } (table(std::iter::once(vec!["Feature".into(), "Share of the gain".into()]).chain(rows))) }
            h3 { "The shape of the main effects" }
            p { "Each chart shows how knowing that one feature moves " (meaning) ", against the average row."
                @if outputs > MAX_OUTPUTS { " Only the first " (MAX_OUTPUTS) " classes are shown." } }
            div.grid.pairs { @for feature in ranked.iter().take(MAX_SHAPES) { (shape(feature)) } }
        }
    })
}

fn steps(title: String, axis: &str, feature: &Input, edges: &[f32], effects: &[(String, Vec<f64>)]) -> Chart {
    let edges = Vec::from_iter(edges.iter().map(|&edge| f64::from(edge)));
    let edges =
        if feature.is_date { edges.iter().map(|days| 1970.0 + days / DAYS_A_YEAR).collect() } else { edges };
    // The outer bins have no end, so they are drawn as wide as an average one.
    let (low, high) = (edges.first().copied().unwrap_or(0.0), edges.last().copied().unwrap_or(0.0));
    let margin = if high > low { (high - low) / (edges.len() - 1) as f64 } else { 0.5 };
    let ends = [&[low - margin], &edges[..], &[high + margin]].concat();
    let series = effects.iter().enumerate().map(|(colour, (name, effect))| {
        Series::new(
            name,
            colour,
            ends.windows(2).zip(effect).flat_map(|(ends, &it)| [[ends[0], it], [ends[1], it]]),
        )
    });
    let unit = if feature.is_date { "year".into() } else { title.clone() };
    Chart::new(Kind::Lines, title, [&unit, axis], series)
}

fn bars(
    title: String,
    axis: &str,
    levels: impl Iterator<Item = String>,
    effects: &[(String, Vec<f64>)],
) -> Chart {
    let (mut levels, first) =
        (Vec::from_iter(levels.chain(["(other or missing)".into()]).enumerate()), &effects[0].1);
    levels.sort_by(|one, other| first[other.0].total_cmp(&first[one.0]));
    let title = match levels.len() {
        ..=MAX_LEVELS => title,
        all => {
            levels.drain(MAX_LEVELS / 2..all - MAX_LEVELS / 2);
            format!("{title}: the highest and lowest of {} levels", all - 1)
        }
    };
    let series = effects.iter().enumerate().map(|(colour, (name, effect))| {
        Series::of_rows(name, colour, levels.iter().map(|(slot, _)| Some(effect[*slot])))
    });
    Chart::new(Kind::Bars, title, [axis, ""], series).with_rows(levels.iter().map(|(_, name)| name))
}
