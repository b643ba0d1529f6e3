//! A chart as data, which `assets/report.js` hands to Chart.js.

use maud::{Markup, Render, html};
use serde::Serialize;

/// More points than this cannot be told apart, and only make the page larger.
pub const MAX_POINTS: usize = 400;
/// A longer legend would crowd out the plot, so it stands below as text.
const MAX_IN_LEGEND: usize = 4;
/// As many as the style sheet has.
const COLOURS: usize = 11;

#[derive(Default, Serialize)]
pub struct Chart {
    #[serde(skip)]
    title: String,
    kind: Kind,
    x: String,
    y: String,
    /// The rows of bars or dots.
    labels: Vec<String>,
    series: Vec<Series>,
    pub log: bool,
    /// Whether the x axis counts something, and so has no fractions.
    pub whole: bool,
    /// Of both axes of a square, which otherwise run from 0 to 1.
    pub range: Option<[f64; 2]>,
    /// Where the y axis ends, if some lines run off it.
    pub ceiling: Option<f64>,
    legend: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    #[default]
    Lines,
    /// Lines with the same range on both axes.
    Square,
    /// Lines that are filled, and piled up from zero.
    Areas,
    Bars,
    /// Bars that are piled up to 100%.
    Shares,
    Dots,
}

#[derive(Default, Serialize)]
pub struct Series {
    name: String,
    colour: usize,
    /// Grey and dashed, as something to compare with.
    reference: bool,
    /// Along a line; or for each row, its value and its index.
    points: Vec<[f32; 2]>,
}

impl Series {
    pub fn new(name: impl Into<String>, colour: usize, points: impl IntoIterator<Item = [f64; 2]>) -> Series {
        let points = points.into_iter().map(|point| point.map(|value| value as f32)).collect();
        Series { name: name.into(), colour, reference: false, points }
    }

    pub fn reference(name: &str, points: [[f64; 2]; 2]) -> Series {
        Series { reference: true, ..Series::new(name, 0, points) }
    }

    /// A value for each row, where it has one.
    pub fn of_rows(
        name: impl Into<String>,
        colour: usize,
        values: impl IntoIterator<Item = Option<f64>>,
    ) -> Series {
        Series::new(
            name,
            colour,
            values.into_iter().zip(0u32..).filter_map(|(value, row)| Some([value?, row.into()])),
        )
    }
}

impl Chart {
    pub fn new(
        kind: Kind,
        title: impl Into<String>,
        [x, y]: [&str; 2],
        series: impl IntoIterator<Item = Series>,
    ) -> Chart {
        let series = series.into_iter().filter(|series| !series.points.is_empty()).collect();
        let chart = Chart { title: title.into(), kind, x: x.into(), y: y.into(), series, ..Chart::default() };
        Chart { legend: (2..=MAX_IN_LEGEND).contains(&chart.entries().len()), ..chart }
    }

    /// The first series of each name. The seeds of one setting share one.
    fn entries(&self) -> Vec<&Series> {
        let mut seen = std::collections::HashSet::new();
        self.series.iter().filter(|series| seen.insert(&series.name)).collect()
    }

    pub fn with_rows(self, labels: impl IntoIterator<Item = impl Into<String>>) -> Chart {
        Chart { labels: labels.into_iter().map(Into::into).collect(), ..self }
    }

    pub fn by_round(self) -> Chart {
        Chart { whole: true, ..self }
    }
}

impl Render for Chart {
    fn render(&self) -> Markup {
        let rows =
            self.labels.len() * if self.kind == Kind::Bars { self.series.len().div_ceil(2) } else { 1 };
        let height = (rows > 0).then(|| format!("height: {}px", 90 + 28 * rows));
        html! {
            @if self.series.iter().any(|series| !series.reference) {
                figure {
                    figcaption { (self.title) }
                    div.plot style=[height] {
                        canvas role="img" aria-label=(self.title) data-chart=(serde_json::to_string(self).expect("plain data")) {}
                    }
                    @if self.entries().len() > MAX_IN_LEGEND {
                        ul.legend {
                            @for series in self.entries() {
                                li.dashed[series.colour >= COLOURS] style={ "--colour: var(--series-" (series.colour % COLOURS) ")" } { (series.name) }
                            }
                        }
                    }
                    @if self.ceiling.is_some() { p.note { "Some lines run off the top." } }
                }
            }
        }
    }
}

/// At most `most` of the items, evenly spaced, with the first and the last among them.
pub fn thin<T: Copy>(items: &[T], most: usize) -> Vec<T> {
    if items.len() <= most {
        return items.to_vec();
    }
    (0..most).map(|place| items[place * (items.len() - 1) / (most - 1)]).collect()
}
