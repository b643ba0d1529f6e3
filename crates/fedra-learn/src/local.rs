//! A client's stochastic gradient descent, as in McMahan et al., "Communication-Efficient Learning of Deep Networks
//! from Decentralized Data", 2017.

use fedra_core::{Stream, Update, Values};
use rand::seq::SliceRandom;

use crate::schedule::RateSchedule;

/// The lane with the steps that a trainer took, and their rate. It stays at the client.
pub(crate) const STEPS: &str = "steps";

#[derive(Clone, Debug)]
pub struct LocalTraining {
    pub effort: Effort,
    /// Rows per step; `None` is all of them.
    pub batch_size: Option<usize>,
    /// The rate before any schedule or decay.
    pub learning_rate: f64,
    /// Multiplies the rate after each round.
    pub learning_rate_decay: f64,
    pub schedule: RateSchedule,
    /// Momentum, which starts from rest in each round.
    pub momentum: f64,
    /// The L2 penalty's coefficient.
    pub weight_decay: f64,
}

impl LocalTraining {
    /// The steps that a client with so many `rows` takes in a round.
    pub fn steps(&self, rows: usize) -> usize {
        match self.effort {
            _ if rows == 0 => 0,
            Effort::Epochs(epochs) => epochs as usize * rows.div_ceil(self.batch_size.unwrap_or(rows)),
            Effort::Steps(steps) => steps as usize,
        }
    }

    /// Calls `step` on each batch of the shuffled `rows`, until that fails.
    pub fn for_each_batch<E>(
        &self,
        rows: &[u32],
        shuffle: &mut Stream,
        mut step: impl FnMut(&[u32]) -> Result<(), E>,
    ) -> Result<(), E> {
        let (batch_size, mut steps_left) = (self.batch_size.unwrap_or(rows.len()), self.steps(rows.len()));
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

    /// The training that a trainer says it did in place of this one, if it has said so in `update`.
    pub(crate) fn as_taken(&self, update: &mut Update) -> Option<Self> {
        let Values::Reals(figures) = update.take(STEPS)? else { return None };
        let (effort, learning_rate) = (Effort::Steps(*figures.first()? as u32), *figures.last()?);
        Some(Self {
            effort,
            learning_rate,
            learning_rate_decay: 1.0,
            schedule: Default::default(),
            ..self.clone()
        })
    }

    /// The learning rate in `round`, counted from 1.
    pub fn learning_rate_in(&self, round: u32) -> f64 {
        self.schedule.rate_in(round, self.learning_rate)
            * self.learning_rate_decay.powf(round.saturating_sub(1).into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    /// Passes over its rows.
    Epochs(u32),
    /// Batches, however many rows it has.
    Steps(u32),
}

/// A term of the loss that an algorithm adds, as its gradient: more weight decay, and a constant for each parameter.
pub struct GradientTerm {
    pub decay: f32,
    pub offset: Vec<f32>,
}
