//! A binary model's scores as a histogram for each class, and all that follows from those.

use fedra_core::{Calibration, Outcomes, ScoreBin, Scores};

use super::interval::Z;
use super::sigmoid;

const BINS: usize = 2048;
/// The brief that asks for few bins, which are enough to draw a curve and cheap to mask.
pub const COARSE: &str = "coarse";
const COARSE_BINS: usize = 128;
/// The usual bins are even in a score's place, asinh(logit − the prior's logit), up to this. They are finest where a
/// model that knows little puts every row, which for a rare outcome is far from a probability of one half.
const REACH: f64 = 4.1;
/// Beyond the place of any finite `f32`.
const FURTHEST: f64 = 90.0;
/// Curves take a step for about this share of either class.
const CURVE_STEP: f64 = 0.01;

/// Where one bin ends and the next begins.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Bins {
    pub prior_logit: f64,
    /// Places in ascending order. Empty for the usual bins.
    pub edges: Vec<f64>,
}

impl Bins {
    /// The edges that a brief gives, if it gives any that can be used.
    pub fn edges_in(brief: &str) -> Option<Vec<f64>> {
        if brief == COARSE {
            return Some(
                (1..COARSE_BINS).map(|bin| Bins::default().start(bin * BINS / COARSE_BINS)).collect(),
            );
        }
        serde_json::from_str::<Vec<f64>>(brief)
            .ok()
            .filter(|edges| !edges.is_empty() && Bins::are_sound(edges))
    }

    pub fn are_sound(edges: &[f64]) -> bool {
        [0, BINS - 1].contains(&edges.len()) && edges.is_sorted()
    }

    pub fn count(&self) -> usize {
        if self.edges.is_empty() { BINS } else { self.edges.len() + 1 }
    }

    pub fn of(&self, logit: f64) -> usize {
        let place = (logit - self.prior_logit).asinh();
        match self.edges.is_empty() {
            true => (((place / REACH + 1.0) / 2.0 * BINS as f64) as usize).min(BINS - 1),
            false => self.edges.partition_point(|&edge| edge <= place),
        }
    }

    /// The edge between `bin` and the one below.
    fn start(&self, bin: usize) -> f64 {
        match bin {
            0 => -FURTHEST,
            _ if bin == self.count() => FURTHEST,
            _ => self.edges.get(bin - 1).copied().unwrap_or((2.0 * bin as f64 / BINS as f64 - 1.0) * REACH),
        }
    }

    fn logit(&self, bin: usize) -> f64 {
        let place = (self.start(bin.max(1)) + self.start((bin + 1).min(self.count() - 1))) / 2.0;
        place.sinh() + self.prior_logit
    }

    /// Finer bins, if an AUC from any of these `histograms` may be off by more than `error`.
    pub fn refined(&self, histograms: &[&[u64]], error: f64) -> Option<Bins> {
        histograms.iter().find(|counts| Histogram::new(self, counts).auc_error() > error)?;
        let mut rows = vec![0.0; self.count()];
        // Each class has the same say, however rare it is.
        for class in histograms.iter().flat_map(|counts| counts.chunks(self.count())) {
            let total = class.iter().map(|&count| count as f64).sum::<f64>().max(1.0);
            rows.iter_mut().zip(class).for_each(|(rows, &count)| *rows += count as f64 / total);
        }
        Some(Bins { edges: self.finer(&rows), ..*self })
    }

    /// Edges that give each bin the same share of these `rows`, as if those were spread evenly within their bins.
    fn finer(&self, rows: &[f64]) -> Vec<f64> {
        let (total, mut below, mut bin) = (rows.iter().sum::<f64>(), 0.0, 0);
        let edges = (1..BINS).map(|edge| {
            let wanted = total * edge as f64 / BINS as f64;
            while bin + 1 < rows.len() && below + rows[bin] < wanted {
                (below, bin) = (below + rows[bin], bin + 1);
            }
            let (start, end) = (self.start(bin), self.start(bin + 1));
            (start + (end - start) * (wanted - below) / rows[bin]).min(end)
        });
        edges.collect()
    }
}

/// The bins that hold a row, from the lowest scores up.
pub struct Histogram(Vec<Bin>);

#[derive(Clone, Copy)]
struct Bin {
    logit: f64,
    negatives: f64,
    positives: f64,
    /// Whether it is an outermost one with a row of the wrong class, whose score may lie anywhere beyond.
    is_stray: bool,
}

impl Histogram {
    /// `counts` has the negatives of every bin, and then the positives.
    pub fn new(bins: &Bins, counts: &[u64]) -> Histogram {
        let (negatives, positives) = counts.split_at(counts.len() / 2);
        let filled = negatives.iter().zip(positives).enumerate().filter(|(_, (n, p))| **n | **p > 0);
        Histogram(
            filled
                .map(|(at, (&n, &p))| Bin {
                    logit: bins.logit(at),
                    negatives: n as f64,
                    positives: p as f64,
                    is_stray: (at == 0 && p > 0) || (at == bins.count() - 1 && n > 0),
                })
                .collect(),
        )
    }

    /// All negatives, and all positives.
    pub fn totals(&self) -> (f64, f64) {
        self.0.iter().fold((0.0, 0.0), |(n, p), bin| (n + bin.negatives, p + bin.positives))
    }

    /// Adds all that follows from it to the `scores` of its rows.
    pub fn describe(&self, scores: &mut Scores) {
        let (negatives, positives) = self.totals();
        scores.metrics.insert("prevalence".into(), positives / (negatives + positives));
        if let Some(areas @ [(_, auc), _]) = self.areas() {
            scores.metrics.extend(areas.map(|(name, area)| (name.to_owned(), area)));
            scores.metrics.extend([("gini".into(), 2.0 * auc - 1.0), ("ks".into(), self.separation())]);
            scores.intervals.extend(self.auc_interval(auc).map(|ends| ("auc".into(), ends)));
            scores.calibration = self.calibration();
        }
        scores.outcomes = Some(Outcomes::Scores(self.coarsened()));
    }

    /// The areas under the ROC and precision-recall curves, with a bin's rows tied. They need both classes.
    pub fn areas(&self) -> Option<[(&'static str, f64); 2]> {
        let (mut true_above, mut false_above, mut ordered_pairs, mut precision_sum) = (0.0, 0.0, 0.0, 0.0);
        for Bin { negatives, positives, .. } in self.0.iter().rev() {
            ordered_pairs += negatives * (true_above + positives / 2.0);
            true_above += positives;
            false_above += negatives;
            precision_sum += positives * true_above / (true_above + false_above);
        }
        (true_above > 0.0 && false_above > 0.0).then(|| {
            [
                ("auc", ordered_pairs / (true_above * false_above)),
                ("average_precision", precision_sum / true_above),
            ]
        })
    }

    /// Kolmogorov and Smirnov's statistic: the largest gap between the two classes' shares below a score.
    fn separation(&self) -> f64 {
        let (negatives, positives) = self.totals();
        let gaps = self.0.iter().scan(0.0, |gap: &mut f64, bin| {
            *gap += bin.negatives / negatives - bin.positives / positives;
            Some(gap.abs())
        });
        gaps.fold(0.0, f64::max)
    }

    /// The most by which the AUC of the exact scores can differ.
    pub fn auc_error(&self) -> f64 {
        let (negatives, positives) = self.totals();
        self.0.iter().map(|bin| bin.negatives * bin.positives).sum::<f64>()
            / (2.0 * negatives * positives).max(1.0)
    }

    /// DeLong, DeLong and Clarke-Pearson (1988). Classes that do not overlap give it no width, and so no interval.
    pub fn auc_interval(&self, auc: f64) -> Option<[f64; 2]> {
        let ((negatives, positives), mut below, mut squares) = (self.totals(), (0.0, 0.0), (0.0, 0.0));
        for bin in &self.0 {
            let beaten = (below.0 + bin.negatives / 2.0) / negatives;
            let beaten_by = 1.0 - (below.1 + bin.positives / 2.0) / positives;
            squares.0 += bin.negatives * (beaten_by - auc).powi(2);
            squares.1 += bin.positives * (beaten - auc).powi(2);
            below = (below.0 + bin.negatives, below.1 + bin.positives);
        }
        let variance =
            squares.0 / (negatives * (negatives - 1.0)) + squares.1 / (positives * (positives - 1.0));
        let margin = Z * variance.sqrt();
        (margin.is_finite() && margin > 0.0).then(|| [(auc - margin).max(0.0), (auc + margin).min(1.0)])
    }

    /// `None` where the slope has no finite estimate, as when the classes do not overlap, or rests on scores beyond the bins.
    pub fn calibration(&self) -> Option<Calibration> {
        let (negatives, positives) = self.totals();
        if self.0.iter().any(|bin| bin.is_stray) {
            return None;
        }
        let base = (positives / negatives).ln();
        let ([_, slope], [intercept, _]) =
            (self.regress([base, 0.0], true)?, self.regress([0.0, 1.0], false)?);
        Some(Calibration::new(slope, intercept))
    }

    /// Newton's method for the intercept and, if it is free, the slope.
    fn regress(&self, mut line: [f64; 2], has_slope: bool) -> Option<[f64; 2]> {
        for _ in 0..60 {
            let (mut gradient, mut curvature) = ([0.0; 2], [0.0; 3]);
            for &Bin { logit, negatives, positives, .. } in &self.0 {
                let (rows, risk) = (negatives + positives, sigmoid(line[0] + line[1] * logit));
                let (residual, weight) = (positives - rows * risk, rows * risk * (1.0 - risk));
                gradient = [gradient[0] + residual, gradient[1] + residual * logit];
                curvature = [
                    curvature[0] + weight,
                    curvature[1] + weight * logit,
                    curvature[2] + weight * logit * logit,
                ];
            }
            let ([first, second], [a, b, c]) = (gradient, curvature);
            let determinant = Some(a * c - b * b).filter(|&it| !has_slope || it > 1e-12 * a * c)?;
            let step = match has_slope {
                true => [(c * first - b * second) / determinant, (a * second - b * first) / determinant],
                // Far from the answer, a whole step can overshoot.
                false => [(first / a).clamp(-1.0, 1.0), 0.0],
            };
            line = [line[0] + step[0], line[1] + step[1]];
            if step[0].abs() + step[1].abs() < 1e-8 {
                return Some(line);
            }
        }
        None
    }

    /// Joins neighbouring bins, until each holds a step's worth of one class.
    pub fn coarsened(&self) -> Vec<ScoreBin> {
        let ((negatives, positives), mut bins) = (self.totals(), Vec::<ScoreBin>::new());
        let full = [negatives, positives].map(|rows| (CURVE_STEP * rows).max(1.0) as u64);
        for &Bin { logit, negatives, positives, .. } in &self.0 {
            if bins.last().is_none_or(|last| last.negatives >= full[0] || last.positives >= full[1]) {
                bins.push(ScoreBin::default());
            }
            let bin = bins.last_mut().expect("one was just made");
            bin.negatives = bin.negatives.saturating_add(negatives as u64);
            bin.positives = bin.positives.saturating_add(positives as u64);
            let share = (negatives + positives) / (bin.negatives as f64 + bin.positives as f64);
            bin.probability += share * (sigmoid(logit) - bin.probability);
        }
        bins
    }
}
