//! A site's rows as the analyses see them, and what all sites have agreed on.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use fedra_data::{MISSING, STRAY, Schema, Series, Use, Variable, truths};
use serde::{Deserialize, Serialize};

/// What every question of a study takes for granted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    pub schema: Schema,
    /// In sorted order. They are the levels of `site`.
    pub sites: Vec<String>,
}

impl Scope {
    /// The levels, if the variable has categories.
    pub fn levels(&self, variable: &Variable) -> Option<&[String]> {
        variable.as_use().map_or(Some(&self.sites), |it| self.schema.levels(&it))
    }
}

/// By default there are none, which is how the coordinator learns the lengths of an answer.
#[derive(Default)]
pub struct Rows {
    pub len: usize,
    /// This site's place in the scope.
    pub site: u32,
    pub people: People,
    /// Each row's fold, if the job has a number of them.
    pub folds: Vec<u32>,
    pub series: BTreeMap<Use, Series>,
}

impl Rows {
    /// Each row's place among the variable's levels.
    pub fn codes(&self, variable: &Variable) -> Arc<Vec<u32>> {
        variable.as_use().map_or_else(|| vec![self.site; self.len].into(), |it| self.codes_of(&it))
    }

    pub fn codes_of(&self, wanted: &Use) -> Arc<Vec<u32>> {
        if let Some(Series::Codes(codes)) = self.series.get(wanted) { codes.clone() } else { Arc::default() }
    }

    /// The variable's numbers, with yes as 1 and no as 0. A value that it cannot take is infinite.
    pub fn numbers(&self, variable: &Variable, scope: &Scope) -> Result<Arc<Vec<f64>>, String> {
        let numbers = match (scope.levels(variable), variable.as_use().and_then(|it| self.series.get(&it))) {
            (Some(levels), _) => {
                let text = || format!("`{variable}` must be numbers, or yes and no, and it holds categories");
                let sides = Vec::from_iter(truths(levels).ok_or_else(text)?.into_iter().map(f64::from));
                recode(&self.codes(variable), &sides)
            }
            (None, Some(Series::Numbers(numbers))) => numbers.clone(),
            (None, _) => Arc::default(),
        };
        let log = |&number: &f64| if number <= 0.0 { f64::INFINITY } else { libm::log(number) };
        Ok(if matches!(variable, Variable::Log(_)) {
            Arc::new(numbers.iter().map(log).collect())
        } else {
            numbers
        })
    }
}

/// Gives each row the number of its level. A stray is infinite.
pub fn recode(codes: &[u32], numbers: &[f64]) -> Arc<Vec<f64>> {
    let other = |code| if code == MISSING { f64::NAN } else { f64::INFINITY };
    Arc::new(codes.iter().map(|&code| numbers.get(code as usize).copied().unwrap_or(other(code))).collect())
}

/// The values of these rows, which are in ascending order.
pub fn picked<T: Copy>(values: &Arc<Vec<T>>, rows: &[u32]) -> Arc<Vec<T>> {
    if rows.len() == values.len() {
        return values.clone();
    }
    Arc::new(rows.iter().map(|&row| values[row as usize]).collect())
}

/// For each row, a number that stands for its subject. Without any, each row is a person.
#[derive(Clone, Default)]
pub struct People(pub Option<Arc<Vec<u32>>>);

impl People {
    pub fn of_rows(&self, rows: &[u32]) -> People {
        People(self.0.as_ref().map(|people| picked(people, rows)))
    }

    /// The people in each of so many `cells`, counted up to `enough`, from each row and its cell.
    pub fn count(&self, rows: impl Iterator<Item = (usize, usize)>, cells: usize, enough: u32) -> Vec<u32> {
        let (mut counts, mut seen, mut open) = (vec![0; cells], HashSet::new(), cells);
        for (row, cell) in rows {
            let Some(count) = counts.get_mut(cell).filter(|count| **count < enough) else { continue };
            if self.0.as_ref().is_none_or(|people| seen.insert((cell, people[row]))) {
                *count += 1;
                open -= usize::from(*count == enough);
            }
            if open == 0 {
                break;
            }
        }
        counts
    }

    /// The same for one set of rows.
    pub fn count_among(&self, rows: impl Iterator<Item = usize>, enough: u32) -> u32 {
        self.count(rows.map(|row| (row, 0)), 1, enough)[0]
    }
}

pub fn has_strays(codes: &[u32]) -> bool {
    codes.contains(&STRAY)
}

/// Why an analysis cannot go on with strays in this variable.
pub fn strays_in(variable: &Variable, min_count: u32) -> String {
    format!(
        "`{variable}` has a value outside the agreed levels, which are those in `data.levels` or else those that \
         {min_count} people share at some site; list every value in `data.levels`, or make it `missing`"
    )
}
