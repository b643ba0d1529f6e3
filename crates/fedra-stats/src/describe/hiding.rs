//! Which totals a published table hides: the small ones, and more wherever a margin would give those away.

use crate::sums::Queue;

/// The rows of each set that have something in common. The first count is the sum of the others.
pub struct Line {
    pub counts: Vec<f64>,
    pub is_hidden: Vec<bool>,
    min_count: f64,
}

impl Line {
    /// Reads the rows of so many `sets`, and then their people.
    pub fn take(totals: &mut Queue, sets: usize, min_count: u32) -> Line {
        let (counts, people) = (totals.take(sets), totals.take(sets));
        Line {
            counts,
            min_count: min_count.into(),
            is_hidden: people.iter().map(|&people| 0.0 < people && people < min_count.into()).collect(),
        }
    }

    pub fn get(&self, set: usize) -> Option<f64> {
        (!self.is_hidden[set]).then(|| self.counts[set])
    }

    pub fn truncate(&mut self, sets: usize) {
        self.counts.truncate(sets);
        self.is_hidden.truncate(sets);
    }

    /// Also hides the sets that `whole` does, of which this line is a part.
    pub fn hide_like(&mut self, whole: &Line) {
        self.is_hidden.iter_mut().zip(&whole.is_hidden).for_each(|(own, whole)| *own |= whole);
        self.complete();
    }

    /// Hides more counts until the margin gives nothing away, and returns whether it hid any.
    pub fn complete(&mut self) -> bool {
        let mut has_changed = false;
        // The last of equal counts is a group's, and not their sum.
        while let Some(set) =
            partner(self.counts.iter().copied().zip(self.is_hidden.iter().copied()).collect(), self.min_count)
        {
            (self.is_hidden[set], has_changed) = (true, true);
        }
        has_changed
    }
}

/// Completes a column's `levels`, which in each set add up to a total that may be known.
pub fn complete_table(levels: &mut [Line]) {
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for set in 0..levels.first().map_or(0, |level| level.counts.len()) {
            if let Some(level) = partner(
                levels.iter().map(|it| (it.counts[set], it.is_hidden[set])).collect(),
                levels[0].min_count,
            ) {
                (levels[level].is_hidden[set], has_changed) = (true, true);
            }
        }
        levels.iter_mut().for_each(|level| has_changed |= level.complete());
    }
}

/// The smallest of the other cells, if only one is hidden or the hidden ones are few together. An empty one protects
/// least, so it comes last.
fn partner(cells: Vec<(f64, bool)>, min_count: f64) -> Option<usize> {
    let hidden = Vec::from_iter(cells.iter().filter(|(_, is_hidden)| *is_hidden).map(|(count, _)| *count));
    let is_exposed = hidden.len() == 1 || (1.0..min_count).contains(&hidden.iter().sum());
    let shown = cells.iter().enumerate().rev().filter(|(_, (_, is_hidden))| is_exposed && !is_hidden);
    shown.min_by_key(|(_, (count, _))| (*count == 0.0, *count as u64)).map(|(place, _)| place)
}
