//! A matrix with a row for each position of a window.

use crate::buffer::{Aligned, odd_stride};

/// Its storage grows to the largest size yet asked for.
pub struct Grid {
    pub rows: usize,
    pub width: usize,
    stride: usize,
    values: Aligned,
}

impl Grid {
    pub fn new() -> Self {
        Self { rows: 0, width: 0, stride: 0, values: Aligned::zeros(0) }
    }

    /// Changes the size. What the grid then holds is arbitrary.
    pub fn reshape(&mut self, rows: usize, width: usize) {
        (self.rows, self.width, self.stride) = (rows, width, odd_stride(width));
        if rows * self.stride > self.values.len() {
            self.values = Aligned::zeros(rows * self.stride);
        }
    }

    pub fn zero(&mut self, rows: usize, width: usize) {
        self.reshape(rows, width);
        self.values[..rows * self.stride].fill(0.0);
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

    #[inline(always)]
    pub fn row(&self, row: usize) -> &[f32] {
        &self.values[row * self.stride..][..self.width]
    }

    #[inline(always)]
    pub fn row_mut(&mut self, row: usize) -> &mut [f32] {
        &mut self.values[row * self.stride..][..self.width]
    }

    pub fn rows_from(&self, row: usize) -> (&[f32], usize) {
        (&self.values[row * self.stride..], self.stride)
    }

    pub fn rows_from_mut(&mut self, row: usize) -> (&mut [f32], usize) {
        (&mut self.values[row * self.stride..], self.stride)
    }
}
