//! A dense layer with a ReLU.
//!
//! Its matrix has a row per input, the transpose of PyTorch's. All three products can then skip a zero
//! input, and most pixels and about half of a ReLU's outputs are zero.

use super::{Entry, Layer, accumulate_bias, relu, start_from_bias};
use crate::buffer::{Grid, transpose};
use crate::kernels::matrix::Matrix;
use crate::kernels::terms::Marks;
use crate::simd::InstructionSet;

pub struct Hidden {
    set: InstructionSet,
    inputs: usize,
    outputs: usize,
    matrix: Matrix,
    non_zero_inputs: Marks,
}

impl Hidden {
    pub fn new(set: InstructionSet, inputs: usize, outputs: usize) -> Self {
        let matrix = Matrix::new(set, inputs, outputs);
        Self { set, inputs, outputs, matrix, non_zero_inputs: Marks::new(inputs) }
    }
}

impl Layer for Hidden {
    fn size(&self) -> usize {
        self.matrix.size() + self.outputs
    }

    fn import(&self, torch: &[f32], own: &mut [f32]) {
        for panel in self.matrix.panels() {
            let (source, target) =
                (&torch[panel.columns.start * self.inputs..], &mut own[panel.storage.clone()]);
            if panel.columns.len() < panel.stride {
                target.fill(0.0);
            }
            transpose((source, self.inputs), (target, panel.stride), panel.columns.len(), self.inputs);
        }
        own[self.matrix.size()..].copy_from_slice(&torch[self.inputs * self.outputs..]);
    }

    fn export(&self, own: &[f32], torch: &mut [f32]) {
        for panel in self.matrix.panels() {
            let (source, target) =
                (&own[panel.storage.clone()], &mut torch[panel.columns.start * self.inputs..]);
            transpose((source, panel.stride), (target, self.inputs), self.inputs, panel.columns.len());
        }
        torch[self.inputs * self.outputs..].copy_from_slice(&own[self.matrix.size()..]);
    }

    fn forward(&mut self, parameters: &[f32], input: &Grid, output: &mut Grid) {
        let (weights, bias) = parameters.split_at(self.matrix.size());
        start_from_bias(bias, output);
        self.non_zero_inputs.mark_non_zero(self.set, input);
        self.matrix.scatter(weights, self.non_zero_inputs.terms(input, output.stride), &mut output.values);
        self.set.vectorise(
            #[inline(always)]
            || {
                for value in &mut output.values[..output.rows * output.stride] {
                    *value = relu(*value);
                }
            },
        );
    }

    fn backward(&mut self, parameters: &[f32], _: &Grid, gradient: &Grid, input_gradient: &mut Grid) {
        input_gradient.clear();
        self.matrix.dot(parameters, gradient, &self.non_zero_inputs, input_gradient);
    }

    fn accumulate(&mut self, input: &Grid, gradient: &Grid, sums: &mut [f32]) {
        let (weights, bias) = sums.split_at_mut(self.matrix.size());
        self.matrix.gather(weights, self.non_zero_inputs.terms(input, gradient.stride), &gradient.values);
        accumulate_bias(self.set, gradient, bias);
    }

    fn forward_sparse(&mut self, parameters: &[f32], input: &[Entry], output: &mut Grid) {
        start_from_bias(&parameters[self.matrix.size()..], output);
        self.set.vectorise(
            #[inline(always)]
            || {
                for panel in self.matrix.panels() {
                    for &Entry { example, input, value } in input {
                        let weights = &parameters[panel.storage.start + input * panel.stride..];
                        add_multiple(&mut output.row_mut(example)[panel.columns.clone()], value, weights);
                    }
                }
                output.values[..output.rows * output.stride]
                    .iter_mut()
                    .for_each(|value| *value = relu(*value));
            },
        );
    }

    fn accumulate_sparse(&mut self, input: &[Entry], gradient: &Grid, sums: &mut [f32]) {
        self.set.vectorise(
            #[inline(always)]
            || {
                for panel in self.matrix.panels() {
                    for &Entry { example, input, value } in input {
                        let weights = &mut sums[panel.storage.start + input * panel.stride..];
                        add_multiple(weights, value, &gradient.row(example)[panel.columns.clone()]);
                    }
                }
            },
        );
        accumulate_bias(self.set, gradient, &mut sums[self.matrix.size()..]);
    }
}

#[inline(always)]
fn add_multiple(sums: &mut [f32], factor: f32, values: &[f32]) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += factor * value);
}
