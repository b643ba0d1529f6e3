//! A model: named, typed tensors over flat storage.

mod coarse;
mod layout;
mod tensor;

use std::sync::{Arc, OnceLock};

pub use coarse::Coarse;
use fedra_privacy::Digest;
use layout::Infinities;
pub use layout::{Layout, TensorRole, TensorSpec};
use serde::{Deserialize, Serialize};
pub use tensor::{Dtype, Element, Tensor, Weights, tensor_from_bytes};

#[derive(Debug, thiserror::Error)]
#[error("tensor `{tensor}` {problem}")]
pub struct ModelError {
    tensor: String,
    problem: String,
}

impl ModelError {
    fn new(tensor: &str, problem: impl Into<String>) -> ModelError {
        ModelError { tensor: tensor.into(), problem: problem.into() }
    }
}

/// One number for each value of a model: the values themselves, a delta, or an optimiser's memory.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Flat {
    /// The f32, f16 and bf16 tensors.
    pub narrow: Vec<f32>,
    /// The f64 and integer tensors.
    pub wide: Vec<f64>,
}

impl Flat {
    pub fn zeros(layout: &Layout) -> Flat {
        Flat { narrow: vec![0.0; layout.narrow_len()], wide: vec![0.0; layout.wide_len()] }
    }

    /// Lays out `weights`, which must be exactly the tensors of `layout`, and finite.
    pub fn from_weights(layout: &Layout, weights: &Weights) -> Result<Flat, ModelError> {
        let mut flat = Flat::zeros(layout);
        for (spec, range) in layout.tensors() {
            let wrong = |problem: String| Err(ModelError::new(&spec.name, problem));
            let Some(tensor) = weights.get(&spec.name) else { return wrong("is missing".into()) };
            if tensor.shape() != spec.shape {
                return wrong(format!(
                    "has shape {:?}, where the model has {:?}",
                    tensor.shape(),
                    spec.shape
                ));
            }
            if tensor.dtype() != spec.dtype {
                return wrong(format!("is {}, where the model has {}", tensor.dtype(), spec.dtype));
            }
            let mut tensor = std::borrow::Cow::Borrowed(tensor);
            if !spec.infinities.is_empty() {
                if Infinities::of(&spec.name, &tensor)? != spec.infinities {
                    return wrong("has changed where it is infinite, which cannot be averaged".into());
                }
                spec.infinities.iter().for_each(|it| tensor.to_mut().fill(it.range(), 0.0));
            }
            if spec.dtype.is_narrow() {
                tensor.write_flat(&mut flat.narrow[range]);
                continue;
            }
            let values = &mut flat.wide[range];
            tensor.write_flat(values);
            if spec.dtype == Dtype::I64 && values.iter().any(|value| value.abs() > tensor::MAX_INTEGER) {
                return wrong("holds an integer of 2^53 or more, which cannot be averaged exactly".into());
            }
        }
        if weights.len() > layout.tensors().count() {
            let extra = weights.keys().find(|name| layout.tensors().all(|(spec, _)| spec.name != **name));
            return Err(ModelError::new(extra.map_or("", String::as_str), "is not in the model"));
        }
        Ok(flat)
    }

    pub fn scale(&mut self, factor: f64) {
        self.narrow.iter_mut().for_each(|value| *value *= factor as f32);
        self.wide.iter_mut().for_each(|value| *value *= factor);
    }

    /// Both stores as one vector.
    pub(crate) fn into_vector(mut self) -> Vec<f32> {
        self.narrow.extend(self.wide.iter().map(|&value| value as f32));
        self.narrow
    }

    /// Undoes [`Flat::into_vector`].
    pub(crate) fn from_vector(layout: &Layout, mut narrow: Vec<f32>) -> Flat {
        Flat { wide: narrow.drain(layout.narrow_len()..).map(f64::from).collect(), narrow }
    }

    /// Whether there is one number for each value of `layout`.
    pub fn fits(&self, layout: &Layout) -> bool {
        (self.narrow.len(), self.wide.len()) == (layout.narrow_len(), layout.wide_len())
    }
}

/// All that stays the same about a model from round to round.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Blueprint {
    pub layout: Layout,
    /// What a built-in trainer needs beside the values, such as the feature encoding. Opaque here.
    pub description: String,
}

/// A model's values, with the blueprint that names them.
#[derive(Clone, Debug, Default)]
pub struct Model {
    blueprint: Arc<Blueprint>,
    values: Flat,
    /// A vector that an algorithm publishes beside the values: empty, or as long as the narrow store.
    pub companion: Vec<f32>,
    /// The form in which it travels, if it was rounded for download.
    pub(crate) coarse: Option<Coarse>,
    pub(crate) digest: OnceLock<Digest>,
}

impl PartialEq for Model {
    fn eq(&self, other: &Model) -> bool {
        (&self.blueprint, &self.values) == (&other.blueprint, &other.values)
    }
}

impl Model {
    /// A model of these values, which must be finite and fit the blueprint.
    pub fn new(blueprint: Arc<Blueprint>, values: Flat) -> Result<Model, ModelError> {
        let layout = &blueprint.layout;
        if !values.fits(layout) {
            return Err(ModelError::new("*", "does not have as many values as its shape"));
        }
        // Folding without an early exit lets the compiler vectorise the scan.
        let narrow = (layout.narrow())
            .find(|(_, range)| !values.narrow[range.clone()].iter().fold(true, |all, x| all & x.is_finite()));
        let wide = layout.wide().find(|(_, range)| !values.wide[range.clone()].iter().all(|x| x.is_finite()));
        if let Some((spec, _)) = narrow.or(wide) {
            return Err(ModelError::new(&spec.name, "holds NaN or infinity"));
        }
        Ok(Model { blueprint, values, companion: Vec::new(), coarse: None, digest: OnceLock::new() })
    }

    /// A model of a user's own tensors, in the order of their names.
    pub fn from_weights(
        weights: &Weights,
        role_of: impl Fn(&str) -> TensorRole,
    ) -> Result<Model, ModelError> {
        let specs = weights.iter().map(|(name, tensor)| {
            Ok(TensorSpec {
                name: name.clone(),
                dtype: tensor.dtype(),
                shape: tensor.shape().to_vec(),
                role: role_of(name),
                infinities: Infinities::of(name, tensor)?,
            })
        });
        let layout = Layout::new(specs.collect::<Result<_, ModelError>>()?)?;
        let values = Flat::from_weights(&layout, weights)?;
        Model::new(Arc::new(Blueprint { layout, description: String::new() }), values)
    }

    /// The tensors, each in its own type.
    pub fn to_weights(&self) -> Weights {
        let tensors = self.layout().tensors().map(|(spec, range)| {
            let mut tensor = match spec.dtype.is_narrow() {
                true => Tensor::from_flat(spec.dtype, &spec.shape, &self.values.narrow[range]),
                false => Tensor::from_flat(spec.dtype, &spec.shape, &self.values.wide[range]),
            };
            spec.infinities.iter().for_each(|it| tensor.fill(it.range(), it.value()));
            (spec.name.clone(), tensor)
        });
        tensors.collect()
    }

    /// How far `trained` stands from this model.
    pub fn delta_to(&self, trained: &Weights) -> Result<Flat, ModelError> {
        let mut delta = Flat::from_weights(self.layout(), trained)?;
        delta.narrow.iter_mut().zip(&self.values.narrow).for_each(|(new, old)| *new -= old);
        delta.wide.iter_mut().zip(&self.values.wide).for_each(|(new, old)| *new -= old);
        Ok(delta)
    }

    /// This model after `step`, with each value rounded to its tensor's type.
    pub fn moved_by(&self, mut step: Flat) -> Result<Model, ModelError> {
        step.narrow.iter_mut().zip(&self.values.narrow).for_each(|(step, old)| *step += old);
        step.wide.iter_mut().zip(&self.values.wide).for_each(|(step, old)| *step += old);
        for (spec, range) in self.layout().narrow().filter(|(spec, _)| spec.dtype != Dtype::F32) {
            step.narrow[range].iter_mut().for_each(|x| *x = spec.dtype.nearest((*x).into()) as f32);
        }
        for (spec, range) in self.layout().wide() {
            step.wide[range].iter_mut().for_each(|x| *x = spec.dtype.nearest(*x));
        }
        Model::new(self.blueprint.clone(), step)
    }

    /// What stays the same from round to round.
    pub fn blueprint(&self) -> &Arc<Blueprint> {
        &self.blueprint
    }

    pub fn layout(&self) -> &Layout {
        &self.blueprint.layout
    }

    pub fn values(&self) -> &Flat {
        &self.values
    }
}
