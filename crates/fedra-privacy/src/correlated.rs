//! Noise that later rounds partly take back: McMahan, Xu and Zhang, "A Hassle-free Algorithm for Strong Differential
//! Privacy in Federated Learning Systems", 2024.
//!
//! The strategy is the lower triangular Toeplitz matrix C with c₀ = 1 and cᵢ = Σ ω θ^(i−1) over its buffers. The sums x
//! are released as x + C⁻¹z, which tells no more than the one Gaussian mechanism Cx + z.

use crate::SecretRng;
use crate::clipping::FineGrid;
use crate::noise::DiscreteGaussian;

/// Tuning takes time for each round.
pub const MAX_ROUNDS: u32 = 100_000;
/// More would leave the sampler no room for a fine grid.
pub const MAX_MULTIPLIER: f64 = 1e3;

/// When one client can be in a sum.
#[derive(Clone, Copy, Debug)]
pub struct Turns {
    pub rounds: u32,
    /// The least difference between the numbers of two of its rounds.
    pub separation: u32,
    pub most: u32,
}

/// Each buffer's decay θ and scale ω. Without any, the noise is independent.
#[derive(Clone, Debug, Default)]
pub struct Strategy(Vec<[f64; 2]>);

impl Strategy {
    /// `None` unless its coefficients are positive and never rise, which the sensitivity's formula needs.
    pub fn new(buffers: Vec<[f64; 2]>) -> Option<Strategy> {
        let are_sound = buffers.iter().all(|&[decay, scale]| decay > 0.0 && decay <= 1.0 && scale >= 0.0);
        (are_sound && buffers.iter().map(|[_, scale]| scale).sum::<f64>() <= 1.0).then_some(Strategy(buffers))
    }

    /// The one buffer that leaves the last model with least noise. Every machine finds the same, since the search takes
    /// only the operations that IEEE 754 defines exactly.
    pub fn tuned(turns: Turns) -> Strategy {
        let strategy = |[loss, scale]: [f64; 2]| Strategy::new(vec![[1.0 - loss, scale]]);
        let gain = |point| strategy(point).map_or(0.0, |it| it.gain(turns));
        let (mut point, mut stride) = ([0.1, 0.3], 4f64);
        while stride > 1.01 {
            let factors = [1.0, stride, stride.recip()];
            let around =
                factors.into_iter().flat_map(|one| factors.map(|other| [point[0] * one, point[1] * other]));
            let (best, next) =
                around.map(|it| (gain(it), it)).max_by(|a, b| a.0.total_cmp(&b.0)).expect("there are nine");
            if best > 1.00001 * gain(point) { point = next } else { stride = stride.sqrt() }
        }
        strategy(point).filter(|it| it.gain(turns) > 1.0).unwrap_or_default()
    }

    pub fn buffers(&self) -> &[[f64; 2]] {
        &self.0
    }

    /// The furthest that one client's turns, each of norm 1, can move Cx. That is when they come as early as they may.
    pub fn sensitivity(&self, Turns { rounds, separation, most }: Turns) -> f64 {
        let mut state = vec![0.0; self.0.len()];
        let squares = (0..rounds).map(|round| {
            let turn = f64::from(round % separation == 0 && round / separation < most);
            let moved = turn + self.carried(&state);
            self.take_in(&mut state, turn);
            moved * moved
        });
        squares.sum::<f64>().sqrt()
    }

    /// The deviation of all so many `rounds`' noise together, where each z has deviation 1.
    pub fn total_deviation(&self, rounds: u32) -> f64 {
        let mut state = vec![0.0; self.0.len()];
        let squares = (0..rounds).map(|_| {
            let left = 1.0 - self.carried(&state);
            self.take_in(&mut state, left);
            left * left
        });
        squares.sum::<f64>().sqrt()
    }

    /// How many times less noise the last model has than with independent noise at the same ε.
    pub fn gain(&self, turns: Turns) -> f64 {
        let noise =
            |strategy: &Strategy| strategy.sensitivity(turns) * strategy.total_deviation(turns.rounds);
        noise(&Strategy::default()) / noise(self)
    }

    /// Adds the next of so many `rounds`' noise to `sum`, which one client moves by up to `norm` steps.
    ///
    /// The `state` begins empty. It is secret: with it, the noise so far could be taken out.
    pub fn release(
        &self,
        sum: Vec<i64>,
        norm: f64,
        multiplier: f64,
        rounds: u32,
        state: &mut Vec<f64>,
        rng: &mut SecretRng,
    ) -> Vec<f64> {
        let refinement = (FineGrid::new(multiplier).norm() / norm).ceil();
        // Rounding what is carried can move each value of each round by one more step.
        let (unit, slack) = (norm * refinement, (f64::from(rounds) * sum.len() as f64).sqrt());
        let mut fresh = vec![0; sum.len()];
        DiscreteGaussian::new(multiplier * (unit + slack))
            .expect("the multiplier is bounded")
            .fill(&mut fresh, rng);
        state.resize(sum.len() * self.0.len(), 0.0);
        let noisy = sum.into_iter().zip(fresh).enumerate().map(|(place, (steps, fresh))| {
            let state = &mut state[place * self.0.len()..][..self.0.len()];
            let noise = fresh - (self.carried(state) * unit).round() as i64;
            self.take_in(state, noise as f64 / unit);
            steps.wrapping_mul(refinement as i64).wrapping_add(noise) as f64 / refinement
        });
        noisy.collect()
    }

    fn carried(&self, state: &[f64]) -> f64 {
        self.0.iter().zip(state).map(|([_, scale], sum)| scale * sum).sum()
    }

    fn take_in(&self, state: &mut [f64], value: f64) {
        // The last term keeps a sum from fading into subnormal numbers, which are slow.
        self.0.iter().zip(state).for_each(|([decay, _], sum)| *sum = decay * *sum + value + 1e-100);
    }
}
