//! The kept model up close: its curves or its confusions, and a linear one's coefficients.

use fedra_core::{Outcomes, ScoreBin};
use fedra_job::settings::ModelKind;
use maud::{Markup, html};

use crate::chart::{Chart, Kind, Series};
use crate::page::section;
use crate::run_data::RunData;
use crate::words::count;

/// A calibration curve has up to this many points, each of at least so many examples.
const CALIBRATION_GROUPS: f64 = 10.0;
const FEWEST_IN_A_GROUP: f64 = 20.0;
const MAX_COEFFICIENTS: usize = 24;
/// With more classes, their bars could not be told apart.
const MAX_OUTPUTS: usize = 10;

pub fn quality(run: &RunData) -> Markup {
    let body = match &run.outcomes {
        Some(Outcomes::Scores(bins)) => curves(bins),
        Some(Outcomes::Confusion(rows)) => confusion(run, rows),
        None => html! {},
    };
    section("quality", "Where it is right and wrong", body)
}

/// Each point calls positive the examples from one bin up.
fn curves(bins: &[ScoreBin]) -> Markup {
    let mut above = [0.0; 2];
    let cuts = bins.iter().rev().map(|bin| {
        above = [above[0] + bin.negatives as f64, above[1] + bin.positives as f64];
        above
    });
    let cuts: Vec<[f64; 2]> = cuts.collect();
    let [negatives, positives] = above;
    if negatives == 0.0 || positives == 0.0 {
        return html! {};
    }
    let roc = std::iter::once([0.0; 2])
        .chain(cuts.iter().map(|[wrong, right]| [wrong / negatives, right / positives]));
    let precision = cuts.iter().map(|[wrong, right]| [right / positives, right / (wrong + right)]);
    let (diagonal, prevalence) = ([[0.0; 2], [1.0; 2]], positives / (negatives + positives));
    let square = |title, axes, points: Vec<[f64; 2]>, (name, reference)| {
        Chart::new(
            Kind::Square,
            title,
            axes,
            [Series::new("Model", 0, points), Series::reference(name, reference)],
        )
    };
    html! {
        div.grid.threes {
            (square("ROC curve", ["false alarms, of all negatives", "positives found"], roc.collect(), ("Chance", diagonal)))
            (square("Precision and recall", ["positives found", "alarms that are right"], precision.collect(), ("Chance", [[0.0, prevalence], [1.0, prevalence]])))
            (square("Calibration", ["predicted probability", "share that is positive"], calibration(bins, negatives + positives), ("Ideal", diagonal)))
        }
    }
}

fn calibration(bins: &[ScoreBin], examples: f64) -> Vec<[f64; 2]> {
    let count = (examples / FEWEST_IN_A_GROUP).floor().clamp(1.0, CALIBRATION_GROUPS);
    let (mut groups, mut below) = (vec![[0.0; 3]; count as usize], 0.0);
    for bin in bins {
        let size = bin.negatives as f64 + bin.positives as f64;
        let group = ((below + size / 2.0) / examples * count).min(count - 1.0);
        let [held, predicted, positive] = &mut groups[group as usize];
        (*held, *predicted, *positive) =
            (*held + size, *predicted + size * bin.probability, *positive + bin.positives as f64);
        below += size;
    }
    let filled = groups.into_iter().filter(|[held, ..]| *held > 0.0);
    filled.map(|[held, predicted, positive]| [predicted / held, positive / held]).collect()
}

fn class_name(run: &RunData, class: usize) -> String {
    let named = run.model.as_ref().and_then(|(built, _)| built.encoding()?.classes().get(class));
    named.cloned().unwrap_or(class.to_string())
}

fn confusion(run: &RunData, rows: &[Vec<u64>]) -> Markup {
    // The square root keeps a few mistakes visible beside many right answers.
    let shade = |row: &[u64], cell: u64| {
        format!(
            "--share: {:.0}%",
            60.0 * (cell as f64 / row.iter().map(|&it| it as f64).sum::<f64>().max(1.0)).sqrt()
        )
    };
    html! {
        p { "Held-out examples by their true class, down the side, and by the class that the model gave them, across the top." }
        div.scroll { table.confusion {
            thead { tr { td {} @for class in 0..rows.len() { th scope="col" { (class_name(run, class)) } } } }
            tbody { @for (truth, row) in rows.iter().enumerate() { tr {
                th scope="row" { (class_name(run, truth)) }
                @for (predicted, &cell) in row.iter().enumerate() {
                    td.right[predicted == truth] style=(shade(row, cell)) { @if cell > 0 { (count(cell)) } }
                }
            } } }
        } }
    }
}

pub fn coefficients(run: &RunData) -> Markup {
    let linear = run.model.as_ref().filter(|(built, _)| built.description.kind == ModelKind::Linear);
    let parts =
        linear.and_then(|(built, weights)| built.encoding().zip(weights.get("0.weight")?.values::<f32>()));
    let Some((encoding, weights)) = parts else { return html! {} };
    let names = encoding.input_names();
    let outputs: Vec<&[f32]> = weights.chunks_exact(names.len()).take(MAX_OUTPUTS).collect();
    let size = |input: usize| outputs.iter().fold(0f32, |most, output| most.max(output[input].abs()));
    let mut inputs: Vec<usize> = (0..names.len()).collect();
    inputs.sort_by(|&one, &other| size(other).total_cmp(&size(one)));
    inputs.truncate(MAX_COEFFICIENTS / outputs.len().div_ceil(3).max(1));

    let (scale, axis) = match encoding.classes() {
        [] => (encoding.target_scale().1, "change in the prediction"),
        _ => (1.0, "change in the log-odds"),
    };
    let series = outputs.iter().enumerate().map(|(class, output)| {
        let name = if outputs.len() > 1 { class_name(run, class) } else { "Coefficient".into() };
        Series::of_rows(name, class, inputs.iter().map(|&input| Some(scale * f64::from(output[input]))))
    });
    let towards = match encoding.classes() {
        [] => "a higher prediction".into(),
        [_, positive] if outputs.len() == 1 => format!("“{positive}”"),
        _ => "its class".into(),
    };
    let title = match inputs.len() < names.len() {
        true => format!("The largest {} of {} coefficients", inputs.len(), count(names.len())),
        false => "The coefficients, largest first".into(),
    };
    let body = html! {
        p {
            "A bar to the right pushes towards " (towards) ". A number’s bar is the effect of one standard deviation, or of "
            "half its declared range. These are associations, not causes, and the bar of a category that no example has "
            "is only chance."
            @if encoding.classes().len() > MAX_OUTPUTS { " Only the first " (MAX_OUTPUTS) " classes are shown." }
        }
        (Chart::new(Kind::Bars, title, [axis, ""], series).with_rows(inputs.iter().map(|&input| &names[input])))
    };
    section("coefficients", "What it goes by", body)
}
