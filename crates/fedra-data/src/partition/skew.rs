//! Partitions whose clients differ in their labels, their size or their features.

use std::collections::BTreeMap;

use rand::seq::SliceRandom;
use rand::{Rng, RngExt};
use rand_distr::Gamma;

use super::{Dealer, Partition, even_part, sorted};
use crate::error::{DataError, Result};

/// With more distinct labels than this, they count as a quantity and are cut into deciles.
const MAX_CLASSES: usize = 256;

impl Dealer {
    /// Divides each class among the clients in shares drawn from a Dirichlet distribution. The smaller `alpha`, the
    /// fewer classes a client has. With one stratum for all rows, only the clients' sizes differ.
    pub fn dirichlet(self, strata: &[u32], alpha: f64, rng: &mut impl Rng) -> Result<Partition> {
        let clients = self.clients;
        self.check_enough(clients, "clients")?;
        let gamma = Gamma::new(alpha + 1.0, 1.0).ok().filter(|_| alpha > 0.0);
        let gamma = gamma.ok_or_else(|| DataError::new("`alpha` must be above 0"))?;
        let mut hands = vec![Vec::new(); clients];
        for class in self.classes(strata, rng) {
            // In logarithms, since at a small alpha the draws themselves are too small for a float.
            let draws: Vec<f64> = (0..clients)
                .map(|_| rng.sample(gamma).ln() + (1.0 - rng.random::<f64>()).ln() / alpha)
                .collect();
            let largest = draws.iter().copied().fold(f64::MIN, f64::max);
            let shares: Vec<f64> = draws.into_iter().map(|draw| (draw - largest).exp()).collect();
            // A random start keeps the rounding from always favouring the same clients.
            let (per_share, mut owed, mut dealt) =
                (class.len() as f64 / shares.iter().sum::<f64>(), rng.random::<f64>(), 0);
            for (hand, share) in hands.iter_mut().zip(shares) {
                owed += share * per_share;
                let end = (owed as usize).clamp(dealt, class.len());
                hand.extend_from_slice(&class[std::mem::replace(&mut dealt, end)..end]);
            }
            hands[clients - 1].extend_from_slice(&class[dealt..]);
        }
        fill_empty_hands(&mut hands);
        Ok(Partition::from_groups(hands.iter().map(|hand| sorted(self.units.rows_of(hand).collect()))))
    }

    /// Orders each class by the rows' `scores`, and gives each client the same stretch of every class. Clients then
    /// differ in their features, and not in their labels or size.
    pub fn by_score(self, strata: &[u32], scores: &[f32], rng: &mut impl Rng) -> Result<Partition> {
        self.check_enough(self.clients, "clients")?;
        let score = |unit: &usize| scores[self.units.get(*unit)[0] as usize];
        let mut quantiles = Vec::new();
        for mut class in self.classes(strata, rng) {
            class.sort_by(|one, other| score(one).total_cmp(&score(other)));
            quantiles.extend(
                class
                    .iter()
                    .zip(0..)
                    .map(|(&unit, rank)| ((f64::from(rank) + 0.5) / class.len() as f64, unit)),
            );
        }
        quantiles.sort_by(|one, other| one.0.total_cmp(&other.0));
        let order: Vec<usize> = quantiles.into_iter().map(|(_, unit)| unit).collect();
        Ok(self.in_even_parts(&order))
    }

    /// The units of each class, shuffled. A person has the class of their first row.
    fn classes(&self, strata: &[u32], rng: &mut impl Rng) -> Vec<Vec<usize>> {
        let mut classes = BTreeMap::<u32, Vec<usize>>::new();
        for unit in self.shuffled(rng) {
            classes.entry(strata[self.units.get(unit)[0] as usize]).or_default().push(unit);
        }
        if classes.len() <= MAX_CLASSES {
            return classes.into_values().collect();
        }
        let order: Vec<usize> = classes.into_values().flatten().collect();
        let mut deciles: Vec<_> = (0..10).map(|decile| even_part(&order, decile, 10).to_vec()).collect();
        deciles.iter_mut().for_each(|decile| decile.shuffle(rng));
        deciles
    }
}

/// Gives each client that drew nothing one unit from the largest. Drawing again instead might never end.
fn fill_empty_hands(hands: &mut [Vec<usize>]) {
    let mut by_size: std::collections::BinaryHeap<_> = hands.iter().map(Vec::len).zip(0usize..).collect();
    for empty in (0..hands.len()).filter(|&client| hands[client].is_empty()).collect::<Vec<_>>() {
        let (size, largest) = by_size.pop().expect("there are at least as many units as clients");
        hands[empty] = hands[largest].split_off(size - 1);
        by_size.push((size - 1, largest));
    }
}
