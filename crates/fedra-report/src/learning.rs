//! The metric and the loss, against each of the things that training costs.

use fedra_core::Round;
use fedra_core::metrics::{Metrics, lower_is_better};
use maud::{Markup, html};

use crate::chart::{Chart, Kind, MAX_POINTS, Series, thin};
use crate::page::section;
use crate::run_data::{RunData, scores};
use crate::words;

/// The points of one chart, which its lines share.
const POINT_BUDGET: usize = 4000;
/// Runs whose costs differ this many times are compared on a logarithmic axis.
const LOG_ABOVE: f64 = 5.0;

type Figure<'a> = Box<dyn Fn(&Round) -> Option<f64> + 'a>;

/// One figure of one run, round by round.
pub struct Curve<'a> {
    pub name: String,
    pub colour: usize,
    pub rounds: &'a [Round],
    pub figure: Figure<'a>,
}

#[derive(Clone, Copy, PartialEq)]
enum Cost {
    Rounds,
    Epochs,
    Bytes,
    Seconds,
    SimulatedSeconds,
}

impl<'a> Curve<'a> {
    pub fn held_out(name: impl Into<String>, colour: usize, run: &'a RunData, metric: &'a str) -> Curve<'a> {
        let figure = Box::new(move |round: &Round| scores(round)?.get(metric).copied());
        Curve { name: name.into(), colour, rounds: &run.rounds, figure }
    }

    fn points(&self, cost: Cost) -> Vec<[f64; 2]> {
        let mut spent = 0.0;
        let points = self.rounds.iter().filter_map(|round| {
            spent = match cost {
                Cost::Rounds => round.round.into(),
                Cost::Epochs => round.epochs,
                Cost::Bytes => spent + round.bytes_up as f64,
                Cost::Seconds => spent + round.seconds,
                Cost::SimulatedSeconds => spent + round.simulated_seconds.unwrap_or(0.0),
            };
            // A cost that is secret or unknown reads as zero.
            Some([spent, (self.figure)(round)?]).filter(|_| spent > 0.0)
        });
        points.collect()
    }
}

pub fn of_one(run: &RunData) -> Markup {
    let curves = |metric| {
        let beside = |name: &str, colour, metrics: fn(&Round) -> Option<&Metrics>| Curve {
            name: name.into(),
            colour,
            rounds: &run.rounds,
            figure: Box::new(move |round| metrics(round)?.get::<str>(metric).copied()),
        };
        vec![
            Curve::held_out("Held-out", 0, run, metric),
            beside("Training", 1, |round| Some(&round.train_metrics)),
            beside("Validation", 2, |round| round.validation_metrics.as_ref()),
            beside("Shared model", 3, |round| round.shared_metrics.as_ref()),
        ]
    };
    let left =
        run.notes.unscored.iter().filter_map(|site| Some((site, run.notes.missed.get(site)?.last()?[0])));
    let notes = html! {
        @for (site, round) in left.filter(|(_, round)| *round > 1).take(5) {
            p.caution { "From about round " (words::count(round)) " on, the curves lack the examples of " (site) ". A step there need not be a change in the model." }
        }
    };
    sections(run.headline().map(|(metric, _)| metric), curves, notes)
}

/// A section for `metric` and one for the loss, each with the `curves` of its name. The first begins with `notes`.
pub fn sections<'a>(
    metric: Option<&'a str>,
    curves: impl Fn(&'a str) -> Vec<Curve<'a>>,
    notes: Markup,
) -> Markup {
    let mut notes = Some(notes);
    let mut body = |metric, layout| html! { (notes.take().unwrap_or_default()) (charts(metric, &curves(metric), layout)) };
    html! {
        @if let Some(metric) = metric.filter(|&metric| metric != "loss") {
            (section("learning", "How it learnt", body(metric, "pairs")))
        }
        (section("loss", "How its loss changed", body("loss", "fours")))
    }
}

fn charts(metric: &str, curves: &[Curve], layout: &str) -> Markup {
    let is_virtual =
        curves.iter().all(|curve| curve.rounds.iter().any(|round| round.simulated_seconds.is_some()));
    let costs = [
        Cost::Rounds,
        Cost::Epochs,
        Cost::Bytes,
        if is_virtual { Cost::SimulatedSeconds } else { Cost::Seconds },
    ];
    let charts = html! { @for cost in costs { (chart(metric, curves, cost)) } };
    html! { @if !charts.0.is_empty() { div.grid.(layout) { (charts) } } }
}

fn chart(metric: &str, curves: &[Curve], cost: Cost) -> Chart {
    let most = (POINT_BUDGET / curves.len().max(1)).clamp(2, MAX_POINTS);
    let lines: Vec<_> = curves.iter().map(|curve| thin(&curve.points(cost), most)).collect();
    let ends = || lines.iter().filter_map(|line| Some(line.last()?[0]));
    let (nearest, furthest) = (ends().fold(f64::MAX, f64::min), ends().fold(0.0, f64::max));
    let (title, (unit, axis)) = match cost {
        Cost::Rounds => ("By rounds of communication", (1.0, "rounds")),
        Cost::Epochs => ("By local computation", (1.0, "local epochs")),
        Cost::Bytes => ("By data uploaded", words::byte_unit(furthest)),
        Cost::Seconds => ("By time", words::time_unit(furthest)),
        Cost::SimulatedSeconds => ("By simulated time", words::time_unit(furthest)),
    };
    let series = curves.iter().zip(&lines);
    let series = series.map(|(curve, line)| {
        Series::new(&curve.name, curve.colour, line.iter().map(|[x, y]| [x / unit, *y]))
    });
    let mut chart = Chart::new(Kind::Lines, title, [axis, &words::metric(metric)], series);
    let has_several_runs = curves.iter().any(|curve| !std::ptr::eq(curve.rounds, curves[0].rounds));
    // A run that all but diverges would flatten the others.
    let mut peaks =
        Vec::from_iter(lines.iter().filter_map(|line| line.iter().map(|[_, y]| *y).reduce(f64::max)));
    peaks.sort_by(f64::total_cmp);
    let usual = peaks
        .iter()
        .rfind(|&&peak| peak <= LOG_ABOVE * peaks[0])
        .filter(|_| has_several_runs && lower_is_better(metric) && peaks[0] > 0.0);
    chart.ceiling = usual.filter(|&usual| Some(usual) != peaks.last()).map(|usual| 1.2 * usual);
    (chart.log, chart.whole) = (furthest > LOG_ABOVE * nearest, cost == Cost::Rounds);
    chart
}
