//! LSTMs against the equations, worked one symbol at a time in f64.

use fedra_nn::{
    Architecture, Engine, Examples, Inputs, InstructionSet, Network, Objective, Sgd, ShapeError, UNROLL,
};

use crate::cases::{PLAIN, Random, assert_all_close, assert_close, gradient, predictions, stored, widen};

const SYMBOLS: usize = 37;
/// The first row spans three windows, and the rest make more than one chunk.
const ROWS: u32 = 40;

fn network(embedding: usize, hidden: &[usize], classes: usize) -> Result<Network, ShapeError> {
    Network::new(Architecture::Lstm { embedding, hidden: hidden.to_vec() }, Objective::Multiclass { classes })
}

struct Case {
    network: Network,
    parameters: Vec<f32>,
    symbols: Vec<u8>,
    bounds: Vec<u32>,
}

impl Case {
    fn all() -> [Case; 3] {
        [(1, &[1][..]), (3, &[19, 5]), (8, &[33])].map(|(embedding, hidden)| {
            let (network, mut random) = (network(embedding, hidden, SYMBOLS).unwrap(), Random(3));
            let mut bounds = vec![0, 2 * UNROLL as u32 + 7];
            (1..ROWS).for_each(|row| bounds.push(bounds[row as usize] + 1 + row * 5 % 7));
            let symbols =
                (0..=bounds[ROWS as usize]).map(|_| (random.uniform() * SYMBOLS as f32) as u8).collect();
            Case { parameters: network.initialise(|| random.uniform()), network, symbols, bounds }
        })
    }

    fn examples(&self) -> Examples<'_> {
        let inputs = Inputs::Sequences { symbols: &self.symbols, bounds: &self.bounds };
        Examples { inputs, targets: &[], class_weights: None }
    }

    fn engines(&self) -> impl Iterator<Item = Engine> {
        InstructionSet::available().into_iter().map(|set| {
            let mut engine = Engine::with_instruction_set(&self.network, set);
            engine.load(&self.parameters);
            engine
        })
    }

    /// The logits after each symbol. A window starts from the state that the case's own parameters
    /// give, so that a change to `parameters` reaches no further back than the gradient does.
    fn logits(&self, parameters: &[f64], symbols: &[u8]) -> Vec<Vec<f64>> {
        let (own, mut own_state, mut logits) = (widen(&self.parameters), Vec::new(), Vec::new());
        for window in symbols.chunks(UNROLL) {
            let mut state = own_state.clone();
            for &symbol in window {
                self.read(&own, &mut own_state, symbol);
                logits.push(self.read(parameters, &mut state, symbol));
            }
        }
        logits
    }

    fn read(&self, mut parameters: &[f64], state: &mut Vec<[Vec<f64>; 2]>, symbol: u8) -> Vec<f64> {
        let sizes = self.network.tensors().iter().map(|tensor| tensor.shape.iter().product());
        let tensors: Vec<&[f64]> = sizes.map(|size| parameters.split_off(..size).unwrap()).collect();
        let [table, layers @ .., weight, bias] = &tensors[..] else { unreachable!() };
        let affine = |weight: &[f64], bias: &[f64], x: &[f64]| -> Vec<f64> {
            let dot = |row: &[f64]| row.iter().zip(x).map(|(w, x)| w * x).sum::<f64>();
            weight.chunks(x.len()).zip(bias).map(|(row, bias)| dot(row) + bias).collect()
        };
        let mut x = table.chunks(table.len() / SYMBOLS).nth(symbol.into()).unwrap().to_vec();
        for (depth, layer) in layers.chunks(4).enumerate() {
            let width = layer[2].len() / 4;
            if state.len() == depth {
                state.push([vec![0.0; width], vec![0.0; width]]);
            }
            let [h, c] = &mut state[depth];
            let (from_x, from_h) = (affine(layer[0], layer[2], &x), affine(layer[1], layer[3], h));
            for unit in 0..width {
                let [i, f, g, o] =
                    [0, 1, 2, 3].map(|gate| from_x[gate * width + unit] + from_h[gate * width + unit]);
                let sigmoid = |value: f64| 1.0 / (1.0 + (-value).exp());
                c[unit] = sigmoid(f) * c[unit] + sigmoid(i) * g.tanh();
                h[unit] = sigmoid(o) * c[unit].tanh();
            }
            x = h.clone();
        }
        affine(weight, bias, &x)
    }

    fn mean_loss(&self, parameters: &[f64], rows: &[u32]) -> f64 {
        let mut losses = Vec::new();
        for sequence in self.examples().inputs.sequences(rows) {
            for (logits, &next) in self.logits(parameters, sequence).iter().zip(&sequence[1..]) {
                losses.push(
                    logits.iter().map(|logit| logit.exp()).sum::<f64>().ln() - logits[usize::from(next)],
                );
            }
        }
        losses.iter().sum::<f64>() / losses.len() as f64
    }
}

#[test]
fn logits_match_the_reference_whatever_the_other_rows() {
    let rows: Vec<u32> = (0..ROWS).rev().collect();
    for case in Case::all() {
        let (inputs, parameters) = (case.examples().inputs, widen(&case.parameters));
        let logits = |sequence: &[u8]| case.logits(&parameters, &sequence[..sequence.len() - 1]).concat();
        let expected: Vec<f64> = inputs.sequences(&rows).into_iter().flat_map(logits).collect();
        for mut engine in case.engines() {
            let together = predictions(&mut engine, inputs, &rows);
            assert_all_close(&together, &expected, "logits");
            let apart: Vec<f32> =
                rows.iter().flat_map(|&row| predictions(&mut engine, inputs, &[row])).collect();
            assert_eq!(together, apart);
        }
    }
}

#[test]
fn gradients_match_finite_differences() {
    const STEP: f64 = 1e-6;
    let rows: Vec<u32> = (0..ROWS).rev().collect();
    for case in Case::all() {
        let results: Vec<_> =
            case.engines().map(|mut engine| gradient(&mut engine, case.examples(), &rows)).collect();
        let (mut random, mut start) = (Random(7), 0);
        for tensor in case.network.tensors() {
            let len: usize = tensor.shape.iter().product();
            let direction: Vec<_> = (0..len).map(|_| f64::from(random.uniform()) - 0.5).collect();
            let [above, below] = [STEP, -STEP].map(|step| {
                let mut parameters = widen(&case.parameters);
                parameters[start..].iter_mut().zip(&direction).for_each(|(value, d)| *value += step * d);
                case.mean_loss(&parameters, &rows)
            });
            for (loss, gradient) in &results {
                let slope: f64 =
                    gradient[start..].iter().zip(&direction).map(|(&g, d)| f64::from(g) * d).sum();
                assert_close(slope, (above - below) / (2.0 * STEP), &tensor.name);
                assert_close(loss / f64::from(ROWS), above, "the loss");
            }
            start += len;
        }
    }
}

#[test]
fn steps_follow_the_gradient_and_the_offset_even_after_divergence() {
    for case in Case::all() {
        for (mut engine, mut fresh) in case.engines().zip(case.engines()) {
            engine.step(case.examples(), &[0, 1, 2], Sgd { learning_rate: f32::NAN, ..PLAIN });
            assert!(engine.step(case.examples(), &[0, 1, 2], PLAIN).is_nan());
            engine.load(&case.parameters);
            engine.offset_gradients(&vec![0.25; case.parameters.len()]);
            let mut expected = case.parameters.clone();
            for rows in [&[3, 9][..], &[0], &[5, 4, 5]] {
                fresh.load(&expected);
                let (loss, slopes) = gradient(&mut fresh, case.examples(), rows);
                expected.iter_mut().zip(slopes).for_each(|(value, slope)| *value -= 0.1 * (slope + 0.25));
                assert_close(engine.step(case.examples(), rows, PLAIN), loss, "the loss");
                assert_all_close(&stored(&engine), &expected, "a step");
            }
            assert_eq!(gradient(&mut engine, case.examples(), &[]), (0.0, vec![0.0; expected.len()]));
        }
    }
}

#[test]
fn extending_a_sequence_gives_the_logits_of_reading_it() {
    let rows: Vec<u32> = (0..ROWS).collect();
    for case in Case::all() {
        let whole = case.examples().inputs.sequences(&rows);
        for mut engine in case.engines() {
            let mut sequences: Vec<_> = whole.iter().map(|whole| whole[..whole.len() / 2].to_vec()).collect();
            let mut seen = vec![Vec::new(); rows.len()];
            engine.extend(&mut sequences, &mut |index, logits| {
                let next = *whole[index].get(whole[index].len() / 2 + seen[index].len() / SYMBOLS)?;
                seen[index].extend_from_slice(logits);
                Some(next)
            });
            assert_eq!(sequences, whole);
            for (&row, seen) in rows.iter().zip(seen) {
                assert!(predictions(&mut engine, case.examples().inputs, &[row]).ends_with(&seen));
            }
        }
    }
}

#[test]
fn tensors_are_named_and_drawn_as_in_pytorch() {
    let network = network(8, &[16, 4], 256).unwrap();
    let tensors: Vec<_> = network.tensors().iter().map(|it| format!("{} {:?}", it.name, it.shape)).collect();
    assert_eq!(
        tensors.join(", "),
        "0.weight [256, 8], 1.weight_ih_l0 [64, 8], 1.weight_hh_l0 [64, 16], 1.bias_ih_l0 [64], \
         1.bias_hh_l0 [64], 2.weight_ih_l0 [16, 16], 2.weight_hh_l0 [16, 4], 2.bias_ih_l0 [16], \
         2.bias_hh_l0 [16], 3.weight [256, 4], 3.bias [256]"
    );
    assert_eq!(network.initialise(|| 0.0)[2048..], [vec![-0.25; 1664], vec![-0.5; 352 + 1280]].concat());
    let mut random = Random(1);
    let embedding = &network.initialise(|| random.uniform())[..2048];
    let moment = |power| embedding.iter().map(|value| value.powi(power)).sum::<f32>() / 2048.0;
    assert!(moment(1).abs() < 0.1 && (moment(2) - 1.0).abs() < 0.1 && (moment(4) - 3.0).abs() < 0.6);
}

#[test]
fn impossible_sizes_are_refused() {
    assert_eq!(network(8, &[4], 257), Err(ShapeError::NotSymbols));
    assert_eq!(network(8, &[usize::MAX], 256), Err(ShapeError::TooLarge));
    assert_eq!(network(8, &[20_000], 256), Err(ShapeError::TooLarge));
    for (embedding, hidden) in [(0, &[4][..]), (8, &[]), (8, &[4, 0])] {
        assert!(matches!(network(embedding, hidden, 256), Err(ShapeError::Zero(_))));
    }
}
