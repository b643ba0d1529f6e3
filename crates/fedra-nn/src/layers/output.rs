//! The last layer, which is all of a linear model.
//!
//! It has too few outputs to fill a vector, so its matrix has a row per output, as PyTorch's does.

use super::{Entry, Layer, accumulate_bias, relu_backward, start_from_bias};
use crate::buffer::Grid;
use crate::kernels::matrix::Matrix;
use crate::kernels::terms::Marks;
use crate::simd::InstructionSet;

pub struct Output {
    set: InstructionSet,
    inputs: usize,
    outputs: usize,
    matrix: Matrix,
    every_output: Marks,
}

impl Output {
    pub fn new(set: InstructionSet, inputs: usize, outputs: usize) -> Self {
        let matrix = Matrix::new(set, outputs, inputs);
        Self { set, inputs, outputs, matrix, every_output: Marks::new(outputs) }
    }

    /// Where an input's first weight is, and the distance to its next.
    fn column(&self, input: usize) -> (usize, usize) {
        let panels = self.matrix.panels();
        let panel = &panels[panels.partition_point(|panel| panel.columns.end <= input)];
        (panel.storage.start + input - panel.columns.start, panel.stride)
    }
}

impl Layer for Output {
    fn size(&self) -> usize {
        self.matrix.size() + self.outputs
    }

    fn import(&self, torch: &[f32], own: &mut [f32]) {
        let (weights, bias) = torch.split_at(self.inputs * self.outputs);
        for panel in self.matrix.panels() {
            let targets = own[panel.storage.clone()].chunks_exact_mut(panel.stride);
            for (target, source) in targets.zip(weights.chunks_exact(self.inputs)) {
                let (target, padding) = target.split_at_mut(panel.columns.len());
                target.copy_from_slice(&source[panel.columns.clone()]);
                padding.fill(0.0);
            }
        }
        own[self.matrix.size()..].copy_from_slice(bias);
    }

    fn export(&self, own: &[f32], torch: &mut [f32]) {
        let (weights, bias) = torch.split_at_mut(self.inputs * self.outputs);
        for panel in self.matrix.panels() {
            let sources = own[panel.storage.clone()].chunks_exact(panel.stride);
            for (source, target) in sources.zip(weights.chunks_exact_mut(self.inputs)) {
                target[panel.columns.clone()].copy_from_slice(&source[..panel.columns.len()]);
            }
        }
        bias.copy_from_slice(&own[self.matrix.size()..]);
    }

    fn forward(&mut self, parameters: &[f32], input: &Grid, output: &mut Grid) {
        let (weights, bias) = parameters.split_at(self.matrix.size());
        start_from_bias(bias, output);
        self.every_output.mark_all(output);
        self.matrix.dot(weights, input, &self.every_output, output);
    }

    fn backward(&mut self, parameters: &[f32], input: &Grid, gradient: &Grid, input_gradient: &mut Grid) {
        input_gradient.clear();
        let terms = self.every_output.terms(gradient, input_gradient.stride);
        self.matrix.scatter(parameters, terms, &mut input_gradient.values);
        relu_backward(self.set, input, input_gradient);
    }

    fn accumulate(&mut self, input: &Grid, gradient: &Grid, sums: &mut [f32]) {
        let (weights, bias) = sums.split_at_mut(self.matrix.size());
        self.matrix.gather(weights, self.every_output.terms(gradient, input.stride), &input.values);
        accumulate_bias(self.set, gradient, bias);
    }

    fn forward_sparse(&mut self, parameters: &[f32], input: &[Entry], output: &mut Grid) {
        start_from_bias(&parameters[self.matrix.size()..], output);
        for &Entry { example, input, value } in input {
            let (first, stride) = self.column(input);
            output
                .row_mut(example)
                .iter_mut()
                .enumerate()
                .for_each(|(at, sum)| *sum += value * parameters[first + at * stride]);
        }
    }

    fn accumulate_sparse(&mut self, input: &[Entry], gradient: &Grid, sums: &mut [f32]) {
        for &Entry { example, input, value } in input {
            let (first, stride) = self.column(input);
            gradient
                .row(example)
                .iter()
                .enumerate()
                .for_each(|(at, gradient)| sums[first + at * stride] += value * gradient);
        }
        accumulate_bias(self.set, gradient, &mut sums[self.matrix.size()..]);
    }
}
