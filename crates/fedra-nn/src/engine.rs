//! Training and prediction for one model at a time.

use crate::body::Body;
use crate::buffer::{Aligned, CHUNK_ROWS};
use crate::examples::{Examples, Inputs};
use crate::network::Network;
use crate::sgd::Sgd;
use crate::simd::InstructionSet;

/// One thread's copy of a model, with the buffers to train it.
///
/// After [`load`](Self::load), results depend only on the arguments and the instruction set, never on
/// earlier use. Infinities and NaN spread to the loss and the parameters.
///
/// # Panics
///
/// Methods panic on a parameter slice of the wrong length, inputs of the wrong kind, or a row or class that is out of range.
pub struct Engine {
    network: Network,
    set: InstructionSet,
    body: Body,
    parameters: Aligned,
    // These two are allocated on first use: plain SGD on small batches needs neither.
    gradient: Option<Aligned>,
    velocity: Option<Aligned>,
    offset: Option<Aligned>,
}

impl Engine {
    pub fn new(network: &Network) -> Engine {
        Self::with_instruction_set(network, InstructionSet::best())
    }

    /// Like [`new`](Self::new), for testing and timing the slower instruction sets too.
    pub fn with_instruction_set(network: &Network, set: InstructionSet) -> Engine {
        let body = Body::new(set, network);
        let parameters = Aligned::zeros(body.size());
        Engine {
            network: network.clone(),
            set,
            body,
            parameters,
            gradient: None,
            velocity: None,
            offset: None,
        }
    }

    pub fn network(&self) -> &Network {
        &self.network
    }

    /// Replaces the parameters and resets the momentum and the offset.
    pub fn load(&mut self, parameters: &[f32]) {
        self.body.import(parameters, &mut self.parameters);
        self.body.forget_parameters();
        if let Some(velocity) = &mut self.velocity {
            velocity.fill(0.0);
        }
        self.offset = None;
    }

    /// Adds `offset` to the gradient of every step from now on.
    pub fn offset_gradients(&mut self, offset: &[f32]) {
        self.body.import(offset, self.offset.insert(Aligned::zeros(self.parameters.len())));
    }

    /// Takes one step on the mean loss of `rows`, however many, and returns their summed loss before it.
    ///
    /// With no rows, nothing changes. An LSTM's mean is over all the symbols that it predicts, and its
    /// summed loss is that mean times the number of rows.
    pub fn step(&mut self, examples: Examples, rows: &[u32], sgd: Sgd) -> f64 {
        if rows.is_empty() {
            return 0.0;
        }
        if let Body::Stack(stack) = &mut self.body
            && sgd.is_plain()
            && self.offset.is_none()
            && rows.len() <= CHUNK_ROWS
        {
            // Adding the scaled gradient straight to the parameters touches only those that change.
            let scale = -sgd.learning_rate / rows.len() as f32;
            let loss = stack.differentiate(&self.parameters, examples, rows, scale);
            stack.accumulate(&mut self.parameters);
            return loss;
        }
        let size = self.parameters.len();
        let gradient = self.gradient.get_or_insert_with(|| Aligned::zeros(size));
        let loss = self.body.mean_gradient(&self.parameters, examples, rows, gradient);
        if let Some(offset) = &self.offset {
            self.set.vectorise(
                #[inline(always)]
                || gradient.iter_mut().zip(offset.iter()).for_each(|(gradient, offset)| *gradient += offset),
            );
        }
        let velocity =
            (sgd.momentum != 0.0).then(|| &mut **self.velocity.get_or_insert_with(|| Aligned::zeros(size)));
        sgd.apply(self.set, &mut self.parameters, gradient, velocity);
        self.body.forget_parameters();
        loss
    }

    /// Writes the gradient of the mean loss of `rows`, and returns their summed loss.
    pub fn gradient(&mut self, examples: Examples, rows: &[u32], gradient: &mut [f32]) -> f64 {
        let sums = self.gradient.get_or_insert_with(|| Aligned::zeros(self.parameters.len()));
        let loss = self.body.mean_gradient(&self.parameters, examples, rows, sums);
        self.body.export(sums, gradient);
        loss
    }

    pub fn store(&self, parameters: &mut [f32]) {
        self.body.export(&self.parameters, parameters);
    }

    /// The current parameters minus `start`.
    pub fn delta(&self, start: &[f32]) -> Vec<f32> {
        let mut delta = vec![0.0; start.len()];
        self.store(&mut delta);
        self.set.vectorise(
            #[inline(always)]
            || delta.iter_mut().zip(start).for_each(|(current, start)| *current -= start),
        );
        delta
    }

    /// Replaces `outputs` with each row's logits or value, which do not depend on the other rows.
    ///
    /// An LSTM gives logits for every symbol of a row but the first.
    pub fn predict(&mut self, inputs: Inputs, rows: &[u32], outputs: &mut Vec<f32>) {
        outputs.clear();
        let stack = match &mut self.body {
            Body::Stack(stack) => stack,
            Body::Recurrent { layers, .. } => {
                return layers.predict(&self.parameters, inputs.sequences(rows), outputs);
            }
        };
        outputs.reserve(rows.len() * self.network.outputs());
        for rows in rows.chunks(CHUNK_ROWS) {
            let chunk = stack.forward(&self.parameters, inputs, rows);
            (0..rows.len()).for_each(|example| outputs.extend_from_slice(chunk.row(example)));
        }
    }

    /// Lets an LSTM read `sequences`, none of them empty, and go on. `choose` gets a sequence's index and
    /// the logits of its next symbol, and gives the symbol to append, or `None` to end it.
    pub fn extend(&mut self, sequences: &mut [Vec<u8>], choose: &mut dyn FnMut(usize, &[f32]) -> Option<u8>) {
        let Body::Recurrent { layers, .. } = &mut self.body else { panic!("only an LSTM takes sequences") };
        layers.extend(&self.parameters, sequences, choose);
    }
}
