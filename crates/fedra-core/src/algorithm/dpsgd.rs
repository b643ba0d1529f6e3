//! Record-level privacy at one site: Abadi et al., "Deep Learning with Differential Privacy", 2016.
//!
//! A unit is a person with all their rows. Neighbouring data sets differ in whether one unit's gradients count,
//! so the number of units is not hidden.

use fedra_privacy::SecretRng;
use fedra_privacy::clipping::FineGrid;
use rand::Rng;

use super::{Algorithm, fedprox};
use crate::plan::LocalTraining;
use crate::privacy::Schedule;

/// The batches in one epoch over so many `units`. Each unit is in a batch with one over this probability.
pub fn batches(local: &LocalTraining, units: usize) -> u32 {
    local.batch_size.map_or(1, |size| units.div_ceil(size)).max(1) as u32
}

/// One site's round of DP-SGD.
#[derive(Clone, Copy)]
pub struct Session<'a> {
    /// The job's settings.
    pub local: &'a LocalTraining,
    /// The round, from 1.
    pub round: u32,
    /// The number of units.
    pub units: usize,
    /// The norm to which each unit's gradient is clipped.
    pub clip: f64,
    /// The noise over that norm.
    pub noise_multiplier: f64,
}

/// What DP-SGD needs of a model and its data.
pub trait Gradients {
    /// Called before each step, with the parameters at which its gradients are taken.
    fn load(&mut self, parameters: &[f32]);
    /// Writes the gradient of one unit's loss.
    fn gradient(&mut self, unit: usize, gradient: &mut [f32]);
}

/// Trains `parameters` in place, until done or until `proceed` fails.
pub fn train<E>(
    Session { local, round, units, clip, noise_multiplier }: Session,
    parameters: &mut [f32],
    model: &mut dyn Gradients,
    rng: &mut SecretRng,
    proceed: impl Fn() -> Result<(), E>,
) -> Result<(), E> {
    let (grid, batches) = (FineGrid::new(noise_multiplier), batches(local, units));
    let expected_batch = (units as f32 / batches as f32).max(1.0);
    let (rate, momentum, decay) =
        (local.learning_rate_in(round) as f32, local.momentum as f32, local.weight_decay as f32);
    let len = parameters.len();
    // FedProx's pull involves no data, so it goes on top of the noisy gradient.
    let mu = if let Algorithm::FedProx(mu) = local.algorithm { mu } else { 0.0 };
    let (pull, offsets) = fedprox::proximal_term(mu, parameters);
    let (mut gradient, mut velocity, mut sum) = (vec![0.0; len], vec![0.0; len], vec![0; len]);
    for _ in 0..Schedule::of_site(local, batches).steps {
        model.load(parameters);
        sum.fill(0);
        for unit in 0..units {
            if batches == 1 || rng.next_u64() < u64::MAX / u64::from(batches) {
                proceed()?;
                model.gradient(unit, &mut gradient);
                grid.add(&gradient, clip, &mut sum);
            }
        }
        let noisy = grid.release(&mut sum, clip, rng);
        for (((parameter, velocity), noisy), offset) in
            parameters.iter_mut().zip(&mut velocity).zip(noisy).zip(&offsets)
        {
            *velocity = momentum * *velocity + noisy / expected_batch + (decay + pull) * *parameter + offset;
            *parameter -= rate * *velocity;
        }
        proceed()?;
    }
    Ok(())
}
