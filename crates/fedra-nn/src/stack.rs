//! Passes a chunk of examples forwards and backwards through a network's layers.

use std::ops::Range;

use crate::buffer::Grid;
use crate::examples::{Examples, Inputs};
use crate::layers::{self, Entry, Layer};
use crate::loss;
use crate::network::{Network, Objective};
use crate::simd::{InstructionSet, MAX_LANES};

pub struct Stack {
    set: InstructionSet,
    objective: Objective,
    levels: Vec<Level>,
    /// The input, then each layer's output.
    activations: Vec<Grid>,
    /// The gradient of each layer's output.
    gradients: Vec<Grid>,
    /// The latest input, in place of the first of the activations, if it was sparse.
    entries: Vec<Entry>,
}

/// A layer, and where its parameters lie in each layout.
struct Level {
    layer: Box<dyn Layer>,
    own: Range<usize>,
    torch: Range<usize>,
}

impl Stack {
    pub fn new(set: InstructionSet, network: &Network) -> Self {
        let (mut own, mut torch) = (0..0_usize, 0..0);
        let levels = network.layers().iter().map(|&shape| {
            let layer = layers::build(set, shape);
            let start = own.end.next_multiple_of(MAX_LANES);
            own = start..start + layer.size();
            torch = torch.end..torch.end + shape.parameters();
            Level { layer, own: own.clone(), torch: torch.clone() }
        });
        let outputs = || network.layers().iter().map(|shape| Grid::for_chunks(shape.outputs()));
        Self {
            set,
            objective: network.objective(),
            levels: levels.collect(),
            activations: std::iter::once(Grid::for_chunks(network.inputs())).chain(outputs()).collect(),
            gradients: outputs().collect(),
            entries: Vec::new(),
        }
    }

    /// Floats in the layers' own parameter layout.
    pub fn size(&self) -> usize {
        self.levels.last().map_or(0, |level| level.own.end)
    }

    /// Floats in PyTorch's parameter layout.
    pub fn torch_size(&self) -> usize {
        self.levels.last().map_or(0, |level| level.torch.end)
    }

    pub fn import(&self, torch: &[f32], own: &mut [f32]) {
        assert_eq!(torch.len(), self.torch_size(), "the parameters do not fit the network");
        for level in &self.levels {
            level.layer.import(&torch[level.torch.clone()], &mut own[level.own.clone()]);
        }
    }

    pub fn export(&self, own: &[f32], torch: &mut [f32]) {
        assert_eq!(torch.len(), self.torch_size(), "the parameters do not fit the network");
        for level in &self.levels {
            level.layer.export(&own[level.own.clone()], &mut torch[level.torch.clone()]);
        }
    }

    /// Returns the outputs for one chunk of rows.
    pub fn forward(&mut self, parameters: &[f32], inputs: Inputs, rows: &[u32]) -> &Grid {
        for chunk in self.activations.iter_mut().chain(&mut self.gradients) {
            chunk.rows = rows.len();
        }
        self.entries.clear();
        let is_sparse = inputs.is_sparse(self.activations[0].width);
        if is_sparse {
            for (example, &row) in rows.iter().enumerate() {
                self.entries.extend(inputs.entries(row).map(|(input, value)| Entry {
                    example,
                    input,
                    value,
                }));
            }
            let Level { layer, own, .. } = &mut self.levels[0];
            layer.forward_sparse(&parameters[own.clone()], &self.entries, &mut self.activations[1]);
        } else {
            inputs.copy_rows(self.set, rows, &mut self.activations[0]);
        }
        for (depth, level) in self.levels.iter_mut().enumerate().skip(is_sparse.into()) {
            let (below, above) = self.activations.split_at_mut(depth + 1);
            level.layer.forward(&parameters[level.own.clone()], &below[depth], &mut above[0]);
        }
        &self.activations[self.levels.len()]
    }

    /// Returns one chunk's summed loss, and leaves its gradient, times `scale`, for [`Self::accumulate`].
    pub fn differentiate(&mut self, parameters: &[f32], examples: Examples, rows: &[u32], scale: f32) -> f64 {
        self.forward(parameters, examples.inputs, rows);
        let last = self.levels.len() - 1;
        let mut total = 0.0;
        for (example, &row) in rows.iter().enumerate() {
            let outputs = self.activations[last + 1].row(example);
            let (target, gradient) = (examples.targets[row as usize], self.gradients[last].row_mut(example));
            total +=
                loss::differentiate(self.objective, outputs, target, examples.class_weights, scale, gradient);
        }
        // Nothing needs the gradient of the first layer's input.
        for (depth, level) in self.levels.iter_mut().enumerate().skip(1).rev() {
            let (below, above) = self.gradients.split_at_mut(depth);
            let parameters = &parameters[level.own.clone()];
            level.layer.backward(parameters, &self.activations[depth], &above[0], &mut below[depth - 1]);
        }
        total
    }

    /// Adds the parameters' gradient from the latest [`Self::differentiate`] to `sums`.
    pub fn accumulate(&mut self, sums: &mut [f32]) {
        let mut levels = self.levels.iter_mut().zip(&self.activations).zip(&self.gradients);
        if let Some(((first, _), gradient)) = levels.by_ref().take((!self.entries.is_empty()).into()).next() {
            first.layer.accumulate_sparse(&self.entries, gradient, &mut sums[first.own.clone()]);
        }
        for ((level, input), gradient) in levels {
            level.layer.accumulate(input, gradient, &mut sums[level.own.clone()]);
        }
    }
}
