//! Harrell's concordance within strata: how often, of two rows at risk, the one with the event has the higher risk.

use super::cox::Pass;

/// What happens to a row at a time, in this order. Time runs backwards.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Move {
    Leave,
    Enter,
    Compare,
    /// Events at the same time are not compared with each other.
    EnterAfterEvent,
}

/// The weight of the pairs that are concordant, with ties as halves, and of all that can be compared.
pub fn pairs(pass: &Pass) -> [f64; 2] {
    let (mut sums, mut first) = ([0.0; 2], 0);
    for spells in pass.sets.spells.chunk_by(|one, other| one.stratum == other.stratum) {
        let (predictors, weights) = (&pass.predictors[first..][..spells.len()], &pass.weights[first..]);
        first += spells.len();
        let mut distinct = predictors.to_vec();
        distinct.sort_unstable_by(f64::total_cmp);
        distinct.dedup();
        let ranks = Vec::from_iter(predictors.iter().map(|own| distinct.partition_point(|it| it < own)));
        let mut moves = Vec::from_iter(spells.iter().enumerate().flat_map(|(at, spell)| {
            let own: &[Move] =
                if spell.is_event { &[Move::Compare, Move::EnterAfterEvent] } else { &[Move::Enter] };
            let all =
                own.iter().map(|&it| (spell.last, it)).chain(spell.before.map(|time| (time, Move::Leave)));
            all.map(move |(time, it)| (std::cmp::Reverse(time as u32), it, at as u32))
        }));
        moves.sort_unstable();
        let mut at_risk = Fenwick(vec![0.0; distinct.len() + 1]);
        for (_, step, at) in moves {
            let (rank, weight) = (ranks[at as usize], weights[at as usize]);
            match step {
                Move::Leave => at_risk.add(rank, -weight),
                Move::Enter | Move::EnterAfterEvent => at_risk.add(rank, weight),
                Move::Compare => {
                    sums[0] += weight * (at_risk.below(rank) + at_risk.below(rank + 1)) / 2.0;
                    sums[1] += weight * at_risk.below(distinct.len());
                }
            }
        }
    }
    sums
}

/// Weights by rank, whose sum below any rank takes a logarithmic number of steps.
struct Fenwick(Vec<f64>);

impl Fenwick {
    fn add(&mut self, rank: usize, weight: f64) {
        let mut node = rank + 1;
        while let Some(sum) = self.0.get_mut(node) {
            *sum += weight;
            node += 1 << node.trailing_zeros();
        }
    }

    fn below(&self, rank: usize) -> f64 {
        let nodes = std::iter::successors(Some(rank.min(self.0.len() - 1)), |&node| {
            (node > 0).then(|| node & (node - 1))
        });
        nodes.map(|node| self.0[node]).sum()
    }
}
