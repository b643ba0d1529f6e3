//! Fedra's built-in training engine: linear models, MLPs, a CNN and LSTMs, tuned for many small SGD steps.
//!
//! This crate is internal to Fedra and makes no promise of stability. Use the `fedra` crate instead.
//!
//! A [`Network`] describes a model, whose parameters are one flat vector in PyTorch's layout. An
//! [`Engine`] trains and runs it on one thread.
//!
//! ```
//! use fedra_nn::{Architecture, Engine, Examples, Inputs, Network, Objective, Sgd};
//!
//! let network = Network::new(Architecture::Dense { inputs: 1, hidden: vec![] }, Objective::Regression)?;
//! let inputs = Inputs::Floats(&[-1.0, 1.0]);
//! let examples = Examples { inputs, targets: &[-1.0, 5.0], class_weights: None };
//!
//! let start = [0.0, 0.0];
//! let mut engine = Engine::new(&network);
//! engine.load(&start);
//! engine.step(examples, &[0, 1], Sgd { learning_rate: 0.5, momentum: 0.0, weight_decay: 0.0 });
//! assert_eq!(engine.delta(&start), [3.0, 2.0]);
//! # Ok::<(), fedra_nn::ShapeError>(())
//! ```

mod body;
mod buffer;
mod engine;
mod examples;
mod kernels;
mod layers;
mod loss;
mod network;
mod preimage;
mod recurrent;
mod sgd;
mod simd;
mod stack;

pub use engine::Engine;
pub use examples::{Examples, Inputs};
pub use network::{Architecture, Network, Objective, ShapeError, TensorShape};
pub use preimage::Convolutions;
pub use recurrent::UNROLL;
pub use sgd::Sgd;
pub use simd::InstructionSet;
