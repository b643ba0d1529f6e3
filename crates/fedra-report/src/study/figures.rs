//! Forest plots and survival curves. Each is one SVG with its own colours, so that it can be saved and put in a paper.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use fedra_job::settings::Family;
use fedra_stats::{Curve, Estimate, Fitted, Survival};
use maud::{Markup, html};

use super::digits::{p_is, significant, trimmed};
use super::tables::{effect, grid_note, measure};
use crate::words::count;

const WIDTH: f64 = 760.0;
const LINE: f64 = 22.0;
const INK: &str = "#1b2230";
const RULE: &str = "#c5cbd6";
const COLOURS: [&str; 8] =
    ["#2563c9", "#e07b12", "#12936b", "#cf3b52", "#8657d1", "#3eb3d4", "#8a5a2b", "#2c3e6b"];
/// A figure shows at most so many terms, or curves. The tables have the rest.
const MAX_LINES: usize = 60;
const MAX_CURVES: usize = 16;
const MAX_SITE_FIGURES: usize = 8;
const MAX_LABEL_CHARS: usize = 34;

/// Maps values onto a stretch of the figure.
#[derive(Clone, Copy)]
struct Axis {
    values: [f64; 2],
    places: [f64; 2],
}

impl Axis {
    fn at(self, value: f64) -> f64 {
        let share = ((value - self.values[0]) / (self.values[1] - self.values[0])).clamp(0.0, 1.0);
        (10.0 * (self.places[0] + share * (self.places[1] - self.places[0]))).round() / 10.0
    }
}

fn figure(file: &str, caption: &str, height: f64, drawing: Markup) -> Markup {
    let svg = html! {
        svg xmlns="http://www.w3.org/2000/svg" viewBox={ "0 0 " (WIDTH) " " (height) } width=(WIDTH) height=(height)
            role="img" font-family="Helvetica, Arial, sans-serif" font-size="13" fill=(INK) {
            title { (caption) }
            rect width=(WIDTH) height=(height) fill="#fff" {}
            (drawing)
        }
    };
    let address = format!("data:image/svg+xml;base64,{}", BASE64_STANDARD.encode(&svg.0));
    html! { figure.paper { figcaption { (caption) } div.scroll { (svg) } a.note download={ (file) ".svg" } href=(address) { "Save this figure" } } }
}

fn label(x: f64, y: f64, anchor: &str, text: &str) -> Markup {
    let cut = if text.chars().count() > MAX_LABEL_CHARS {
        format!("{text:.0$}…", MAX_LABEL_CHARS - 1)
    } else {
        text.into()
    };
    html! { text x=(x) y=(y + 4.0) text-anchor=(anchor) { (fedra_core::one_line(&cut)) } }
}

fn line(from: (f64, f64), to: (f64, f64), colour: &str, width: f64) -> Markup {
    html! { line x1=(from.0) y1=(from.1) x2=(to.0) y2=(to.1) stroke=(colour) stroke-width=(width) {} }
}

/// One plot of the model's terms, and one for each term of the sites' own estimates.
pub fn forests(name: &str, fit: &Fitted) -> Markup {
    let effects = Vec::from_iter(fit.coefficients.iter().filter(|it| it.is_effect));
    let terms = Vec::from_iter(effects.iter().filter_map(|it| Some((&*it.term, it.estimate?, false))));
    let caption = format!("{} of each term, with its 95% interval.", measure(fit));
    let compared = fit
        .per_site
        .iter()
        .filter(|term| term.summary.is_some() && effects.iter().any(|it| it.term == term.term));
    html! {
        (forest(name, &caption, fit, &terms))
        @for (term, number) in compared.take(MAX_SITE_FIGURES).zip(1..) {
            @let sites = term.sites.iter().take(MAX_LINES - 1).map(|(site, it)| (&**site, *it, false));
            @let lines = Vec::from_iter(sites.chain(term.summary.map(|(it, ..)| ("Random-effects summary", it, true))));
            (forest(&format!("{name}-sites-{number}"), &format!("{} of {} at each site alone.", measure(fit), term.term), fit, &lines))
        }
    }
}

/// Each of the `lines` has a label, an estimate, and whether that is a summary.
fn forest(file: &str, caption: &str, fit: &Fitted, lines: &[(&str, Estimate, bool)]) -> Markup {
    let (lines, is_ratio) = (&lines[..lines.len().min(MAX_LINES)], fit.family != Some(Family::Gaussian));
    let ends = lines.iter().flat_map(|(_, it, _)| it.interval);
    let (low, high) = ends.fold((0.0f64, 0.0f64), |(low, high), end| (low.min(end), high.max(end)));
    if !(high - low).is_normal() {
        return html! {};
    }
    let margin = 0.05 * (high - low);
    let axis = Axis { values: [low - margin, high + margin], places: [260.0, 530.0] };
    let (row, bottom) = (|place: usize| LINE * (place as f64 + 2.0), LINE * (lines.len() as f64 + 1.8));
    let drawing = html! {
        g font-weight="bold" { (label(WIDTH - 12.0, 0.8 * LINE, "end", &format!("{} (95% CI)", measure(fit)))) }
        (line((axis.at(0.0), 1.4 * LINE), (axis.at(0.0), bottom), RULE, 1.5))
        (line((axis.places[0], bottom), (axis.places[1], bottom), INK, 1.0))
        @for (value, text) in ticks(axis, is_ratio) {
            (line((axis.at(value), bottom), (axis.at(value), bottom + 5.0), INK, 1.0))
            (label(axis.at(value), bottom + 15.0, "middle", &text))
        }
        @for (place, (name, it, is_summary)) in lines.iter().enumerate() {
            @let (y, x, [left, right]) = (row(place), axis.at(it.value), it.interval.map(|end| axis.at(end)));
            (label(12.0, y, "start", name))
            @if *is_summary {
                path d={ "M" (left) " " (y) "L" (x) " " (y - 6.0) "L" (right) " " (y) "L" (x) " " (y + 6.0) "Z" } {}
            } @else {
                (line((left, y), (right, y), COLOURS[0], 2.0))
                rect x=(x - 4.0) y=(y - 4.0) width="8" height="8" fill=(COLOURS[0]) {}
            }
            (label(WIDTH - 12.0, y, "end", &effect(fit, it)))
        }
    };
    figure(file, caption, bottom + 32.0, drawing)
}

/// Round values with room between them, each at its place on the axis of the coefficients.
fn ticks(axis: Axis, is_ratio: bool) -> Vec<(f64, String)> {
    let ([low, high], mut kept) = (axis.values, Vec::<(f64, String)>::new());
    let candidates = if is_ratio && high - low > 1.0 {
        let decades = (0..13).flat_map(|power| [power, -power]).map(|power| 10f64.powi(power));
        [1.0, 2.0, 5.0]
            .into_iter()
            .flat_map(|digit| decades.clone().map(move |decade| digit * decade))
            .collect()
    } else {
        let (origin, span) = if is_ratio { (1.0, high.exp() - low.exp()) } else { (0.0, high - low) };
        let steps = [1.0, 2.0, 5.0, 10.0].map(|digit| digit * 10f64.powf((span / 5.0).log10().floor()));
        let step = steps.into_iter().find(|&step| 5.0 * step >= span).unwrap_or(span);
        Vec::from_iter((0..6).flat_map(|at| [at, -at]).map(|at| origin + f64::from(at) * step))
    };
    for shown in candidates {
        let value = if is_ratio { shown.ln() } else { shown };
        if (low..=high).contains(&value)
            && kept.iter().all(|(other, _)| (axis.at(value) - axis.at(*other)).abs() > 40.0)
        {
            let is_plain = shown == 0.0 || (1e-4..1e6).contains(&shown.abs());
            kept.push((value, if is_plain { trimmed(shown, 10) } else { significant(shown, 1) }));
        }
    }
    kept
}

/// The curves with their bands, over the numbers at risk.
pub fn curves(name: &str, time: &str, survival: &Survival) -> Markup {
    let curves = &survival.curves[..survival.curves.len().min(MAX_CURVES)];
    let last = curves
        .iter()
        .filter_map(|curve| curve.points.last())
        .fold(survival.time_step, |last, it| it.time.max(last));
    let (x, y) = (
        Axis { values: [0.0, last], places: [190.0, WIDTH - 36.0] },
        Axis { values: [0.0, 1.0], places: [320.0, 20.0] },
    );
    let (floor, row) = (y.at(0.0), |place: usize| y.at(0.0) + 84.0 + LINE * place as f64);
    let drawing = html! {
        @for share in [0.0, 0.25, 0.5, 0.75, 1.0] {
            (line((x.at(0.0), y.at(share)), (x.at(last), y.at(share)), if share == 0.0 { INK } else { "#e2e6ed" }, 1.0))
            (label(x.at(0.0) - 8.0, y.at(share), "end", &format!("{share:.2}")))
        }
        text transform={ "translate(" (x.at(0.0) - 52.0) " " (y.at(0.5)) ") rotate(-90)" } text-anchor="middle" { "Share without an event" }
        @for (time, _) in curves.iter().take(1).flat_map(|curve| &curve.at_risk) {
            (line((x.at(*time), floor), (x.at(*time), floor + 5.0), INK, 1.0))
            (label(x.at(*time), floor + 16.0, "middle", &time.to_string()))
        }
        (label(x.at(last / 2.0), floor + 38.0, "middle", time))
        @if let Some(test) = survival.log_rank { (label(x.at(0.0) + 10.0, floor - 14.0, "start", &format!("Log-rank {}", p_is(test.p_value)))) }
        g font-weight="bold" { (label(12.0, row(0) - LINE, "start", "Number at risk")) }
        @for (place, curve) in curves.iter().enumerate() {
            @let (colour, dashes) = (COLOURS[place % COLOURS.len()], if place < COLOURS.len() { "none" } else { "6 3" });
            @if curves.len() <= 4 { path d=(band(curve, x, y)) fill=(colour) fill-opacity="0.14" {} }
            g fill="none" stroke=(colour) stroke-width="2" stroke-dasharray=(dashes) {
                path d=(path(steps(curve, x, y, |it| Some(it.survival)))) {}
                path d={ "M12 " (row(place)) "h18" } {}
            }
            (label(36.0, row(place), "start", &format!("{:.18}", curve.group)))
            @for (time, rows) in &curve.at_risk { (label(x.at(*time), row(place), "middle", &count(*rows))) }
        }
    };
    let bands = if curves.len() <= 4 { " with 95% bands" } else { "" };
    let some = if curves.len() < survival.curves.len() {
        format!(" of the first {MAX_CURVES} groups")
    } else {
        String::new()
    };
    figure(
        name,
        &format!("Kaplan-Meier curves{some}{bands}.{}", grid_note(survival)),
        row(curves.len()),
        drawing,
    )
}

/// The corners of a step function, without those that would fall on the same spot.
fn steps(
    curve: &Curve,
    x: Axis,
    y: Axis,
    height: impl Fn(&fedra_stats::CurvePoint) -> Option<f64>,
) -> Vec<(f64, f64)> {
    let mut corners = vec![(x.at(0.0), y.at(1.0))];
    for point in &curve.points {
        let (across, before) = (x.at(point.time).round(), corners[corners.len() - 1].1);
        if corners.len() > 2 && corners[corners.len() - 2].0 == across {
            corners.pop();
        } else {
            corners.push((across, before));
        }
        corners.push((across, height(point).map_or(before, |height| y.at(height))));
    }
    corners
}

fn band(curve: &Curve, x: Axis, y: Axis) -> String {
    let [low, high] = [1, 2].map(|end| steps(curve, x, y, |it| Some(it.band?[end])));
    path(high.into_iter().chain(low.into_iter().rev())) + "Z"
}

fn path(corners: impl IntoIterator<Item = (f64, f64)>) -> String {
    format!("M{}", Vec::from_iter(corners.into_iter().map(|(x, y)| format!("{x} {y}"))).join("L"))
}
