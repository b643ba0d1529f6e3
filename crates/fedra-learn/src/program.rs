//! A job that trains, as the coordinator runs it: a first model, then a step and an evaluation in each round.

use std::collections::BTreeSet;
use std::sync::Arc;

use fedra_core::metrics::Metrics;
use fedra_core::{
    Collected, Computation, Error, Failure, Hook, Model, Plan, Program, Purpose, Question, RunState, Shape,
    Shapes, Step, Weights,
};

use crate::descent::{Aggregate, GradientDescent};
use crate::dpsgd::DpSgd;
use crate::evaluation::{Evaluation, Scoring};
use crate::external::BATCHES;
use crate::training::Training;
use crate::validation::{Restart, Validated};

type Configure = Hook<(u32, Arc<Model>), String>;

/// A user's own code on the coordinator.
#[derive(Default)]
pub struct Hooks {
    /// From a round and its model, to TOML that its clients get on top of the job's `[config]`.
    pub configure: Option<Configure>,
    /// From a round and its model, to the metrics on data that the coordinator holds.
    pub evaluate: Option<Hook<(u32, Weights), Metrics>>,
    pub aggregate: Option<Aggregate>,
}

/// The program of a job whose first model comes from `setup`, and whose clients' scores `scoring` reads.
pub fn training_program(
    training: &Arc<Training>,
    plan: &Plan,
    setup: impl Computation + 'static,
    scoring: impl Scoring + 'static,
    hooks: Hooks,
) -> Program {
    let descent =
        (plan.rounds > 0).then(|| Box::new(GradientDescent::new(training.clone(), hooks.aggregate)) as _);
    let evaluation = Box::new(Evaluation::new(training.clone(), Box::new(scoring), hooks.evaluate)) as _;
    Program {
        setup: vec![Box::new(setup)],
        round: descent.into_iter().chain([evaluation]).collect(),
        configure: hooks
            .configure
            .map(|hook| if plan.record_privacy().is_some() { without_rate(hook) } else { hook }),
    }
}

fn without_rate(mut hook: Configure) -> Configure {
    Box::new(move |round| {
        match hook(round)? {
config if config.parse::<toml::Table>().is_ok_and(|it| it.contains_key("learning_rate")) => {
Err("under record-level privacy Fedra takes the steps, so the `learning_rate` from `configure` would go unused; use `training.schedule`".into())
}
config => Ok(config),
}
    })
}

/// The `program` of a job that trains, followed by its cross-validation over `count` folds, or else over its sites.
pub fn with_folds(
    program: Program,
    training: &Training,
    scoring: impl Scoring + 'static,
    count: Option<u32>,
    restart: Restart,
) -> Program {
    let mut parts = program.round;
    parts.push(Box::new(Evaluation::of_folds(training, Box::new(scoring))));
    let parts = parts.try_into().ok().expect("a job with folds trains and evaluates");
    Program { round: vec![Box::new(Validated { parts, count, restart, has_trained: false })], ..program }
}

/// The setup of a job whose first model is at hand.
pub struct FirstModel {
    pub training: Arc<Training>,
    pub model: Model,
    /// Where [`DpSgd`] needs them, the batches in an epoch at the various sites.
    pub batches: BTreeSet<u32>,
}

impl Computation for FirstModel {
    fn ask(&mut self, _: &RunState) -> Result<Option<Question>, Failure> {
        Ok(None)
    }

    fn step(&mut self, run: &mut RunState, _: Collected) -> Result<Step, Failure> {
        self.training.personal.check(self.model.layout()).map_err(Error::new)?;
        let spending = DpSgd::new(&run.plan, &self.training.local)
            .map(|it| it.spending(run.roster.members(), self.batches.clone()));
        run.checkpoint.progress.spending = spending.transpose().map_err(Error::new)?;
        run.checkpoint.model = std::mem::take(&mut self.model).into();
        Ok(Step::Done)
    }
}

/// The setup of a job with the user's own model. Its sites are asked only for what [`DpSgd`] needs.
pub struct ExternalSetup(pub FirstModel);

impl Computation for ExternalSetup {
    fn ask(&mut self, run: &RunState) -> Result<Option<Question>, Failure> {
        let dp_sgd = DpSgd::new(&run.plan, &self.0.training.local).filter(|it| it.needs_batches());
        Ok(dp_sgd.map(|_| Question::new(Purpose::Survey, Shapes::default().with(BATCHES, Shape::Names))))
    }

    fn step(&mut self, run: &mut RunState, sum: Collected) -> Result<Step, Failure> {
        self.0.batches = sum
            .totals
            .names(BATCHES)
            .iter()
            .flat_map(|batches| batches.parse::<u32>())
            .map(|it| it.max(1))
            .collect();
        self.0.step(run, sum)
    }
}

/// The last step in the setup of a run that extends another, whose last checkpoint this is.
pub struct Continuation(pub fedra_core::Checkpoint);

impl Computation for Continuation {
    fn ask(&mut self, _: &RunState) -> Result<Option<Question>, Failure> {
        Ok(None)
    }

    fn step(&mut self, run: &mut RunState, _: Collected) -> Result<Step, Failure> {
        let own = std::mem::replace(&mut run.checkpoint, std::mem::take(&mut self.0)).progress;
        let progress = &mut run.checkpoint.progress;
        (progress.spending, progress.cohort, progress.ended) = (own.spending, own.cohort, None);
        Ok(Step::Done)
    }
}
