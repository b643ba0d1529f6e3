//! How far each feature moved a row's output, exactly, for trees and linear models.

use fedra_core::{Model, Result};
use fedra_data::{Encoded, Encoding};
use fedra_trees::{Forest, Tree};
use rayon::prelude::*;

use crate::shape::Built;
use crate::text::softmax;

/// In log-odds, or in the label's units. Among many classes, they are of the predicted one.
pub struct Reasons {
    /// The output of a row of which nothing is known. With every feature's contribution, it makes this row's.
    pub baseline: f64,
    /// The places of the features that moved it most, each with its contribution.
    pub features: Vec<(usize, f64)>,
}

pub struct Explainer<'a> {
    built: &'a Built,
    features: usize,
    kind: Kind<'a>,
}

enum Kind<'a> {
    Trees(Vec<Tree>),
    /// The weights, and for each feature of categories the input of its reference level.
    Linear(&'a [f32], Vec<Option<usize>>),
}

impl<'a> Explainer<'a> {
    pub fn new(
        built: &'a Built,
        model: &'a Model,
        encoding: &Encoding,
        references: &[(&str, &str)],
        untrained: Option<&[u32]>,
    ) -> Result<Explainer<'a>> {
        let is_trained =
            |input: &usize| untrained.is_none_or(|it| it.binary_search(&(*input as u32)).is_err());
        let (features, mut categories) = (encoding.features(), encoding.categories());
        let references = features.iter().map(|feature| {
            encoding.reference_input(&feature.levels.and_then(|_| categories.next())?, references, is_trained)
        });
        let kind = match built.has_trees() {
            true => Kind::Trees(Forest::of(model)?.trees(&built.description.bins)?),
            false => Kind::Linear(
                &model.values().narrow[..built.outputs() * encoding.width()],
                references.collect(),
            ),
        };
        Ok(Explainer { built, features: features.len(), kind })
    }

    /// The `most` features of each row, whose `outputs` the model has worked out.
    pub fn reasons(&self, encoded: &Encoded, outputs: &[f32], most: usize) -> Vec<Reasons> {
        let (mean, deviation) = self.built.target_scale();
        let each = outputs.par_chunks(self.built.outputs()).enumerate().map(|(row, outputs)| {
            let output = softmax(outputs).0;
            let all = self.contributions(encoded, row, output);
            let baseline = mean + deviation * (f64::from(outputs[output]) - all.iter().sum::<f64>());
            let mut features = Vec::from_iter(all.into_iter().map(|it| deviation * it + 0.0).enumerate());
            features.sort_by(|one, other| other.1.abs().total_cmp(&one.1.abs()));
            Reasons { baseline, features: features[..most.min(features.len())].to_vec() }
        });
        each.collect()
    }

    fn contributions(&self, encoded: &Encoded, row: usize, output: usize) -> Vec<f64> {
        let (mut values, outputs) = (vec![0.0; self.features], self.built.outputs());
        match &self.kind {
            Kind::Trees(trees) => {
                let own = trees.iter().skip(output).step_by(outputs);
                own.for_each(|tree| fedra_trees::contributions(tree, &encoded.columns, row, &mut values))
            }
            Kind::Linear(weights, references) => {
                let weight = |input: usize| f64::from(weights[output * weights.len() / outputs + input]);
                let cells = encoded.inputs.cells[row * self.features..].iter().zip(&encoded.inputs.places);
                for ((value, (&cell, place)), reference) in values.iter_mut().zip(cells).zip(references) {
                    *value = match place {
                        Some(input) => weight(*input as usize) * f64::from(f32::from_bits(cell)),
                        None => weight(cell as usize) - weight(reference.unwrap_or(cell as usize)),
                    };
                }
            }
        }
        values
    }
}
