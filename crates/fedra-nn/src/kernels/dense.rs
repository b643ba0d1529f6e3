//! The product of two dense matrices, a tile of the result at a time, held in registers.
//!
//! Every entry is summed in the same order whatever its tile, so no row depends on the others.

use crate::buffer::{Aligned, transpose};
use crate::simd::{InstructionSet, Kernel, Lanes, MAX_LANES};

/// Vectors across a tile, and so across a panel.
const TILE_VECTORS: usize = 2;
/// Floats of panels that every row visits before the next are fetched. They fit a second-level cache.
const BLOCK: usize = 48 << 10;

/// A product's right operand: vertical panels of one tile's width, each stored row by row.
pub struct Panels {
    set: InstructionSet,
    panel_width: usize,
    rows: usize,
    columns: usize,
    values: Aligned,
    /// Passes alternate in direction, so that each begins with what the last left in the cache.
    backwards: bool,
}

impl Panels {
    pub fn new(set: InstructionSet) -> Self {
        let panel_width = TILE_VECTORS * set.lanes();
        Self { set, panel_width, rows: 0, columns: 0, values: Aligned::zeros(0), backwards: false }
    }

    /// Becomes the top left `rows` × `columns` of `source`.
    pub fn pack(&mut self, (source, stride): (&[f32], usize), rows: usize, columns: usize) {
        let width = self.panel_width;
        for (first, count, panel) in self.reshape(rows, columns) {
            for (row, target) in panel.chunks_exact_mut(width).enumerate() {
                target[..count].copy_from_slice(&source[row * stride + first..][..count]);
            }
        }
    }

    /// Becomes the `rows` × `columns` transpose of `source`.
    pub fn pack_transposed(&mut self, (source, stride): (&[f32], usize), rows: usize, columns: usize) {
        let width = self.panel_width;
        for (first, count, panel) in self.reshape(rows, columns) {
            transpose((&source[first * stride..], stride), (panel, width), count, rows);
        }
    }

    /// `sums += left × self`, for the first `rows` rows of each. Both come with their strides.
    pub fn multiply(&mut self, left: (&[f32], usize), rows: usize, sums: (&mut [f32], usize)) {
        self.backwards = !self.backwards;
        self.set.run(Product { left, rows, right: self, sums });
    }

    /// Each panel's first column, number of columns and storage.
    fn reshape(&mut self, rows: usize, columns: usize) -> impl Iterator<Item = (usize, usize, &mut [f32])> {
        let width = self.panel_width;
        let len = rows * columns.next_multiple_of(width);
        if len > self.values.len() {
            self.values = Aligned::zeros(len);
        }
        (self.rows, self.columns) = (rows, columns);
        let panels = self.values[..len].chunks_exact_mut(rows * width).zip((0..).step_by(width));
        panels.map(move |(panel, first)| (first, width.min(columns - first), panel))
    }
}

struct Product<'a> {
    left: (&'a [f32], usize),
    rows: usize,
    right: &'a Panels,
    sums: (&'a mut [f32], usize),
}

impl Kernel for Product<'_> {
    type Output = ();

    #[inline(always)]
    fn run<L: Lanes>(mut self, lanes: L) {
        // AVX-512 has 32 registers, and the others 16.
        let tiles = self.rows.div_ceil(if L::COUNT == MAX_LANES { 10 } else { 6 });
        let Panels { panel_width, rows: depth, columns, backwards, .. } = *self.right;
        let (panels, per_block) = (columns.div_ceil(panel_width), (BLOCK / (depth * panel_width)).max(1));
        let blocks = panels.div_ceil(per_block);
        for block in 0..blocks {
            let first = per_block * if backwards { blocks - 1 - block } else { block };
            for tile in 0..tiles {
                let [top, bottom] = [tile, tile + 1].map(|edge| edge * self.rows / tiles);
                for panel in first..panels.min(first + per_block) {
                    macro_rules! heights {
                        ($($n:literal)*) => {
                            match bottom - top {
                                $($n => self.tile::<L, $n>(lanes, top, panel),)*
                                _ => unreachable!("a tile has 1 to 10 rows"),
                            }
                        };
                    }
                    heights!(1 2 3 4 5 6 7 8 9 10);
                }
            }
        }
    }
}

impl Product<'_> {
    #[inline(always)]
    fn tile<L: Lanes, const M: usize>(&mut self, lanes: L, top: usize, panel: usize) {
        let (width, depth) = (TILE_VECTORS * L::COUNT, self.right.rows);
        let vectors: &[L::Vector] =
            pulp::bytemuck::cast_slice(&self.right.values[panel * depth * width..][..depth * width]);
        let right = &vectors.as_chunks::<TILE_VECTORS>().0[..depth];
        let mut left = [&self.left.0[..depth]; M];
        for (row, left) in left.iter_mut().enumerate() {
            *left = &self.left.0[(top + row) * self.left.1..][..depth];
        }
        let mut tile = [[lanes.splat(0.0); TILE_VECTORS]; M];
        for k in 0..depth {
            for row in 0..M {
                let factor = lanes.splat(left[row][k]);
                for i in 0..TILE_VECTORS {
                    tile[row][i] = lanes.mul_add(factor, right[k][i], tile[row][i]);
                }
            }
        }
        let first = panel * width;
        if first + width <= self.right.columns {
            for (row, terms) in tile.into_iter().enumerate() {
                let sums = lanes.vectors_mut::<TILE_VECTORS>(self.sums.0, (top + row) * self.sums.1 + first);
                *sums = [lanes.add(sums[0], terms[0]), lanes.add(sums[1], terms[1])];
            }
        } else {
            // A copy, because taking the tile's own address would keep it out of registers.
            let spilled = tile;
            for (row, terms) in spilled.iter().enumerate() {
                let sums = &mut self.sums.0[(top + row) * self.sums.1..][first..self.right.columns];
                let terms: &[f32] = pulp::bytemuck::cast_slice(terms);
                sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
            }
        }
    }
}
