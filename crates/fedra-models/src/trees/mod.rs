//! Boosted trees as a built-in model: their settings from a job, and both halves of a round.

mod binning;
mod round;
mod site;

pub use binning::Binning;
use fedra_core::{Model, Result, Seed};
use fedra_data::column_key;
use fedra_job::Job;
use fedra_job::settings::Trend;
use fedra_nn::Objective;
use fedra_trees::{Booster, Loss, Problem, Rows};
pub use round::{Boosting, forms};
pub use site::builtin_trainee;

use crate::shape::{Built, ModelFactory};
use crate::subset::Subset;

/// What the job asks of the trees of `model`.
pub fn problem(factory: &ModelFactory, model: &Model) -> Result<Problem> {
    let ((built, class_weights), job) = (factory.built(model.blueprint())?, &factory.job);
    let (keys, deviation) = (&job.settings.model, built.target_scale().1);
    Ok(Problem {
        loss: match built.objective {
            Objective::Binary => Loss::Logistic,
            Objective::Multiclass { classes } => Loss::Softmax(classes),
            Objective::Regression => Loss::Squared,
        },
        bins: built.description.bins.clone(),
        monotone: trends(job, built)?,
        class_weights: class_weights.unwrap_or_default().to_vec(),
        seed: Seed(job.settings.seed),
        depth: keys.depth.unwrap_or_default(),
        learning_rate: job.training.local.learning_rate,
        learning_rate_decay: job.training.local.learning_rate_decay,
        l2: keys.l2.unwrap_or_default(),
        min_child_weight: keys.min_child_weight.unwrap_or_default(),
        min_gain: keys.min_gain.unwrap_or_default() / (deviation * deviation),
        row_fraction: keys.row_fraction.unwrap_or_default(),
        column_fraction: keys.column_fraction.unwrap_or_default(),
        min_count: job.settings.data.min_count.unwrap_or(1),
    })
}

fn trends(job: &Job, built: &Built) -> Result<Vec<i8>> {
    let features = built.encoding().map(fedra_data::Encoding::features).unwrap_or_default();
    let mut trends = vec![0; features.len()];
    for (name, &trend) in &job.settings.model.monotone {
        let place = features.iter().position(|it| it.key == column_key(name) && it.levels.is_none());
        let Some(place) = place.filter(|&place| trends[place] == 0) else {
            let error = job.error(
                "model.monotone",
                format!("names `{name}` twice, or it is no feature of numbers or dates"),
            );
            return Err(error.help("derive a number from a column of categories or of yes and no"));
        };
        trends[place] = if trend == Trend::Increasing { 1 } else { -1 };
    }
    Ok(trends)
}

/// The trees of one party that holds all these rows, after so many `rounds` from the `first` model.
pub fn grow_trees(
    factory: &ModelFactory,
    first: &Model,
    subsets: &[Subset],
    rounds: u32,
    goes_on: impl Fn() -> bool,
) -> Result<Model> {
    let problem = &problem(factory, first)?;
    fedra_trees::grow_alone(problem, &mut booster(problem, subsets), first.clone(), rounds, goes_on)
}

fn booster(problem: &Problem, subsets: &[Subset]) -> Booster {
    let tables = subsets.iter().map(|&Subset { columns, rows, targets, weights, .. }| Rows {
        columns,
        rows,
        targets,
        weights,
    });
    Booster::for_training(problem, &Vec::from_iter(tables))
}
