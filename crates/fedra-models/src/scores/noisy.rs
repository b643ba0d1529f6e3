//! Metrics from a few noisy counts of held-out people. Each person weighs 1, however many rows they have.
//!
//! Counts that the noise has made negative stay so, which keeps the estimates unbiased. Intervals come from the delta
//! method, and cover the noise together with the sampling of people.

use fedra_core::{Calibration, NoisyMetrics, Scores, Shapes, Totals, Update};
use fedra_data::column_key;
use fedra_job::Job;
use fedra_nn::Objective;

use super::interval::Z;
use super::{sigmoid, softmax};
use crate::shape::Built;
use crate::subset::Subset;

/// Where the bins of the log-odds end. More bins would add more noise than they take out ties.
const EDGES: [f64; 15] =
    [-4.3, -3.1, -2.2, -1.55, -1.05, -0.65, -0.3, 0.0, 0.3, 0.65, 1.05, 1.55, 2.2, 3.1, 4.3];
const BINS: usize = EDGES.len() + 1;
/// The outermost bins are taken to end here.
const FURTHEST: f64 = 6.0;
/// Scores that are spread as a fitted model's are leave a smaller share of pairs in one bin.
const CROWDED: f64 = 0.15;
/// A calibration that is less certain than this says nothing.
const WIDEST_MARGIN: f64 = 3.0;

pub struct NoisyScorer {
    noise: NoisyMetrics,
    objective: Objective,
    /// A regression label's range in its own units, and its deviation.
    label: (f64, f64),
}

impl NoisyScorer {
    /// `None` unless the job's metrics are noisy.
    pub fn new(job: &Job, built: &Built) -> Option<NoisyScorer> {
        let (data, noise) = (&job.settings.data, NoisyMetrics::of(&job.plan)?);
        let range = data
            .ranges
            .iter()
            .find(|(name, _)| data.label.as_deref().map(column_key) == Some(column_key(name)));
        let label = (range.map_or(1.0, |(_, [low, high])| high - low), built.target_scale().1);
        Some(NoisyScorer { noise, objective: built.objective, label })
    }

    /// A histogram for each of two classes. Otherwise a row's part that is right, and the part that is wrong.
    fn len(&self) -> usize {
        if self.objective == Objective::Binary { 2 * BINS } else { 2 }
    }

    pub fn shapes(&self) -> Shapes {
        NoisyMetrics::shapes(self.len())
    }

    /// The site's half, from the model's `outputs` for the rows of `subset`, and each person's places among those.
    pub fn sum(&self, outputs: &[f32], subset: Subset, people: &[Vec<usize>]) -> Update {
        let width = outputs.len() / subset.rows.len().max(1);
        let vector = |places: &Vec<usize>| {
            let rows = places
                .iter()
                .map(|&at| (&outputs[at * width..][..width], subset.targets[subset.rows[at] as usize]));
            let (rows, mut own) =
                (Vec::from_iter(rows.filter(|(_, target)| !target.is_nan())), vec![0.0; self.len()]);
            for &(outputs, target) in &rows {
                let (output, weight) = (f64::from(outputs[0]), (rows.len() as f32).recip());
                let wrong = match self.objective {
                    Objective::Binary => {
                        own[BINS * usize::from(target == 1.0)
                            + EDGES.partition_point(|&edge| edge <= output)] += weight;
                        continue;
                    }
                    Objective::Multiclass { .. } => f64::from(softmax(outputs).0 != target as usize),
                    Objective::Regression => {
                        ((output - f64::from(target)) * self.label.1 / self.label.0).powi(2).min(1.0)
                    }
                };
                (own[0], own[1]) = (own[0] + weight * (1.0 - wrong as f32), own[1] + weight * wrong as f32);
            }
            own
        };
        self.noise.sum(self.len(), people.iter().map(vector))
    }

    /// The coordinator's half. A figure is left out where its people are too few to stand out of the noise.
    pub fn read(&self, totals: &Totals) -> Scores {
        let (counts, variance) = self.noise.read(totals);
        let stands_out = |counts: &[f64]| total(counts) > 1.0 + Z * (variance * counts.len() as f64).sqrt();
        if counts.len() != self.len() || !stands_out(&counts) {
            return Scores::default();
        }
        let mut scores = Scores { examples: total(&counts).round() as u64, ..Scores::default() };
        let estimate = |statistic: &dyn Fn(&[f64]) -> f64| with_interval(&counts, variance, statistic);
        let mut note = |name: &str, [value, low, high]: [f64; 3]| {
            scores.metrics.insert(name.into(), value);
            scores.intervals.insert(name.into(), [low, high]);
        };
        // Noise can carry a share past its range, and the end of the range would then pass for a perfect score.
        let share = |[value, low, high]: [f64; 3]| {
            let [low, high] = [low, high].map(|end| end.clamp(0.0, 1.0));
            [if (0.0..=1.0).contains(&value) { value } else { low.midpoint(high) }, low, high]
        };
        match self.objective {
            Objective::Multiclass { .. } => note("accuracy", share(estimate(&|it| it[0] / total(it)))),
            // The sampling variance of a share bounds that of any figure from 0 to 1.
            Objective::Regression => {
                note("rmse", share(estimate(&|it| it[1] / total(it))).map(|it| it.sqrt() * self.label.0))
            }
            Objective::Binary => {
                note(
                    "accuracy",
                    share(estimate(&|it| (total(&it[..BINS / 2]) + total(&it[3 * BINS / 2..])) / total(it))),
                );
                note("prevalence", share(estimate(&|it| total(&it[BINS..]) / total(it))));
                if counts.chunks(BINS).all(stands_out) {
                    let [slope, intercept] = [0, 1].map(|at| estimate(&|it| calibration(it)[at]));
                    let [value, low, high] =
                        estimate(&|it| auc(it, if slope[0] > 0.0 { slope[0].min(2.0) } else { 0.0 }));
                    // Scores that crowd into a few bins may be in order within them.
                    let ties = Some(ties(&counts)).filter(|&ties| ties > CROWDED).unwrap_or(0.0);
                    note("auc", share([value, low, high + ties / 2.0]));
                    if [slope, intercept].iter().all(|[value, _, high]| high - value < WIDEST_MARGIN) {
                        scores.calibration = Some(Calibration::new(slope[0], intercept[0]));
                        let lines = [("calibration_slope", slope), ("calibration_intercept", intercept)];
                        scores
                            .intervals
                            .extend(lines.map(|(name, [_, low, high])| (name.into(), [low, high])));
                    }
                }
            }
        }
        scores
    }
}

fn total(counts: &[f64]) -> f64 {
    counts.iter().sum()
}

/// A `statistic` of the `counts`, and the ends of its interval. Each count varies as a Poisson one, and by the noise.
fn with_interval(counts: &[f64], noise: f64, statistic: &dyn Fn(&[f64]) -> f64) -> [f64; 3] {
    let (value, nudge) = (statistic(counts), 1e-6 * total(counts));
    let parts = counts.iter().enumerate().map(|(at, count)| {
        let mut nudged = counts.to_vec();
        nudged[at] += nudge;
        ((statistic(&nudged) - value) / nudge).powi(2) * (noise + count.max(0.0))
    });
    let margin = Z * parts.sum::<f64>().sqrt();
    [value, value - margin, value + margin]
}

fn ends(bin: usize) -> [f64; 2] {
    [bin.checked_sub(1).map_or(-FURTHEST, |below| EDGES[below]), EDGES.get(bin).copied().unwrap_or(FURTHEST)]
}

/// Within a bin, the odds of a positive rise by the calibration's `slope`. That orders a few more than half of its pairs.
fn auc(counts: &[f64], slope: f64) -> f64 {
    let (negatives, positives) = counts.split_at(BINS);
    let pairs = (0..BINS).map(|bin| {
        let [low, high] = ends(bin);
        positives[bin] * (total(&negatives[..bin]) + negatives[bin] * (0.5 + slope * (high - low) / 12.0))
    });
    pairs.sum::<f64>() / (total(negatives) * total(positives))
}

/// The share of the pairs of a negative and a positive that are in one bin.
fn ties(counts: &[f64]) -> f64 {
    let (negatives, positives) = counts.split_at(BINS);
    negatives.iter().zip(positives).map(|(one, other)| one * other).sum::<f64>()
        / (total(negatives) * total(positives))
}

/// The slope, and the intercept at a slope of 1. They are NaN where Newton's method finds no maximum.
fn calibration(counts: &[f64]) -> [f64; 2] {
    let fit = |has_slope: bool| {
        let (mut intercept, mut slope) = (0.0, 1.0);
        for _ in 0..100 {
            let [mut first, mut second, mut a, mut b, mut c] = [0.0; 5];
            for bin in 0..BINS {
                let (logit, people) = (total(&ends(bin)) / 2.0, counts[bin] + counts[BINS + bin]);
                let risk = sigmoid(intercept + slope * logit);
                let (residual, weight) = (counts[BINS + bin] - people * risk, people * risk * (1.0 - risk));
                (first, second) = (first + residual, second + residual * logit);
                (a, b, c) = (a + weight, b + weight * logit, c + weight * logit * logit);
            }
            let (b, c, second) = if has_slope { (b, c, second) } else { (0.0, 1.0, 0.0) };
            let step = [c * first - b * second, a * second - b * first].map(|it| it / (a * c - b * b));
            let length = step[0].abs() + step[1].abs();
            (intercept, slope) = (intercept + step[0] / length.max(1.0), slope + step[1] / length.max(1.0));
            if length < 1e-12 && a > 0.0 && a * c > b * b {
                return if has_slope { slope } else { intercept };
            }
        }
        f64::NAN
    };
    [fit(true), fit(false)]
}
