//! Tensors that a user's trainer leaves as they are. Compression spreads its error over all values, and would move them.

use std::sync::atomic::Ordering;

use fedra_core::{Flat, Layout, Totals, Turn, Update, metrics};

use crate::training::Training;

/// In a client's state, a flag for each tensor.
const NEVER_CHANGED: &str = "never-changed";

/// The client's half: says which tensors its `delta` leaves alone, or warns where it may not.
pub fn report(training: &Training, turn: &Turn, delta: &Flat, update: Update) -> Update {
    let plan = turn.plan;
    if !training.is_external
        || update.examples <= 0
        || !(plan.compression.shrinks_uploads() || plan.client_privacy().is_some())
    {
        return update;
    }
    let tensors = turn.model.layout().tensors().map(|(spec, range)| match spec.dtype.is_narrow() {
        true => (spec, delta.narrow[range].iter().all(|&value| value == 0.0)),
        false => (spec, delta.wide[range].iter().all(|&value| value == 0.0)),
    });
    let (specs, mut unchanged): (Vec<_>, Vec<_>) = tensors.unzip();
    if plan.compression.error_feedback && plan.privacy.is_none() {
        // What an earlier round left out of a tensor is still owed.
        let mut state = turn.state.borrow_mut();
        let before = state.get(NEVER_CHANGED).and_then(|flags| flags.values::<u8>()).unwrap_or_default();
        unchanged.iter_mut().zip(before).for_each(|(now, &before)| *now &= before == 1);
        let flags = Vec::from_iter(unchanged.iter().map(|&it| u8::from(it)));
        state.insert(NEVER_CHANGED.into(), fedra_core::Tensor::new(&[flags.len()], &flags));
    }
    if !unchanged.contains(&true) {
        return update;
    }
    if plan.privacy.is_none() && !turn.limits.withholds_metrics && metrics::has_room(&update, specs.len()) {
        let weight = plan.weighing.weight(update.examples as u64) as f64;
        let weights = unchanged.into_iter().map(|it| weight * f64::from(it)).collect();
        return metrics::attach_sum(update, metrics::UNCHANGED, &[specs.len()], weights);
    }
    let mut frozen = specs
        .iter()
        .zip(unchanged)
        .filter(|(spec, is)| *is && spec.dtype.is_float() && !training.personal.has(&spec.name));
    if let Some((spec, _)) = frozen.next()
        && !training.has_warned_of_frozen.swap(true, Ordering::Relaxed)
    {
        tracing::warn!(
            "training left `{}` as it was, but this job's noise or compression will move it. If it is frozen, leave it \
             out of the initial weights, as `fedra.torch.weights(model, trainable_only=True)` does",
            spec.name
        );
    }
    update
}

/// The coordinator's half: takes out of `delta` the tensors that every client left alone.
pub fn hold(layout: &Layout, totals: &Totals, delta: &mut Flat) {
    let unchanged = metrics::array(totals, metrics::UNCHANGED, layout.tensors().count());
    let held = layout.tensors().zip(unchanged).filter(|&(_, &weight)| weight == totals.weight as f64);
    let held: std::collections::HashSet<_> = held.map(|((spec, _), _)| &spec.name).collect();
    layout.clear(delta, |spec| held.contains(&spec.name));
}
