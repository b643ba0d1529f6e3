//! The score test of proportional hazards: whether a term's coefficient changes linearly with time.

use fedra_data::Formula;

use super::design::Design;
use super::newton::Solution;
use crate::findings::Test;
use crate::matrix::{Symmetric, dot};

pub const GLOBAL: &str = "GLOBAL";

pub fn trends_len(size: usize) -> usize {
    size + 2 * Symmetric::len_for(size)
}

/// A test for each term and one for all, from the totals of [`Pass::trends`](super::cox::Pass::trends).
pub fn tests(
    formula: &Formula,
    design: &Design,
    solution: &Solution,
    mut trends: Vec<f64>,
) -> Vec<(String, Test)> {
    let (basis, size) = (&solution.point.basis, solution.point.basis.len());
    let second = Symmetric { size, values: trends.split_off(size + Symmetric::len_for(size)) };
    let (first, score) = (Symmetric { size, values: trends.split_off(size) }, trends);
    let factor = solution.information.factor(0.0);
    let explained = Vec::from_iter((0..size).map(|row| factor.forward(&first.row(row))));
    let variance = Symmetric::from_fn(size, |row, column| {
        second.get(row, column) - dot(&explained[row], &explained[column])
    });
    let in_weights = |(statistic, df): (f64, usize)| Test::new((statistic * solution.point.unit, df));
    let each = formula.terms.iter().enumerate().filter_map(|(place, term)| {
        let axes = (0..size).filter(|&axis| design.columns[basis.axes[axis].column].term == Some(place));
        let directions = Vec::from_iter(axes.map(|axis| basis.direction(axis)));
        let images = Vec::from_iter(directions.iter().map(|direction| variance.times(direction)));
        let own = Symmetric::from_fn(directions.len(), |row, column| dot(&directions[row], &images[column]));
        let test =
            in_weights(own.test_statistic(&Vec::from_iter(directions.iter().map(|it| dot(it, &score)))))?;
        Some((Vec::from_iter(term.iter().map(|&at| formula.variables[at].to_string())).join(":"), test))
    });
    each.chain(in_weights(variance.test_statistic(&score)).map(|test| (GLOBAL.into(), test))).collect()
}
