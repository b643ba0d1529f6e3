//! Standardised differences between groups. With more than two, it is the mean over every pair.

use crate::matrix::Symmetric;

/// From each group's mean and variance. `None` if one is hidden.
pub fn of_means(groups: impl Iterator<Item = Option<(f64, f64)>>) -> Option<f64> {
    over_pairs(groups, |(one, one_variance), (other, other_variance)| match one == other {
        true => 0.0,
        false => (one - other).abs() / ((one_variance + other_variance) / 2.0).sqrt(),
    })
}

/// From each group's shares of the levels, by Yang and Dalton (2012).
pub fn of_shares(groups: impl Iterator<Item = Option<Vec<f64>>>) -> Option<f64> {
    over_pairs(groups, |one, other| {
        if one != other && one.iter().zip(other).all(|(one, other)| one * other == 0.0) {
            return f64::INFINITY;
        }
        let covariance =
            |shares: &[f64], row: usize, column| shares[row] * (f64::from(row == column) - shares[column]);
        let pooled = Symmetric::from_fn(one.len(), |row, column| {
            (covariance(one, row, column) + covariance(other, row, column)) / 2.0
        });
        pooled.test_statistic(&Vec::from_iter(one.iter().zip(other).map(|(one, other)| one - other))).0.sqrt()
    })
}

/// More groups than this have no useful summary, and many pairs.
const MAX_GROUPS: usize = 50;

fn over_pairs<T>(groups: impl Iterator<Item = Option<T>>, difference: impl Fn(&T, &T) -> f64) -> Option<f64> {
    let groups = groups.collect::<Option<Vec<_>>>().filter(|groups| groups.len() <= MAX_GROUPS)?;
    let pairs = groups
        .iter()
        .enumerate()
        .flat_map(|(place, one)| groups[..place].iter().map(move |other| (one, other)));
    let differences = Vec::from_iter(pairs.map(|(one, other)| difference(one, other)));
    Some(differences.iter().sum::<f64>() / differences.len() as f64).filter(|mean| mean.is_finite())
}
