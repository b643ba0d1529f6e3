//! An app's own training code, for a job with `model.kind = "external"`.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use fedra::{Context, Report, TrainerError, Weights};

use crate::error::FedraError;

/// How often a turn in the app's code is checked for having been called off.
const CANCEL_CHECK: Duration = Duration::from_millis(50);

#[derive(uniffi::Record)]
pub struct Tensor {
    /// Such as `f32` or `i64`.
    pub dtype: String,
    pub shape: Vec<u64>,
    /// The values in row-major order, little-endian.
    pub bytes: Vec<u8>,
}

pub fn to_app(weights: &Weights) -> HashMap<String, Tensor> {
    let tensors = weights.iter().map(|(name, tensor)| {
        let shape = tensor.shape().iter().map(|&side| side as u64).collect();
        (name.clone(), Tensor { dtype: tensor.dtype().to_string(), shape, bytes: tensor.bytes().into() })
    });
    tensors.collect()
}

/// One turn's work.
#[derive(uniffi::Record)]
pub struct Task {
    pub weights: HashMap<String, Tensor>,
    pub round: u32,
    /// For shuffling. Anyone who has the job can work it out.
    pub seed: u64,
    pub learning_rate: f64,
    /// The job's `[training]` table, as JSON.
    pub training: String,
    /// Its `[config]` table, as JSON.
    pub config: String,
    pub cancellation: Arc<Cancellation>,
}

#[derive(Default, uniffi::Object)]
pub struct Cancellation(AtomicBool);

#[uniffi::export]
impl Cancellation {
    /// Whether the turn has been called off. Ask after each batch, and return anything once it has.
    pub fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

#[derive(uniffi::Record)]
pub struct Measures {
    pub examples: u32,
    /// Means over those examples.
    pub metrics: HashMap<String, f64>,
}

#[derive(uniffi::Record)]
pub struct Trained {
    /// The new bytes of each tensor that changed.
    pub weights: HashMap<String, Vec<u8>>,
    pub measures: Measures,
}

/// An error costs the device that round, and it goes on.
#[uniffi::export(with_foreign)]
pub trait Trainer: Send + Sync {
    fn fit(&self, task: Task) -> Result<Trained, FedraError>;
    /// Scores the weights on held-out examples, of which there may be none.
    fn evaluate(&self, task: Task) -> Result<Measures, FedraError>;
}

pub struct AppTrainer(pub Arc<dyn Trainer>);

impl fedra::Trainer for AppTrainer {
    fn fit(&mut self, weights: &mut Weights, context: &Context) -> Result<Report, TrainerError> {
        let Trained { weights: changed, measures } = take_turn(weights, context, |task| self.0.fit(task))?;
        for (name, bytes) in changed {
            let tensor = weights.get_mut(&name).ok_or_else(|| format!("the model has no tensor `{name}`"))?;
            let (wanted, given) = (tensor.bytes().len(), bytes.len());
            if wanted != given {
                return Err(
                    format!("the tensor `{name}` has {wanted} bytes, and the trainer gave {given}").into()
                );
            }
            *tensor = fedra_core::tensor_from_bytes(tensor.dtype(), tensor.shape(), &bytes);
        }
        Ok(measures.into_report())
    }

    fn evaluate(&mut self, weights: &Weights, context: &Context) -> Result<Report, TrainerError> {
        take_turn(weights, context, |task| self.0.evaluate(task)).map(Measures::into_report)
    }
}

impl Measures {
    fn into_report(self) -> Report {
        self.metrics
            .into_iter()
            .fold(Report::new(self.examples as usize), |report, (name, value)| report.metric(name, value))
    }
}

/// The app's code runs on a thread of its own, since only this one can ask the `context` whether to stop.
fn take_turn<T: Send>(
    weights: &Weights,
    context: &Context,
    work: impl FnOnce(Task) -> Result<T, FedraError> + Send,
) -> Result<T, TrainerError> {
    let cancellation = Arc::new(Cancellation::default());
    let task = Task {
        weights: to_app(weights),
        round: context.round(),
        seed: context.seed(),
        learning_rate: context.learning_rate(),
        training: context.training::<serde_json::Value>()?.to_string(),
        config: context.config::<serde_json::Value>()?.to_string(),
        cancellation: cancellation.clone(),
    };
    std::thread::scope(|scope| {
        let (sender, answer) = mpsc::channel();
        scope.spawn(move || _ = sender.send(work(task)));
        loop {
            match answer.recv_timeout(CANCEL_CHECK) {
                Err(RecvTimeoutError::Timeout) => {
                    cancellation.0.store(context.is_cancelled(), Ordering::Relaxed)
                }
                answer => return Ok(answer??),
            }
        }
    })
}
