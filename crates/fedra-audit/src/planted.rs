//! A client without data, which pushes the model only where the audit tells it to.

use fedra_core::{Flat, Rejection, Update};
use fedra_learn::dpsgd::{Gradients, Lend};
use fedra_learn::{Lesson, Trainee};

/// Its person `i` pushes the parameter `first + i` by `pushes[i]`. Further people push nothing.
#[derive(Clone, Copy, Default)]
pub struct Planted<'a> {
    pub first: usize,
    pub pushes: &'a [f32],
    /// The number of people that it claims under record-level privacy.
    pub people: usize,
}

impl Trainee for Planted<'_> {
    fn train(&mut self, lesson: &Lesson) -> Result<(Flat, Update), Rejection> {
        let mut delta = Flat::zeros(lesson.turn.model.layout());
        delta.narrow[self.first..][..self.pushes.len()].copy_from_slice(self.pushes);
        Ok((delta, Update::new(1)))
    }

    fn people(&mut self) -> Result<usize, Rejection> {
        Ok(self.people)
    }

    fn with_gradients(&mut self, _: &fedra_core::Turn, train: Lend) -> Result<(), Rejection> {
        train(self)
    }
}

impl Gradients for Planted<'_> {
    fn load(&mut self, _: &[f32]) {}

    fn gradient(&mut self, person: usize, gradient: &mut [f32]) {
        gradient.fill(0.0);
        if let Some(push) = self.pushes.get(person) {
            gradient[self.first + person] = -push;
        }
    }
}
