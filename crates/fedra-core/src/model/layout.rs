//! Where each named tensor lies in a model's flat storage.

use std::collections::HashSet;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::tensor::Dtype;
use super::{Flat, ModelError};

/// The most values in one model: far above what fits in memory, and safe from overflow.
const MAX_VALUES: usize = 1 << 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TensorRole {
    /// Moved by the server optimiser.
    Parameter,
    /// Averaged as it is, such as a running variance. Integer tensors always are.
    Buffer,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TensorSpec {
    pub name: String,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub role: TensorRole,
    /// Where it is infinite for good, as an attention mask is. The store holds zeros there.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub infinities: Vec<Infinities>,
}

/// The start and the end of a stretch of infinite values, and whether they are negative.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Infinities(usize, usize, bool);

impl Infinities {
    /// The blueprint, which lists them, must fit in a message.
    const MAX_STRETCHES: usize = 50_000;

    pub(super) fn of(name: &str, tensor: &super::Tensor) -> Result<Vec<Infinities>, ModelError> {
        let mut stretches: Vec<Infinities> = Vec::new();
        for (at, is_negative) in tensor.infinities() {
            match stretches.last_mut() {
                Some(Infinities(_, end, sign)) if (*end, *sign) == (at, is_negative) => *end += 1,
                _ => stretches.push(Infinities(at, at + 1, is_negative)),
            }
            if stretches.len() > Self::MAX_STRETCHES {
                return Err(ModelError::new(
                    name,
                    "has too many scattered infinities; leave it out of the weights",
                ));
            }
        }
        Ok(stretches)
    }

    pub(super) fn range(self) -> Range<usize> {
        self.0..self.1
    }

    pub(super) fn value(self) -> f64 {
        if self.2 { f64::NEG_INFINITY } else { f64::INFINITY }
    }
}

/// A model's tensors, and the range that each takes in the narrow or the wide store.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Vec<TensorSpec>", into = "Vec<TensorSpec>")]
pub struct Layout {
    tensors: Vec<(TensorSpec, Range<usize>)>,
    narrow_len: usize,
    wide_len: usize,
}

impl Layout {
    pub fn new(specs: Vec<TensorSpec>) -> Result<Layout, ModelError> {
        let mut layout = Layout::default();
        let mut names = HashSet::new();
        for mut spec in specs {
            let store_len =
                if spec.dtype.is_narrow() { &mut layout.narrow_len } else { &mut layout.wide_len };
            let start = *store_len;
            let end = (spec.shape.iter().try_fold(1usize, |len, &side| len.checked_mul(side)))
                .and_then(|len| len.checked_add(start))
                .filter(|&end| end <= MAX_VALUES);
            *store_len = end.ok_or_else(|| ModelError::new(&spec.name, "is too large"))?;
            if !names.insert(spec.name.clone()) {
                return Err(ModelError::new(&spec.name, "appears twice"));
            }
            if spec
                .infinities
                .iter()
                .any(|&Infinities(first, end, _)| first > end || end > *store_len - start)
            {
                return Err(ModelError::new(&spec.name, "has infinities outside its shape"));
            }
            if !spec.dtype.is_float() {
                spec.role = TensorRole::Buffer;
            }
            let range = start..*store_len;
            layout.tensors.push((spec, range));
        }
        Ok(layout)
    }

    /// Every tensor, with its range in its own store.
    pub fn tensors(&self) -> impl Iterator<Item = (&TensorSpec, Range<usize>)> {
        self.tensors.iter().map(|(spec, range)| (spec, range.clone()))
    }

    pub fn narrow(&self) -> impl Iterator<Item = (&TensorSpec, Range<usize>)> {
        self.tensors().filter(|(spec, _)| spec.dtype.is_narrow())
    }

    pub fn wide(&self) -> impl Iterator<Item = (&TensorSpec, Range<usize>)> {
        self.tensors().filter(|(spec, _)| !spec.dtype.is_narrow())
    }

    /// Zeroes the part of a delta that belongs to the tensors that `is_cleared` picks.
    pub fn clear(&self, delta: &mut Flat, is_cleared: impl Fn(&TensorSpec) -> bool) {
        for (spec, range) in self.tensors().filter(|(spec, _)| is_cleared(spec)) {
            if spec.dtype.is_narrow() { delta.narrow[range].fill(0.0) } else { delta.wide[range].fill(0.0) }
        }
    }

    /// The squared distance over the parameters between two deltas, or from one to zero.
    pub fn squared_distance(&self, one: &Flat, other: Option<&Flat>) -> f64 {
        let parameters = self.tensors().filter(|(spec, _)| spec.role == TensorRole::Parameter);
        let squares = parameters.map(|(spec, at)| match (spec.dtype.is_narrow(), other) {
            (true, None) => fedra_privacy::clipping::norm(&one.narrow[at]).powi(2),
            (true, Some(other)) => {
                crate::numbers::squared_distance(&one.narrow[at.clone()], &other.narrow[at])
            }
            (false, _) => {
                at.map(|at| (one.wide[at] - other.map_or(0.0, |other| other.wide[at])).powi(2)).sum()
            }
        });
        squares.sum()
    }

    pub fn narrow_len(&self) -> usize {
        self.narrow_len
    }

    pub fn wide_len(&self) -> usize {
        self.wide_len
    }
}

impl TryFrom<Vec<TensorSpec>> for Layout {
    type Error = ModelError;

    fn try_from(specs: Vec<TensorSpec>) -> Result<Layout, ModelError> {
        Layout::new(specs)
    }
}

impl From<Layout> for Vec<TensorSpec> {
    fn from(layout: Layout) -> Self {
        layout.tensors.into_iter().map(|(spec, _)| spec).collect()
    }
}
