//! Bring your own model: the [`Trainer`] trait, and its place on the round path.

use std::ops::DerefMut;

use fedra_core::{
    Cause, EXAMPLES, Flat, Form, Forms, Plan, Purpose, Rejection, Result, Role, Turn, Update, Values,
    Weights, metrics,
};

use crate::clipped::ClippedSum;
use crate::context::{Context, JobTables};
use crate::dpsgd::{Batches, DpSgd, Lend};
use crate::local::STEPS;
use crate::participant::{Lesson, Trainee};
use crate::report::Report;
use crate::training::{PUBLISHED_MODEL, Training};

/// Any error of a trainer's. It costs the client that round, and the run goes on.
pub type TrainerError = Box<dyn std::error::Error + Send + Sync>;

/// One client's data and training code, for a job with `model.kind = "external"`.
pub trait Trainer {
    /// Trains `weights` in place. Their names, shapes and types must stay as they are.
    fn fit(&mut self, weights: &mut Weights, context: &Context) -> Result<Report, TrainerError>;

    /// Scores `weights` on held-out data. By default the client has none.
    fn evaluate(&mut self, _weights: &Weights, _context: &Context) -> Result<Report, TrainerError> {
        Ok(Report::new(0))
    }

    /// Whether `fit` does its part of an algorithm that needs its help. Without that, such a job is refused.
    ///
    /// For `"fedprox"` it adds the proximal term of the job's `proximal_mu`. For `"fednova"` it takes steps of SGD, and reports their
    /// number as the metric `steps`. For `"scaffold"` it does the same, and adds [`Context::correction`] to each gradient.
    fn implements(&self, _algorithm: &str) -> bool {
        false
    }

    /// For record-level privacy, the number of people that it trains on. By default it cannot take such a job.
    fn people(&mut self) -> Result<usize, TrainerError> {
        Err(NO_GRADIENTS.into())
    }

    /// For record-level privacy, in place of `fit`: adds to `sum` the gradient of the loss at `weights` for each of these
    /// `people`, who are numbered from 0. Each must depend on no other person's data, and nothing may be kept of it.
    fn gradients(
        &mut self,
        _weights: &Weights,
        _people: &[usize],
        _sum: &mut ClippedSum,
        _context: &Context,
    ) -> Result<(), TrainerError> {
        Err(NO_GRADIENTS.into())
    }

    /// For record-level privacy, whether this tensor has no gradient, and so needs no noise. It is asked after `people`.
    fn is_frozen(&self, _tensor: &str) -> bool {
        false
    }
}

const NO_GRADIENTS: &str = "record-level privacy needs each person's gradient; give the trainer `people` and `gradients`, or set `privacy.unit = \"client\"`";
/// A trainer is asked for at most so many people's gradients at a time, and for fewer if they would have over so many values.
const MAX_CHUNK: (usize, usize) = (512, 7 << 20);
/// The lane with the batches in a site's epoch.
pub(crate) const BATCHES: &str = "batches";

impl<T: Trainer + ?Sized> Trainer for &mut T {
    fn fit(&mut self, weights: &mut Weights, context: &Context) -> Result<Report, TrainerError> {
        (**self).fit(weights, context)
    }

    fn evaluate(&mut self, weights: &Weights, context: &Context) -> Result<Report, TrainerError> {
        (**self).evaluate(weights, context)
    }

    fn implements(&self, algorithm: &str) -> bool {
        (**self).implements(algorithm)
    }

    fn people(&mut self) -> Result<usize, TrainerError> {
        (**self).people()
    }

    fn gradients(
        &mut self,
        weights: &Weights,
        people: &[usize],
        sum: &mut ClippedSum,
        context: &Context,
    ) -> Result<(), TrainerError> {
        (**self).gradients(weights, people, sum, context)
    }

    fn is_frozen(&self, tensor: &str) -> bool {
        (**self).is_frozen(tensor)
    }
}

/// Runs a [`Trainer`] on the round path.
pub struct External<'a, T> {
    pub job: &'a dyn JobTables,
    pub trainer: T,
}

impl<T: DerefMut<Target: Trainer>> Trainee for External<'_, T> {
    fn train(
        &mut self,
        &Lesson { ref turn, variant, is_tuning, .. }: &Lesson,
    ) -> Result<(Flat, Update), Rejection> {
        if let Some((name, term)) = variant.trainers_part().filter(|(name, _)| !self.trainer.implements(name))
        {
            return Err(Rejection::refused(format!("its trainer does not implement {name}'s {term}")));
        }
        if let Some((spec, _)) =
            turn.model.layout().wide().find(|(spec, _)| {
                variant.keeps_client_state() && spec.role == fedra_core::TensorRole::Parameter
            })
        {
            return Err(Rejection::refused(format!(
                "scaffold corrects parameters of at most 32 bits, and `{}` is f64",
                spec.name
            )));
        }
        let (mut weights, context) =
            (turn.model.to_weights(), Context { job: self.job, turn, is_tuning, call: 0 });
        let mut report = self.trainer.fit(&mut weights, &context).map_err(failed)?;
        // A trainer that saw the cancellation may have returned half its work.
        turn.proceed()?;
        let delta = turn.model.delta_to(&weights).map_err(|error| Rejection::invalid(error.to_string()))?;
        if !variant.counts_steps() {
            return Ok((delta, report.into_update(turn.plan)?));
        }
        let steps = report.metrics.remove("steps").filter(|steps| *steps >= 0.0);
        let steps = steps.ok_or_else(|| {
            Rejection::refused("the algorithm needs its trainer's number of steps, as the metric `steps`")
        })?;
        Ok((
            delta,
            report.into_update(turn.plan)?.with(STEPS, Values::Reals(vec![steps, context.learning_rate()])),
        ))
    }

    fn evaluate(&mut self, turn: &Turn) -> Result<Update, Rejection> {
        let context = Context { job: self.job, turn, is_tuning: false, call: 0 };
        let report = self.trainer.evaluate(&turn.model.to_weights(), &context).map_err(failed)?;
        turn.proceed().and_then(|()| report.into_update(turn.plan))
    }

    fn survey(&mut self, turn: &Turn) -> Result<Update, Rejection> {
        let dp_sgd = DpSgd::new(turn.plan, &self.job.training().local)
            .ok_or_else(|| Rejection::refused("its model has no survey"))?;
        let batches = dp_sgd.batches(dp_sgd.people(turn.headcount(self.people()?)?));
        Ok(Update::new(0).with(BATCHES, Values::Names([batches.to_string()].into())))
    }

    fn people(&mut self) -> Result<usize, Rejection> {
        self.trainer.people().map_err(failed)
    }

    fn is_frozen(&self, tensor: &str) -> bool {
        self.trainer.is_frozen(tensor)
    }

    fn with_gradients(&mut self, _: &Turn, train: Lend) -> Result<(), Rejection> {
        train(&mut OwnGradients { job: self.job, trainer: &mut *self.trainer, calls: 0 })
    }
}

struct OwnGradients<'a, T: ?Sized> {
    job: &'a dyn JobTables,
    trainer: &'a mut T,
    calls: u32,
}

impl<T: Trainer + ?Sized> Batches for OwnGradients<'_, T> {
    fn add(
        &mut self,
        turn: &Turn,
        parameters: &[f32],
        people: &[usize],
        sum: &mut ClippedSum,
    ) -> Result<(), Rejection> {
        let model = turn.model.moved_by(sum.trained.delta(turn.model.values(), parameters));
        let weights = model.map_err(|error| Rejection::new(Cause::Diverged, error.to_string()))?.to_weights();
        for people in people.chunks((MAX_CHUNK.1 / parameters.len().max(1)).clamp(1, MAX_CHUNK.0)) {
            let (context, before) =
                (Context { job: self.job, turn, is_tuning: false, call: self.calls }, sum.people);

            self.calls += 1;
            self.trainer.gradients(&weights, people, sum, &context).map_err(failed)?;
            turn.proceed()?;
            if sum.people - before != people.len() {
                return Err(failed(
                    "it must give exactly one gradient for each person that it is asked about".into(),
                ));
            }
        }
        Ok(())
    }
}

fn failed(error: TrainerError) -> Rejection {
    Rejection::new(Cause::Failed, format!("its trainer failed: {error}"))
}

/// All that a job with an external model takes from a site.
pub fn external_forms(training: &Training, plan: &Plan) -> Forms {
    let evaluation = Form::new(Purpose::Evaluate, "At each evaluation")
        .with(Role::Metric, &[EXAMPLES], "the number of held-out examples")
        .with(Role::Metric, metrics::LANES, "the metrics that its trainer reports");
    let batches = DpSgd::new(plan, &training.local).filter(|it| it.needs_batches()).map(|_| {
        Form::new(Purpose::Survey, "Once").with(
            Role::Declaration,
            &[BATCHES],
            "how many batches its count of people fills, unmasked",
        )
    });
    Forms {
        all: batches
            .into_iter()
            .chain(training.forms(plan))
            .chain(plan.shares_metrics().then_some(evaluation))
            .collect(),
        unmasked: "The names of the trainer's metrics are not masked.".into(),
        small_sites: None,
        published: PUBLISHED_MODEL.replace(", with the shared means and categories", ""),
        withheld: Vec::new(),
    }
}
