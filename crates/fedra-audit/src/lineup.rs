//! Judges reconstructions by whether they single out the true record among others of its class.

use fedra_core::Stream;
use rand::RngExt;

use crate::records::Record;

/// The records in a line-up, the true one included.
pub const CANDIDATES: usize = 10;

/// A record behind an update, among decoys that are not.
pub struct Lineup<'a> {
    pub record: Record<'a>,
    /// Empty if there were too few.
    decoys: Vec<Record<'a>>,
    /// The record's place among the decoys. It is random, so that a tie is won only by chance.
    place: usize,
}

/// A record beside the reconstruction that is most like it.
pub struct Exhibit {
    pub original: Vec<f32>,
    pub reconstruction: Vec<f32>,
    pub likeness: f64,
}

pub struct Verdict {
    pub exhibit: Exhibit,
    /// Whether the true record was picked, and the decoys' mean likeness, if there were decoys.
    pub contest: Option<(bool, f64)>,
}

impl<'a> Lineup<'a> {
    pub fn new(record: Record<'a>, decoys: Vec<Record<'a>>, random: &mut Stream) -> Lineup<'a> {
        Lineup { record, place: random.random_range(0..=decoys.len()), decoys }
    }

    /// Picks the candidate that is most like any of the `guesses`, as seen from the `average` record.
    pub fn judge(&self, guesses: &[Vec<f32>], average: &[f32]) -> Option<Verdict> {
        let nearest = |values: &[f32]| {
            let scored = guesses.iter().map(|guess| (likeness(values, guess, average), guess));
            scored.max_by(|a, b| a.0.total_cmp(&b.0))
        };
        let original = self.record.values(average.len());
        let (likeness, guess) = nearest(&original)?;
        let others = self.decoys.iter().filter_map(|decoy| Some(nearest(&decoy.values(average.len()))?.0));
        let others: Vec<f64> = others.collect();
        let (before, after) = others.split_at(self.place);
        let is_picked =
            before.iter().all(|&other| other < likeness) && after.iter().all(|&other| other <= likeness);
        let contest =
            (!others.is_empty()).then(|| (is_picked, others.iter().sum::<f64>() / others.len() as f64));
        Some(Verdict { exhibit: Exhibit { original, reconstruction: guess.clone(), likeness }, contest })
    }
}

/// 1 if two inputs are equal, and 0 if they depart from the average in unrelated ways.
fn likeness(record: &[f32], guess: &[f32], average: &[f32]) -> f64 {
    let (mut product, mut squares) = (0.0, 0.0);
    for index in 0..average.len() {
        let (a, b) = ((record[index] - average[index]) as f64, (guess[index] - average[index]) as f64);
        product += a * b;
        squares += a * a + b * b;
    }
    if squares > 0.0 { 2.0 * product / squares } else { 1.0 }
}
