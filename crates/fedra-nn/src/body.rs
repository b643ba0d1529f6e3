//! The two kinds of network that an engine drives.

use crate::buffer::CHUNK_ROWS;
use crate::examples::Examples;
use crate::network::Network;
use crate::recurrent::Recurrent;
use crate::simd::InstructionSet;
use crate::stack::Stack;

pub enum Body {
    Stack(Stack),
    Recurrent { layers: Box<Recurrent>, size: usize },
}

impl Body {
    pub fn new(set: InstructionSet, network: &Network) -> Self {
        match Recurrent::new(set, network) {
            Some(layers) => Self::Recurrent { layers: Box::new(layers), size: network.parameters() },
            None => Self::Stack(Stack::new(set, network)),
        }
    }

    /// Floats in its own parameter layout.
    pub fn size(&self) -> usize {
        match self {
            Self::Stack(stack) => stack.size(),
            Self::Recurrent { size, .. } => *size,
        }
    }

    pub fn import(&self, torch: &[f32], own: &mut [f32]) {
        match self {
            Self::Stack(stack) => stack.import(torch, own),
            Self::Recurrent { .. } => own.copy_from_slice(torch),
        }
    }

    pub fn export(&self, own: &[f32], torch: &mut [f32]) {
        match self {
            Self::Stack(stack) => stack.export(own, torch),
            Self::Recurrent { .. } => torch.copy_from_slice(own),
        }
    }

    /// Must follow every change to the parameters.
    pub fn forget_parameters(&mut self) {
        if let Self::Recurrent { layers, .. } = self {
            layers.forget_parameters();
        }
    }

    /// Writes the gradient of the mean loss of `rows`, and returns their summed loss.
    pub fn mean_gradient(
        &mut self,
        parameters: &[f32],
        examples: Examples,
        rows: &[u32],
        gradient: &mut [f32],
    ) -> f64 {
        gradient.fill(0.0);
        match self {
            Self::Stack(stack) => {
                let scale = (rows.len() as f32).recip();
                let mut loss = 0.0;
                for rows in rows.chunks(CHUNK_ROWS) {
                    loss += stack.differentiate(parameters, examples, rows, scale);
                    stack.accumulate(gradient);
                }
                loss
            }
            Self::Recurrent { layers, .. } => {
                layers.differentiate(parameters, examples.inputs.sequences(rows), gradient)
                    * rows.len() as f64
            }
        }
    }
}
