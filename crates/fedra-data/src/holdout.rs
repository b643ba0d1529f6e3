//! Sets rows aside for validation and testing.

use rand::seq::SliceRandom;
use rand::{Rng, RngExt};
use rayon::prelude::*;

use crate::limits::MANY_ROWS;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fractions {
    pub test: f64,
    pub validation: f64,
}

/// Row numbers by use, each list in ascending order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Holdout {
    pub train: Vec<u32>,
    /// Rows that decide when to stop.
    pub validation: Vec<u32>,
    pub test: Vec<u32>,
}

impl Holdout {
    pub(crate) fn parts_mut(&mut self) -> [&mut Vec<u32>; 3] {
        [&mut self.train, &mut self.validation, &mut self.test]
    }

    pub(crate) fn sorted(mut self) -> Self {
        for part in self.parts_mut() {
            if part.len() < MANY_ROWS { part.sort_unstable() } else { part.par_sort_unstable() }
        }
        self
    }
}

/// Holds out each class's share of `rows`, always leaving a row to train on.
///
/// Fractions of a row are rounded at random, so that many tiny clients together hold out the
/// right share.
pub fn hold_out_by_class(
    rows: &[u32],
    class_of: impl Fn(u32) -> u32,
    fractions: Fractions,
    rng: &mut impl Rng,
) -> Holdout {
    let mut order = Vec::from_iter(rows.iter().map(|&row| (class_of(row), row)));
    order.shuffle(rng);
    order.sort_by_key(|&(class, _)| class);

    // Taking evenly spaced rows from a random start gives every class its share to within a row.
    let held_share = fractions.test + fractions.validation;
    let mut held = EvenPicks { share: held_share, owed: rng.random() };
    let mut tested = EvenPicks { share: fractions.test / held_share, owed: rng.random() };
    let mut holdout = Holdout::default();
    for (_, row) in order {
        if !held.picks_next() {
            holdout.train.push(row);
        } else if tested.picks_next() {
            holdout.test.push(row);
        } else {
            holdout.validation.push(row);
        }
    }
    if holdout.train.is_empty() {
        holdout.train.extend(holdout.validation.pop().or_else(|| holdout.test.pop()));
    }
    holdout.sorted()
}

/// Holds out the last of `rows` for testing and those before them for validation, always leaving a row to
/// train on. Text is predicted from its past, and neighbouring lines are too alike to test one another.
pub fn hold_out_last(rows: &[u32], fractions: Fractions) -> Holdout {
    let mut train = rows.to_vec();
    train.sort_unstable();
    let start = |share: f64| {
        rows.len().saturating_sub((rows.len() as f64 * share).round() as usize).max(1).min(rows.len())
    };
    let test = train.split_off(start(fractions.test));
    let validation = train.split_off(start(fractions.test + fractions.validation).min(train.len()));
    Holdout { train, validation, test }
}

/// Places each row by its person's hash alone, so that clients who share a person agree on the side
/// without talking. A client that would have nothing to train on keeps one person for that.
pub fn hold_out_by_hash(rows: &[u32], hash_of: impl FnMut(u32) -> u64, fractions: Fractions) -> Holdout {
    let places = places(rows, hash_of);
    let highest = places.iter().copied().fold(0.0, f64::max);
    divide(rows, &places, fractions.test, highest.min(fractions.test + fractions.validation))
}

/// Places each row by its hash, with no exception, so that no person has a say in another's side.
pub fn hold_out_one_by_one(rows: &[u32], hash_of: impl FnMut(u32) -> u64, fractions: Fractions) -> Holdout {
    divide(rows, &places(rows, hash_of), fractions.test, fractions.test + fractions.validation)
}

/// Each row's place between 0 and 1.
fn places(rows: &[u32], mut hash_of: impl FnMut(u32) -> u64) -> Vec<f64> {
    rows.iter().map(|&row| (hash_of(row) >> 11) as f64 / (1u64 << 53) as f64).collect()
}

fn divide(rows: &[u32], places: &[f64], test_below: f64, training_from: f64) -> Holdout {
    let mut holdout = Holdout::default();
    for (&row, &place) in rows.iter().zip(places) {
        if place >= training_from {
            holdout.train.push(row);
        } else if place < test_below {
            holdout.test.push(row);
        } else {
            holdout.validation.push(row);
        }
    }
    holdout.sorted()
}

struct EvenPicks {
    share: f64,
    owed: f64,
}

impl EvenPicks {
    fn picks_next(&mut self) -> bool {
        self.owed += self.share;
        let picks = self.owed >= 1.0;
        self.owed -= f64::from(u8::from(picks));
        picks
    }
}
