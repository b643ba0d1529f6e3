//! Which totals a published table hides: the small ones, and a second wherever a margin would give one away.

use crate::sums::Queue;

/// The rows of each set that have something in common. The first count is the sum of the others.
pub struct Line {
    pub counts: Vec<f64>,
    pub is_hidden: Vec<bool>,
}

impl Line {
    /// Reads the rows of so many `sets`, and then their people.
    pub fn take(totals: &mut Queue, sets: usize, min_count: u32) -> Line {
        let (counts, people) = (totals.take(sets), totals.take(sets));
        Line {
            counts,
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

    /// Hides a second count if one alone is hidden, and returns whether it did.
    pub fn complete(&mut self) -> bool {
        // The last of equal counts is a group's, and not their sum.
        let cells = Vec::from_iter((0..self.counts.len()).map(|set| self.get(set)));
        partner(&cells).map(|set| self.is_hidden[set] = true).is_some()
    }
}

/// Completes a column's `levels`, which in each set add up to a total that may be known.
pub fn complete_table(levels: &mut [Line]) {
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for set in 0..levels.first().map_or(0, |level| level.counts.len()) {
            if let Some(level) = partner(&Vec::from_iter(levels.iter().map(|level| level.get(set)))) {
                (levels[level].is_hidden[set], has_changed) = (true, true);
            }
        }
        levels.iter_mut().for_each(|level| has_changed |= level.complete());
    }
}

/// The smallest of the other cells, if only one is hidden. An empty one protects least, so it comes last.
fn partner(cells: &[Option<f64>]) -> Option<usize> {
    let shown = cells.iter().enumerate().rev().filter_map(|(place, count)| Some((place, (*count)? as u64)));
    let smallest = shown.clone().min_by_key(|&(_, count)| (count == 0, count));
    smallest.filter(|_| shown.count() + 1 == cells.len()).map(|(place, _)| place)
}
