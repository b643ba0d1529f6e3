//! A weight matrix's three products: with its inputs, with its outputs' gradient, and for its own gradient.

use std::ops::Range;

use crate::buffer::{Grid, transpose};
use crate::kernels::dense::Panels;
use crate::simd::InstructionSet;

/// A matrix among the parameters, with a row per output. Each direction multiplies by a copy in a
/// layout of its own, which is made on first use.
pub struct Weights {
    pub place: Range<usize>,
    inputs: usize,
    outputs: usize,
    forward: (Panels, bool),
    backward: (Panels, bool),
}

impl Weights {
    pub fn new(set: InstructionSet, start: usize, inputs: usize, outputs: usize) -> Self {
        let (forward, backward) = ((Panels::new(set), false), (Panels::new(set), false));
        Self { place: start..start + inputs * outputs, inputs, outputs, forward, backward }
    }

    /// Discards the copies, since the parameters have changed.
    pub fn forget(&mut self) {
        (self.forward.1, self.backward.1) = (false, false);
    }

    /// The right operand that turns inputs into outputs.
    pub fn forward(&mut self, parameters: &[f32]) -> &mut Panels {
        let (panels, is_current) = &mut self.forward;
        if !std::mem::replace(is_current, true) {
            panels.pack_transposed((&parameters[self.place.clone()], self.inputs), self.inputs, self.outputs);
        }
        panels
    }

    /// The right operand that turns the outputs' gradient into the inputs'.
    pub fn backward(&mut self, parameters: &[f32]) -> &mut Panels {
        let (panels, is_current) = &mut self.backward;
        if !std::mem::replace(is_current, true) {
            panels.pack((&parameters[self.place.clone()], self.inputs), self.outputs, self.inputs);
        }
        panels
    }

    /// Replaces `input_gradient` with what the outputs' `gradient` makes it.
    pub fn propagate(&mut self, parameters: &[f32], gradient: &Grid, input_gradient: &mut Grid) {
        input_gradient.zero(gradient.rows, self.inputs);
        let sums = input_gradient.rows_from_mut(0);
        self.backward(parameters).multiply(gradient.rows_from(0), gradient.rows, sums);
    }
}

/// Adds up parameters' gradients over a window, from the gradient of the outputs that they gave.
pub struct Accumulator {
    set: InstructionSet,
    /// The outputs' gradient, with a row per output.
    transposed: Grid,
    /// Its sum over the positions.
    totals: Vec<f32>,
    inputs: Panels,
}

impl Accumulator {
    pub fn new(set: InstructionSet) -> Self {
        Self { set, transposed: Grid::new(), totals: Vec::new(), inputs: Panels::new(set) }
    }

    /// Takes the outputs' gradient for the calls that follow.
    pub fn begin(&mut self, gradient: &Grid) {
        self.transposed.reshape(gradient.width, gradient.rows);
        transpose(gradient.rows_from(0), self.transposed.rows_from_mut(0), gradient.rows, gradient.width);
        self.totals.clear();
        self.totals.resize(gradient.width, 0.0);
        self.set.vectorise(
            #[inline(always)]
            || (0..gradient.rows).for_each(|position| add(gradient.row(position), &mut self.totals)),
        );
    }

    pub fn add_weights(&mut self, weights: &Weights, inputs: &Grid, sums: &mut [f32]) {
        self.inputs.pack(inputs.rows_from(0), inputs.rows, inputs.width);
        let sums = (&mut sums[weights.place.clone()], weights.inputs);
        self.inputs.multiply(self.transposed.rows_from(0), weights.outputs, sums);
    }

    /// `sums` begins at the bias.
    pub fn add_bias(&self, sums: &mut [f32]) {
        add(&self.totals, sums);
    }
}

#[inline(always)]
pub fn add(terms: &[f32], sums: &mut [f32]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
}
