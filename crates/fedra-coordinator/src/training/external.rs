//! The first model of a job whose model is the user's own.

use fedra_core::{Model, Program, Result, TensorRole, Weights, bail, error};
use fedra_job::Job;
use fedra_learn::{FirstModel, Hooks, TrainersMetrics, training_program};
use fedra_store::model_file;
use wildmatch::WildMatch;

/// The job's program, and the lines of its run's identity that name its first weights.
pub fn external_program(job: &Job, initial: Option<Weights>, hooks: Hooks) -> Result<(Program, String)> {
    let model = first_model(job, initial)?;
    let inputs = crate::run::identity::of_first_model(&model);
    let setup = fedra_learn::ExternalSetup(FirstModel {
        training: job.training.clone(),
        model,
        batches: Default::default(),
    });
    Ok((training_program(&job.training, &job.plan, setup, TrainersMetrics, hooks), inputs))
}

fn first_model(job: &Job, initial: Option<Weights>) -> Result<Model> {
    let weights = match (initial, &job.settings.model.initial) {
        (Some(weights), None) => weights,
        (None, Some(path)) => model_file::read(path)?.weights,
        (Some(_), Some(_)) => {
            return Err(job.error("model.initial", "is set, and initial weights were given too"));
        }
        (None, None) => {
            let help = "name a safetensors file with the weights to start from, or pass them to `initial`";
            return Err(job.error("model.initial", "is missing").help(help));
        }
    };
    if weights.is_empty() {
        bail!("the initial weights have no tensor");
    }
    let patterns = &job.settings.model.buffers.0;
    let matches = |pattern: &str, name: &str| WildMatch::new(pattern).matches(name);
    if let Some(stray) = patterns.iter().find(|pattern| !weights.keys().any(|name| matches(pattern, name))) {
        let error = job.error("model.buffers", format!("has `{stray}`, which matches no tensor"));
        return Err(error.help("give tensor names, in which `*` stands for any text"));
    }
    let role_of = |name: &str| match patterns.iter().any(|pattern| matches(pattern, name)) {
        true => TensorRole::Buffer,
        false => TensorRole::Parameter,
    };
    Model::from_weights(&weights, role_of).map_err(|error| error!("the initial {error}"))
}
