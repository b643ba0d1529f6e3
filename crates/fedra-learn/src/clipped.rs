//! The sum of people's clipped gradients, over the tensors that are trained.

use std::ops::Range;

use fedra_core::{Flat, Layout, TensorRole, TensorSpec};
use fedra_privacy::clipping::FineGrid;

/// The parameters that are trained, laid end to end as one vector.
pub struct Trained<'a> {
    layout: &'a Layout,
    /// Each tensor with its range in its store, and its start in the vector.
    tensors: Vec<(&'a TensorSpec, Range<usize>, usize)>,
    pub len: usize,
}

impl<'a> Trained<'a> {
    pub fn new(layout: &'a Layout, is_frozen: impl Fn(&str) -> bool) -> Trained<'a> {
        let (mut tensors, mut len) = (Vec::new(), 0);
        for (spec, range) in
            layout.tensors().filter(|(spec, _)| spec.role == TensorRole::Parameter && !is_frozen(&spec.name))
        {
            len += range.len();
            tensors.push((spec, range.clone(), len - range.len()));
        }
        Trained { layout, tensors, len }
    }

    pub fn gather(&self, values: &Flat) -> Vec<f32> {
        let mut vector = Vec::with_capacity(self.len);
        for (spec, range, _) in &self.tensors {
            match spec.dtype.is_narrow() {
                true => vector.extend(&values.narrow[range.clone()]),
                false => vector.extend(values.wide[range.clone()].iter().map(|&value| value as f32)),
            }
        }
        vector
    }

    /// The delta that takes `start` to the vector `end`. It is zero for every other tensor.
    pub fn delta(&self, start: &Flat, end: &[f32]) -> Flat {
        let mut delta = Flat::zeros(self.layout);
        for (spec, range, first) in &self.tensors {
            let each = range.clone().zip(&end[*first..]);
            match spec.dtype.is_narrow() {
                true => each.for_each(|(at, end)| delta.narrow[at] = end - start.narrow[at]),
                false => each.for_each(|(at, end)| delta.wide[at] = f64::from(end - start.wide[at] as f32)),
            }
        }
        delta
    }
}

/// Takes people's gradients under record-level privacy, and clips each person's.
pub struct ClippedSum<'a> {
    pub(crate) trained: &'a Trained<'a>,
    grid: FineGrid,
    clip: f64,
    pub(crate) steps: Vec<i64>,
    pub(crate) people: usize,
}

impl<'a> ClippedSum<'a> {
    pub(crate) fn new(trained: &'a Trained<'a>, grid: FineGrid, clip: f64) -> ClippedSum<'a> {
        ClippedSum { trained, grid, clip, steps: vec![0; trained.len], people: 0 }
    }

    /// Adds the gradients of one person or of several. Each tensor that is trained comes by name, with one person's
    /// values after another's. A person with a value that is not finite adds nothing.
    pub fn add(
        &mut self,
        gradients: &[(&str, &[f32])],
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let (mut tensors, mut people) = (Vec::new(), None);
        for (spec, range, start) in self.trained.tensors.iter().filter(|(_, range, _)| !range.is_empty()) {
            let (name, len) = (&spec.name, range.len());
            let Some((_, values)) = gradients.iter().find(|(given, _)| given == name) else {
                return Err(format!(
                    "it gives no gradient for `{name}`, which is neither frozen nor a buffer"
                )
                .into());
            };
            if values.len() != len * *people.get_or_insert(values.len() / len) {
                return Err(
                    format!("its gradients for `{name}` do not have {len} values for each person").into()
                );
            }
            tensors.push((*start, len, values));
        }
        for person in 0..people.unwrap_or(0) {
            let pieces = tensors.iter().map(|&(start, len, values)| (start, &values[person * len..][..len]));
            self.add_person(&Vec::from_iter(pieces));
        }
        Ok(())
    }

    pub(crate) fn add_person(&mut self, pieces: &[(usize, &[f32])]) {
        self.grid.add_pieces(pieces, self.clip, &mut self.steps);
        self.people += 1;
    }
}
