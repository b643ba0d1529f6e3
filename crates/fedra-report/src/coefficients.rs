//! What a linear model goes by: the effect of a change in each column.

use fedra_data::Encoding;
use fedra_job::settings::ModelKind;
use fedra_models::FIRST_LAYER;
use maud::{Markup, html};

use crate::chart::{Chart, Kind, Series};
use crate::model::class_name;
use crate::page::{self, table};
use crate::run_data::RunData;
use crate::words::{count, figure, listed};

const MAX_SHOWN: usize = 24;
/// With more classes, their bars could not be told apart.
const MAX_OUTPUTS: usize = 10;

pub fn section(run: &RunData) -> Markup {
    let linear = run.model.as_ref().filter(|(built, _)| built.description.kind == ModelKind::Linear);
    let parts =
        linear.and_then(|(built, weights)| built.encoding().zip(weights.get(FIRST_LAYER)?.values::<f32>()));
    let Some((encoding, weights)) = parts else { return html! {} };
    let (mut effects, outputs) = (effects(run, encoding, weights), weights.len() / encoding.width());
    let (all, shown) = (effects.len(), outputs.min(MAX_OUTPUTS));
    effects.truncate(MAX_SHOWN / shown.div_ceil(3).max(1));

    let (label, is_binary) = (&encoding.spec().label, outputs == 1 && !encoding.classes().is_empty());
    let (axis, meaning) = match (encoding.classes(), &encoding.spec().positive[..]) {
        ([], _) => ("change in the prediction", format!("raises the predicted “{label}”")),
        ([_, positive], []) if is_binary => {
            ("change in the log-odds", format!("raises the odds that “{label}” is {positive}"))
        }
        (_, positive) if is_binary => (
            "change in the log-odds",
            format!("raises the odds that “{label}” is {}", listed(positive, "or")),
        ),
        _ => ("change in the log-odds", "makes its class more likely, against the average class".into()),
    };
    let series = (0..shown).map(|class| {
        let name = if outputs > 1 { format!("Class {}", class_name(run, class)) } else { "Effect".into() };
        Series::of_rows(name, class, effects.iter().map(|(_, effect)| Some(effect[class])))
    });
    let title = match effects.len() < all {
        true => format!("The largest {} of {} effects", effects.len(), count(all)),
        false => "The effects, largest first".into(),
    };
    let header =
        ["Change", "Effect"].into_iter().chain(is_binary.then_some("Odds ratio")).map(String::from).collect();
    let rows = effects.iter().map(|(name, effect)| {
        [name.clone(), figure(effect[0])]
            .into_iter()
            .chain(is_binary.then(|| odds_ratio(effect[0])))
            .collect()
    });
    let body = html! {
        p {
            "A bar to the right " (meaning) ". A category is compared with its column’s reference level, and a number with "
            "itself less the step shown, with all else the same. These are associations, not causes, and the effect of a rare "
            "category may be chance."
            @if run.untrained.is_none() && encoding.categories().next().is_some() { " A level that no training example has gets an arbitrary one." }
            @if outputs > shown { " Only the first " (shown) " classes are shown." }
        }
        (Chart::new(Kind::Bars, title, [axis, ""], series).with_rows(effects.iter().map(|(name, _)| name)))
        @if outputs == 1 { details { summary { "As a table" } (table(std::iter::once(header).chain(rows))) } }
    };
    if effects.is_empty() {
        html! {}
    } else {
        page::section("coefficients", "What it goes by", body)
    }
}

/// Each contrast with its effect on every output, the largest first.
fn effects(run: &RunData, encoding: &Encoding, weights: &[f32]) -> Vec<(String, Vec<f64>)> {
    let contrasts = encoding.contrasts(&run.job.references(), run.untrained.as_deref(), &run.notes.spellings);
    let mut effects = Vec::from_iter(contrasts.into_iter().map(|contrast| {
        let outputs = weights.chunks_exact(encoding.width()).map(|row| {
            let change = row[contrast.input] - contrast.reference.map_or(0.0, |reference| row[reference]);
            f64::from(change) * contrast.scale * encoding.target_scale().1
        });
        let outputs = Vec::from_iter(outputs);
        // What all classes share changes no probability.
        let shared = if outputs.len() > 1 { outputs.iter().sum::<f64>() / outputs.len() as f64 } else { 0.0 };
        (contrast.name, Vec::from_iter(outputs.iter().map(|effect| effect - shared)))
    }));
    let size = |effect: &[f64]| effect.iter().take(MAX_OUTPUTS).fold(0.0, |most: f64, it| most.max(it.abs()));
    effects.sort_by(|one, other| size(&other.1).total_cmp(&size(&one.1)));
    effects
}

fn odds_ratio(log_odds: f64) -> String {
    match log_odds.exp() {
        ..1e-6 => "under a millionth".into(),
        ratio @ ..1e6 => figure(ratio),
        _ => "over a million".into(),
    }
}
