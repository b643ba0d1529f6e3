//! One analysis's answer, or the total of all sites' answers, and the lanes that it travels in.

use std::collections::VecDeque;

use fedra_core::{Shape, Shapes, Totals, Update, Values, compact};

/// The most numbers in one answer.
pub const MAX_NUMBERS: usize = 2_000_000;

/// A site pushes numbers, and the coordinator takes their totals in the same order.
#[derive(Default)]
pub struct Sums {
    pub counts: Queue,
    /// Of any magnitude below 1e60.
    pub reals: Queue,
    /// On a scale that the question sets, which makes them [compact].
    pub figures: Queue,
    /// Counts that say how well a model does. A site's policy may withhold them.
    pub scores: Queue,
}

#[derive(Default)]
pub struct Queue(VecDeque<f64>);

impl Queue {
    pub fn push(&mut self, number: impl Into<f64>) {
        self.0.push_back(number.into());
    }

    pub fn extend(&mut self, numbers: impl IntoIterator<Item = impl Into<f64>>) {
        self.0.extend(numbers.into_iter().map(Into::into));
    }

    pub fn pop(&mut self) -> f64 {
        self.0.pop_front().unwrap_or(0.0)
    }

    pub fn take(&mut self, len: usize) -> Vec<f64> {
        (0..len).map(|_| self.pop()).collect()
    }

    fn whole(&self) -> Values {
        Values::Counts(self.0.iter().map(|&count| count as u64).collect())
    }
}

/// The lanes of the analysis of this name: its counts, reals and figures, and then its scores.
pub fn lanes(name: &str) -> [String; 4] {
    ["counts", "reals", "figures", "scores"].map(|lane| format!("analysis/{name}/{lane}"))
}

impl Sums {
    /// Adds these numbers and a flag, which is set in place of them if any is beyond what its lane holds.
    pub fn push_checked(&mut self, reals: &[f64], figures: &[f64]) {
        let fits = reals.iter().all(|real| real.abs() < 1e55) && figures.iter().all(|&it| compact::fits(it));
        let kept = |&number: &f64| if fits { number } else { 0.0 };
        self.counts.push(!fits);
        self.reals.extend(reals.iter().map(kept));
        self.figures.extend(figures.iter().map(kept));
    }

    /// Undoes [`Sums::push_checked`]. `None` if any site set the flag.
    pub fn take_checked(&mut self, reals: usize, figures: usize) -> Option<(Vec<f64>, Vec<f64>)> {
        let numbers = (self.reals.take(reals), self.figures.take(figures));
        (self.counts.pop() == 0.0).then_some(numbers)
    }

    pub fn attach(self, update: Update, name: &str) -> Update {
        self.into_lanes(name).fold(update, |update, (lane, values)| update.with(lane, values))
    }

    /// Requires lanes as long as these.
    pub fn require(self, shapes: Shapes, name: &str) -> Shapes {
        self.into_lanes(name).fold(shapes, |shapes, (lane, values)| shapes.with(lane, values.shape()))
    }

    pub fn of(totals: &Totals, name: &str) -> Sums {
        let [counts, reals, figures, scores] = lanes(name);
        let whole = |lane| Queue(totals.counts(lane).iter().map(|&count| count as f64).collect());
        Sums {
            counts: whole(&counts),
            reals: Queue(totals.reals(&reals).to_vec().into()),
            figures: Queue(compact::join(totals.integers(&figures)).into()),
            scores: whole(&scores),
        }
    }

    fn into_lanes(self, name: &str) -> impl Iterator<Item = (String, Values)> {
        let figures = Values::Integers(self.figures.0.into_iter().flat_map(compact::split).collect());
        let all = [self.counts.whole(), Values::Reals(self.reals.0.into()), figures, self.scores.whole()];
        let is_empty = |shape| matches!(shape, Shape::Counts(0) | Shape::Reals(0) | Shape::Integers(0));
        lanes(name).into_iter().zip(all).filter(move |(_, values)| !is_empty(values.shape()))
    }
}

/// Refuses an answer of so many `numbers`, before memory is taken for them.
pub fn check_size(numbers: impl IntoIterator<Item = usize>, remedy: &str) -> Result<(), String> {
    match numbers.into_iter().fold(1usize, usize::saturating_mul) {
        ..=MAX_NUMBERS => Ok(()),
        _ => Err(format!("it would take over {MAX_NUMBERS} sums from each site; {remedy}")),
    }
}
