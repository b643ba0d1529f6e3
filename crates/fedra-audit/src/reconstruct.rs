//! From an update to the inputs behind it, knowing only the model that it started from.
//!
//! Each step moves a dense unit's weights by its input times the move of its bias. The ratio of the
//! two is so a mixture of the inputs that reached the unit, and exactly the input if only one did.

use std::sync::atomic::{AtomicBool, Ordering};

use fedra_nn::Convolutions;

use crate::lab::Lab;

/// Steps of the search for an image behind convolutions.
const SEARCH_STEPS: u16 = 100;
/// The most values that the guesses from one update may have together.
const MAX_GUESSED_VALUES: usize = 50_000;
/// The most guesses from one update, if each takes a search.
const MAX_SEARCHES: usize = 3;

pub struct Reconstructor {
    /// Where the first dense layer's weights begin. Its biases follow them.
    offset: usize,
    units: usize,
    width: usize,
    takes_images: bool,
    convolutions: Option<Convolutions>,
}

impl Reconstructor {
    pub fn new(lab: &Lab) -> Reconstructor {
        let network = &lab.built.network();
        let (mut offset, mut dense) = (0, [0, 0]);
        for tensor in network.tensors() {
            if let [units, width] = tensor.shape[..] {
                dense = [units, width];
                break;
            }
            offset += tensor.shape.iter().product::<usize>();
        }
        Reconstructor {
            offset,
            units: dense[0],
            width: dense[1],
            takes_images: lab.built.encoding().is_none(),
            convolutions: Convolutions::of(network, &lab.model.values().narrow),
        }
    }

    /// Whether each guess takes a search, and not only a division.
    pub fn searches(&self) -> bool {
        self.convolutions.is_some()
    }

    /// The input behind an update of one example. `None` if time ran out.
    pub fn one(&self, update: &[f32], stop: &AtomicBool) -> Option<Vec<f32>> {
        self.input_for(self.fitted(update), stop)
    }

    /// Guesses at the inputs behind an update of many examples. `None` if time ran out.
    pub fn many(&self, update: &[f32], stop: &AtomicBool) -> Option<Vec<Vec<f32>>> {
        let ratios = self.rows(update).filter(|(_, bias)| *bias != 0.0).map(|(weights, bias)| {
            let ratio: Vec<f32> = weights.iter().map(|weight| weight / bias).collect();
            (self.doubt(&ratio, bias), ratio)
        });
        let mut ratios: Vec<_> = ratios.collect();
        ratios.sort_by(|a, b| a.0.total_cmp(&b.0));
        let count =
            if self.searches() { MAX_SEARCHES } else { (MAX_GUESSED_VALUES / self.width).clamp(2, 64) };
        let guesses = [self.fitted(update)].into_iter().chain(ratios.into_iter().map(|(_, ratio)| ratio));
        guesses.take(count).map(|guess| self.input_for(guess, stop)).collect()
    }

    /// Each unit's change of weights and of bias.
    fn rows<'a>(&self, update: &'a [f32]) -> impl Iterator<Item = (&'a [f32], f32)> {
        let (weights, biases) = update[self.offset..].split_at(self.units * self.width);
        weights.chunks_exact(self.width).zip(biases.iter().copied())
    }

    /// The one input that explains all units best, by least squares.
    fn fitted(&self, update: &[f32]) -> Vec<f32> {
        let total: f64 = self.rows(update).map(|(_, bias)| f64::from(bias).powi(2)).sum();
        let mut input = vec![0.0; self.width];
        for (weights, bias) in self.rows(update).filter(|(_, bias)| *bias != 0.0) {
            let share = (f64::from(bias) / total) as f32;
            input.iter_mut().zip(weights).for_each(|(sum, weight)| *sum += share * weight);
        }
        input
    }

    /// Ranks a unit's ratio. Pixels and their features are never negative, but mixtures of them can be.
    fn doubt(&self, ratio: &[f32], bias: f32) -> f32 {
        if !self.takes_images {
            return -bias.abs();
        }
        let (negative, all) = ratio.iter().fold((0.0, f32::MIN_POSITIVE), |(negative, all), value| {
            (negative - value.min(0.0), all + value.abs())
        });
        negative / all
    }

    /// The model's input, given that of its first dense layer.
    fn input_for(&self, mut guess: Vec<f32>, stop: &AtomicBool) -> Option<Vec<f32>> {
        let proceed = || !stop.load(Ordering::Relaxed);
        if let Some(convolutions) = &self.convolutions {
            guess = convolutions.preimage(&guess, SEARCH_STEPS, &proceed)?;
        }
        let (low, high) = if self.takes_images { (0.0, 1.0) } else { (-1e6, 1e6) };
        let bounded = |value: f32| if value.is_nan() { 0.0 } else { value.clamp(low, high) };
        proceed().then(|| guess.into_iter().map(bounded).collect())
    }
}
