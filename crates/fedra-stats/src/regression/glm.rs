//! A site's sums for a generalised linear model with its canonical link.

use std::ops::Range;

use fedra_job::settings::Family;
use fedra_models::Bins;

use super::basis::BLOCK;
use super::model::{Derivatives, Model, Point, over_blocks};
use crate::matrix::{add_scaled, dot, padded};

/// One row's part in the deviance, its residual and its weight in the information.
fn terms(model: &Model, family: Family, point: &Point, row: usize, coordinates: &[f64]) -> [f64; 3] {
    let (weight, outcome) = (model.weight(row) / point.unit, model.cases.outcome[row]);
    if weight == 0.0 {
        return [0.0; 3];
    }
    let (base, fitted) = (model.cases.offset(row) + point.shift, dot(coordinates, &point.coordinates));
    let terms = match family {
        Family::Gaussian => {
            let residual = (outcome - base) / point.spread - fitted;
            [residual * residual, residual, 1.0]
        }
        Family::Binomial => {
            // Written for the class that occurred, so that a probability near 1 loses no digits.
            let side = 2.0 * outcome - 1.0;
            let logit = side * (base + fitted);
            let odds = libm::exp(-logit.abs());
            let miss = if logit >= 0.0 { odds } else { 1.0 } / (1.0 + odds);
            [2.0 * (libm::log1p(odds) - logit.min(0.0)), side * miss, odds / ((1.0 + odds) * (1.0 + odds))]
        }
        Family::Poisson => {
            let mean = libm::exp(base + fitted);
            let surprise = if outcome > 0.0 { outcome * (libm::log(outcome) - base - fitted) } else { 0.0 };
            [2.0 * (surprise - outcome + mean), outcome - mean, mean]
        }
    };
    terms.map(|term| weight * term)
}

pub fn derivatives(model: &Model, family: Family, point: &Point) -> Derivatives {
    let (size, width) = (point.basis.len(), padded(point.basis.len()));
    let add_block = |(sums, block): &mut (Derivatives, Vec<f64>), rows: Range<usize>| {
        let weights = &mut [0.0; BLOCK][..rows.len()];
        point.basis.fill(model.design, &model.cases.variables, rows.clone(), block);
        for ((row, coordinates), weight) in rows.zip(block.chunks_exact(width)).zip(&mut *weights) {
            let (deviance, residual);
            [deviance, residual, *weight] = terms(model, family, point, row, coordinates);
            (sums.deviance, sums.mass) = (sums.deviance + deviance, sums.mass + *weight);
            add_scaled(&mut sums.score, residual, coordinates);
        }
        sums.information.add_outer_products(block, weights);
    };
    let zero = || (Derivatives::zeros(size), vec![0.0; BLOCK * width]);
    over_blocks(model.cases.len(), zero, add_block, |one, other| (one.0.plus(other.0), one.1)).0
}

/// Each row's part in the score, padded.
pub fn scores(model: &Model, family: Family, point: &Point) -> Vec<f64> {
    let mut all = model.coordinates(&point.basis);
    for (row, coordinates) in all.chunks_exact_mut(padded(point.basis.len())).enumerate() {
        let [_, residual, _] = terms(model, family, point, row, coordinates);
        coordinates.iter_mut().for_each(|value| *value *= residual);
    }
    all
}

/// For a binomial model, the scores of the rows that were left out: a histogram of the negatives, then the positives.
pub fn histograms(model: &Model, point: &Point, bins: &Bins) -> Vec<f64> {
    let width = padded(point.basis.len());
    let add_block = |counts: &mut Vec<f64>, rows: Range<usize>| {
        let mut block = vec![0.0; rows.len() * width];
        point.basis.fill(model.design, &model.cases.variables, rows.clone(), &mut block);
        for (row, coordinates) in
            rows.zip(block.chunks_exact(width)).filter(|(row, _)| model.weight(*row) == 0.0)
        {
            let logit = model.cases.offset(row) + point.shift + dot(coordinates, &point.coordinates);
            counts[bins.count() * usize::from(model.cases.outcome[row] == 1.0) + bins.of(logit)] += 1.0;
        }
    };
    over_blocks(model.cases.len(), || vec![0.0; 2 * bins.count()], add_block, super::model::add_vectors)
}
