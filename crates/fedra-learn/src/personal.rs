//! Personalisation: tensors that stay on the client, and tuning the shared model there.

use fedra_core::{Cause, Flat, Layout, Model, ModelError, Rejection, Turn, Update};
use wildmatch::WildMatch;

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
        if names().all(|name| self.has(name)) {
            return Err("`model.personal` matches every tensor, so nothing would be shared".into());
        }
        Ok(())
    }

    pub(crate) fn clear(&self, layout: &Layout, delta: &mut Flat) {
        layout.clear(delta, |spec| self.has(&spec.name));
    }

    /// The shared model with the client's own tensors. One that has not trained yet starts from the coordinator's
    /// copy, which never changes.
    pub(crate) fn with_own_tensors(turn: &Turn) -> Result<Model, Rejection> {
        let (mut weights, state) = (turn.model.to_weights(), turn.state.borrow());
        weights.extend(
            state
                .iter()
                .filter_map(|(name, tensor)| Some((name.strip_prefix(OWN)?.to_owned(), tensor.clone()))),
        );
        let values = Flat::from_weights(turn.model.layout(), &weights);
        values.and_then(|values| Model::new(turn.model.blueprint().clone(), values)).map_err(diverged)
    }

    /// Has `train` work on the client's own tensors, and keeps the personal part of its delta in the client's state.
    pub(crate) fn train(
        &self,
        turn: &Turn,
        train: impl FnOnce(Turn) -> Result<(Flat, Update), Rejection>,
    ) -> Result<(Flat, Update), Rejection> {
        if self.tensors.is_empty() {
            return train(*turn);
        }
        let own = Personal::with_own_tensors(turn)?;
        let (mut delta, update) = train(Turn { model: &own, ..*turn })?;
        let trained = own.moved_by(delta.clone()).map_err(diverged)?.to_weights();
        let kept = trained.into_iter().filter(|(name, _)| self.has(name));
        turn.state.borrow_mut().extend(kept.map(|(name, tensor)| (format!("{OWN}{name}"), tensor)));
        self.clear(own.layout(), &mut delta);
        Ok((delta, update))
    }

    pub(crate) fn has(&self, tensor: &str) -> bool {
        self.tensors.iter().any(|pattern| WildMatch::new(pattern).matches(tensor))
    }
}

pub(crate) fn diverged(error: ModelError) -> Rejection {
    Rejection::new(Cause::Diverged, error.to_string())
}
