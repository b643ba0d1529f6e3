//! One layer of long short-term memory, as in `torch.nn.LSTM`.

use super::weights::{Accumulator, Weights, add};
use crate::buffer::Grid;
use crate::kernels::squash::{sigmoid, tanh};
use crate::network::GATES;
use crate::simd::InstructionSet;

pub struct Lstm {
    set: InstructionSet,
    width: usize,
    input: Weights,
    recurrent: Weights,
    /// The latest output and cell of each sequence.
    state: [Grid; 2],
    /// The output and cell that each position started from.
    before: [Grid; 2],
    /// Each position's input, forget, candidate and output gates, and after `backward` their gradients.
    gates: Grid,
    /// The tanh of each position's cell.
    squashed: Grid,
    cell_gradient: Grid,
}

impl Lstm {
    /// Its parameters begin at `start`.
    pub fn new(set: InstructionSet, start: usize, inputs: usize, width: usize) -> Self {
        let input = Weights::new(set, start, inputs, GATES * width);
        let recurrent = Weights::new(set, input.place.end, width, GATES * width);
        let [state, before] = [(); 2].map(|()| [Grid::new(), Grid::new()]);
        let (gates, squashed, cell_gradient) = (Grid::new(), Grid::new(), Grid::new());
        Self { set, width, input, recurrent, state, before, gates, squashed, cell_gradient }
    }

    pub fn forget_parameters(&mut self) {
        self.input.forget();
        self.recurrent.forget();
    }

    /// Starts so many sequences afresh.
    pub fn begin(&mut self, sequences: usize) {
        self.state.iter_mut().for_each(|state| state.zero(sequences, self.width));
    }

    /// Ends a sequence, whose place the last one takes.
    pub fn swap_remove(&mut self, sequence: usize) {
        self.state.iter_mut().for_each(|state| state.swap_remove(sequence));
    }

    /// Advances the first `counts[0]` sequences by a position, then the first `counts[1]`, and so on.
    pub fn forward(&mut self, parameters: &[f32], counts: &[usize], inputs: &Grid, outputs: &mut Grid) {
        let (first_bias, second_bias) = parameters[self.recurrent.place.end..].split_at(GATES * self.width);
        let mut bias = first_bias.to_vec();
        add(second_bias, &mut bias);
        self.gates.repeat(inputs.rows, &bias);
        self.input.forward(parameters).multiply(
            inputs.rows_from(0),
            inputs.rows,
            self.gates.rows_from_mut(0),
        );
        for grid in self.before.iter_mut().chain([&mut self.squashed, outputs]) {
            grid.reshape(inputs.rows, self.width);
        }
        let mut first = 0;
        for &count in counts {
            let gates = self.gates.rows_from_mut(first);
            self.recurrent.forward(parameters).multiply(self.state[0].rows_from(0), count, gates);
            self.set.vectorise(
                #[inline(always)]
                || {
                    for (sequence, position) in (first..first + count).enumerate() {
                        self.advance(sequence, position);
                        outputs.row_mut(position).copy_from_slice(self.state[0].row(sequence));
                    }
                },
            );
            first += count;
        }
    }

    /// Takes the outputs' `gradient` back through the latest `forward`, and leaves the inputs' in its place.
    pub fn backward(&mut self, parameters: &[f32], counts: &[usize], gradient: &mut Grid) {
        self.cell_gradient.zero(counts[0], self.width);
        let mut first = gradient.rows;
        for (time, &count) in counts.iter().enumerate().rev() {
            first -= count;
            self.set.vectorise(
                #[inline(always)]
                || {
                    for (sequence, position) in (first..first + count).enumerate() {
                        self.retreat(sequence, position, gradient.row(position));
                    }
                },
            );
            if time > 0 {
                let earlier = gradient.rows_from_mut(first - counts[time - 1]);
                self.recurrent.backward(parameters).multiply(self.gates.rows_from(first), count, earlier);
            }
        }
        self.input.propagate(parameters, &self.gates, gradient);
    }

    /// Adds the parameters' gradient from the latest `backward` to `sums`.
    pub fn accumulate(&self, accumulator: &mut Accumulator, inputs: &Grid, sums: &mut [f32]) {
        accumulator.begin(&self.gates);
        accumulator.add_weights(&self.input, inputs, sums);
        accumulator.add_weights(&self.recurrent, &self.before[0], sums);
        for bias in 0..2 {
            accumulator.add_bias(&mut sums[self.recurrent.place.end + bias * GATES * self.width..]);
        }
    }

    #[inline(always)]
    fn advance(&mut self, sequence: usize, position: usize) {
        for (before, state) in self.before.iter_mut().zip(&self.state) {
            before.row_mut(position).copy_from_slice(state.row(sequence));
        }
        let [output, cell] = &mut self.state;
        let rows = [output.row_mut(sequence), cell.row_mut(sequence), self.squashed.row_mut(position)];
        let [output, cell, squashed] = rows;
        let [input, forget, candidate, exposure] = split(self.gates.row_mut(position));
        for gate in [&mut *input, &mut *forget, &mut *exposure] {
            for value in gate {
                *value = sigmoid(*value);
            }
        }
        for value in &mut *candidate {
            *value = tanh(*value);
        }
        for (cell, (forget, (input, candidate))) in
            cell.iter_mut().zip(forget.iter().zip(input.iter().zip(&*candidate)))
        {
            *cell = forget * *cell + input * candidate;
        }
        for ((output, squashed), (cell, exposure)) in
            output.iter_mut().zip(squashed).zip(cell.iter().zip(&*exposure))
        {
            *squashed = tanh(*cell);
            *output = exposure * *squashed;
        }
    }

    #[inline(always)]
    fn retreat(&mut self, sequence: usize, position: usize, output_gradient: &[f32]) {
        let [input, forget, candidate, exposure] = split(self.gates.row_mut(position));
        let cell_gradient = self.cell_gradient.row_mut(sequence);
        let known = output_gradient.iter().zip(self.squashed.row(position));
        for ((cell, exposure), (output, squashed)) in cell_gradient.iter_mut().zip(exposure).zip(known) {
            *cell += output * *exposure * (1.0 - squashed * squashed);
            *exposure *= output * squashed * (1.0 - *exposure);
        }
        for ((input, candidate), cell) in input.iter_mut().zip(candidate).zip(&*cell_gradient) {
            let passed = cell * *input;
            *input = passed * *candidate * (1.0 - *input);
            *candidate = passed * (1.0 - *candidate * *candidate);
        }
        for ((forget, cell), before) in forget.iter_mut().zip(cell_gradient).zip(self.before[1].row(position))
        {
            *cell *= *forget;
            *forget = *cell * before * (1.0 - *forget);
        }
    }
}

#[inline(always)]
fn split(gates: &mut [f32]) -> [&mut [f32]; GATES] {
    let width = gates.len() / GATES;
    let (front, back) = gates.split_at_mut(2 * width);
    let ((input, forget), (candidate, exposure)) = (front.split_at_mut(width), back.split_at_mut(width));
    [input, forget, candidate, exposure]
}
