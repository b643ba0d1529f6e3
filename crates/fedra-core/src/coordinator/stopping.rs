//! Decides from an evaluation which model to keep, and whether the run is over.

use super::{Assessment, Checkpoint, Ending, Failure, Scores};
use crate::metrics::lower_is_better;
use crate::plan::Evaluation;

/// Takes in the evaluation of the checkpoint's latest model.
pub(super) fn weigh(
    rules: &Evaluation,
    assessment: Assessment,
    state: &mut Checkpoint,
) -> Result<(), Failure> {
    let progress = &mut state.progress;
    let mut on_target = !rules.stop_at.is_empty();
    for (metric, &target) in &rules.stop_at {
        on_target &= !beats(metric, target, watched(&assessment.scores, metric)?);
    }
    if let Some(early) = &rules.early_stopping {
        let value = watched(&assessment.scores, &early.metric)?;
        let best = progress.kept.as_ref().map(|kept| watched(&kept.scores, &early.metric)).transpose()?;
        // A model that meets the target is kept whatever came before: it is the one asked for.
        if !on_target && best.is_some_and(|best| !beats(&early.metric, value, best)) {
            progress.stale_evaluations += 1;
            if progress.stale_evaluations >= early.patience {
                progress.ended = Some(Ending::EarlyStopping);
            }
            return Ok(());
        }
        progress.stale_evaluations = 0;
        state.best = Some(state.model.clone());
    }
    progress.kept = Some(assessment);
    if on_target {
        progress.ended = Some(Ending::Target);
    }
    Ok(())
}

/// Stopping looks at validation rows where there are any, so that the test rows stay a fair test.
fn watched(scores: &Scores, metric: &str) -> Result<f64, Failure> {
    let metrics = if scores.validation.is_empty() { &scores.metrics } else { &scores.validation };
    metrics.get(metric).or(scores.central.get(metric)).copied().ok_or_else(|| Failure::NoSuchMetric {
        metric: metric.to_owned(),
        known: metrics.keys().chain(scores.central.keys()).cloned().collect(),
    })
}

fn beats(metric: &str, value: f64, other: f64) -> bool {
    if lower_is_better(metric) { value < other } else { value > other }
}
