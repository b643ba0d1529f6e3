//! The three products of a weight matrix with a sparse operand and a dense one.
//!
//! Each holds part of a weight row in registers while it visits that row's non-zero terms. The weights
//! are therefore read once and in order, and a zero costs nothing.

use std::ops::Range;

use super::terms::{Marks, SetBits, Terms};
use crate::buffer::Grid;
use crate::simd::{InstructionSet, Kernel, Lanes};

/// The most vectors held at once. It leaves three of AVX2's 16 registers for operands.
const MAX_PANEL_VECTORS: usize = 13;

/// The layout of a weight matrix: vertical panels, each stored row by row, one after another.
pub struct Matrix {
    set: InstructionSet,
    rows: usize,
    panels: Vec<Panel>,
}

/// Columns few enough for a row of them to stay in registers.
pub struct Panel {
    pub columns: Range<usize>,
    /// The distance between rows: the column count, rounded up to whole vectors.
    pub stride: usize,
    /// Where the panel lies in the matrix's storage.
    pub storage: Range<usize>,
}

impl Matrix {
    pub fn new(set: InstructionSet, rows: usize, columns: usize) -> Self {
        let lanes = set.lanes();
        let vectors = columns.div_ceil(lanes);
        let count = vectors.div_ceil(MAX_PANEL_VECTORS);
        let panels = (0..count).map(|panel| {
            let [start, end] = [panel, panel + 1].map(|edge| edge * vectors / count * lanes);
            Panel { columns: start..end.min(columns), stride: end - start, storage: start * rows..end * rows }
        });
        Self { set, rows, panels: panels.collect() }
    }

    pub fn size(&self) -> usize {
        self.panels.last().map_or(0, |panel| panel.storage.end)
    }

    pub fn panels(&self) -> &[Panel] {
        &self.panels
    }

    /// For each term of each row: `dense[term.start..] += term.factor * weights[row]`.
    pub fn scatter(&self, weights: &[f32], terms: impl Terms, dense: &mut [f32]) {
        for panel in &self.panels {
            let (weights, dense) = (&weights[panel.storage.clone()], &mut dense[panel.columns.start..]);
            self.run(panel, Scatter { weights, terms, dense });
        }
    }

    /// For each term of each row: `weights[row] += term.factor * dense[term.start..]`.
    pub fn gather(&self, weights: &mut [f32], terms: impl Terms, dense: &[f32]) {
        for panel in &self.panels {
            let (weights, dense) = (&mut weights[panel.storage.clone()], &dense[panel.columns.start..]);
            self.run(panel, Gather { weights, terms, dense });
        }
    }

    /// For each marked entry of `sums`: `sums[example][row] += weights[row] · dense[example]`.
    pub fn dot(&self, weights: &[f32], dense: &Grid, marks: &Marks, sums: &mut Grid) {
        for panel in &self.panels {
            let weights = &weights[panel.storage.clone()];
            self.run(panel, Dot { weights, dense, first_column: panel.columns.start, marks, sums });
        }
    }

    fn run(&self, panel: &Panel, product: impl Product) {
        self.set.run(OnPanel { rows: self.rows, stride: panel.stride, product });
    }
}

/// A product over one panel that is `N` vectors wide.
trait Product {
    fn run<L: Lanes, const N: usize>(self, lanes: L, rows: usize);
}

/// Turns a panel's width into a constant, so that its loops unroll into registers.
struct OnPanel<P> {
    rows: usize,
    stride: usize,
    product: P,
}

impl<P: Product> Kernel for OnPanel<P> {
    type Output = ();

    #[inline(always)]
    fn run<L: Lanes>(self, lanes: L) {
        macro_rules! widths {
            ($($n:literal)*) => {
                match self.stride / L::COUNT {
                    $($n => self.product.run::<L, $n>(lanes, self.rows),)*
                    _ => unreachable!("a panel has 1 to {MAX_PANEL_VECTORS} vectors"),
                }
            };
        }
        widths!(1 2 3 4 5 6 7 8 9 10 11 12 13)
    }
}

struct Scatter<'a, T> {
    weights: &'a [f32],
    terms: T,
    dense: &'a mut [f32],
}

impl<T: Terms> Product for Scatter<'_, T> {
    #[inline(always)]
    fn run<L: Lanes, const N: usize>(self, lanes: L, rows: usize) {
        for row in 0..rows {
            if self.terms.is_empty(row) {
                continue;
            }
            let weights = *lanes.vectors::<N>(self.weights, row * N * L::COUNT);
            for term in self.terms.of(row) {
                let factor = lanes.splat(term.factor);
                let sums = lanes.vectors_mut::<N>(self.dense, term.start);
                for i in 0..N {
                    sums[i] = lanes.mul_add(factor, weights[i], sums[i]);
                }
            }
        }
    }
}

struct Gather<'a, T> {
    weights: &'a mut [f32],
    terms: T,
    dense: &'a [f32],
}

impl<T: Terms> Product for Gather<'_, T> {
    #[inline(always)]
    fn run<L: Lanes, const N: usize>(self, lanes: L, rows: usize) {
        for row in 0..rows {
            if self.terms.is_empty(row) {
                continue;
            }
            // Summed apart from the weights, which would round small terms away one by one.
            let mut sums = [lanes.splat(0.0); N];
            for term in self.terms.of(row) {
                let factor = lanes.splat(term.factor);
                let values = lanes.vectors::<N>(self.dense, term.start);
                for i in 0..N {
                    sums[i] = lanes.mul_add(factor, values[i], sums[i]);
                }
            }
            let weights = lanes.vectors_mut::<N>(self.weights, row * N * L::COUNT);
            for i in 0..N {
                weights[i] = lanes.add(weights[i], sums[i]);
            }
        }
    }
}

struct Dot<'a> {
    weights: &'a [f32],
    dense: &'a Grid,
    first_column: usize,
    marks: &'a Marks,
    sums: &'a mut Grid,
}

impl Product for Dot<'_> {
    #[inline(always)]
    fn run<L: Lanes, const N: usize>(self, lanes: L, rows: usize) {
        let (dense, dense_stride) = (&self.dense.values[self.first_column..], self.dense.stride);
        let (sums, sum_stride) = (&mut *self.sums.values, self.sums.stride);
        for (row, &mask) in self.marks.masks()[..rows].iter().enumerate() {
            if mask == 0 {
                continue;
            }
            let weights = *lanes.vectors::<N>(self.weights, row * N * L::COUNT);
            for example in SetBits(mask) {
                let values = lanes.vectors::<N>(dense, example * dense_stride);
                // Two chains halve the wait for each multiply-add's result.
                let mut halves = [lanes.splat(0.0); 2];
                for i in 0..N {
                    halves[i % 2] = lanes.mul_add(weights[i], values[i], halves[i % 2]);
                }
                sums[example * sum_stride + row] += lanes.sum(lanes.add(halves[0], halves[1]));
            }
        }
    }
}
