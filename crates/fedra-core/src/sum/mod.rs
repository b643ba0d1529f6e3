//! Exact sums of updates, folded on arrival. Memory follows the model, not the cohort.

mod distance;
pub(crate) mod figure;
mod fixed;

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;

pub(crate) use distance::squared_distance;
pub(crate) use figure::MAX_FIGURE;
use fixed::FixedSum;
pub(crate) use fixed::{MAX_DELTA, Real};

use crate::form::{Checked, Form};
use crate::model::Flat;
use crate::update::{DELTA, Lane, SHARED, Shape, Update, Values, WIDE_DELTA};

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
    /// An empty sum of updates of this form.
    pub fn new(form: &Form) -> Sum {
        let vectors = form.lanes().filter_map(|(name, shape)| match shape {
            Shape::Floats(len) | Shape::Doubles(len) => Some((name.to_owned(), shape, FixedSum::new(len))),
            _ => None,
        });
        Sum { vectors: vectors.collect(), tally: Mutex::default() }
    }

    /// Folds in an update that was checked against this sum's form.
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
                _ => unreachable!("the form requires this lane"),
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
            Values::Reals(figures) => {
                let sums =
                    self.limbs.entry(name.clone()).or_insert_with(|| vec![0; figures.len() * figure::LIMBS]);
                let limbs = figures.iter().flat_map(|&value| figure::split(value));
                sums.iter_mut().zip(limbs).for_each(|(sum, limb)| *sum = sum.wrapping_add(limb));
            }
            Values::Names(names) => self.names.entry(name.clone()).or_default().extend(names.iter().cloned()),
        }
    }
}

/// The lanes of many updates, combined. A lane that nobody sent reads as empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Totals {
    /// The examples behind them.
    pub examples: u64,
    /// The sum of their weights.
    pub(crate) weight: u64,
    lanes: BTreeMap<String, Values>,
}

impl Totals {
    /// One update on its own.
    pub fn of(update: Update) -> Totals {
        let lanes = update.lanes.into_iter().map(|lane| (lane.name, lane.values)).collect();
        Totals { examples: update.examples.max(0) as u64, weight: 0, lanes }
    }

    /// Takes out the lanes that score the shared model, under their usual names.
    pub(crate) fn take_shared(&mut self) -> Totals {
        let shared = self.lanes.extract_if(.., |name, _| name.ends_with(SHARED));
        let lanes =
            shared.map(|(name, values)| (name[..name.len() - SHARED.len()].to_owned(), values)).collect();
        Totals { lanes, ..*self }
    }

    pub(crate) fn into_update(self) -> Update {
        let lanes = self.lanes.into_iter().map(|(name, values)| Lane { name, values }).collect();
        Update { examples: self.examples as i64, lanes }
    }

    /// Removes and returns a lane.
    pub(crate) fn take(&mut self, lane: &str) -> Option<Values> {
        self.lanes.remove(lane)
    }

    /// Removes and returns the mean delta.
    pub fn take_delta(&mut self) -> Flat {
        let mut delta = Flat::default();
        if let Some(Values::Floats(narrow)) = self.lanes.remove(DELTA) {
            delta.narrow = narrow;
        }
        if let Some(Values::Doubles(wide)) = self.lanes.remove(WIDE_DELTA) {
            delta.wide = wide;
        }
        delta
    }

    /// The sums of a lane of counts.
    pub fn counts(&self, lane: &str) -> &[u64] {
        match self.lanes.get(lane) {
            Some(Values::Counts(counts)) => counts,
            _ => &[],
        }
    }

    /// The sums of a lane of figures.
    pub fn reals(&self, lane: &str) -> &[f64] {
        match self.lanes.get(lane) {
            Some(Values::Reals(figures)) => figures,
            _ => &[],
        }
    }

    /// The union of a lane of names.
    pub fn names(&self, lane: &str) -> &BTreeSet<String> {
        static NONE: BTreeSet<String> = BTreeSet::new();
        match self.lanes.get(lane) {
            Some(Values::Names(names)) => names,
            _ => &NONE,
        }
    }

    pub(crate) fn all_reals(&self) -> impl Iterator<Item = (&str, &[f64])> {
        self.lanes.keys().map(|lane| (lane.as_str(), self.reals(lane)))
    }
}
