//! The inputs of a table's model that no training row switched on. Their weights are still the random first ones,
//! while the other levels of their column have each taken a share of the intercept.

use fedra_core::{Model, Result, Weights};
use fedra_data::Encoding;
use fedra_job::Job;
use fedra_store::model_file;

use crate::setup::first_model;
use crate::shape::Built;

/// The first layer's weights, with a row for each of its outputs.
pub const FIRST_LAYER: &str = "0.weight";
/// Weight decay shrinks all untrained weights alike, to within this share.
const TOLERANCE: f32 = 1e-4;

/// `None` if the model has no categories, or if its weights cannot tell, since noise or rounding moved them all.
pub fn untrained_inputs(job: &Job, model: &Model) -> Option<Vec<u32>> {
    let built = Built::parse(&model.blueprint().description).ok().filter(|built| !built.has_trees())?;
    let encoding = built.encoding().filter(|encoding| encoding.categories().next().is_some())?;
    let earlier = match &job.settings.model.initial {
        Some(path) => Some(model_file::read(path).ok()?.marks.untrained?),
        None => None,
    };
    if job.plan.rounds == 0 && earlier.is_some() {
        return earlier;
    } else if job.plan.privacy.is_some() {
        return None;
    }
    let (first, last) = (first_model(job, &built).ok()?.to_weights(), model.to_weights());
    let (first, last) = (first.get(FIRST_LAYER)?.values::<f32>()?, last.get(FIRST_LAYER)?.values::<f32>()?);
    let is_scaled = |input: usize, factor: f32| {
        let tolerance = if factor == 1.0 { 0.0 } else { TOLERANCE };
        let mut pairs = first.iter().zip(last).skip(input).step_by(encoding.width());
        pairs.all(|(first, last)| (last - factor * first).abs() <= tolerance * (factor * first).abs())
    };
    let factor = if job.training.local.weight_decay == 0.0 {
        1.0
    } else {
        // Training is most unlikely to scale two of these alike by chance.
        let likely = || encoding.categories().flat_map(|column| column.inputs.rev().take(2)).take(200);
        let mut factors =
            likely().map(|input| last[input] / first[input]).filter(|it| (0.0..=1.0).contains(it));
        factors.find(|&factor| likely().filter(|&input| is_scaled(input, factor)).count() > 1)?
    };
    let is_untrained = |&input: &usize| {
        is_scaled(input, factor)
            && earlier.as_ref().is_none_or(|it| it.binary_search(&(input as u32)).is_ok())
    };
    let columns =
        encoding.categories().filter(|column| !column.inputs.clone().all(|input| is_untrained(&input)));
    let untrained = Vec::from_iter(
        columns.flat_map(|column| column.inputs).filter(is_untrained).map(|input| input as u32),
    );
    Some(untrained).filter(|it| !it.is_empty() || !job.plan.compression.shrinks_uploads())
}

/// Gives each `untrained` input the mean weights of its column's trained levels.
pub fn neutralise(
    built: &Built,
    encoding: &Encoding,
    mut weights: Weights,
    untrained: &[u32],
) -> Result<Model> {
    let is_untrained = |input: &usize| untrained.binary_search(&(*input as u32)).is_ok();
    built.model_of(&weights)?;
    let layer =
        weights.get_mut(FIRST_LAYER).and_then(|tensor| tensor.values_mut::<f32>()).unwrap_or_default();
    for column in encoding.categories() {
        let (idle, mut trained): (Vec<_>, Vec<_>) = column.inputs.clone().partition(is_untrained);
        if trained.iter().any(|input| column.levels().contains(input)) {
            trained.retain(|input| column.levels().contains(input));
        }
        for row in layer.chunks_mut(encoding.width()) {
            let mean = trained.iter().map(|&input| row[input]).sum::<f32>() / trained.len().max(1) as f32;
            idle.iter().for_each(|&input| row[input] = mean);
        }
    }
    built.model_of(&weights)
}
