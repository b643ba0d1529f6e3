//! Sparse operands: the non-zero factors that meet each row of a weight matrix.

use crate::buffer::Grid;
use crate::simd::InstructionSet;

/// A factor, and where the run of dense values that goes with it begins.
#[derive(Clone, Copy, Default)]
pub struct Term {
    pub start: usize,
    pub factor: f32,
}

/// The terms for each row of a weight matrix.
pub trait Terms: Copy {
    fn is_empty(self, weight_row: usize) -> bool;
    fn of(self, weight_row: usize) -> impl Iterator<Item = Term>;
}

/// Marks some entries of a [`Grid`], with a bit per example in a mask per column.
pub struct Marks(Vec<u32>);

impl Marks {
    pub fn new(columns: usize) -> Self {
        Self(vec![0; columns])
    }

    pub fn mark_all(&mut self, chunk: &Grid) {
        self.0.fill(((1_u64 << chunk.rows) - 1) as u32);
    }

    /// NaN counts as non-zero, so that it spreads.
    pub fn mark_non_zero(&mut self, set: InstructionSet, chunk: &Grid) {
        self.0.fill(0);
        set.vectorise(
            #[inline(always)]
            || {
                for example in 0..chunk.rows {
                    for (mask, &value) in self.0.iter_mut().zip(chunk.row(example)) {
                        *mask |= u32::from(value != 0.0) << example;
                    }
                }
            },
        );
    }

    #[inline(always)]
    pub fn masks(&self) -> &[u32] {
        &self.0
    }

    /// The marked entries of `factors`, each paired with the same example's row of a dense chunk.
    pub fn terms<'a>(&'a self, factors: &'a Grid, dense_stride: usize) -> MarkedTerms<'a> {
        MarkedTerms { masks: &self.0, factors: &factors.values, factor_stride: factors.stride, dense_stride }
    }
}

/// The positions of a mask's set bits, lowest first.
pub struct SetBits(pub u32);

impl Iterator for SetBits {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        if self.0 == 0 {
            return None;
        }
        let position = self.0.trailing_zeros();
        self.0 &= self.0 - 1;
        Some(position as usize)
    }
}

#[derive(Clone, Copy)]
pub struct MarkedTerms<'a> {
    masks: &'a [u32],
    factors: &'a [f32],
    factor_stride: usize,
    dense_stride: usize,
}

impl Terms for MarkedTerms<'_> {
    #[inline(always)]
    fn is_empty(self, weight_row: usize) -> bool {
        self.masks[weight_row] == 0
    }

    #[inline(always)]
    fn of(self, weight_row: usize) -> impl Iterator<Item = Term> {
        SetBits(self.masks[weight_row]).map(move |example| Term {
            start: example * self.dense_stride,
            factor: self.factors[example * self.factor_stride + weight_row],
        })
    }
}

/// Terms written out, for operands too irregular to mark.
pub struct TermLists {
    terms: Vec<Term>,
    lengths: Vec<usize>,
    capacity: usize,
}

impl TermLists {
    /// Room for `capacity` terms for each weight row.
    pub fn new(weight_rows: usize, capacity: usize) -> Self {
        Self { terms: vec![Term::default(); weight_rows * capacity], lengths: vec![0; weight_rows], capacity }
    }

    /// Replaces a row's terms with the non-zero ones among `terms`.
    #[inline(always)]
    pub fn set(&mut self, weight_row: usize, terms: impl Iterator<Item = Term>) {
        let list = &mut self.terms[weight_row * self.capacity..][..self.capacity];
        let mut length = 0;
        for term in terms {
            // Always writing avoids a branch that no predictor could learn.
            list[length] = term;
            length += usize::from(term.factor != 0.0);
        }
        self.lengths[weight_row] = length;
    }
}

impl Terms for &TermLists {
    #[inline(always)]
    fn is_empty(self, weight_row: usize) -> bool {
        self.lengths[weight_row] == 0
    }

    #[inline(always)]
    fn of(self, weight_row: usize) -> impl Iterator<Item = Term> {
        self.terms[weight_row * self.capacity..][..self.lengths[weight_row]].iter().copied()
    }
}
