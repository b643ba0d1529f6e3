//! Small symmetric matrices, and the sums of outer products that make them.

use serde::{Deserialize, Serialize};

/// Rows of a design are padded with zeros to a multiple of this.
const TILE_WIDTH: usize = 8;
const TILE_HEIGHT: usize = 4;

pub fn padded(width: usize) -> usize {
    width.max(1).next_multiple_of(TILE_WIDTH)
}

pub fn dot(one: &[f64], other: &[f64]) -> f64 {
    let ((ones, one_rest), (others, other_rest)) = {
        let len = one.len().min(other.len());
        (one[..len].as_chunks::<4>(), other[..len].as_chunks::<4>())
    };
    let lanes = ones
        .iter()
        .zip(others)
        .fold([0.0; 4], |sums, (a, b)| std::array::from_fn(|at| sums[at] + a[at] * b[at]));
    lanes.iter().sum::<f64>() + one_rest.iter().zip(other_rest).map(|(a, b)| a * b).sum::<f64>()
}

/// Adds `factor` times `terms` to `sums`.
#[inline(always)]
pub fn add_scaled(sums: &mut [f64], factor: f64, terms: &[f64]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += factor * term);
}

/// The lower triangle, row by row.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Symmetric {
    pub size: usize,
    pub values: Vec<f64>,
}

impl Symmetric {
    pub fn len_for(size: usize) -> usize {
        size * (size + 1) / 2
    }

    pub fn from_fn(size: usize, entry: impl Fn(usize, usize) -> f64) -> Symmetric {
        let places = (0..size).flat_map(|row| (0..=row).map(move |column| (row, column)));
        Symmetric { size, values: places.map(|(row, column)| entry(row, column)).collect() }
    }

    pub fn zeros(size: usize) -> Symmetric {
        Symmetric { size, values: vec![0.0; Symmetric::len_for(size)] }
    }

    pub fn get(&self, row: usize, column: usize) -> f64 {
        self.values[Symmetric::len_for(row.max(column)) + row.min(column)]
    }

    pub fn row(&self, row: usize) -> Vec<f64> {
        (0..self.size).map(|column| self.get(row, column)).collect()
    }

    pub fn times(&self, vector: &[f64]) -> Vec<f64> {
        (0..self.size).map(|row| dot(&self.row(row), vector)).collect()
    }

    /// Adds each of the [`padded`] `rows` times its own transpose, times its weight.
    pub fn add_outer_products(&mut self, rows: &[f64], weights: &[f64]) {
        let width = padded(self.size);
        pulp::Arch::new().dispatch(
            #[inline(always)]
            || {
                for top in (0..self.size).step_by(TILE_HEIGHT) {
                    for left in (0..top + TILE_HEIGHT).step_by(TILE_WIDTH) {
                        self.add_tile(top, left, tile(rows.chunks_exact(width), weights, top, left));
                    }
                }
            },
        );
    }

    fn add_tile(&mut self, top: usize, left: usize, tile: [[f64; TILE_WIDTH]; TILE_HEIGHT]) {
        for (row, sums) in (top..self.size).zip(tile) {
            let own = &mut self.values[Symmetric::len_for(row)..][..=row];
            own.iter_mut().skip(left).zip(sums).for_each(|(value, sum)| *value += sum);
        }
    }

    /// Eliminates the columns in order. One whose pivot is not above `tolerance` times its diagonal is skipped.
    pub fn factor(&self, tolerance: f64) -> Cholesky {
        let (mut lower, mut pivots) = (Vec::<Vec<f64>>::new(), Vec::new());
        for row in 0..self.size {
            let mut entries = Vec::with_capacity(row + 1);
            for (column, earlier) in lower.iter().enumerate() {
                let rest = self.get(row, column) - dot(&entries, earlier);
                entries.push(if earlier[column] > 0.0 { rest / earlier[column] } else { 0.0 });
            }
            let pivot = self.get(row, row) - dot(&entries, &entries);
            entries.push(if pivot > tolerance * self.get(row, row).abs() { pivot.sqrt() } else { 0.0 });
            lower.push(entries);
            pivots.push(pivot);
        }
        Cholesky { lower, pivots }
    }

    /// The vector's squared length under the inverse, without the skipped columns, and the number of the others.
    pub fn test_statistic(&self, vector: &[f64]) -> (f64, usize) {
        let factor = self.factor(1e-10);
        let whitened = factor.forward(vector);
        (dot(&whitened, &whitened), (0..self.size).filter(|&column| !factor.skips(column)).count())
    }
}

/// The sums stay in registers while the rows pass.
#[inline(always)]
fn tile<'a>(
    rows: impl Iterator<Item = &'a [f64]>,
    weights: &[f64],
    top: usize,
    left: usize,
) -> [[f64; TILE_WIDTH]; TILE_HEIGHT] {
    let mut sums = [[0.0; TILE_WIDTH]; TILE_HEIGHT];
    for (row, weight) in rows.zip(weights) {
        let down: &[f64; TILE_HEIGHT] = row[top..].first_chunk().expect("rows are padded");
        let across =
            row[left..].first_chunk::<TILE_WIDTH>().expect("rows are padded").map(|value| value * weight);
        for (sums, down) in sums.iter_mut().zip(down) {
            add_scaled(sums, *down, &across);
        }
    }
    sums
}

/// The lower triangular L of a matrix L·Lᵀ. A skipped column has zeros, in it and in every solution.
pub struct Cholesky {
    lower: Vec<Vec<f64>>,
    /// What was left of each diagonal entry after the columns before it.
    pub pivots: Vec<f64>,
}

impl Cholesky {
    pub fn skips(&self, column: usize) -> bool {
        self.lower[column][column] == 0.0
    }

    /// L⁻¹ times `vector`.
    pub fn forward(&self, vector: &[f64]) -> Vec<f64> {
        let mut solved = Vec::with_capacity(vector.len());
        for (at, (row, value)) in self.lower.iter().zip(vector).enumerate() {
            solved.push(if self.skips(at) { 0.0 } else { (value - dot(row, &solved)) / row[at] });
        }
        solved
    }

    /// L⁻ᵀ times `vector`, which may cover only the first columns.
    pub fn backward(&self, mut vector: Vec<f64>) -> Vec<f64> {
        for (at, row) in self.lower.iter().enumerate().take(vector.len()).rev() {
            let value = if self.skips(at) { 0.0 } else { vector[at] / row[at] };
            add_scaled(&mut vector[..at], -value, row);
            vector[at] = value;
        }
        vector
    }

    pub fn solve(&self, vector: &[f64]) -> Vec<f64> {
        self.backward(self.forward(vector))
    }

    /// The combination of the columns up to this one that is what the earlier ones do not explain of it.
    pub fn residual(&self, column: usize) -> Vec<f64> {
        let explained = self.backward(self.lower[column][..column].to_vec());
        explained.into_iter().map(|weight| -weight).chain([1.0]).collect()
    }
}
