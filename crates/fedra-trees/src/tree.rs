//! One tree. Its nodes are numbered level by level, so split number k, from 0, has the children 2k + 1 and 2k + 2.

use fedra_data::Series;
use serde::{Deserialize, Serialize};

use crate::bins::Bins;

pub const MAX_DEPTH: u32 = 16;

#[derive(Clone, Debug, Default)]
pub struct Tree {
    pub nodes: Vec<Node>,
    /// In the order of their nodes.
    pub splits: Vec<Split>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Node {
    /// What it adds to the output, if it is a leaf.
    pub value: f32,
    /// The sum of its training rows' Hessians.
    pub cover: f32,
    /// What its split gained.
    pub gain: f32,
    /// The number of its split, unless it is a leaf.
    pub split: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Split {
    pub node: u32,
    pub feature: u32,
    pub rule: Rule,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Rule {
    /// A number goes right from the threshold up, which is an edge or the largest `f32`. With it, whether a missing
    /// one does.
    From(f32, bool),
    /// A bit for each level that goes right. Any other value goes left.
    Among(Vec<u16>),
}

impl Rule {
    pub(crate) fn among(levels: impl Iterator<Item = usize>, count: usize) -> Rule {
        let mut words = vec![0; count.div_ceil(16)];
        levels.for_each(|level| words[level / 16] |= 1 << (level % 16));
        Rule::Among(words)
    }

    pub fn has_level(&self, level: usize) -> bool {
        matches!(self, Rule::Among(words) if words.get(level / 16).is_some_and(|word| word >> (level % 16) & 1 == 1))
    }

    pub(crate) fn sends_right(&self, column: &Series, row: usize) -> bool {
        match (self, column) {
            (&Rule::From(threshold, missing), Series::Numbers(numbers)) => numbers
                .get(row)
                .filter(|it| !it.is_nan())
                .map_or(missing, |&number| number as f32 >= threshold),
            (_, Series::Codes(codes)) => self.has_level(codes[row] as usize),
            _ => false,
        }
    }

    /// For each slot, whether it goes right.
    pub(crate) fn sides(&self, bins: &Bins) -> Vec<bool> {
        let mut sides = vec![false; bins.slots()];
        match (self, bins) {
            (&Rule::From(threshold, missing), Bins::Edges(edges)) => {
                sides[edges.partition_point(|&edge| edge < threshold) + 1..].fill(true);
                sides[edges.len() + 1] = missing;
            }
            _ => sides.iter_mut().enumerate().for_each(|(level, side)| *side = self.has_level(level)),
        }
        sides
    }

    fn fits(&self, bins: &Bins) -> bool {
        match (self, bins) {
            (Rule::From(threshold, _), Bins::Edges(edges)) => {
                *threshold == f32::MAX
                    || edges.get(edges.partition_point(|edge| edge < threshold)) == Some(threshold)
            }
            (Rule::Among(words), &Bins::Levels(levels)) => {
                words.len() == levels.div_ceil(16)
                    && !(levels..16 * words.len()).any(|level| self.has_level(level))
            }
            _ => false,
        }
    }
}

/// The depth of the tree that `splits` make, if they make one on these `bins`.
pub fn depth_of(splits: &[Split], bins: &[Bins]) -> Option<u32> {
    let mut depths = vec![0];
    for Split { node, feature, rule } in splits {
        let depth = *depths
            .get(*node as usize)
            .filter(|_| bins.get(*feature as usize).is_some_and(|it| rule.fits(it)))?;
        depths.extend([depth + 1; 2]);
    }
    depths.pop().filter(|&depth| depth <= MAX_DEPTH && splits.is_sorted_by(|one, next| one.node < next.node))
}

impl Tree {
    /// A node's split, with its left and its right child.
    pub fn fork(&self, node: usize) -> Option<(&Split, [usize; 2])> {
        self.nodes[node]
            .split
            .map(|split| split as usize)
            .map(|at| (&self.splits[at], [2 * at + 1, 2 * at + 2]))
    }

    /// Splits a leaf that comes after every node that is split so far, and returns its children.
    pub(crate) fn divide(&mut self, split: Split, gain: f32, children: [Node; 2]) -> [u32; 2] {
        let (parent, left) = (&mut self.nodes[split.node as usize], 2 * self.splits.len() as u32 + 1);
        (parent.gain, parent.split) = (gain, Some(self.splits.len() as u32));
        self.nodes.extend(children);
        self.splits.push(split);
        [left, left + 1]
    }

    /// The shares of a node's cover that its `children` have.
    pub(crate) fn shares(&self, children: [usize; 2]) -> [f64; 2] {
        let covers = children.map(|child| f64::from(self.nodes[child].cover));
        covers.map(|cover| cover / (covers[0] + covers[1]))
    }
}
