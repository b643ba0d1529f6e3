//! The coordinator's half of training: from a round's sum to the next model.

use std::collections::HashSet;
use std::sync::Arc;

use fedra_core::{
    Checkpoint, ClientId, Collected, Computation, Error, Failure, Flat, Hook, Model, ModelError, Purpose,
    Question, RunState, Shapes, Step, Totals, Update, Weighting, Weights, error, metrics, spare_buffers,
};

use crate::algorithm::weighted_mean;
use crate::dpsgd::DpSgd;
use crate::local::Effort;
use crate::report::Gaps;
use crate::rule::Rule;
use crate::shared_noise::SharedNoise;
use crate::training::{SQUARED_NORM, Training};

/// A claim of this many examples, and this many times the median, earns a warning.
const SUSPECT_EXAMPLES: u64 = 100_000;
const SUSPECT_RATIO: u64 = 1_000;

/// From a round, its model, and each client's trained weights and examples, to the weights that take the place of their mean.
pub type Aggregate = Hook<(u32, Arc<Model>, Vec<(Weights, u64)>), Weights>;

pub struct GradientDescent {
    training: Arc<Training>,
    aggregate: Option<Aggregate>,
    warned_of_weight: HashSet<ClientId>,
    gaps: Gaps,
}

impl Computation for GradientDescent {
    fn ask(&mut self, run: &RunState) -> Result<Option<Question>, Failure> {
        let model = &run.checkpoint.model;
        let shapes = match run.plan.shares_noise() {
            true => SharedNoise::shapes(model.layout()),
            false => self.training.variant.extend(Shapes::for_training(model.blueprint()), model.layout()),
        };
        // So a site can tell whether the run's ε covers a site of its size.
        let brief = run
            .spending()
            .map(|spending| serde_json::json!(spending.batches).to_string())
            .or_else(|| {
                run.checkpoint.progress.briefing.clone().filter(|_| run.checkpoint.progress.round == 0)
            })
            .unwrap_or_default();
        Ok(Some(Question {
            cohort: run.plan.cohort,
            brief,
            may_skip: true,
            ..Question::new(Purpose::Train, shapes)
        }))
    }

    fn step(&mut self, run: &mut RunState, mut sum: Collected) -> Result<Step, Failure> {
        let (round, mut drift) = (run.checkpoint.progress.round, None);
        self.warn_of_outsized_claims(&sum, run);
        let (plan, training) = (run.plan.clone(), self.training.clone());
        if training.is_external && plan.privacy.is_none() {
            self.gaps.warn(&sum.totals, "training", run);
        }
        let shared = SharedNoise::new(DpSgd::new(&plan, &training.local)).map_err(Error::new)?;
        if let Some(shared) = shared.as_ref().filter(|_| !sum.is_skipped) {
            sum.totals =
                Totals::of(Update::new(0).with_delta(shared.delta(&sum.totals, sum.reports.len(), run)?));
        }
        match sum.totals.examples > 0 || plan.noises_the_sum() || shared.is_some() {
            _ if sum.is_skipped => {}
            true => drift = self.move_model(&mut sum, run)?.filter(|drift| drift.is_finite()),
            false => run
                .warn(format!("round {round} leaves the model as it was: no client had a training example")),
        }

        let (line, progress) =
            (run.round.as_mut().expect("the round's sum is in"), &mut run.checkpoint.progress);
        line.train_metrics = metrics::read(&sum.totals);
        // Under a count of steps, only the clients know how many passes that makes.
        progress.epochs += match self.training.local.effort {
            _ if let Some(shared) = shared => shared.rate,
            Effort::Epochs(epochs) => epochs.into(),
            Effort::Steps(_) => line.train_metrics.remove("epochs").unwrap_or(0.0),
        };
        (line.epochs, line.drift) = (progress.epochs, drift);
        // A client-level private job counts every client as one example.
        if run.plan.client_privacy().is_none() || run.plan.is_simulated {
            progress.train_examples = progress.train_examples.max(sum.totals.examples);
        }
        // Nobody knows a trainer's number of people before it has answered.
        if let Some(dp_sgd) =
            DpSgd::new(&plan, &training.local).filter(|_| training.is_external && round == 1)
        {
            let (sites, values) = (
                sum.reports.len().max(1),
                crate::clipped::Trained::new(run.checkpoint.model.layout(), |_| false).len,
            );
            dp_sgd
                .drowning(values, progress.train_examples as usize / sites, sites)
                .into_iter()
                .for_each(|it| run.warn(it));
        }
        Ok(Step::Continue)
    }
}

impl GradientDescent {
    pub fn new(training: Arc<Training>, aggregate: Option<Aggregate>) -> GradientDescent {
        GradientDescent { training, aggregate, warned_of_weight: HashSet::new(), gaps: Gaps::default() }
    }

    /// Returns the round's drift, if that can be told.
    fn move_model(&mut self, sum: &mut Collected, run: &mut RunState) -> Result<Option<f64>, Failure> {
        let Checkpoint { model, moments, progress, .. } = &mut run.checkpoint;
        let (mut delta, mut drift) = self.combine(progress.round, model, sum)?;
        crate::frozen::hold(model.layout(), &sum.totals, &mut delta);
        let Training { variant, personal, optimizer, server_learning_rate, .. } = &*self.training;
        if let Some(factor) = variant.scale(&sum.totals) {
            delta.scale(factor);
            drift = drift.map(|drift| drift * factor);
        }
        if run.plan.privacy.is_some() {
            spare_buffers(model, &mut delta);
        }
        personal.clear(model.layout(), &mut delta);
        optimizer.rescale(model.layout(), &mut delta, *server_learning_rate, Arc::make_mut(moments));
        let diverged =
            |error: ModelError| Failure::Diverged { round: progress.round, evidence: error.to_string() };
        let mut next = model.moved_by(delta).map_err(diverged)?;
        next.companion = variant.companion(&model.companion, &mut sum.totals, run.roster.members());
        *model = next.into();
        Ok(drift)
    }

    /// The one delta that the round's deltas make, and how far they lie from it.
    fn combine(
        &mut self,
        round: u32,
        model: &Arc<Model>,
        sum: &mut Collected,
    ) -> Result<(Flat, Option<f64>), Error> {
        let layout = model.layout();
        if let Some(aggregate) = &mut self.aggregate {
            let unusable = |error| error!("in the `aggregate` hook, {error}");
            let trained = sum
                .take_deltas()
                .map(|(delta, examples)| Ok((model.moved_by(delta)?.to_weights(), examples)));
            let weights =
                aggregate((round, model.clone(), trained.collect::<Result<_, _>>().map_err(unusable)?))
                    .map_err(Error::new)?;
            return Ok((model.delta_to(&weights).map_err(unusable)?, None));
        }
        if self.training.rule == Rule::Mean {
            // The mean squared distance from the mean follows from two sums, so it needs no single update.
            let (mean_square, delta) = (weighted_mean(&sum.totals, SQUARED_NORM), sum.totals.take_delta());
            let drift =
                mean_square.map(|square| (square - layout.squared_distance(&delta, None)).max(0.0).sqrt());
            return Ok((delta, drift));
        }
        let deltas: Vec<Flat> = sum.take_deltas().map(|(delta, _)| delta).collect();
        let delta = self.training.rule.combine(&deltas);
        let squares: f64 = deltas.iter().map(|own| layout.squared_distance(own, Some(&delta))).sum();
        Ok((delta, Some((squares / deltas.len() as f64).sqrt())))
    }

    fn warn_of_outsized_claims(&mut self, sum: &Collected, run: &mut RunState) {
        let mut counts: Vec<u64> =
            sum.reports.iter().map(|report| report.examples).filter(|&n| n > 0).collect();
        let Some(last) = counts.len().checked_sub(1) else { return };
        let (median, weighing) = (*counts.select_nth_unstable(last / 2).1, run.plan.weighing);
        for (client, examples) in sum.reports.iter().map(|report| (report.client, report.examples)) {
            if examples >= SUSPECT_EXAMPLES.max(median * SUSPECT_RATIO)
                && self.warned_of_weight.insert(client)
            {
                let effect = match (weighing.weighting, weighing.max_examples) {
                    (Weighting::Examples, None) => {
                        "set `aggregation.max_examples` to bound its weight".into()
                    }
                    _ => format!("its weight is bounded at {}", weighing.weight(examples)),
                };
                let name = run.roster.name(client);
                run.warn(format!(
                    "{name} claims {examples} examples, where the median is {median}; {effect}"
                ));
            }
        }
    }
}
