//! A site's rows, as a description takes them.

use std::sync::{Arc, OnceLock};

use fedra_data::MISSING;
use rayon::prelude::*;

use super::{Describe, Place};
use crate::analysis::{Fault, Sets};
use crate::rows::{People, Rows, Scope, has_strays};
use crate::sums::Sums;

pub struct Sample {
    len: usize,
    sets: usize,
    people: People,
    /// Each row's place among the levels that it is grouped by, if there are groups.
    groups: Option<Arc<Vec<u32>>>,
    columns: Vec<Column>,
}

enum Column {
    /// With each set's values in ascending order, once they are needed.
    Numbers(Arc<Vec<f64>>, OnceLock<Vec<Vec<f64>>>),
    /// With the number of levels.
    Codes(Arc<Vec<u32>>, usize),
}

impl Column {
    fn has_value(&self, row: usize) -> bool {
        match self {
            Column::Numbers(numbers, _) => !numbers[row].is_nan(),
            Column::Codes(codes, _) => codes[row] != MISSING,
        }
    }
}

impl Sample {
    pub fn new(describe: &Describe, rows: &Rows, scope: &Scope) -> Result<Sample, Fault> {
        let columns = describe.columns.iter().map(|variable| match scope.levels(variable) {
            Some(levels) => Ok(Column::Codes(rows.codes(variable), levels.len())),
            None => Ok(Column::Numbers(rows.numbers(variable, scope)?, OnceLock::new())),
        });
        Ok(Sample {
            len: rows.len,
            sets: describe.set_names(scope).len(),
            people: rows.people.clone(),
            groups: describe.by.as_ref().map(|by| rows.codes(by)),
            columns: columns.collect::<Result<_, Fault>>()?,
        })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether each variable has strays. Then lines, which have each set's rows and its people up to `enough`: for all
    /// rows, and for each column those with a value and those with each level.
    pub fn count(&self, enough: u32, sums: &mut Sums) {
        let strays = self.columns.iter().map(|it| matches!(it, Column::Codes(codes, _) if has_strays(codes)));
        sums.counts.extend(strays.chain(self.groups.iter().map(|groups| has_strays(groups))));
        let mut push = |(rows, people): (Vec<u32>, Vec<u32>)| {
            let lines = rows.chunks(self.sets).zip(people.chunks(self.sets));
            lines.for_each(|(rows, people)| sums.counts.extend(rows.iter().chain(people).copied()));
        };
        push(self.tally(1, |_| Some(0), enough));
        for column in &self.columns {
            push(self.tally(1, |row| column.has_value(row).then_some(0), enough));
            if let Column::Codes(codes, levels) = column {
                push(self.tally(
                    *levels,
                    |row| Some(codes[row] as usize).filter(|code| code < levels),
                    enough,
                ));
            }
        }
    }

    /// `None` unless that is a column of numbers, and a set.
    pub fn sorted(&self, (column, set): Place) -> Option<&[f64]> {
        let Column::Numbers(numbers, sorted) = self.columns.get(column)? else { return None };
        let sort = || {
            let mut sets = vec![Vec::new(); self.sets];
            for (row, &number) in numbers.iter().enumerate().filter(|(_, number)| !number.is_nan()) {
                self.sets_of(row).for_each(|set| sets[set].push(number));
            }
            sets.par_iter_mut().for_each(|values| values.par_sort_unstable_by(f64::total_cmp));
            sets
        };
        sorted.get_or_init(sort).get(set).map(Vec::as_slice)
    }

    pub fn sets(&self, describe: &Describe, scope: &Scope) -> Sets {
        let (names, min_count, mut sets) = (describe.set_names(scope), describe.min_count, Sets::default());
        let group = |set: usize| match &describe.by {
            Some(by) if set > 0 => format!(" where `{by}` is {}", names[set]),
            _ => String::new(),
        };
        for (variable, column) in describe.columns.iter().zip(&self.columns) {
            let valued = (0..self.len as u32).filter(|&row| column.has_value(row as usize));
            sets.rows.push((format!("rows with a value for `{variable}`"), valued.collect()));
            let (Column::Codes(codes, _), Some(levels)) = (column, scope.levels(variable)) else {
                let (_, people) = self.tally(1, |row| column.has_value(row).then_some(0), min_count);
                for (set, people) in people.into_iter().enumerate() {
                    sets.note_cell(
                        || format!("with a value for `{variable}`{}", group(set)),
                        people,
                        min_count,
                    );
                }
                sets.unmasked.push(format!(
                    "finds the quartiles of `{variable}` by counts that can each be of one person"
                ));
                continue;
            };
            let level = |row: usize| Some(codes[row] as usize).filter(|&code| code < levels.len());
            for (cell, people) in self.tally(levels.len(), level, min_count).1.into_iter().enumerate() {
                let name = || {
                    format!("whose `{variable}` is {}{}", levels[cell / self.sets], group(cell % self.sets))
                };
                sets.note_cell(name, people, min_count);
            }
        }
        sets
    }

    fn sets_of(&self, row: usize) -> impl Iterator<Item = usize> {
        let group =
            self.groups.as_ref().map(|groups| (groups[row] as usize).saturating_add(1).min(self.sets - 1));
        std::iter::once(0).chain(group)
    }

    /// The rows, and the people up to `enough`, in each set of each of so many `lines`.
    fn tally(
        &self,
        lines: usize,
        line_of: impl Fn(usize) -> Option<usize>,
        enough: u32,
    ) -> (Vec<u32>, Vec<u32>) {
        let cells = || {
            let placed = (0..self.len).filter_map(|row| Some((row, line_of(row)?)));
            placed.flat_map(|(row, line)| self.sets_of(row).map(move |set| (row, line * self.sets + set)))
        };
        let mut rows = vec![0; lines * self.sets];
        cells().for_each(|(_, cell)| rows[cell] += 1);
        (rows, self.people.count(cells(), lines * self.sets, enough))
    }
}
