//! Runs a CNN's convolutions backwards: from what they put out to an image that gives it.
//!
//! The engine never differentiates by its input, so this has plain convolutions of its own, which
//! keep their images channels-last.

use crate::network::{FILTER_SIDE, Image, LayerShape, Network};
use crate::simd::InstructionSet;

const MARGIN: usize = FILTER_SIDE / 2;
const TAPS: usize = FILTER_SIDE * FILTER_SIDE;
/// Adam's first step, in units of full brightness. It shrinks to nothing by the last.
const FIRST_STEP: f32 = 0.15;
const DECAYS: (f32, f32) = (0.8, 0.99);

pub struct Convolutions(Vec<Convolution>);

struct Convolution {
    input: Image,
    filters: usize,
    /// By tap, channel and filter, for the forward pass.
    by_tap: Vec<f32>,
    /// By filter, tap and channel, for the backward pass.
    by_filter: Vec<f32>,
    bias: Vec<f32>,
}

/// A pooling window's largest response before the ReLU, and the pixel that gave it.
#[derive(Clone, Copy)]
struct Winner {
    response: f32,
    pixel: (usize, usize),
}

impl Convolutions {
    /// Those of `network` under these parameters, if it has any.
    ///
    /// # Panics
    ///
    /// If there are too few parameters.
    pub fn of(network: &Network, mut parameters: &[f32]) -> Option<Convolutions> {
        let mut layers = Vec::new();
        for layer in network.layers() {
            let LayerShape::Convolution { image, filters } = *layer else { break };
            let (own, rest) = parameters.split_at(layer.parameters());
            layers.push(Convolution::new(image, filters, own));
            parameters = rest;
        }
        (!layers.is_empty()).then_some(Convolutions(layers))
    }

    /// Searches for the image, with values from 0 to 1, for which the first dense layer gets `features`.
    /// The search ends early, with `None`, once it may not `proceed`.
    pub fn preimage(&self, features: &[f32], steps: u16, proceed: &dyn Fn() -> bool) -> Option<Vec<f32>> {
        let (input, set) = (self.0[0].input, InstructionSet::best());
        let wanted = transposed(features, self.0[self.0.len() - 1].filters);
        let mut image = vec![0.25; input.values()];
        let mut moments = vec![(0f32, 0f32); image.len()];
        for step in 1..=steps {
            proceed().then_some(())?;
            let mut gradient = Vec::new();
            set.vectorise(
                #[inline(always)]
                || gradient = self.gradient(&image, &wanted),
            );
            let rate = FIRST_STEP * f32::from(steps - step + 1) / f32::from(steps);
            let warmed = (1.0 - DECAYS.0.powi(step.into()), 1.0 - DECAYS.1.powi(step.into()));
            for ((value, slope), (mean, square)) in image.iter_mut().zip(gradient).zip(&mut moments) {
                *mean += (1.0 - DECAYS.0) * (slope - *mean);
                *square += (1.0 - DECAYS.1) * (slope * slope - *square);
                let direction = *mean / warmed.0 / ((*square / warmed.1).sqrt() + 1e-12);
                *value = (*value - rate * direction).clamp(0.0, 1.0);
            }
        }
        Some(transposed(&image, input.height * input.width))
    }

    /// The gradient, by the image, of half the squared distance from its features to those `wanted`.
    #[inline(always)]
    fn gradient(&self, image: &[f32], wanted: &[f32]) -> Vec<f32> {
        let (mut values, mut passes) = (image.to_vec(), Vec::new());
        for layer in &self.0 {
            let winners = layer.forward(&values);
            values = winners.iter().map(|winner| winner.response.max(0.0)).collect();
            passes.push(winners);
        }
        for (depth, (layer, winners)) in self.0.iter().zip(&passes).rev().enumerate() {
            for ((value, winner), index) in values.iter_mut().zip(winners).zip(0..) {
                *value = match wanted.get(index).filter(|_| depth == 0) {
                    // Looking behind the ReLU lets a feature that should be on, and is off, pull too.
                    Some(&wanted) if wanted > 0.0 => winner.response - wanted,
                    _ if winner.response > 0.0 => *value,
                    _ => 0.0,
                };
            }
            values = layer.backward(winners, &values);
        }
        values
    }
}

impl Convolution {
    fn new(input: Image, filters: usize, parameters: &[f32]) -> Convolution {
        let (weights, bias) = parameters.split_at(parameters.len() - filters);
        let by_filter: Vec<f32> = weights
            .chunks(input.channels * TAPS)
            .flat_map(|filter| transposed(filter, input.channels))
            .collect();
        Convolution {
            input,
            filters,
            by_tap: transposed(&by_filter, filters),
            by_filter,
            bias: bias.to_vec(),
        }
    }

    /// For each line of the patch around a pixel: its start in the image and in a filter, and its length.
    #[inline(always)]
    fn lines(&self, (y, x): (usize, usize)) -> impl Iterator<Item = (usize, usize, usize)> {
        let Image { channels, height, width } = self.input;
        let (left, right) = (x.saturating_sub(MARGIN), (x + MARGIN + 1).min(width));
        (y.saturating_sub(MARGIN)..(y + MARGIN + 1).min(height)).map(move |row| {
            let tap = (row + MARGIN - y) * FILTER_SIDE + left + MARGIN - x;
            ((row * width + left) * channels, tap * channels, (right - left) * channels)
        })
    }

    #[inline(always)]
    fn forward(&self, image: &[f32]) -> Vec<Winner> {
        let (pooled, filters) = (self.input.pooled(self.filters), self.filters);
        let mut winners = vec![Winner { response: f32::NEG_INFINITY, pixel: (0, 0) }; pooled.values()];
        let mut responses = self.bias.clone();
        for pixel in (0..2 * pooled.height).flat_map(|y| (0..2 * pooled.width).map(move |x| (y, x))) {
            responses.copy_from_slice(&self.bias);
            for (in_image, in_filter, len) in self.lines(pixel) {
                let weights = self.by_tap[in_filter * filters..].chunks_exact(filters);
                for (&value, weights) in image[in_image..][..len].iter().zip(weights) {
                    add_scaled(&mut responses, value, weights);
                }
            }
            let window = pixel.0 / 2 * pooled.width + pixel.1 / 2;
            for (winner, &response) in winners[window * filters..].iter_mut().zip(&responses) {
                if response > winner.response {
                    *winner = Winner { response, pixel };
                }
            }
        }
        winners
    }

    #[inline(always)]
    fn backward(&self, winners: &[Winner], slopes: &[f32]) -> Vec<f32> {
        let mut gradient = vec![0.0; self.input.values()];
        let filters = self.by_filter.chunks_exact(self.input.channels * TAPS).cycle();
        for ((winner, &slope), filter) in winners.iter().zip(slopes).zip(filters) {
            for (in_image, in_filter, len) in self.lines(winner.pixel) {
                add_scaled(&mut gradient[in_image..][..len], slope, &filter[in_filter..][..len]);
            }
        }
        gradient
    }
}

#[inline(always)]
fn add_scaled(sums: &mut [f32], factor: f32, values: &[f32]) {
    if factor != 0.0 {
        sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += factor * value);
    }
}

fn transposed(matrix: &[f32], rows: usize) -> Vec<f32> {
    let columns = matrix.len() / rows;
    (0..rows * columns).map(|index| matrix[index % rows * columns + index / rows]).collect()
}
