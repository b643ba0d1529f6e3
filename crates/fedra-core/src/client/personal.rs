//! Personalisation: tensors that stay on the client, and tuning the shared model there.

use std::ops::Range;

use wildmatch::WildMatch;

use super::{Learner, Turn};
use crate::algorithm::Algorithm;
use crate::algorithm::dpsgd::Gradients;
use crate::message::{Cause, Rejection};
use crate::model::{Flat, Layout, Model, ModelError, TensorSpec};
use crate::plan::{Effort, Plan};
use crate::update::{SHARED, Update};

/// Sets personal tensors apart from the rest of a client's state.
const OWN: &str = "personal/";

/// How each client makes the model its own. The default is not at all.
#[derive(Clone, Debug, Default)]
pub struct Personal {
    /// Patterns for the names of the tensors that never leave a client.
    pub tensors: Vec<String>,
    /// Passes over its rows before a client uses the model.
    pub finetune_epochs: Option<u32>,
}

impl Personal {
    /// Whether clients use a model of their own.
    pub fn is_on(&self) -> bool {
        !self.tensors.is_empty() || self.finetune_epochs.is_some()
    }

    pub(crate) fn check(&self, layout: &Layout) -> Result<(), String> {
        let names = || layout.tensors().map(|(spec, _)| spec.name.as_str());
        if let Some(stray) =
            self.tensors.iter().find(|it| !names().any(|name| WildMatch::new(it).matches(name)))
        {
            let names: Vec<_> = names().take(20).collect();
            return Err(format!(
                "`model.personal` has `{stray}`, which matches none of {}",
                names.join(", ")
            ));
        }
        if self.of(layout).count() == names().count() {
            return Err("`model.personal` matches every tensor, so nothing would be shared".into());
        }
        Ok(())
    }

    /// Zeroes the personal part of a delta.
    pub(crate) fn clear(&self, layout: &Layout, delta: &mut Flat) {
        for (spec, range) in self.of(layout) {
            if spec.dtype.is_narrow() { delta.narrow[range].fill(0.0) } else { delta.wide[range].fill(0.0) }
        }
    }

    fn of<'a>(&self, layout: &'a Layout) -> impl Iterator<Item = (&'a TensorSpec, Range<usize>)> + use<'a> {
        let patterns: Vec<_> = self.tensors.iter().map(|pattern| WildMatch::new(pattern)).collect();
        layout.tensors().filter(move |(spec, _)| patterns.iter().any(|pattern| pattern.matches(&spec.name)))
    }
}

/// Lends a learner the client's own model in place of the shared one, and keeps the personal part of its work.
pub struct Personalised<'a>(pub &'a mut dyn Learner);

impl Personalised<'_> {
    /// The model that this client uses: with its own tensors, and tuned if the job says so.
    pub fn own_model(&mut self, shared: &Model, turn: &Turn) -> Result<Model, Rejection> {
        let own = with_own_tensors(shared, turn)?;
        let Some(epochs) = turn.plan.personal.finetune_epochs else { return Ok(own) };
        let mut plan = Plan::clone(turn.plan);
        (plan.local.effort, plan.local.algorithm) = (Effort::Epochs(epochs), Algorithm::FedAvg);
        own.moved_by(self.0.train(&own, &Turn { plan: &plan, ..*turn })?.0).map_err(diverged)
    }
}

impl Learner for Personalised<'_> {
    fn survey(&mut self, brief: &str, turn: &Turn) -> Result<Update, Rejection> {
        self.0.survey(brief, turn)
    }

    fn train(&mut self, shared: &Model, turn: &Turn) -> Result<(Flat, Update), Rejection> {
        let personal = &turn.plan.personal;
        if personal.tensors.is_empty() || self.0.is_replay() {
            return self.0.train(shared, turn);
        }
        let own = with_own_tensors(shared, turn)?;
        let (mut delta, update) = self.0.train(&own, turn)?;
        let mut trained = own.moved_by(delta.clone()).map_err(diverged)?.to_weights();
        let kept = personal.of(shared.layout()).filter_map(|(spec, _)| trained.remove_entry(&spec.name));
        turn.state.borrow_mut().extend(kept.map(|(name, tensor)| (format!("{OWN}{name}"), tensor)));
        personal.clear(shared.layout(), &mut delta);
        Ok((delta, update))
    }

    fn evaluate(&mut self, shared: &Model, turn: &Turn) -> Result<Update, Rejection> {
        let of_shared = self.0.evaluate(shared, turn)?;
        if !turn.plan.personal.is_on() || self.0.is_replay() {
            return Ok(of_shared);
        }
        let own = self.own_model(shared, turn)?;
        let update = self.0.evaluate(&own, turn)?;
        Ok(of_shared
            .lanes
            .into_iter()
            .fold(update, |update, lane| update.with(lane.name + SHARED, lane.values)))
    }

    fn units(&mut self) -> Result<usize, Rejection> {
        self.0.units()
    }

    fn with_gradients(
        &mut self,
        model: &Model,
        train: &mut dyn FnMut(&mut dyn Gradients) -> Result<(), Rejection>,
    ) -> Result<(), Rejection> {
        self.0.with_gradients(model, train)
    }
}

/// A client that has not trained yet starts from the coordinator's copy, which never changes.
fn with_own_tensors(shared: &Model, turn: &Turn) -> Result<Model, Rejection> {
    let (mut weights, state) = (shared.to_weights(), turn.state.borrow());
    weights.extend(
        state.iter().filter_map(|(name, tensor)| Some((name.strip_prefix(OWN)?.to_owned(), tensor.clone()))),
    );
    let values = Flat::from_weights(shared.layout(), &weights);
    values.and_then(|values| Model::new(shared.blueprint().clone(), values)).map_err(diverged)
}

fn diverged(error: ModelError) -> Rejection {
    Rejection::new(Cause::Diverged, error.to_string())
}
