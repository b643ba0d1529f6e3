//! The kept model up close: its curves or its confusions.

use fedra_core::{Calibration, Outcomes, PredictionGroup, ScoreBin};
use maud::{Markup, html};

use crate::chart::{Chart, Kind, Series};
use crate::page::section;
use crate::run_data::RunData;
use crate::words::count;

/// A calibration curve has up to this many points, each of at least so many examples.
const CALIBRATION_GROUPS: f64 = 10.0;
const FEWEST_IN_A_GROUP: f64 = 20.0;

pub fn quality(run: &RunData) -> Markup {
    let body = match &run.outcomes {
        Some(Outcomes::Scores(bins)) => {
            curves(bins, run.summary.as_ref().and_then(|summary| summary.calibration))
        }
        Some(Outcomes::Groups(groups)) => fit(groups),
        Some(Outcomes::Confusion(rows)) => confusion(run, rows),
        None => html! {},
    };
    section("quality", "Where it is right and wrong", body)
}

/// Each point calls positive the examples from one bin up.
fn curves(bins: &[ScoreBin], line: Option<Calibration>) -> Markup {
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
    let groups = calibration(bins, negatives + positives);
    // A rare outcome's risks would all lie in one corner.
    let highest =
        (groups.iter().flatten().fold(0.0, |most: f64, &it| most.max(it)) * 21.0).ceil().clamp(1.0, 20.0)
            / 20.0;
    html! { div.grid.threes {
            (square("ROC curve", ["false alarms, of all negatives", "positives found"], roc.collect(), ("Chance", diagonal)))
            (square("Precision and recall", ["positives found", "alarms that are right"], precision.collect(), ("Chance", [[0.0, prevalence], [1.0, prevalence]])))
            (against_ideal("Calibration", ["predicted probability", "share that is positive"], groups, [0.0, highest]))
        }
        @if let Some(Calibration { slope, intercept, .. }) = line {
            p #calibration {
                "The calibration slope is " (format!("{slope:.2}")) ". Below 1 the probabilities are too extreme, and above 1 too "
                "cautious. The intercept is " (format!("{intercept:.2}")) ". Below 0 they are too high, and above 0 too low."
            }
        }
    }
}

fn against_ideal(title: &str, axes: [&str; 2], points: Vec<[f64; 2]>, range: [f64; 2]) -> Chart {
    let series = [Series::new("Model", 0, points), Series::reference("Ideal", range.map(|end| [end; 2]))];
    let mut chart = Chart::new(Kind::Square, title, axes, series);
    chart.range = Some(range);
    chart
}

fn fit(groups: &[PredictionGroup]) -> Markup {
    let points = Vec::from_iter(groups.iter().map(|group| [group.predicted, group.actual]));
    let (low, high) =
        points.iter().flatten().fold((f64::MAX, f64::MIN), |(low, high), &it| (low.min(it), high.max(it)));
    let margin = (0.05 * (high - low)).max(1e-3 * high.abs());
    let examples = groups.iter().fold(0u64, |sum, group| sum.saturating_add(group.examples));
    html! {
        p { "Each point is a group of held-out examples with similar predictions. The groups hold " (count(examples)) " examples in all." }
        div.grid.pairs { (against_ideal("Predicted against actual", ["mean prediction", "mean label"], points, [low - margin, high + margin])) }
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

pub fn class_name(run: &RunData, class: usize) -> String {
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
