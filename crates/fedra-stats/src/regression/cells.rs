//! The sets of rows that a regression's sums can tell apart, such as those with one level of a factor.

use std::collections::HashMap;

use fedra_data::{Formula, Series, Variable};
use fedra_job::settings::Family;

use super::Regression;
use crate::analysis::Fault;
use crate::cases::Cases;
use crate::rows::Scope;
use crate::sums::check_size;

pub struct Cell {
    /// Such as "whose `sex` is female".
    pub name: String,
    /// Up to as many as are enough.
    pub people: u32,
    /// Whether it is one site's. That site's own guard decides on it, as it does without masks.
    pub is_of_a_site: bool,
}

impl Regression {
    /// Their number and their names depend only on the formula and the scope.
    pub(super) fn cells(&self, cases: &Cases, scope: &Scope) -> Result<Vec<Cell>, Fault> {
        let mut all = of_terms(&self.formula, cases, scope, self.min_count)?;
        let mut add = |name: String, holds: &dyn Fn(usize) -> bool| {
            let people = cases.people.count_among((0..cases.len()).filter(|&row| holds(row)), self.min_count);
            all.push(Cell { name, people, is_of_a_site: false });
        };
        if matches!(self.family, Some(Family::Gaussian | Family::Poisson)) {
            let usual = usual_value(cases.outcome.iter().copied());
            add(format!("whose `{}` {UNUSUAL}", self.formula.outcome), &|row| cases.outcome[row] != usual);
        }
        if !cases.strata.is_empty() {
            // A row that is alone in its stratum adds nothing to any sum.
            let (stratum, mut sizes) =
                (|row: usize| Vec::from_iter(cases.strata.iter().map(|codes| codes[row])), HashMap::new());
            (0..cases.len()).for_each(|row| *sizes.entry(stratum(row)).or_insert(0) += 1);
            add("who share their stratum with another row".into(), &|row| sizes[&stratum(row)] > 1);
        }
        Ok(all)
    }
}

const UNUSUAL: &str = "is not the usual one at their site";

/// If nearly all `values` are the same, it is that one.
fn usual_value(values: impl Iterator<Item = f64>) -> f64 {
    let mut first = Vec::from_iter(values.take(1001));
    first.sort_unstable_by(f64::total_cmp);
    first.get(first.len() / 2).copied().unwrap_or(0.0)
}

fn of_terms(formula: &Formula, cases: &Cases, scope: &Scope, enough: u32) -> Result<Vec<Cell>, Fault> {
    let mut all = Vec::new();
    for term in &formula.terms {
        check_size([all.len(), 20], "use fewer terms, or merge some levels")?;
        let (mut factors, mut numbers, mut names) = (Vec::new(), Vec::new(), vec![String::new()]);
        for (variable, series) in term.iter().map(|&at| (&formula.variables[at], &cases.variables[at])) {
            match (series, scope.levels(variable)) {
                (Series::Codes(codes), Some(levels)) => {
                    check_size([names.len(), levels.len(), 20], "use fewer terms, or merge some levels")?;
                    let each = |name: &String| {
                        Vec::from_iter(levels.iter().map(|it| format!("{name} and `{variable}` is {it}")))
                    };
                    names = names.iter().flat_map(each).collect();
                    factors.push((codes, levels.len()));
                }
                (Series::Numbers(values), _) => numbers.push((variable, values)),
                _ => {}
            }
        }
        let cell_of = |row: usize| {
            let step = |cell: usize, (codes, levels): &(&std::sync::Arc<Vec<u32>>, usize)| {
                ((codes[row] as usize) < *levels).then(|| cell * levels + codes[row] as usize)
            };
            Some((row, factors.iter().try_fold(0, step)?))
        };
        let is_of_a_site = term.iter().any(|&at| formula.variables[at] == Variable::Site);
        let mut add = |condition: String, holds: &dyn Fn(usize) -> bool| {
            let people = cases.people.count(
                (0..cases.len()).filter(|&row| holds(row)).filter_map(cell_of),
                names.len(),
                enough,
            );
            let name =
                |levels: &String| format!("whose {}", &format!("{levels}{condition}")[" and ".len()..]);
            all.extend(names.iter().zip(people).map(|(levels, people)| Cell {
                name: name(levels),
                people,
                is_of_a_site,
            }));
        };
        if numbers.is_empty() {
            add(String::new(), &|_| true);
            continue;
        }
        // Numbers that are nearly all the same are a factor with a rare level.
        let product =
            Vec::from_iter(numbers.iter().map(|(variable, _)| variable.column().unwrap_or_default()))
                .join(":");
        let value = |row: usize| numbers.iter().map(|(_, values)| values[row]).product::<f64>();
        for usual in [0.0, 1.0] {
            add(format!(" and `{product}` is not {usual}"), &|row| value(row) != usual);
        }
        if factors.is_empty() {
            let usual = usual_value((0..cases.len()).map(value));
            add(format!(" and `{product}` {UNUSUAL}"), &|row| value(row) != usual);
        }
        for (variable, values) in &numbers {
            let Variable::Spline(name, knots) = variable else { continue };
            // A natural spline can be zero outside any five knots in a row, with two more at either infinity.
            for ends in [&[f64::NEG_INFINITY; 2], &knots[..], &[f64::INFINITY; 2]].concat().windows(5) {
                let (low, high) = (ends[0], ends[4]);
                add(format!(" and `{name}` is between {low} and {high}"), &|row| {
                    low < values[row] && values[row] < high
                });
            }
        }
    }
    Ok(all)
}
