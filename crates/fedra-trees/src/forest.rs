//! A model's trees as tensors. A tree is read only when it is needed, since a site mostly needs the latest alone.

use std::sync::Arc;

use fedra_core::{
    Blueprint, Dtype, Error, Flat, Layout, Model, Result, TensorRole, TensorSpec, Weights, bail,
};

use crate::bins::Bins;
use crate::tree::{Node, Rule, Split, Tree, depth_of};

const NAMES: [&str; 4] = ["base", "sizes", "nodes", "sets"];
/// A node's feature or else −1; its threshold or where its set begins; whether a missing number goes right; its value,
/// cover and gain.
const FIELDS: usize = 6;
/// An `f32` holds every whole number up to this.
const MAX_LEN: usize = 1 << 24;

#[derive(Clone, Copy)]
pub struct Forest<'a> {
    /// Each output before any tree. The trees take turns among the outputs.
    pub base: &'a [f32],
    /// Each tree's number of nodes.
    sizes: &'a [f32],
    nodes: &'a [[f32; FIELDS]],
    /// Sets of levels, sixteen to a value.
    sets: &'a [f32],
}

/// How much of a forest has been read, with a checksum of that part.
#[derive(Clone, Copy, PartialEq)]
pub struct Mark {
    lens: [usize; 3],
    checksum: u32,
}

impl<'a> Forest<'a> {
    /// The model without trees.
    pub fn first_model(description: String, outputs: usize) -> Result<Model> {
        model(description, [outputs, 0, 0, 0], vec![0.0; outputs])
    }

    /// The model of a file's `weights`, with every tree checked.
    pub fn model_of(description: String, weights: &Weights, bins: &[Bins]) -> Result<Model> {
        let lens =
            NAMES.map(|name| weights.get(name).and_then(|it| it.shape().first().copied()).unwrap_or(0));
        let values = Flat::from_weights(&layout(lens)?, weights).map_err(Error::new)?;
        let model = model(description, lens, values.narrow)?;
        Forest::of(&model)?.trees(bins)?;
        Ok(model)
    }

    /// Its number of outputs, if `given` is the layout of a forest.
    pub fn outputs_in(given: &Layout) -> Option<usize> {
        lens_in(given).map(|[outputs, ..]| outputs)
    }

    pub fn of(model: &'a Model) -> Result<Forest<'a>> {
        let [outputs, trees, nodes, _] = lens_in(model.layout()).ok_or_else(damaged)?;
        let (base, rest) = model.values().narrow.split_at(outputs);
        let (sizes, rest) = rest.split_at(trees);
        let (nodes, sets) = rest.split_at(nodes * FIELDS);
        Ok(Forest { base, sizes, nodes: nodes.as_chunks().0, sets })
    }

    /// The rounds of boosting so far.
    pub fn rounds(self) -> u32 {
        (self.sizes.len() / self.base.len()) as u32
    }

    pub fn trees(self, bins: &[Bins]) -> Result<Vec<Tree>> {
        self.trees_after(None, bins).collect()
    }

    pub(crate) fn mark(self) -> Mark {
        self.mark_at([self.sizes.len(), self.nodes.len(), self.sets.len()]).expect("those are its lengths")
    }

    /// Whether it begins with what was read up to `mark`.
    pub(crate) fn continues(self, mark: Mark) -> bool {
        self.mark_at(mark.lens) == Some(mark)
    }

    fn mark_at(self, lens @ [trees, nodes, sets]: [usize; 3]) -> Option<Mark> {
        let mut sum = crc32fast::Hasher::new();
        for part in [
            self.base,
            self.sizes.get(..trees)?,
            self.nodes.get(..nodes)?.as_flattened(),
            self.sets.get(..sets)?,
        ] {
            sum.update(bytemuck::cast_slice(part));
        }
        Some(Mark { lens, checksum: sum.finalize() })
    }

    /// The trees after a `mark` that it continues.
    pub(crate) fn trees_after(self, mark: Option<Mark>, bins: &[Bins]) -> impl Iterator<Item = Result<Tree>> {
        let [trees, nodes, _] = mark.map_or([0; 3], |mark| mark.lens);
        let mut nodes = &self.nodes[nodes..];
        let each =
            self.sizes[trees..].iter().map(move |&size| self.read(nodes.split_off(..size as usize)?, bins));
        each.map(|tree| tree.ok_or_else(damaged))
    }

    fn read(self, nodes: &[[f32; FIELDS]], bins: &[Bins]) -> Option<Tree> {
        let mut tree = Tree::default();
        for (&[feature, threshold, missing, value, cover, gain], node) in nodes.iter().zip(0..) {
            let split = (feature >= 0.0).then_some(tree.splits.len() as u32);
            tree.nodes.push((cover > 0.0).then_some(Node { value, cover, gain, split })?);
            if split.is_some() {
                let rule = match bins.get(feature as usize)? {
                    Bins::Edges(_) => Rule::From(threshold, missing == 1.0),
                    Bins::Levels(levels) => {
                        let words = self.sets.get(threshold as usize..)?.get(..levels.div_ceil(16))?;
                        Rule::Among(words.iter().map(|&word| word as u16).collect())
                    }
                };
                tree.splits.push(Split { node, feature: feature as u32, rule });
            }
        }
        depth_of(&tree.splits, bins).filter(|_| nodes.len() == 2 * tree.splits.len() + 1).map(|_| tree)
    }

    /// The model with one more tree for each output.
    pub(crate) fn with_trees(self, description: String, trees: &[Tree]) -> Result<Model> {
        let (mut nodes, mut sets) = (Vec::new(), Vec::new());
        for (tree, (place, node)) in
            trees.iter().flat_map(|tree| tree.nodes.iter().enumerate().map(move |it| (tree, it)))
        {
            nodes.extend(match tree.fork(place) {
                None => [-1.0, 0.0, 0.0],
                Some((&Split { feature, rule: Rule::From(threshold, missing), .. }, _)) => {
                    [feature as f32, threshold, missing.into()]
                }
                Some((Split { feature, rule: Rule::Among(words), .. }, _)) => {
                    let start = self.sets.len() + sets.len();
                    sets.extend(words.iter().map(|&word| f32::from(word)));
                    [*feature as f32, start as f32, 0.0]
                }
            });
            nodes.extend([node.value, node.cover, node.gain]);
        }
        let sizes = Vec::from_iter(trees.iter().map(|tree| tree.nodes.len() as f32));
        let lens = [
            self.base.len(),
            self.sizes.len() + sizes.len(),
            self.nodes.len() + nodes.len() / FIELDS,
            self.sets.len() + sets.len(),
        ];
        model(
            description,
            lens,
            [self.base, self.sizes, &sizes, self.nodes.as_flattened(), &nodes, self.sets, &sets].concat(),
        )
    }
}

fn layout(lens: [usize; 4]) -> Result<Layout> {
    if lens.iter().any(|&len| len > MAX_LEN) {
        bail!(
            "the trees have over {MAX_LEN} nodes or words of levels; lower `model.depth` or `training.rounds`"
        );
    } else if lens[0] == 0 || !lens[1].is_multiple_of(lens[0]) {
        return Err(damaged());
    }
    let specs = NAMES.into_iter().zip(lens).map(|(name, len)| TensorSpec {
        infinities: Vec::new(),
        name: name.into(),
        dtype: Dtype::F32,
        shape: if name == "nodes" { vec![len, FIELDS] } else { vec![len] },
        role: TensorRole::Parameter,
    });
    Layout::new(specs.collect()).map_err(Error::new)
}

fn lens_in(given: &Layout) -> Option<[usize; 4]> {
    let lens = given.tensors().map(|(spec, _)| spec.shape.first().copied()).collect::<Option<Vec<_>>>()?;
    lens.try_into().ok().filter(|&lens| layout(lens).is_ok_and(|own| own == *given))
}

fn model(description: String, lens: [usize; 4], narrow: Vec<f32>) -> Result<Model> {
    let blueprint = Arc::new(Blueprint { layout: layout(lens)?, description });
    Model::new(blueprint, Flat { narrow, wide: Vec::new() }).map_err(Error::new)
}

fn damaged() -> Error {
    Error::new("the model's trees are damaged")
}
