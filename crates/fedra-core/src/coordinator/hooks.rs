//! A user's own code on the coordinator.

use super::{Coordinator, Failure};
use crate::inbox::Collected;
use crate::metrics::Metrics;
use crate::model::{Flat, Model, Weights};

/// A user's function. Its error ends the run.
pub type Hook<In, Out> = Box<dyn FnMut(In) -> Result<Out, String> + Send>;

/// A user's own code on the coordinator.
#[derive(Default)]
pub struct Hooks {
    /// From a round, to TOML that its clients get on top of the job's `[config]`.
    pub configure: Option<Hook<u32, String>>,
    /// From a model, to its metrics on data that the coordinator holds.
    pub evaluate: Option<Hook<Weights, Metrics>>,
    /// From each client's trained weights and examples, to the weights that take the place of their mean.
    pub aggregate: Option<Hook<Vec<(Weights, u64)>, Weights>>,
}

impl Coordinator {
    /// The hook is asked once for each round, however many tasks and attempts that has.
    pub(super) fn configure(&mut self, round: u32) -> Result<String, Failure> {
        let Some(configure) = &mut self.hooks.configure else { return Ok(String::new()) };
        if self.config.as_ref().is_none_or(|(configured, _)| *configured != round) {
            self.config = Some((round, configure(round).map_err(Failure::Hook)?));
        }
        Ok(self.config.iter().map(|(_, config)| &**config).collect())
    }
}

impl Hooks {
    pub(super) fn evaluate(&mut self, model: &Model) -> Result<Metrics, Failure> {
        let metrics = self.evaluate.as_mut().map(|evaluate| evaluate(model.to_weights()));
        metrics.unwrap_or(Ok(Metrics::new())).map_err(Failure::Hook)
    }

    /// The delta that the user's rule makes of the deltas that were kept apart.
    pub(super) fn aggregate(&mut self, model: &Model, got: &mut Collected) -> Result<Flat, Failure> {
        let unusable = |error| Failure::Hook(format!("in the `aggregate` hook, {error}"));
        let trained =
            got.take_deltas().map(|(delta, examples)| Ok((model.moved_by(delta)?.to_weights(), examples)));
        let trained = trained.collect::<Result<_, _>>().map_err(unusable)?;
        let aggregate = self.aggregate.as_mut().expect("deltas are kept apart for the hook");
        model.delta_to(&aggregate(trained).map_err(Failure::Hook)?).map_err(unusable)
    }
}
