//! Storage laid out for vector loads.

use std::ops::{Deref, DerefMut};

use crate::simd::MAX_LANES;

/// The most rows that pass through the layers at once: one per bit of a `u32` mask.
pub const CHUNK_ROWS: usize = u32::BITS as usize;

/// Floats that start on a cache line. Only speed depends on that.
pub struct Aligned {
    storage: Vec<f32>,
    start: usize,
    len: usize,
}

impl Aligned {
    pub fn zeros(len: usize) -> Self {
        let storage = vec![0.0_f32; len + MAX_LANES];
        let start = storage.as_ptr().align_offset(MAX_LANES * size_of::<f32>()).min(MAX_LANES);
        Self { storage, start, len }
    }
}

impl Deref for Aligned {
    type Target = [f32];

    #[inline(always)]
    fn deref(&self) -> &[f32] {
        &self.storage[self.start..][..self.len]
    }
}

impl DerefMut for Aligned {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.storage[self.start..][..self.len]
    }
}

/// A layer's inputs, outputs or their gradients, with a row for each example or each position of a window.
pub struct Grid {
    /// Rows in use.
    pub rows: usize,
    pub width: usize,
    /// The distance between rows. Kernels run on into the gap after a row, which holds zeros.
    pub stride: usize,
    pub values: Aligned,
}

impl Grid {
    /// Without rows, and with room for [`CHUNK_ROWS`] of this width.
    pub fn for_chunks(width: usize) -> Self {
        let stride = odd_stride(width);
        Self { rows: 0, width, stride, values: Aligned::zeros(CHUNK_ROWS * stride) }
    }

    pub fn new() -> Self {
        Self { rows: 0, width: 0, stride: 0, values: Aligned::zeros(0) }
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> &[f32] {
        &self.values[row * self.stride..][..self.width]
    }

    #[inline(always)]
    pub fn row_mut(&mut self, row: usize) -> &mut [f32] {
        &mut self.values[row * self.stride..][..self.width]
    }

    /// Zeroes the rows in use, with their gaps, where a diverged run may have left NaN.
    pub fn clear(&mut self) {
        self.values[..self.rows * self.stride].fill(0.0);
    }

    /// Changes the size, and grows the storage if need be. What the grid then holds is arbitrary.
    pub fn reshape(&mut self, rows: usize, width: usize) {
        (self.rows, self.width, self.stride) = (rows, width, odd_stride(width));
        if rows * self.stride > self.values.len() {
            self.values = Aligned::zeros(rows * self.stride);
        }
    }

    pub fn zero(&mut self, rows: usize, width: usize) {
        self.reshape(rows, width);
        self.clear();
    }

    /// Becomes so many copies of `row`.
    pub fn repeat(&mut self, rows: usize, row: &[f32]) {
        self.reshape(rows, row.len());
        (0..rows).for_each(|index| self.row_mut(index).copy_from_slice(row));
    }

    /// Puts the last row in this one's place.
    pub fn swap_remove(&mut self, row: usize) {
        self.rows -= 1;
        self.values.copy_within(self.rows * self.stride..(self.rows + 1) * self.stride, row * self.stride);
    }

    pub fn rows_from(&self, row: usize) -> (&[f32], usize) {
        (&self.values[row * self.stride..], self.stride)
    }

    pub fn rows_from_mut(&mut self, row: usize) -> (&mut [f32], usize) {
        (&mut self.values[row * self.stride..], self.stride)
    }
}

/// An odd number of cache lines between rows spreads a column over all the sets of the cache.
pub fn odd_stride(width: usize) -> usize {
    (width.div_ceil(MAX_LANES) | 1) * MAX_LANES
}

/// Copies the top left `rows` × `columns` of `source` to `target`, transposed. Each comes with its stride.
pub fn transpose(source: (&[f32], usize), target: (&mut [f32], usize), rows: usize, columns: usize) {
    const BAND: usize = 8;
    let ((source, source_stride), (target, target_stride)) = (source, target);
    let banded = rows - rows % BAND;
    for first in (0..banded).step_by(BAND) {
        let band: [&[f32]; BAND] = std::array::from_fn(|i| &source[(first + i) * source_stride..][..columns]);
        for column in 0..columns {
            for (value, row) in target[column * target_stride + first..][..BAND].iter_mut().zip(band) {
                *value = row[column];
            }
        }
    }
    for row in banded..rows {
        for (column, &value) in source[row * source_stride..][..columns].iter().enumerate() {
            target[column * target_stride + row] = value;
        }
    }
}
