//! Exact sums of updates, folded on arrival. Memory follows the model, not the cohort.

pub mod compact;
pub(crate) mod figure;
mod fixed;
mod shapes;

use std::collections::{BTreeMap, BTreeSet};

pub use figure::{LIMBS, MAX_FIGURE};
use fixed::FixedSum;
use parking_lot::Mutex;
pub use shapes::{Checked, MAX_EXAMPLES, Shapes};

use crate::update::{Lane, Shape, Totals, Values};

/// The running sum of one task's updates. Any number of threads may add at once.
pub struct Sum {
    vectors: Vec<(String, Shape, FixedSum)>,
    tally: Mutex<Tally>,
}

/// Everything but the large vectors.
#[derive(Default)]
struct Tally {
    examples: u64,
    weight: u64,
    counts: BTreeMap<String, Vec<u64>>,
    limbs: BTreeMap<String, Vec<i64>>,
    extremes: BTreeMap<String, f64>,
    integers: BTreeMap<String, Vec<i64>>,
    names: BTreeMap<String, BTreeSet<String>>,
    rings: RingSums,
}

/// The wrapping sums of packed lanes, which mean nothing until they are unmasked.
#[derive(Debug, Default)]
pub struct RingSums {
    /// Lanes of up to 32 bits.
    pub(crate) narrow: BTreeMap<String, Vec<u32>>,
    /// Lanes of 64 bits, each with the number of clients that sent it.
    pub(crate) wide: BTreeMap<String, (usize, Vec<u64>)>,
}

impl Sum {
    pub fn new(shapes: &Shapes) -> Sum {
        let vectors = shapes.lanes().filter_map(|(name, shape)| match shape {
            Shape::Floats(len) | Shape::Doubles(len) => Some((name.to_owned(), shape, FixedSum::new(len))),
            _ => None,
        });
        Sum { vectors: vectors.collect(), tally: Mutex::default() }
    }

    /// Folds in an update that was checked against this sum's shapes.
    pub fn add(&self, update: &Checked, weight: u64) {
        self.add_vectors(update, weight);
        self.add_rest(update, weight);
    }

    /// The vectors alone, as bytes for [`Sum::import_vectors`].
    pub(crate) fn export_vectors(self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.vectors.into_iter().for_each(|(.., sum)| sum.export(&mut bytes));
        bytes
    }

    pub(crate) fn import_vectors(&self, mut bytes: &[u8]) -> Option<()> {
        self.vectors.iter().try_for_each(|(.., sum)| sum.import(&mut bytes)).filter(|()| bytes.is_empty())
    }

    pub(crate) fn add_vectors(&self, update: &Checked, weight: u64) {
        for (name, _, sum) in &self.vectors {
            match update.lanes.iter().find(|(lane, _)| lane.name == *name) {
                Some((Lane { values: Values::Floats(values), .. }, peak)) => sum.add(values, weight, *peak),
                Some((Lane { values: Values::Doubles(values), .. }, peak)) => sum.add(values, weight, *peak),
                _ => unreachable!("the shapes require this lane"),
            }
        }
    }

    pub(crate) fn add_rest(&self, update: &Checked, weight: u64) {
        let mut tally = self.tally.lock();
        tally.examples += update.examples;
        tally.weight += weight;
        update.lanes.iter().for_each(|(lane, _)| tally.add(lane));
    }

    /// The totals, with the vectors averaged. They are zero if no update had weight.
    pub fn finish(self) -> (Totals, RingSums) {
        let tally = self.tally.into_inner();
        let weight = tally.weight.max(1);
        let vectors = self.vectors.into_iter().map(|(name, shape, sum)| match shape {
            Shape::Doubles(_) => (name, Values::Doubles(sum.mean(weight))),
            _ => (name, Values::Floats(sum.mean(weight))),
        });
        let joined = |limbs: Vec<i64>| limbs.chunks(figure::LIMBS).map(figure::join).collect();
        let lanes = vectors
            .chain(tally.counts.into_iter().map(|(name, counts)| (name, Values::Counts(counts))))
            .chain(tally.limbs.into_iter().map(|(name, limbs)| (name, Values::Reals(joined(limbs)))))
            .chain(tally.extremes.into_iter().map(|(name, value)| (name, Values::Reals(vec![value, 1.0]))))
            .chain(tally.integers.into_iter().map(|(name, sums)| (name, Values::Integers(sums))))
            .chain(tally.names.into_iter().map(|(name, names)| (name, Values::Names(names))));
        (Totals { examples: tally.examples, weight: tally.weight, lanes: lanes.collect() }, tally.rings)
    }
}

impl Tally {
    fn add(&mut self, Lane { name, values }: &Lane) {
        match values {
            Values::Floats(_) | Values::Doubles(_) => {}
            Values::Packed(packed) if packed.bits() <= 32 => {
                packed
                    .add_to(self.rings.narrow.entry(name.clone()).or_insert_with(|| vec![0; packed.count()]));
            }
            Values::Packed(packed) => {
                let (senders, sums) =
                    self.rings.wide.entry(name.clone()).or_insert_with(|| (0, vec![0; packed.count()]));
                *senders += 1;
                sums.iter_mut().zip(packed.values()).for_each(|(sum, word)| *sum = sum.wrapping_add(word));
            }
            Values::Counts(counts) => {
                let sums = self.counts.entry(name.clone()).or_insert_with(|| vec![0; counts.len()]);
                sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum = sum.saturating_add(*count));
            }
            Values::Reals(figures) if let Some((_, pick)) = crate::metrics::extreme_in(name) => {
                if let &[value, 1.0] = &figures[..] {
                    self.extremes
                        .entry(name.clone())
                        .and_modify(|best| *best = pick(*best, value))
                        .or_insert(value);
                }
            }
            Values::Reals(figures) => {
                let sums =
                    self.limbs.entry(name.clone()).or_insert_with(|| vec![0; figures.len() * figure::LIMBS]);
                let limbs = figures.iter().flat_map(|&value| figure::split(value));
                sums.iter_mut().zip(limbs).for_each(|(sum, limb)| *sum = sum.wrapping_add(limb));
            }
            Values::Integers(integers) => {
                let sums = self.integers.entry(name.clone()).or_insert_with(|| vec![0; integers.len()]);
                sums.iter_mut().zip(integers).for_each(|(sum, integer)| *sum = sum.wrapping_add(*integer));
            }
            Values::Names(names) => self.names.entry(name.clone()).or_default().extend(names.iter().cloned()),
        }
    }
}
