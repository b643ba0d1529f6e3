//! DP-SGD on all sites' people at once. In each round every site sends one sum of clipped gradients with a share of the
//! noise, inside a secure sum, and the coordinator takes the step.
//!
//! That step divides by the expected batch of all sites. So in the first rounds each person in a batch also adds to one
//! more value, within the same norm. The count thus takes a little of the signal, and costs no further ε.

use fedra_core::{Error, Flat, Layout, Rejection, RunState, Shape, Shapes, Totals, Turn, Update, Values};
use fedra_privacy::clipping::FineGrid;

use crate::clipped::{ClippedSum, Trained};
use crate::dpsgd::{DpSgd, Lend, poisson_sample, with_noise};

pub const GRADIENT: &str = "gradient";
/// One round in so many counts.
const COUNTING_ROUNDS: u32 = 15;

pub struct SharedNoise<'a> {
    dp_sgd: DpSgd<'a>,
    pub rate: f64,
    multiplier: f64,
}

impl<'a> SharedNoise<'a> {
    /// `None` unless the sites share their noise.
    pub fn new(dp_sgd: Option<DpSgd<'a>>) -> Result<Option<SharedNoise<'a>>, String> {
        let Some((dp_sgd, rate)) = dp_sgd.and_then(|it| Some((it, it.privacy.shared_rate?))) else {
            return Ok(None);
        };
        Ok(Some(SharedNoise {
            dp_sgd,
            rate,
            multiplier: dp_sgd.account_of_batches(1, 0.0)?.noise_multiplier,
        }))
    }

    pub fn shapes(layout: &Layout) -> Shapes {
        Shapes::default().with(GRADIENT, Shape::Integers(Trained::new(layout, |_| false).len + 1))
    }

    /// The share of a person's squared norm that goes to the count. Faint noise needs little.
    fn count_share(&self, round: u32) -> f64 {
        if round <= self.dp_sgd.plan.rounds.div_ceil(COUNTING_ROUNDS) {
            (self.multiplier / 4.0).min(0.5)
        } else {
            0.0
        }
    }

    /// The site's half. The noise is whole even if one other site takes its own out.
    pub fn answer(
        &self,
        turn: &Turn,
        people: usize,
        with_gradients: impl FnOnce(Lend) -> Result<(), Rejection>,
    ) -> Result<Update, Rejection> {
        let (trained, rng) = (&Trained::new(turn.model.layout(), |_| false), &mut turn.noise());
        let grid = FineGrid::new(self.multiplier).shared_by(turn.task.cohort_size.saturating_sub(1));
        let (share, batch) = (
            self.count_share(turn.task.round),
            poisson_sample(people, (self.rate * 2f64.powi(64)) as u64, rng),
        );
        let (mut sum, parameters) = (
            ClippedSum::new(trained, grid.for_part(1.0 - share), self.dp_sgd.clip()),
            trained.gather(turn.model.values()),
        );
        let add = || with_gradients(&mut |model| model.add(turn, &parameters, &batch, &mut sum));
        let noise = with_noise(grid, trained.len + 1, rng, add)?;
        let count = batch.len() as i64 * grid.for_part(share).norm() as i64;
        let noisy =
            sum.steps.into_iter().chain([count]).zip(noise).map(|(sum, noise)| sum.wrapping_add(noise));
        Ok(Update::new(0).with(GRADIENT, Values::Integers(noisy.collect())))
    }

    /// The coordinator's half: the delta of one step along the `totals` of so many `sites`.
    pub fn delta(&self, totals: &Totals, sites: usize, run: &mut RunState) -> Result<Flat, Error> {
        let (grid, local) = (FineGrid::new(self.multiplier), self.dp_sgd.local);
        let (&count, sums) =
            totals.integers(GRADIENT).split_last().ok_or_else(|| Error::new("the sum has no gradient"))?;
        let (model, progress) = (&run.checkpoint.model, &mut run.checkpoint.progress);
        let stored = progress.memory.as_deref().and_then(|json| serde_json::from_value(json.clone()).ok());
        let [mut counted, mut rounds]: [f64; 2] = stored.unwrap_or_default();
        if self.count_share(progress.round) > 0.0 {
            (counted, rounds) =
                (counted + grid.for_part(self.count_share(1)).value(count, 1.0), rounds + 1.0);
            progress.memory = Some(serde_json::json!([counted, rounds]).into());
            progress.train_examples = (counted / rounds / self.rate).round() as u64;
        }
        // A count that the noise has made small would make the step huge.
        let shares = sites as f64 / (sites as f64 - 1.0).max(1.0);
        let deviation = self.multiplier * (shares / self.count_share(1) / rounds.max(1.0)).sqrt();
        let batch = (counted / rounds.max(1.0)).max(2.0 * deviation).max(1.0);
        let (trained, rate) =
            (Trained::new(model.layout(), |_| false), local.learning_rate_in(progress.round));
        let mut parameters = trained.gather(model.values());
        for (parameter, &sum) in parameters.iter_mut().zip(sums) {
            let gradient =
                grid.value(sum, self.dp_sgd.clip()) / batch + local.weight_decay * f64::from(*parameter);
            *parameter -= (rate * gradient) as f32;
        }
        Ok(trained.delta(model.values(), &parameters))
    }
}
