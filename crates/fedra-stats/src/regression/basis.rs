//! The coordinates in which a model is fitted. Sums of products lose twice the digits that collinearity costs, so sites
//! first centre and scale the design, and where that is not enough they make its columns orthogonal.

use std::ops::Range;

use fedra_data::Series;
use serde::{Deserialize, Serialize};

use super::design::Design;
use crate::matrix::{Symmetric, add_scaled, dot, padded};

/// The rows of a design that are worked on at a time, which stay in the processor's cache.
pub const BLOCK: usize = 128;
/// A column with a smaller share of its own, in squares, would cost the fit too many digits.
const LEAST_SHARE: f64 = 1e-4;
/// Below this share, rounding may be all that there is. The rest is then magnified, and measured again.
const UNKNOWN_SHARE: f64 = 1e-10;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Basis {
    /// One for each of the design's columns that is not aliased.
    pub axes: Vec<Axis>,
    /// For each axis, its weights on the scaled columns up to its own. Empty where those are used as they are.
    mixing: Vec<Vec<f64>>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Axis {
    pub column: usize,
    centre: f64,
    scale: f64,
}

/// What a look at the columns' products has changed.
#[derive(Default)]
pub struct Revision {
    pub aliased: Vec<usize>,
    /// The columns that those are combinations of, whose coefficients so take on another meaning.
    pub entangled: Vec<usize>,
}

impl Basis {
    /// From each column's mean and mean square. Only with `is_centred` may the columns be shifted.
    pub fn new(design: &Design, moments: impl Iterator<Item = [f64; 2]>, is_centred: bool) -> Basis {
        let axes = moments.zip(&design.columns).enumerate().map(|(column, ([mean, square], own))| {
            let (centre, scale) =
                rough_scale(if is_centred && own.term.is_some() { mean } else { 0.0 }, square);
            Axis { column, centre, scale }
        });
        Basis { axes: axes.collect(), mixing: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.axes.len()
    }

    pub fn fits(&self, design: &Design) -> bool {
        let columns = || self.axes.iter().map(|axis| axis.column);
        let is_triangle = self.mixing.iter().map(Vec::len).eq(1..=self.len());
        columns().is_sorted_by(|one, next| one < next)
            && columns().all(|column| column < design.columns.len())
            && (self.mixing.is_empty() || is_triangle)
    }

    /// Writes the coordinates of up to [`BLOCK`] `rows` to `out`, each row [`padded`].
    pub fn fill(&self, design: &Design, variables: &[Series], rows: Range<usize>, out: &mut [f64]) {
        let (width, values) = (padded(self.len()), &mut [0.0; BLOCK][..rows.len()]);
        pulp::Arch::new().dispatch(
            #[inline(always)]
            || {
                for (place, &Axis { column, centre, scale }) in self.axes.iter().enumerate() {
                    design.columns[column].fill(variables, rows.clone(), values);
                    let (cells, factor) = (out.chunks_exact_mut(width).zip(&*values), scale.recip());
                    cells.for_each(|(row, value)| row[place] = (value - centre) * factor);
                }
            },
        );
        for row in out.chunks_exact_mut(width).take(if self.mixing.is_empty() { 0 } else { rows.len() }) {
            self.mixing.iter().enumerate().rev().for_each(|(place, weights)| row[place] = dot(weights, row));
        }
    }

    /// Improves the basis if its `products`, over rows of this total `mass`, call for that. A column is aliased once
    /// what the earlier ones leave of it is below `tolerance`, which gets its centre in units of its scale.
    pub fn revise(
        &mut self,
        products: &Symmetric,
        mass: f64,
        tolerance: impl Fn(f64) -> f64,
    ) -> Option<Revision> {
        let (factor, mut revision, mut is_sound) =
            (products.factor(UNKNOWN_SHARE), Revision::default(), true);
        let mixing = self.axes.iter().enumerate().map(|(place, axis)| {
            let (whole, weights) =
                (products.get(place, place).max(0.0), self.unmixed(&factor.residual(place)));
            let (own, lead) =
                (if factor.skips(place) { whole } else { factor.pivots[place] }, weights[place].abs());
            if (own / mass).sqrt() <= lead * tolerance(axis.centre / axis.scale) {
                let involved =
                    self.axes.iter().zip(&weights).filter(|(_, weight)| weight.abs() > 1e-6 * lead);
                revision.entangled.extend(involved.map(|(axis, _)| axis.column));
                revision.aliased.push(axis.column);
            }
            is_sound &= factor.pivots[place] > LEAST_SHARE * whole && whole > LEAST_SHARE * mass;
            let gain = (mass / own / if factor.skips(place) { UNKNOWN_SHARE } else { 1.0 }).sqrt();
            weights.into_iter().map(|weight| weight * gain).collect()
        });
        let mixing = Vec::from_iter(mixing);
        if !revision.aliased.is_empty() {
            self.axes.retain(|axis| !revision.aliased.contains(&axis.column));
            self.mixing.clear();
        } else if is_sound {
            return None;
        } else {
            self.mixing = mixing;
        }
        Some(revision)
    }

    /// For each axis, the weights on a fit's coordinates that give the coefficient of its column as that stands.
    pub fn to_coefficients(&self, has_intercept: bool) -> Vec<Vec<f64>> {
        let row = |place: usize, scale: f64| {
            let weight = |axis: usize| match self.mixing.get(axis) {
                Some(weights) => weights.get(place).copied().unwrap_or(0.0),
                None => f64::from(axis == place),
            };
            Vec::from_iter((0..self.len()).map(|axis| weight(axis) / scale))
        };
        let mut rows =
            Vec::from_iter(self.axes.iter().enumerate().map(|(place, axis)| row(place, axis.scale)));
        if let Some((intercept, others)) = rows.split_first_mut().filter(|_| has_intercept) {
            others
                .iter()
                .zip(&self.axes[1..])
                .for_each(|(row, axis)| add_scaled(intercept, -axis.centre, row));
        }
        rows
    }

    /// The weights on the coordinates that give the scaled column at `place`.
    pub fn direction(&self, place: usize) -> Vec<f64> {
        let mut rest = Vec::from_iter((0..self.len()).map(|axis| f64::from(axis == place)));
        for (axis, weights) in self.mixing.iter().enumerate().rev() {
            let share = rest[axis] / weights[axis];
            add_scaled(&mut rest[..axis], -share, weights);
            rest[axis] = share;
        }
        rest
    }

    /// A combination of the first coordinates, as one of the scaled columns.
    fn unmixed(&self, combination: &[f64]) -> Vec<f64> {
        if self.mixing.is_empty() {
            return combination.to_vec();
        }
        let mut weights = vec![0.0; combination.len()];
        combination.iter().zip(&self.mixing).for_each(|(&share, own)| add_scaled(&mut weights, share, own));
        weights
    }
}

/// A `centre`, and about how far from it values with this mean `square` lie. Rounding may hide a narrow spread.
pub fn rough_scale(centre: f64, square: f64) -> (f64, f64) {
    let spread = (square - centre * centre).max(1e-14 * square).sqrt();
    (centre, if spread > 0.0 { spread } else { 1.0 })
}
