//! Finds a feature that gives the label away, as one that was recorded after the outcome does.

use std::collections::BTreeMap;

use crate::labels::BinaryRule;
use crate::spec::Task;
use crate::table::Table;

/// The share of the label's variance that one honest column hardly ever explains.
const TOO_GOOD: f64 = 0.95;
const MAX_ROWS: usize = 20_000;
const BINS: usize = 64;
/// With fewer rows to each of its values, any column would explain the label.
const MIN_GROUP: usize = 5;

/// A cell as a category's key, or as a number. A missing one is an empty key.
type Cell<'a> = Result<f64, &'a str>;
/// The label as a vector with one entry that is not zero: a class's 1, or a regression's number.
type Target<'a> = (&'a str, f64);

pub fn leaking_columns(tables: &[Table]) -> Vec<&str> {
    let step = tables.iter().map(Table::rows).sum::<usize>().div_ceil(MAX_ROWS).max(1);
    let rows = || {
        tables.iter().flat_map(|table| (0..table.rows() as u32).step_by(step).map(move |row| (table, row)))
    };
    let rule = BinaryRule::new(&tables[0].spec);
    let targets = Vec::from_iter(rows().map(|(table, row)| match cell(&table.label.values, row) {
        Ok(number) => ("", number),
        Err(class) if table.spec.task == Task::Binary => ("", f64::from(rule.is_positive(class))),
        Err(class) => (class, 1.0),
    }));
    let leaks = |at: usize| {
        let cells = rows().map(|(table, row)| cell(&table.features[at].values, row));
        explained(cells.zip(targets.iter().copied()).collect()) > TOO_GOOD
    };
    tables[0]
        .features
        .iter()
        .enumerate()
        .filter(|(at, _)| leaks(*at))
        .map(|(_, column)| &*column.name)
        .collect()
}

fn cell(values: &crate::column::Values, row: u32) -> Cell<'_> {
    values
        .number(row)
        .ok_or_else(|| values.categories().and_then(|it| it.level(row)).map_or("", |level| &level.key))
}

/// The share of the label's variance that lies between the column's categories, or between stretches of its numbers.
fn explained(mut rows: Vec<(Cell, Target)>) -> f64 {
    rows.sort_by(|one, other| one.0.partial_cmp(&other.0).expect("no cell is NaN"));
    let (mut groups, mut start) = (Vec::new(), 0);
    let size = (rows.len() / BINS).max(MIN_GROUP);
    for end in 1..=rows.len() {
        let is_edge = rows.get(end).is_none_or(|next| next.0 != rows[end - 1].0);
        let is_free = end < rows.len() && rows[end].0.is_ok();
        // A stretch that is long enough runs on until the label changes, so that a threshold falls between two.
        if is_edge && (!is_free || (end - start >= size && rows[end].1 != rows[end - 1].1)) {
            groups.push(&rows[std::mem::replace(&mut start, end)..end]);
        }
    }
    if groups.len() * MIN_GROUP > rows.len() {
        return 0.0;
    }
    1.0 - groups.into_iter().map(squared_error).sum::<f64>() / squared_error(&rows)
}

fn squared_error(rows: &[(Cell, Target)]) -> f64 {
    let mut sums = BTreeMap::<&str, f64>::new();
    rows.iter().for_each(|(_, (entry, value))| *sums.entry(entry).or_default() += value);
    let squares: f64 = rows.iter().map(|(_, (_, value))| value * value).sum();
    squares - sums.values().map(|sum| sum * sum).sum::<f64>() / rows.len() as f64
}
