//! Takes SGD steps on the LSTM of McMahan et al. (2017), for `benchmarks/lstm.py` to time.
//!
//! `cargo bench -p fedra-nn --bench lstm -- [STEPS LENGTH...]`
//!
//! Each step's batch has a sequence of each length. By default there are 50 steps, of ten times 80.

use std::hint::black_box;
use std::time::Instant;

use fedra_nn::{Architecture, Engine, Examples, Inputs, Network, Objective, Sgd, ShapeError};

fn main() -> Result<(), ShapeError> {
    let numbers: Vec<u32> = std::env::args().filter_map(|argument| argument.parse().ok()).collect();
    let (&steps, lengths) = numbers.split_first().unwrap_or((&50, &[80; 10]));
    let architecture = Architecture::Lstm { embedding: 8, hidden: vec![256, 256] };
    let network = Network::new(architecture, Objective::Multiclass { classes: 256 })?;
    let mut state = 1_u32;
    let mut uniform = || {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (state >> 8) as f32 / (1 << 24) as f32
    };
    let bounds: Vec<u32> = (0..=lengths.len()).map(|row| lengths[..row].iter().sum()).collect();
    let symbols: Vec<u8> = (0..=bounds[lengths.len()]).map(|_| (uniform() * 256.0) as u8).collect();
    let inputs = Inputs::Sequences { symbols: &symbols, bounds: &bounds };
    let examples = Examples { inputs, targets: &[], class_weights: None };
    let rows: Vec<u32> = (0..lengths.len() as u32).collect();

    let mut engine = Engine::new(&network);
    engine.load(&network.initialise(uniform));
    let began = Instant::now();
    for _ in 0..steps {
        black_box(engine.step(examples, &rows, Sgd { learning_rate: 0.1, momentum: 0.0, weight_decay: 0.0 }));
    }
    println!("{:.1?} a step", began.elapsed() / steps.max(1));
    Ok(())
}
