//! The sets of rows that a regression's sums can tell apart, such as those with one level of a factor.

use fedra_data::{Formula, Series, Variable};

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

/// Their number and their names depend only on the formula and the scope.
pub fn cells(formula: &Formula, cases: &Cases, scope: &Scope, enough: u32) -> Result<Vec<Cell>, Fault> {
    let mut all = Vec::new();
    for term in &formula.terms {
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
        // Numbers that are nearly all 0, or nearly all 1, are a factor with a rare level.
        let product =
            Vec::from_iter(numbers.iter().map(|(variable, _)| variable.column().unwrap_or_default()))
                .join(":");
        for usual in [0.0, 1.0] {
            let differs =
                |row: usize| numbers.iter().map(|(_, values)| values[row]).product::<f64>() != usual;
            add(format!(" and `{product}` is not {usual}"), &differs);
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
        check_size([all.len(), 20], "use fewer terms, or merge some levels")?;
    }
    Ok(all)
}
