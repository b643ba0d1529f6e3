//! What the trees are fitted to, and under which settings.

use fedra_core::Seed;

use crate::bins::Bins;

/// The most bins in the histograms of one answer. Each takes 16 bytes.
pub const MAX_CELLS: usize = 1 << 24;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loss {
    Logistic,
    /// Over so many classes, each of which gets a tree in every round.
    Softmax(usize),
    Squared,
}

impl Loss {
    pub fn outputs(self) -> usize {
        if let Loss::Softmax(classes) = self { classes } else { 1 }
    }
}

pub struct Problem {
    pub loss: Loss,
    /// One for each feature.
    pub bins: Vec<Bins>,
    /// For each feature, 1 if the output may only rise with it, −1 if it may only fall, and else 0.
    pub monotone: Vec<i8>,
    /// Empty if every class weighs 1.
    pub class_weights: Vec<f32>,
    pub seed: Seed,
    pub depth: u32,
    pub learning_rate: f64,
    pub learning_rate_decay: f64,
    pub l2: f64,
    pub min_child_weight: f64,
    /// In the units of the scaled label.
    pub min_gain: f64,
    pub row_fraction: f64,
    pub column_fraction: f64,
    /// The fewest rows in a leaf.
    pub min_count: u32,
}

impl Problem {
    /// The bins of one node's histograms of these `features`.
    pub(crate) fn cells(&self, features: &[u32]) -> usize {
        features.iter().map(|&feature| self.bins[feature as usize].slots()).sum()
    }
}
