//! The Kaplan-Meier estimate and the log-rank test, from totals on a grid.

use crate::distribution::Z;
use crate::findings::{Curve, CurvePoint, Test};
use crate::matrix::Symmetric;

/// A curve this near a half is at it.
const TOLERANCE: f64 = 1.5e-8;

/// One group's rows at each tick of the grid.
pub struct Tallies {
    events: Vec<f64>,
    censored: Vec<f64>,
    at_risk: Vec<f64>,
}

impl Tallies {
    /// Without `entries`, every row is at risk from the first tick.
    pub fn new(events: Vec<f64>, censored: Vec<f64>, entries: Option<Vec<f64>>) -> Tallies {
        let mut present = if entries.is_some() { 0.0 } else { events.iter().chain(&censored).sum() };
        let at_risk = (0..events.len()).map(|tick| {
            let at_risk = present + entries.as_ref().map_or(0.0, |entries| entries[tick]);
            present = at_risk - events[tick] - censored[tick];
            at_risk
        });
        Tallies { at_risk: at_risk.collect(), events, censored }
    }

    fn ticks(&self) -> impl DoubleEndedIterator<Item = usize> {
        (0..self.events.len()).filter(|&tick| self.events[tick] + self.censored[tick] > 0.0)
    }

    /// The interval is normal on the scale of logarithms, as is R's by default.
    pub fn curve(&self, group: &str, step: f64, marks: &[usize]) -> Curve {
        let (mut survival, mut greenwood) = (1.0, 0.0);
        let points = Vec::from_iter(self.ticks().map(|tick| {
            let (at_risk, events) = (self.at_risk[tick], self.events[tick]);
            survival *= (at_risk - events) / at_risk;
            greenwood += events / (at_risk * (at_risk - events));
            let (error, spread) = (survival * greenwood.sqrt(), libm::exp(Z * greenwood.sqrt()));
            CurvePoint {
                time: time_of(tick, step),
                at_risk: at_risk as u64,
                events: events as u64,
                censored: self.censored[tick] as u64,
                survival,
                band: (survival > 0.0).then(|| [error, survival / spread, (survival * spread).min(1.0)]),
            }
        }));
        let median = |height: &dyn Fn(&CurvePoint) -> Option<f64>| {
            half_time(points.iter().filter_map(|point| Some((point.time, height(point)?))))
        };
        Curve {
            group: group.into(),
            rows: self.events.iter().chain(&self.censored).sum::<f64>() as u64,
            events: self.events.iter().sum::<f64>() as u64,
            median: [
                median(&|it| Some(it.survival)),
                median(&|it| Some(it.band?[1])),
                median(&|it| Some(it.band?[2])),
            ],
            at_risk: marks.iter().map(|&tick| (time_of(tick, step), self.at_risk[tick] as u64)).collect(),
            points,
        }
    }
}

/// Without the digits that a step such as 0.1 would add.
fn time_of(tick: usize, step: f64) -> f64 {
    format!("{:.13e}", tick as f64 * step).parse().unwrap_or(0.0)
}

/// The first time at which a line is at most a half. Where it stays at exactly a half, the middle of that stretch.
fn half_time(line: impl Iterator<Item = (f64, f64)>) -> Option<f64> {
    let mut below = line.filter(|(_, height)| *height < 0.5 + TOLERANCE);
    let (time, height) = below.next()?;
    let drop = below.find(|(_, later)| *later < height).filter(|_| height > 0.5 - TOLERANCE);
    Some(drop.map_or(time, |(later, _)| (time + later) / 2.0))
}

/// Up to nine ticks at round times, from zero to the last time of any group.
pub fn marks(groups: &[Tallies], step: f64) -> Vec<usize> {
    let last = groups.iter().filter_map(|group| group.ticks().next_back()).max().unwrap_or(0);
    let round = (-9..19).flat_map(|power| [1.0, 2.0, 5.0].map(|digit| digit * 10f64.powi(power)));
    let gap = round.into_iter().find(|gap| 8.0 * gap >= last as f64 * step).unwrap_or(step);
    (0..=last).step_by(((gap / step).round() as usize).max(1)).collect()
}

pub fn log_rank(groups: &[Tallies]) -> Option<Test> {
    let (mut excess, mut variance) = (vec![0.0; groups.len()], Symmetric::zeros(groups.len()));
    for tick in 0..groups.first()?.events.len() {
        let events: f64 = groups.iter().map(|group| group.events[tick]).sum();
        let at_risk: f64 = groups.iter().map(|group| group.at_risk[tick]).sum();
        if events == 0.0 || at_risk <= 1.0 {
            continue;
        }
        let share = |group: usize| groups[group].at_risk[tick] / at_risk;
        excess
            .iter_mut()
            .enumerate()
            .for_each(|(at, excess)| *excess += groups[at].events[tick] - events * share(at));
        let spread = events * (at_risk - events) / (at_risk - 1.0);
        let terms = Symmetric::from_fn(groups.len(), |row, column| {
            share(row) * (f64::from(row == column) - share(column))
        });
        crate::matrix::add_scaled(&mut variance.values, spread, &terms.values);
    }
    Test::new(variance.test_statistic(&excess))
}
