//! A regression's errors in more detail: what its interval needs, and its predictions against the labels.

use std::collections::BTreeSet;

use fedra_core::{Outcomes, PredictionGroup, Scores, Update, Values};

use super::interval;
use crate::subset::Subset;

/// The brief that asks for these sums.
pub const BRIEF: &str = "errors";
/// A metric's lane, so that a site may leave it out, as an earlier Fedra does. It has the rows and the fourth powers of
/// their errors, and then for each band of predictions the rows, their predictions and their labels.
pub const LANE: &str = "sum/62/test";
/// That lane and its copy for a shared model, as a form names them.
pub const LANES: &str = "sum/62/test*";
const BANDS: usize = 20;
/// In deviations of the label.
const BAND_WIDTH: f64 = 0.25;
const MAX_GROUPS: usize = 10;

pub struct Errors(pub Vec<f64>);

impl Errors {
    /// Rows go into a band only in groups of `min_count` people, since a band with one person would hold their label.
    /// There is one of the `outputs` for each row of `subset`.
    pub fn of<P: Ord>(
        outputs: &[f32],
        subset: Subset,
        min_count: usize,
        person: impl Fn(u32) -> P,
    ) -> Errors {
        let rows = subset.rows;
        let mut predicted = Vec::from_iter(outputs.iter().map(|&it| f64::from(it)).zip(rows.iter().copied()));
        predicted.sort_by(|one, other| one.0.total_cmp(&other.0));

        let (mut sums, mut groups) = (vec![0.0; 2 + 3 * BANDS], Vec::<[f64; 3]>::new());
        let (mut open, mut people) = ([0.0; 3], BTreeSet::new());
        for &(output, row) in &predicted {
            let label = f64::from(subset.targets[row as usize]);
            add(&mut sums, &[1.0, (output - label).powi(4)]);
            add(&mut open, &[1.0, output, label]);
            people.extend((people.len() < min_count).then(|| person(row)));
            if people.len() >= min_count && open[0] >= (rows.len() / MAX_GROUPS) as f64 {
                groups.push(std::mem::take(&mut open));
                people.clear();
            }
        }
        groups.last_mut().into_iter().for_each(|last| add(last, &open));
        for group in groups {
            let band = (group[1] / group[0] / BAND_WIDTH + BANDS as f64 / 2.0) as usize;
            add(&mut sums[2 + 3 * band.min(BANDS - 1)..], &group);
        }
        Errors(sums)
    }

    pub fn attach(self, update: Update) -> Update {
        update.with(LANE, Values::Reals(self.0))
    }

    /// Adds to `scores` what these sums tell, if they are of the same rows. The label has this mean and deviation.
    pub fn describe(&self, scores: &mut Scores, (mean, deviation): (f64, f64)) {
        let (&[rows, fourths, ref bands @ ..], Some(&squares)) = (&self.0[..], scores.metrics.get("loss"))
        else {
            return;
        };
        if rows != scores.examples as f64 {
            return;
        }
        let ends = interval::of_root_mean_square(squares, fourths / rows, rows).map(|end| end * deviation);
        scores.intervals.extend(ends.iter().all(|end| end.is_finite()).then(|| ("rmse".into(), ends)));
        let groups = bands.chunks(3).filter(|band| band[0] >= 1.0).map(|band| PredictionGroup {
            examples: band[0] as u64,
            predicted: mean + deviation * band[1] / band[0],
            actual: mean + deviation * band[2] / band[0],
        });
        scores.outcomes =
            Some(Vec::from_iter(groups)).filter(|groups| !groups.is_empty()).map(Outcomes::Groups);
    }
}

pub fn add(sums: &mut [f64], terms: &[f64]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
}
