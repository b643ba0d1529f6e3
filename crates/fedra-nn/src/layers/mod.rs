//! The layers, a file each.

mod convolution;
mod hidden;
mod output;
mod pooling;

use crate::buffer::Grid;
use crate::network::LayerShape;
use crate::simd::InstructionSet;

/// One layer's arithmetic and scratch space. Its parameters are passed in, in a layout of its choosing.
///
/// The backward methods may rely on what the latest `forward` saw. Their `gradient` is that of the loss
/// with respect to the layer's output before its ReLU.
pub trait Layer: Send {
    /// Floats in the layer's own parameter layout.
    fn size(&self) -> usize;

    /// Converts from PyTorch's layout, overwriting all of `own` that can affect a result.
    fn import(&self, torch: &[f32], own: &mut [f32]);

    fn export(&self, own: &[f32], torch: &mut [f32]);

    fn forward(&mut self, parameters: &[f32], input: &Grid, output: &mut Grid);

    /// Writes the gradient for the layer before, passing it through the ReLU that produced `input`.
    fn backward(&mut self, parameters: &[f32], input: &Grid, gradient: &Grid, input_gradient: &mut Grid);

    /// Adds the gradient of the parameters to `sums`, which has their layout.
    fn accumulate(&mut self, input: &Grid, gradient: &Grid, sums: &mut [f32]);

    /// Like `forward`, for a first layer whose input is only these entries.
    fn forward_sparse(&mut self, _parameters: &[f32], _input: &[Entry], _output: &mut Grid) {
        unreachable!("only a dense layer takes a table");
    }

    fn accumulate_sparse(&mut self, _input: &[Entry], _gradient: &Grid, _sums: &mut [f32]) {
        unreachable!("only a dense layer takes a table");
    }
}

/// One input of one example that is not zero.
#[derive(Clone, Copy)]
pub struct Entry {
    pub example: usize,
    pub input: usize,
    pub value: f32,
}

pub fn build(set: InstructionSet, shape: LayerShape) -> Box<dyn Layer> {
    match shape {
        LayerShape::Convolution { image, filters } => {
            Box::new(convolution::Convolution::new(set, image, filters))
        }
        LayerShape::Hidden { inputs, outputs } => Box::new(hidden::Hidden::new(set, inputs, outputs)),
        LayerShape::Output { inputs, outputs } => Box::new(output::Output::new(set, inputs, outputs)),
        LayerShape::Embedding { .. } | LayerShape::Lstm { .. } => unreachable!("a stack is never recurrent"),
    }
}

/// Keeps NaN, which `f32::max` would hide.
#[inline(always)]
fn relu(value: f32) -> f32 {
    if value < 0.0 { 0.0 } else { value }
}

/// Zeroes the gradient wherever a ReLU's `output` is zero.
fn relu_backward(set: InstructionSet, output: &Grid, gradient: &mut Grid) {
    set.vectorise(
        #[inline(always)]
        || {
            for example in 0..output.rows {
                for (gradient, &output) in gradient.row_mut(example).iter_mut().zip(output.row(example)) {
                    *gradient = if output == 0.0 { 0.0 } else { *gradient };
                }
            }
        },
    );
}

fn start_from_bias(bias: &[f32], output: &mut Grid) {
    output.clear();
    for example in 0..output.rows {
        output.row_mut(example).copy_from_slice(bias);
    }
}

fn accumulate_bias(set: InstructionSet, gradient: &Grid, sums: &mut [f32]) {
    set.vectorise(
        #[inline(always)]
        || {
            for example in 0..gradient.rows {
                for (sum, gradient) in sums.iter_mut().zip(gradient.row(example)) {
                    *sum += gradient;
                }
            }
        },
    );
}
