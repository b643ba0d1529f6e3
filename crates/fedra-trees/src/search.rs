//! The best split of a node, from its histograms. Gains and values are as XGBoost has them.

use crate::bins::Bins;
use crate::gradient::{Pair, Precision, minus, plus};
use crate::problem::Problem;
use crate::tree::Rule;

/// A smaller gain is rounding.
const LEAST_GAIN: f64 = 1e-7;

/// A node's totals, and the bounds that monotone features above it put on its value.
#[derive(Clone, Copy)]
pub struct Leaf {
    pub sum: Pair,
    pub bounds: [f64; 2],
}

pub struct Choice {
    pub feature: u32,
    pub rule: Rule,
    pub gain: f64,
    pub children: [Leaf; 2],
}

#[derive(Clone, Copy)]
pub struct Search<'a> {
    pub problem: &'a Problem,
    pub precision: Precision,
}

impl Leaf {
    pub fn root(sum: Pair) -> Leaf {
        Leaf { sum, bounds: [f64::NEG_INFINITY, f64::INFINITY] }
    }
}

impl Search<'_> {
    /// Before the learning rate.
    pub fn value(self, Leaf { sum, bounds: [low, high] }: Leaf) -> f64 {
        (-self.precision.gradient(sum) / (self.precision.hessian(sum) + self.problem.l2)).max(low).min(high)
    }

    /// Twice the fall in the loss that its value brings.
    fn score(self, leaf: Leaf) -> f64 {
        let (gradient, value) = (self.precision.gradient(leaf.sum), self.value(leaf));
        -value * (2.0 * gradient + (self.precision.hessian(leaf.sum) + self.problem.l2) * value)
    }

    /// Whether `sum` has the rows and the weight for so many `leaves`.
    pub fn is_enough(self, sum: Pair, leaves: u32) -> bool {
        self.precision.rows(sum) >= i64::from(leaves) * i64::from(self.problem.min_count)
            && self.precision.hessian(sum) >= f64::from(leaves) * self.problem.min_child_weight
    }

    /// The first of the best splits, if any gains enough.
    pub fn best(self, leaf: Leaf, features: &[u32], mut histograms: &[Pair]) -> Option<Choice> {
        let own = self.score(leaf);
        let (mut score, mut best) = (own + self.problem.min_gain.max(LEAST_GAIN), None);
        for &feature in features {
            let (bins, trend) =
                (&self.problem.bins[feature as usize], self.problem.monotone[feature as usize]);
            let (&missing, present) = histograms.split_off(..bins.slots())?.split_last()?;
            let mut beats = |left: Pair| {
                let [left, right] = [left, minus(leaf.sum, left)].map(|sum| Leaf { sum, ..leaf });
                let is_allowed = self.is_enough(left.sum, 1)
                    && self.is_enough(right.sum, 1)
                    && (trend == 0 || f64::from(trend) * (self.value(right) - self.value(left)) >= 0.0);
                let found = Some(is_allowed).filter(|it| *it).map(|_| self.score(left) + self.score(right));
                found.filter(|&found| found > score).map(|found| score = found).is_some()
            };
            let found = match bins {
                Bins::Edges(edges) => self.among_numbers(edges, present, missing, leaf.sum, &mut beats),
                Bins::Levels(_) => self.among_levels(present, missing, leaf.sum, &mut beats),
            };
            best = found.map(|(rule, left)| (feature, rule, left, trend)).or(best);
        }
        let (feature, rule, left, trend) = best?;
        let mut children = [left, minus(leaf.sum, left)].map(|sum| Leaf { sum, ..leaf });
        if trend != 0 {
            let (middle, is_rising) =
                ((self.value(children[0]) + self.value(children[1])) / 2.0, usize::from(trend > 0));
            (children[0].bounds[is_rising], children[1].bounds[1 - is_rising]) = (middle, middle);
        }
        Some(Choice { feature, rule, gain: score - own, children })
    }

    /// Each of these two returns the last rule whose left side `beats` all before it, with that side's sum.
    fn among_numbers(
        self,
        edges: &[f32],
        present: &[Pair],
        missing: Pair,
        whole: Pair,
        beats: &mut impl FnMut(Pair) -> bool,
    ) -> Option<(Rule, Pair)> {
        let (mut below, mut best, has_missing) = ([0; 2], None, missing[1] != 0);
        for (slot, &sum) in present.iter().enumerate().filter(|(_, sum)| sum[1] != 0) {
            below = plus(below, sum);
            if beats(below) {
                best = Some((slot, below, has_missing || self.is_lighter(below, whole)));
            }
            if has_missing && beats(plus(below, missing)) {
                best = Some((slot, plus(below, missing), false));
            }
        }
        let (slot, left, missing_goes_right) = best?;
        // A split of the missing from all others holds for larger numbers too.
        let threshold = edges.get(slot).filter(|_| left != below).copied().unwrap_or(f32::MAX);
        Some((Rule::From(threshold, missing_goes_right), left))
    }

    fn among_levels(
        self,
        present: &[Pair],
        missing: Pair,
        whole: Pair,
        beats: &mut impl FnMut(Pair) -> bool,
    ) -> Option<(Rule, Pair)> {
        // The side of a rarer level would tell of its few rows, and fit their noise. So it goes with the missing values.
        let (mut groups, mut rest) = (Vec::new(), missing);
        for (level, &sum) in present.iter().enumerate() {
            match self.is_enough(sum, 1) {
                true => groups.push((self.value(Leaf::root(sum)), Some(level), sum)),
                false => rest = plus(rest, sum),
            }
        }
        groups.extend((rest[1] != 0).then(|| (self.value(Leaf::root(rest)), None, rest)));
        groups.sort_by(|one, other| one.0.total_cmp(&other.0));
        let (mut below, mut best) = ([0; 2], None);
        for (place, (.., sum)) in groups.iter().enumerate() {
            below = plus(below, *sum);
            best = if beats(below) { Some((place + 1, below)) } else { best };
        }
        let (end, below) = best?;
        let (lower, upper) = groups.split_at(end);
        let has_rest = |side: &[(f64, Option<usize>, Pair)]| side.iter().any(|(_, level, _)| level.is_none());
        let is_upper_left = has_rest(upper) || (!has_rest(lower) && self.is_lighter(below, whole));
        let (right, left) = if is_upper_left { (lower, minus(whole, below)) } else { (upper, below) };
        Some((Rule::among(right.iter().filter_map(|(_, level, _)| *level), present.len()), left))
    }

    /// A value that no training row of a node has goes with the heavier side.
    fn is_lighter(self, side: Pair, whole: Pair) -> bool {
        2.0 * self.precision.hessian(side) < self.precision.hessian(whole)
    }
}
