//! What the coordinator asks while it grows a round's trees. Every answer is one list of integers.

use serde::{Deserialize, Serialize};

use crate::gradient::{POWERS, Reach};
use crate::problem::{Loss, MAX_CELLS, Problem};
use crate::tree::{Split, depth_of};

#[derive(Clone, Serialize, Deserialize)]
pub enum Question {
    /// How many rows have a weight, and then a label, of each power of two.
    Reach,
    /// The weight of each class; or the weight of all rows, and their weighted labels.
    Base(Reach),
    /// The number of rows as a pair, and then the histograms of each output's next nodes.
    Level { reach: Reach, base: Vec<f32>, saplings: Vec<Sapling> },
}

/// A tree that is not finished.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sapling {
    /// Those that it may use, in ascending order.
    pub features: Vec<u32>,
    pub splits: Vec<Split>,
    /// The leaves whose histograms are wanted, in ascending order.
    pub asked: Vec<u32>,
}

impl Question {
    /// Whether it is a round's first about the gradients.
    pub fn is_of_roots(&self) -> bool {
        matches!(self, Question::Level { saplings, .. } if saplings.iter().all(|it| it.splits.is_empty()))
    }

    /// The length of an answer. `None` unless this is a question that a site answers.
    pub fn answer_len(&self, problem: &Problem) -> Option<usize> {
        let (saplings, outputs) = match self {
            Question::Reach => return Some(2 * POWERS),
            Question::Base(_) => {
                return Some(if let Loss::Softmax(classes) = problem.loss { classes } else { 2 });
            }
            Question::Level { saplings, base, .. } => (saplings, base.len()),
        };
        let ascend_below = |places: &[u32], end: usize| {
            places.is_sorted_by(|one, next| one < next) && places.iter().all(|&place| (place as usize) < end)
        };
        let cells = saplings.iter().map(|Sapling { features, splits, asked }| {
            let is_sound = depth_of(splits, &problem.bins)? < problem.depth
                && ascend_below(features, problem.bins.len())
                && ascend_below(asked, 2 * splits.len() + 1);
            is_sound.then(|| asked.len() * problem.cells(features))
        });
        let fits =
            |&cells: &usize| cells <= MAX_CELLS && [saplings.len(), outputs] == [problem.loss.outputs(); 2];
        cells.sum::<Option<usize>>().filter(fits).map(|cells| 2 * (1 + cells))
    }
}
