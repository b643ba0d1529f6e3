//! Federated averaging: McMahan et al., "Communication-Efficient Learning of Deep Networks from
//! Decentralized Data", 2017. FedSGD is the case of one step on a full batch.

use rand::seq::SliceRandom;

use super::Moments;
use crate::model::{Flat, Model, ModelError};
use crate::plan::{Aggregation, Effort, LocalTraining};
use crate::seed::Stream;

/// The client's half: calls `step` on each batch of its shuffled rows, until that fails.
pub fn client_steps<E>(
    local: &LocalTraining,
    rows: &[u32],
    shuffle: &mut Stream,
    mut step: impl FnMut(&[u32]) -> Result<(), E>,
) -> Result<(), E> {
    if rows.is_empty() {
        return Ok(());
    }
    let batch_size = local.batch_size.unwrap_or(rows.len());
    let mut steps_left = steps(local, rows.len());
    let mut rows = rows.to_vec();
    while steps_left > 0 {
        rows.shuffle(shuffle);
        for batch in rows.chunks(batch_size).take(steps_left) {
            step(batch)?;
            steps_left -= 1;
        }
    }
    Ok(())
}

/// The steps that a client with so many `rows` takes in a round.
pub fn steps(local: &LocalTraining, rows: usize) -> usize {
    match local.effort {
        _ if rows == 0 => 0,
        Effort::Epochs(epochs) => epochs as usize * rows.div_ceil(local.batch_size.unwrap_or(rows)),
        Effort::Steps(steps) => steps as usize,
    }
}

/// The coordinator's half: moves the model along the clients' mean delta.
pub fn server_step(
    aggregation: &Aggregation,
    model: &Model,
    mut mean_delta: Flat,
    moments: &mut Moments,
) -> Result<Model, ModelError> {
    aggregation.optimizer.rescale(model.layout(), &mut mean_delta, aggregation.learning_rate, moments);
    model.moved_by(mean_delta)
}
