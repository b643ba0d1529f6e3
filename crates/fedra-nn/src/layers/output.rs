//! The last layer, which is all of a linear model.
//!
//! It has too few outputs to fill a vector, so its matrix has a row per output, as PyTorch's does.

use super::{Layer, accumulate_bias, relu_backward, start_from_bias};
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
}
