//! Networks that read a sequence and predict each next symbol: an embedding, LSTM layers and an output.
//!
//! Sequences pass through together, longest first, in windows of [`UNROLL`] positions. A window holds
//! every sequence's first position, then every second one, and so on, and a sequence that has ended
//! takes no room. The parameters keep PyTorch's layout.

mod lstm;
mod weights;

use std::cmp::Reverse;

use lstm::Lstm;
use weights::{Accumulator, Weights, add};

use crate::buffer::{CHUNK_ROWS, Grid};
use crate::loss;
use crate::network::{LayerShape, Network, Objective};
use crate::simd::InstructionSet;

/// The state carries on from one window of this many positions to the next, but the gradient stops.
pub const UNROLL: usize = 80;

pub struct Recurrent {
    symbols: usize,
    embedding: usize,
    layers: Vec<Lstm>,
    output: Weights,
    /// The embedded symbols, then each layer's outputs.
    activations: Vec<Grid>,
    logits: Grid,
    logit_gradient: Grid,
    gradient: Grid,
    accumulator: Accumulator,
}

/// Part of some sequences.
#[derive(Default)]
struct Window {
    /// How many sequences reach each time.
    counts: Vec<usize>,
    symbols: Vec<u8>,
    /// The symbol after each of `symbols`.
    targets: Vec<u8>,
}

impl Window {
    /// The windows that cover `sequences`, which come longest first.
    fn all<'a>(sequences: &'a [&[u8]]) -> impl Iterator<Item = Window> + 'a {
        let positions = sequences[0].len() - 1;
        (0..positions).step_by(UNROLL).map(move |start| {
            let mut window = Window::default();
            for time in start..positions.min(start + UNROLL) {
                let active = &sequences[..sequences.partition_point(|sequence| time + 1 < sequence.len())];
                window.counts.push(active.len());
                window.symbols.extend(active.iter().map(|sequence| sequence[time]));
                window.targets.extend(active.iter().map(|sequence| sequence[time + 1]));
            }
            window
        })
    }
}

impl Recurrent {
    /// `None` if the network is of another kind.
    pub fn new(set: InstructionSet, network: &Network) -> Option<Self> {
        let [embedding @ LayerShape::Embedding { symbols, width }, middle @ .., last] = network.layers()
        else {
            return None;
        };
        let mut start = embedding.parameters();
        let layers = middle.iter().map(|shape| {
            let layer = Lstm::new(set, start, shape.inputs(), shape.outputs());
            start += shape.parameters();
            layer
        });
        Some(Self {
            symbols: *symbols,
            embedding: *width,
            layers: layers.collect(),
            output: Weights::new(set, start, last.inputs(), last.outputs()),
            activations: (0..=middle.len()).map(|_| Grid::new()).collect(),
            logits: Grid::new(),
            logit_gradient: Grid::new(),
            gradient: Grid::new(),
            accumulator: Accumulator::new(set),
        })
    }

    /// Must follow every change to the parameters.
    pub fn forget_parameters(&mut self) {
        self.layers.iter_mut().for_each(Lstm::forget_parameters);
        self.output.forget();
    }

    /// Adds the gradient of the mean loss over every position to `sums`, and returns that mean.
    pub fn differentiate(&mut self, parameters: &[f32], mut sequences: Vec<&[u8]>, sums: &mut [f32]) -> f64 {
        sequences.sort_by_key(|sequence| Reverse(sequence.len()));
        let positions = sequences.iter().map(|sequence| sequence.len() - 1).sum::<usize>().max(1);
        let mut total = 0.0;
        for sequences in sequences.chunks(CHUNK_ROWS) {
            self.begin(sequences.len());
            for window in Window::all(sequences) {
                self.forward(parameters, &window);
                total += self.score(&window, (positions as f32).recip());
                self.backward(parameters, &window, sums);
            }
        }
        total / positions as f64
    }

    /// Writes the logits of every position, sequence after sequence.
    pub fn predict(&mut self, parameters: &[f32], sequences: Vec<&[u8]>, outputs: &mut Vec<f32>) {
        // Each sequence comes with the place of its next logits.
        let mut end = 0;
        let placed = sequences.into_iter().map(|sequence| {
            let start = end;
            end += (sequence.len() - 1) * self.symbols;
            (sequence, start)
        });
        let mut placed: Vec<_> = placed.collect();
        placed.sort_by_key(|(sequence, _)| Reverse(sequence.len()));
        outputs.resize(end, 0.0);
        for chunk in placed.chunks(CHUNK_ROWS) {
            let (sequences, mut places): (Vec<_>, Vec<_>) = chunk.iter().copied().unzip();
            self.begin(sequences.len());
            for window in Window::all(&sequences) {
                self.forward(parameters, &window);
                for (position, sequence) in window.counts.iter().flat_map(|&count| 0..count).enumerate() {
                    outputs[places[sequence]..][..self.symbols].copy_from_slice(self.logits.row(position));
                    places[sequence] += self.symbols;
                }
            }
        }
    }

    /// Appends to each sequence what `choose` makes of its logits, for as long as it gives a symbol.
    pub fn extend(
        &mut self,
        parameters: &[f32],
        sequences: &mut [Vec<u8>],
        choose: &mut dyn FnMut(usize, &[f32]) -> Option<u8>,
    ) {
        for first in (0..sequences.len()).step_by(CHUNK_ROWS) {
            let mut active: Vec<usize> = (first..sequences.len().min(first + CHUNK_ROWS)).collect();
            self.begin(active.len());
            let mut read = 0;
            while !active.is_empty() {
                let symbols = active.iter().map(|&index| sequences[index][read]).collect();
                self.forward(
                    parameters,
                    &Window { counts: vec![active.len()], symbols, targets: Vec::new() },
                );
                read += 1;
                for place in (0..active.len()).rev() {
                    let index = active[place];
                    if read < sequences[index].len() {
                        continue;
                    }
                    if let Some(symbol) = choose(index, self.logits.row(place)) {
                        sequences[index].push(symbol);
                    } else {
                        active.swap_remove(place);
                        self.layers.iter_mut().for_each(|layer| layer.swap_remove(place));
                    }
                }
            }
        }
    }

    fn begin(&mut self, sequences: usize) {
        self.layers.iter_mut().for_each(|layer| layer.begin(sequences));
    }

    fn forward(&mut self, parameters: &[f32], window: &Window) {
        let (positions, table) = (window.symbols.len(), &parameters[..self.symbols * self.embedding]);
        self.activations[0].reshape(positions, self.embedding);
        for (position, &symbol) in window.symbols.iter().enumerate() {
            let vector = &table[usize::from(symbol) * self.embedding..][..self.embedding];
            self.activations[0].row_mut(position).copy_from_slice(vector);
        }
        for (depth, layer) in self.layers.iter_mut().enumerate() {
            let (below, above) = self.activations.split_at_mut(depth + 1);
            layer.forward(parameters, &window.counts, &below[depth], &mut above[0]);
        }
        self.logits.repeat(positions, &parameters[self.output.place.end..]);
        let top = self.activations[self.layers.len()].rows_from(0);
        self.output.forward(parameters).multiply(top, positions, self.logits.rows_from_mut(0));
    }

    /// Returns the summed loss, and leaves its gradient, times `scale`.
    fn score(&mut self, window: &Window, scale: f32) -> f64 {
        let objective = Objective::Multiclass { classes: self.symbols };
        self.logit_gradient.reshape(window.targets.len(), self.symbols);
        let losses = window.targets.iter().enumerate().map(|(position, &target)| {
            let (logits, gradient) = (self.logits.row(position), self.logit_gradient.row_mut(position));
            loss::differentiate(objective, logits, target.into(), None, scale, gradient)
        });
        losses.sum()
    }

    fn backward(&mut self, parameters: &[f32], window: &Window, sums: &mut [f32]) {
        self.accumulator.begin(&self.logit_gradient);
        self.accumulator.add_weights(&self.output, &self.activations[self.layers.len()], sums);
        self.accumulator.add_bias(&mut sums[self.output.place.end..]);
        self.output.propagate(parameters, &self.logit_gradient, &mut self.gradient);
        for (layer, inputs) in self.layers.iter_mut().zip(&self.activations).rev() {
            layer.backward(parameters, &window.counts, &mut self.gradient);
            layer.accumulate(&mut self.accumulator, inputs, sums);
        }
        for (position, &symbol) in window.symbols.iter().enumerate() {
            add(self.gradient.row(position), &mut sums[usize::from(symbol) * self.embedding..]);
        }
    }
}
