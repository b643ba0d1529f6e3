//! A model with one site's rows, and the sums that a fit asks of it.

use std::ops::Range;

use fedra_job::settings::Family;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::basis::{BLOCK, Basis};
use super::cox::RiskSets;
use super::design::Design;
use super::glm;
use crate::analysis::{Fault, MALFORMED};
use crate::cases::Cases;
use crate::matrix::{Symmetric, add_scaled, padded};
use crate::sums::Sums;

/// The figures of [`Model::moments`] that come before those of the columns.
pub const OUTCOME_MOMENTS: usize = 6;

/// Where a fit stands.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Point {
    pub basis: Basis,
    pub coordinates: Vec<f64>,
    /// The linear predictor is the offset, plus the shift, plus the spread times what the coordinates give. A Cox model
    /// needs neither, and has the centre and the scale of its times here.
    pub shift: f64,
    pub spread: f64,
    /// Weights are divided by this, which makes every sum about as large as the number of rows.
    pub unit: f64,
}

/// A fit's sums at one point.
pub struct Derivatives {
    /// Minus twice the log-likelihood, up to a constant.
    pub deviance: f64,
    /// The weight of all rows in the information.
    pub mass: f64,
    pub score: Vec<f64>,
    pub information: Symmetric,
}

impl Derivatives {
    pub fn zeros(size: usize) -> Derivatives {
        Derivatives { deviance: 0.0, mass: 0.0, score: vec![0.0; size], information: Symmetric::zeros(size) }
    }

    pub fn plus(mut self, other: Derivatives) -> Derivatives {
        (self.deviance, self.mass) = (self.deviance + other.deviance, self.mass + other.mass);
        add_scaled(&mut self.score, 1.0, &other.score);
        add_scaled(&mut self.information.values, 1.0, &other.information.values);
        self
    }

    pub fn push(self, sums: &mut Sums) {
        sums.push_checked(&[self.deviance], &[vec![self.mass], self.score, self.information.values].concat());
    }

    /// `None` if they overflowed at some site.
    pub fn take(totals: &mut Sums, size: usize) -> Option<Derivatives> {
        let (reals, mut figures) = totals.take_checked(1, 1 + size + Symmetric::len_for(size))?;
        let information = Symmetric { size, values: figures.split_off(1 + size) };
        Some(Derivatives { deviance: reals[0], score: figures.split_off(1), mass: figures[0], information })
    }
}

#[derive(Clone, Copy)]
pub enum Likelihood<'a> {
    Glm(Family),
    Cox(&'a RiskSets),
}

/// What robust errors take to be independent. Only the job decides that, and never a site's policy.
#[derive(Clone, Copy)]
pub enum Clusters {
    Rows,
    People,
}

#[derive(Clone, Copy)]
pub struct Model<'a> {
    pub likelihood: Likelihood<'a>,
    pub design: &'a Design,
    pub cases: &'a Cases,
    /// Each row's fold, and the one that is left out.
    pub left_out: Option<(&'a [u32], u32)>,
}

impl Model<'_> {
    pub fn weight(&self, row: usize) -> f64 {
        if self.left_out.is_some_and(|(folds, fold)| folds[row] == fold) {
            0.0
        } else {
            self.cases.weight(row)
        }
    }

    pub fn check(&self, point: &Point) -> Result<(), Fault> {
        let fits = point.basis.fits(self.design) && point.coordinates.len() == point.basis.len();
        if fits { Ok(()) } else { Err(MALFORMED.into()) }
    }

    /// Its rows, their weight, four sums of the outcome, and then each column's sum and sum of squares.
    pub fn moments(&self, sums: &mut Sums) {
        let columns = &self.design.columns;
        let add_block = |all: &mut Vec<f64>, rows: Range<usize>| {
            let (outcome, of_columns) = all.split_at_mut(OUTCOME_MOMENTS);
            let (values, used) = (&mut [0.0; BLOCK][..rows.len()], &mut [0.0; BLOCK][..rows.len()]);
            for (row, used) in rows.clone().zip(&mut *used).filter(|(row, _)| self.weight(*row) > 0.0) {
                add_scaled(outcome, 1.0, &self.outcome_moments(row));
                *used = 1.0;
            }
            for (column, sums) in columns.iter().zip(of_columns.chunks_mut(2)) {
                column.fill(&self.cases.variables, rows.clone(), values);
                values.iter_mut().zip(&*used).for_each(|(value, used)| *value *= used);
                add_scaled(
                    sums,
                    1.0,
                    &[crate::matrix::dot(values, used), crate::matrix::dot(values, values)],
                );
            }
        };
        let zeros = || vec![0.0; OUTCOME_MOMENTS + 2 * columns.len()];
        sums.push_checked(&over_blocks(self.cases.len(), zeros, add_block, add_vectors), &[]);
    }

    pub fn derivatives(&self, point: &Point) -> Derivatives {
        match self.likelihood {
            Likelihood::Glm(family) => glm::derivatives(self, family, point),
            Likelihood::Cox(sets) => sets.pass(self, point).derivatives(),
        }
    }

    /// The sum of each cluster's score times its own transpose, for robust errors.
    pub fn meat(&self, point: &Point, clusters: Clusters) -> Symmetric {
        let (size, width) = (point.basis.len(), padded(point.basis.len()));
        let mut scores = match self.likelihood {
            Likelihood::Glm(family) => glm::scores(self, family, point),
            Likelihood::Cox(sets) => sets.pass(self, point).scores(),
        };
        if let (Clusters::People, Some(people)) = (clusters, &self.cases.people.0) {
            let mut first_rows = std::collections::HashMap::new();
            for (row, person) in people.iter().enumerate() {
                let first = *first_rows.entry(person).or_insert(row);
                if first < row {
                    let (earlier, own) = scores.split_at_mut(row * width);
                    add_scaled(&mut earlier[first * width..], 1.0, &own[..width]);
                    own[..width].fill(0.0);
                }
            }
        }
        weighted_products(&scores, size, |_| 1.0)
    }

    /// Every row's coordinates, each row padded.
    pub fn coordinates(&self, basis: &Basis) -> Vec<f64> {
        let (width, len) = (padded(basis.len()), self.cases.len());
        let mut all = vec![0.0; len * width];
        all.par_chunks_mut(BLOCK * width).enumerate().for_each(|(block, out)| {
            basis.fill(self.design, &self.cases.variables, block * BLOCK..len.min((block + 1) * BLOCK), out)
        });
        all
    }

    fn outcome_moments(&self, row: usize) -> [f64; OUTCOME_MOMENTS] {
        let (weight, outcome, offset) = (self.weight(row), self.cases.outcome[row], self.cases.offset(row));
        // The last is the part of the AIC that no coefficient changes.
        let (value, exposure, constant) = match self.likelihood {
            Likelihood::Glm(Family::Gaussian) => (outcome - offset, 0.0, -libm::log(weight)),
            Likelihood::Glm(Family::Binomial) => (outcome, offset, 0.0),
            Likelihood::Glm(Family::Poisson) => {
                let best = if outcome > 0.0 {
                    outcome * libm::log(outcome) - outcome - libm::lgamma(outcome + 1.0)
                } else {
                    0.0
                };
                (outcome, libm::exp(offset), -2.0 * weight * best)
            }
            Likelihood::Cox(_) => (self.cases.stops[row], 0.0, 0.0),
        };
        [1.0, weight, weight * value, weight * value * value, weight * exposure, constant]
    }
}

/// Adds up blocks of so many rows on every thread, in an order that the number of threads does not change.
pub fn over_blocks<T: Send>(
    len: usize,
    zero: impl Fn() -> T + Sync,
    add_block: impl Fn(&mut T, Range<usize>) + Sync,
    plus: impl Fn(T, T) -> T,
) -> T {
    let share = len.div_ceil(64).max(32 * BLOCK).next_multiple_of(BLOCK);
    let shares = (0..len.div_ceil(share)).into_par_iter().map(|at| {
        let (mut sum, end) = (zero(), len.min((at + 1) * share));
        (at * share..end).step_by(BLOCK).for_each(|start| add_block(&mut sum, start..end.min(start + BLOCK)));
        sum
    });
    shares.collect::<Vec<_>>().into_iter().reduce(plus).unwrap_or_else(zero)
}

pub fn add_vectors(mut sum: Vec<f64>, other: Vec<f64>) -> Vec<f64> {
    add_scaled(&mut sum, 1.0, &other);
    sum
}

/// The sum of each of the padded `rows` times its own transpose, times its weight.
pub fn weighted_products(rows: &[f64], size: usize, weight: impl Fn(usize) -> f64 + Sync) -> Symmetric {
    let width = padded(size);
    let add_block = |sum: &mut Symmetric, block: Range<usize>| {
        sum.add_outer_products(
            &rows[block.start * width..block.end * width],
            &Vec::from_iter(block.map(&weight)),
        )
    };
    let plus =
        |one: Symmetric, other: Symmetric| Symmetric { size, values: add_vectors(one.values, other.values) };
    over_blocks(rows.len() / width, || Symmetric::zeros(size), add_block, plus)
}
