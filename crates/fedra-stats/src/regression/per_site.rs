//! Each site's own estimates, and their random-effects summary.

use super::model::{Clusters, Model};
use super::newton::{Newton, Problem};
use crate::distribution::Wald;
use crate::findings::{Estimate, Pooled};
use crate::rows::Scope;
use crate::sums::Sums;

/// Fits the site's rows alone, and adds an estimate and a variance for each site and column: its own, and else zeros.
pub fn push(
    problem: Problem,
    model: Option<&Model>,
    robust: Option<Clusters>,
    site: usize,
    scope: &Scope,
    sums: &mut Sums,
) {
    let (width, own) =
        (2 * problem.design.columns.len(), model.and_then(|model| fit_alone(problem, model, robust)));
    let mut all = vec![0.0; scope.sites.len() * width];
    all.iter_mut()
        .skip(site * width)
        .zip(own.into_iter().flatten().flatten())
        .for_each(|(slot, it)| *slot = it);
    sums.reals.extend(all);
}

fn fit_alone(problem: Problem, model: &Model, robust: Option<Clusters>) -> Option<Vec<[f64; 2]>> {
    let mut newton = Newton::default();
    let solution = loop {
        let mut sums = Sums::default();
        match &newton.point {
            None => model.moments(&mut sums),
            Some(point) => model.derivatives(point).push(&mut sums),
        }
        if let Some(solution) = newton.step(problem, &mut sums).ok()? {
            break solution;
        }
    };
    // With a coefficient for each row, the estimates are the rows.
    (solution.residual_df() > 0.0).then_some(())?;
    let meat = robust.map(|clusters| model.meat(&solution.point, clusters));
    let all =
        solution.coefficients(problem, meat.as_ref()).into_iter().enumerate().map(|(column, coefficient)| {
            let means_the_same = problem.design.columns[column].term.is_some()
                && !solution.separated.contains(&column)
                && !solution.entangled.contains(&column);
            let is_sound =
                |&(value, variance): &(f64, f64)| value.abs() < 1e50 && (1e-50..1e50).contains(&variance);
            coefficient.filter(|it| means_the_same && is_sound(it)).map_or([0.0; 2], Into::into)
        });
    Some(all.collect())
}

pub fn take(problem: Problem, scope: &Scope, totals: &mut Sums) -> Vec<Pooled> {
    let columns = &problem.design.columns;
    let all = Vec::from_iter(scope.sites.iter().map(|site| (site, totals.reals.take(2 * columns.len()))));
    let pooled =
        columns.iter().enumerate().filter(|(_, column)| column.term.is_some()).map(|(at, column)| {
            let own = all
                .iter()
                .map(|(site, figures)| (site, (figures[2 * at], figures[2 * at + 1])))
                .filter(|(_, it)| it.1 > 0.0);
            Pooled {
                term: column.name.clone(),
                summary: random_effects(&Vec::from_iter(own.clone().map(|(_, it)| it))),
                sites: own
                    .map(|(site, it)| (site.to_string(), Estimate::new(it.0, it.1, Wald::Normal)))
                    .collect(),
            }
        });
    pooled.collect()
}

/// The summary of estimates with these variances, τ² by restricted maximum likelihood, and I² as a percentage.
fn random_effects(estimates: &[(f64, f64)]) -> Option<(Estimate, f64, f64)> {
    (estimates.len() > 1).then_some(())?;
    let sum = |between: f64, term: &dyn Fn(f64, f64) -> f64| -> f64 {
        estimates.iter().map(|&(value, variance)| term(value, 1.0 / (variance + between))).sum()
    };
    let total = |between: f64| sum(between, &|_, weight| weight);
    let mean = |between: f64| sum(between, &|value, weight| weight * value) / total(between);
    let likelihood = |between: f64| {
        let mean = mean(between);
        sum(between, &|value, weight| libm::log(weight) - weight * (value - mean).powi(2))
            - libm::log(total(between))
    };
    let rises = |between: f64| {
        let (mean, total) = (mean(between), total(between));
        sum(between, &|value, weight| (weight * (value - mean)).powi(2) - weight + weight * weight / total)
            > 0.0
    };
    // The likelihood can have several peaks, so each rise that turns on a fine ladder is followed to its top.
    let reach = estimates
        .iter()
        .map(|(value, variance)| (value - estimates[0].0).powi(2) + variance)
        .fold(0.0, f64::max);
    let ladder = Vec::from_iter(
        std::iter::once(0.0).chain((0..=400).rev().map(|rung| 8.0 * reach * 0.9f64.powi(rung))),
    );
    let peaks = ladder.windows(2).filter(|ends| rises(ends[0]) && !rises(ends[1])).map(|ends| {
        let (mut low, mut high) = (ends[0], ends[1]);
        for _ in 0..50 {
            let middle = (low + high) / 2.0;
            *if rises(middle) { &mut low } else { &mut high } = middle;
        }
        low
    });
    let between = peaks.chain([0.0]).max_by(|&one, &other| likelihood(one).total_cmp(&likelihood(other)))?;
    let squares = sum(0.0, &|_, weight| weight * weight);
    let typical = (estimates.len() - 1) as f64 * total(0.0) / (total(0.0).powi(2) - squares);
    let summary = Estimate::new(mean(between), total(between).recip(), Wald::Normal);
    Some((summary, between, 100.0 * between / (between + typical)))
}
