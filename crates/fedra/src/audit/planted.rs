//! A learner without data, which pushes the model only where the audit tells it to.

use fedra_core::algorithm::dpsgd::Gradients;
use fedra_core::client::{Learner, Turn};
use fedra_core::message::{Cause, Rejection};
use fedra_core::model::{Flat, Model};
use fedra_core::update::Update;

/// Its unit `i` pushes the parameter `first + i` by `pushes[i]`. Further units push nothing.
#[derive(Clone, Copy, Default)]
pub struct Planted<'a> {
    pub first: usize,
    pub pushes: &'a [f32],
    /// The number of people that it claims under record-level privacy.
    pub units: usize,
}

impl Learner for Planted<'_> {
    fn survey(&mut self, _: &str, _: &Turn) -> Result<Update, Rejection> {
        Err(no_data())
    }

    fn train(&mut self, model: &Model, _: &Turn) -> Result<(Flat, Update), Rejection> {
        let mut delta = Flat::zeros(model.layout());
        delta.narrow[self.first..][..self.pushes.len()].copy_from_slice(self.pushes);
        Ok((delta, Update::new(1)))
    }

    fn evaluate(&mut self, _: &Model, _: &Turn) -> Result<Update, Rejection> {
        Err(no_data())
    }

    fn units(&mut self) -> Result<usize, Rejection> {
        Ok(self.units)
    }

    fn with_gradients(
        &mut self,
        _: &Model,
        train: &mut dyn FnMut(&mut dyn Gradients) -> Result<(), Rejection>,
    ) -> Result<(), Rejection> {
        train(self)
    }
}

impl Gradients for Planted<'_> {
    fn load(&mut self, _: &[f32]) {}

    fn gradient(&mut self, unit: usize, gradient: &mut [f32]) {
        gradient.fill(0.0);
        if let Some(push) = self.pushes.get(unit) {
            gradient[self.first + unit] = -push;
        }
    }
}

fn no_data() -> Rejection {
    Rejection::new(Cause::Refused, "a canary has no data")
}
