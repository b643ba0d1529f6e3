//! What trees go by, for one row and overall. A feature that is left unknown sends a row both ways, by the nodes' cover.

use fedra_data::Series;

use crate::bins::Bins;
use crate::tree::Tree;

/// What each of so many `features` gained in all its splits.
pub fn gains(trees: &[Tree], features: usize) -> Vec<f64> {
    let mut gains = vec![0.0; features];
    for (tree, split) in trees.iter().flat_map(|tree| tree.splits.iter().map(move |split| (tree, split))) {
        gains[split.feature as usize] += f64::from(tree.nodes[split.node as usize].gain);
    }
    gains
}

/// For each slot of a `feature`, how far knowing only that moves the expected output of `trees`.
pub fn main_effect<'a>(trees: impl Iterator<Item = &'a Tree>, feature: u32, bins: &Bins) -> Vec<f64> {
    let mut sums = vec![0.0; bins.slots()];
    for (mean, by_slot) in trees.map(|tree| effect(tree, 0, Some((feature, bins)))) {
        sums.iter_mut().zip(by_slot).for_each(|(sum, value)| *sum += value - mean);
    }
    sums
}

/// A node's expected value; and that for each slot of the `known` feature, unless no split below has that one.
fn effect(tree: &Tree, node: usize, known: Option<(u32, &Bins)>) -> (f64, Vec<f64>) {
    let Some((split, children)) = tree.fork(node) else { return (tree.nodes[node].value.into(), Vec::new()) };
    let (shares, below) = (tree.shares(children), children.map(|child| effect(tree, child, known)));
    let at = |side: usize, slot: usize| below[side].1.get(slot).copied().unwrap_or(below[side].0);
    let by_slot = match known.filter(|(feature, _)| *feature == split.feature) {
        Some((_, bins)) => {
            split.rule.sides(bins).into_iter().enumerate().map(|(slot, side)| at(side.into(), slot)).collect()
        }
        None => (0..below[0].1.len().max(below[1].1.len()))
            .map(|slot| shares[0] * at(0, slot) + shares[1] * at(1, slot))
            .collect(),
    };
    (shares[0] * below[0].0 + shares[1] * below[1].0, by_slot)
}

/// Adds each feature's Shapley value in `tree`, for one `row`, to `values`. Together they lead from the tree's
/// expected value to its output (Lundberg, Erion and Lee, 2018).
pub fn contributions(tree: &Tree, columns: &[Series], row: usize, values: &mut [f64]) {
    Walk { tree, columns, row, values, path: Vec::new() }.visit(0);
}

struct Walk<'a> {
    tree: &'a Tree,
    columns: &'a [Series],
    row: usize,
    values: &'a mut [f64],
    path: Vec<Condition>,
}

/// All that the path so far asks of one feature.
#[derive(Clone, Copy)]
struct Condition {
    feature: usize,
    /// The share of the cover that meets it.
    share: f64,
    /// Whether the row does.
    is_met: bool,
}

impl Walk<'_> {
    fn visit(&mut self, node: usize) {
        let Some((split, children)) = self.tree.fork(node) else {
            return self.credit(self.tree.nodes[node].value.into());
        };
        let (feature, len) = (split.feature as usize, self.path.len());
        let place = self.path.iter().position(|it| it.feature == feature).unwrap_or(len);
        self.path.extend((place == len).then_some(Condition { feature, share: 1.0, is_met: true }));
        let (before, taken) =
            (self.path[place], usize::from(split.rule.sends_right(&self.columns[feature], self.row)));
        for (side, share) in self.tree.shares(children).into_iter().enumerate() {
            self.path[place] =
                Condition { feature, share: before.share * share, is_met: before.is_met && side == taken };
            self.visit(children[side]);
        }
        self.path[place] = before;
        self.path.truncate(len);
    }

    /// A leaf's part is a game of the features on its path. A coalition reaches it with the product of its members'
    /// `is_met` and the others' shares, so the coalitions of each size sum to a coefficient of one polynomial.
    fn credit(&mut self, value: f64) {
        let (players, mut sizes) = (self.path.len(), [0.0; crate::tree::MAX_DEPTH as usize + 1]);
        sizes[0] = value;
        for (count, it) in self.path.iter().enumerate() {
            for size in (0..=count).rev() {
                sizes[size + 1] += if it.is_met { sizes[size] } else { 0.0 };
                sizes[size] *= it.share;
            }
        }
        // Shapley's weight for a coalition of each size, which lacks the player.
        let mut weights = [1.0 / players as f64; crate::tree::MAX_DEPTH as usize];
        (1..players)
            .for_each(|size| weights[size] = weights[size - 1] * size as f64 / (players - size) as f64);
        let unmet: f64 = (0..players).map(|size| weights[size] * sizes[size]).sum();
        for it in &self.path {
            // Dividing the polynomial by the player's factor leaves the coalitions of the others.
            let others = (0..players).rev().scan(0.0, |above, size| {
                *above = sizes[size + 1] - it.share * *above;
                Some(weights[size] * *above)
            });
            self.values[it.feature] +=
                if it.is_met { (1.0 - it.share) * others.sum::<f64>() } else { -unmet };
        }
    }
}
