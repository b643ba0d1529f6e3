//! Metrics as sums: each client adds up its own rows, and the totals give the metrics of all rows.

use std::sync::Arc;

use fedra_core::{Model, Outcomes, Result, ScoreBin, Scores, Shape, Shapes, Totals, Update, Values};
use fedra_job::Job;
use fedra_learn::Scoring;
use fedra_nn::{Engine, Objective};
use rayon::prelude::*;

use crate::dataset::{Dataset, Subset};
use crate::shape::{Built, ModelFactory};
use crate::text::{score_lines, softmax};

/// Bins of the score histogram, for each of the two classes.
const BINS: usize = 2048;
/// Bins are even in asinh(logit − the prior's logit), up to this. They are finest where a model that
/// knows little puts every row, which for a rare outcome is far from a probability of one half.
const REACH: f64 = 4.1;
/// Curves take a step for about this share of either class.
const CURVE_STEP: f64 = 0.01;
/// With more classes, a confusion matrix costs more to send than it is worth.
const MAX_CONFUSED_CLASSES: usize = 32;
/// Rows per job when many are scored at once. It is fixed, so that sums repeat on any thread count.
const CHUNK: usize = 500;

/// The names of the held-out rows in an evaluation's lanes.
pub const TEST: &str = "test";
pub const VALIDATION: &str = "validation";

/// The parts of their rows that clients report on.
pub fn held_out_parts(job: &Job) -> &'static [&'static str] {
    let data = &job.settings.data;
    let has_validation = data.split.is_some() || data.validation_fraction.is_some_and(|share| share > 0.0);
    if has_validation { &[TEST, VALIDATION] } else { &[TEST] }
}

/// Turns rows into sums, and sums into metrics, for one model's task.
#[derive(Clone, Copy)]
pub struct Scorer {
    objective: Objective,
    is_text: bool,
    target_deviation: f64,
    prior_logit: f64,
}

pub struct Tally {
    /// Rows and correct predictions; for a binary task then the histograms of negatives and positives, for a few
    /// classes their confusion matrix, and for text the characters, which are what is predicted.
    counts: Vec<u64>,
    /// The loss; then the squared error of the probability, or the target and its square.
    sums: Vec<f64>,
}

impl Scorer {
    pub fn new(built: &Built) -> Scorer {
        let prior_logit = match built.encoding().map(|encoding| encoding.class_counts()) {
            Some(&[negatives, positives]) => ((positives as f64 + 1.0) / (negatives as f64 + 1.0)).ln(),
            _ => 0.0,
        };
        Scorer {
            objective: built.objective,
            is_text: built.text().is_some(),
            target_deviation: built.target_scale().1,
            prior_logit,
        }
    }

    /// Scores `subset` on this thread, a chunk at a time, for as long as `goes_on` says.
    pub fn tally_while(
        self,
        built: &Built,
        model: &Model,
        subset: Subset,
        goes_on: impl Fn() -> bool,
    ) -> Tally {
        let (rows, mut tally) = (subset.usable_rows(built), self.empty());
        if !rows.is_empty() {
            built.with_engine(model, |engine| {
                for rows in rows.chunks(CHUNK).take_while(|_| goes_on()) {
                    self.add_rows(&mut tally, engine, Subset { rows, ..subset });
                }
            });
        }
        tally
    }

    fn add_rows(self, tally: &mut Tally, engine: &mut Engine, Subset { inputs, targets, rows }: Subset) {
        if self.is_text {
            for line in score_lines(engine, inputs, rows) {
                tally
                    .counts
                    .iter_mut()
                    .zip([1, line.correct, line.characters])
                    .for_each(|(sum, n)| *sum += n);
                tally.sums[0] += line.loss;
            }
            return;
        }
        let mut outputs = Vec::new();
        engine.predict(inputs, rows, &mut outputs);
        for (outputs, &row) in outputs.chunks(engine.network().outputs()).zip(rows) {
            self.add_row(tally, outputs, targets[row as usize].into());
        }
    }

    /// The metrics of all these rows together, computed on every thread.
    pub fn score(self, built: &Built, model: &Model, subsets: &[Subset]) -> Scores {
        let chunks = subsets
            .iter()
            .flat_map(|&whole| whole.rows.chunks(CHUNK).map(move |rows| Subset { rows, ..whole }));
        let chunks: Vec<Subset> = chunks.collect();
        let mut total = self.empty();
        // Batches bound the histograms that are held at once.
        for batch in chunks.chunks(256) {
            let tallies: Vec<Tally> =
                batch.par_iter().map(|&chunk| self.tally_while(built, model, chunk, || true)).collect();
            for Tally { counts, sums } in tallies {
                total.counts.iter_mut().zip(counts).for_each(|(total, count)| *total += count);
                total.sums.iter_mut().zip(sums).for_each(|(total, sum)| *total += sum);
            }
        }
        self.metrics(&total.counts, &total.sums)
    }

    /// Adds the lanes for the rows called `part` to `shapes`.
    pub fn extend(self, shapes: Shapes, part: &str) -> Shapes {
        let (Tally { counts, sums }, (counts_lane, sums_lane)) = (self.empty(), lanes(part));
        shapes.with(counts_lane, Shape::Counts(counts.len())).with(sums_lane, Shape::Reals(sums.len()))
    }

    /// The metrics of the rows called `part`.
    pub fn read(self, totals: &Totals, part: &str) -> Scores {
        let (counts_lane, sums_lane) = lanes(part);
        self.metrics(totals.counts(&counts_lane), totals.reals(&sums_lane))
    }

    fn empty(self) -> Tally {
        let more = match self.objective {
            _ if self.is_text => 1,
            Objective::Binary => 2 * BINS,
            _ => self.confused_classes().map_or(0, |classes| classes * classes),
        };
        Tally { counts: vec![0; 2 + more], sums: vec![0.0; 3] }
    }

    fn confused_classes(self) -> Option<usize> {
        if let Objective::Multiclass { classes: classes @ ..=MAX_CONFUSED_CLASSES } = self.objective {
            Some(classes)
        } else {
            None
        }
    }

    /// Joins neighbouring bins, until each holds a step's worth of one class.
    fn coarsen(self, negatives: &[u64], positives: &[u64]) -> Vec<ScoreBin> {
        let step = |counts: &[u64]| {
            (CURVE_STEP * counts.iter().map(|&count| count as f64).sum::<f64>()).max(1.0) as u64
        };
        let (full, mut bins) = ((step(negatives), step(positives)), Vec::<ScoreBin>::new());
        for (place, (&negatives, &positives)) in
            negatives.iter().zip(positives).enumerate().filter(|(_, (n, p))| **n | **p > 0)
        {
            let logit = ((2.0 * (place as f64 + 0.5) / BINS as f64 - 1.0) * REACH).sinh() + self.prior_logit;
            if bins.last().is_none_or(|last| last.negatives >= full.0 || last.positives >= full.1) {
                bins.push(ScoreBin::default());
            }
            let bin = bins.last_mut().expect("one was just made");
            (bin.negatives, bin.positives) =
                (bin.negatives.saturating_add(negatives), bin.positives.saturating_add(positives));
            let share = (negatives as f64 + positives as f64) / (bin.negatives as f64 + bin.positives as f64);
            bin.probability += share * (sigmoid(logit) - bin.probability);
        }
        bins
    }

    fn add_row(self, Tally { counts, sums }: &mut Tally, outputs: &[f32], target: f64) {
        let output = f64::from(outputs[0]);
        let (correct, terms) = match self.objective {
            Objective::Binary => {
                let bin = ((((output - self.prior_logit).asinh() / REACH + 1.0) / 2.0 * BINS as f64)
                    as usize)
                    .min(BINS - 1);
                counts[2 + BINS * usize::from(target == 1.0) + bin] += 1;
                let loss = output.max(0.0) - output * target + (-output.abs()).exp().ln_1p();
                ((output >= 0.0) == (target == 1.0), [loss, (sigmoid(output) - target).powi(2), 0.0])
            }
            Objective::Multiclass { .. } => {
                let (class, log_total) = softmax(outputs);
                self.confused_classes()
                    .into_iter()
                    .for_each(|classes| counts[2 + target as usize * classes + class] += 1);
                (class == target as usize, [log_total - f64::from(outputs[target as usize]), 0.0, 0.0])
            }
            Objective::Regression => (false, [(output - target).powi(2), target, target * target]),
        };
        counts[0] += 1;
        counts[1] += u64::from(correct);
        sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
    }

    fn metrics(self, counts: &[u64], sums: &[f64]) -> Scores {
        let (&[rows @ (1..), correct, ref histograms @ ..], &[loss, first, second]) = (counts, sums) else {
            return Scores::default();
        };
        let n = match histograms {
            &[characters] if self.is_text => characters.max(1) as f64,
            _ => rows as f64,
        };
        let mut metrics = vec![("loss", loss / n)];
        if self.objective == Objective::Regression {
            metrics.push(("rmse", (loss / n).abs().sqrt() * self.target_deviation));
            let spread = second - first * first / n;
            metrics.extend((spread > 1e-9 * second.max(0.0)).then(|| ("r2", 1.0 - loss / spread)));
        } else {
            metrics.push(("accuracy", correct as f64 / n));
        }
        let mut outcomes = (self.confused_classes())
            .map(|classes| Outcomes::Confusion(histograms.chunks(classes).map(<[u64]>::to_vec).collect()));
        if self.objective == Objective::Binary {
            let (negatives, positives) = histograms.split_at(histograms.len() / 2);
            metrics.push(("brier", first / n));
            metrics.push(("prevalence", positives.iter().map(|&count| count as f64).sum::<f64>() / n));
            metrics.extend(ranking_metrics(negatives, positives).into_iter().flatten());
            outcomes = Some(Outcomes::Scores(self.coarsen(negatives, positives)));
        }
        let metrics = metrics.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        Scores { metrics, examples: rows, outcomes, ..Scores::default() }
    }
}

impl Tally {
    pub fn rows(&self) -> usize {
        self.counts[0] as usize
    }

    /// Adds these sums to an update, as the rows called `part`.
    pub fn attach(self, update: Update, part: &str) -> Update {
        let (counts_lane, sums_lane) = lanes(part);
        update.with(counts_lane, Values::Counts(self.counts)).with(sums_lane, Values::Reals(self.sums))
    }
}

fn lanes(part: &str) -> (String, String) {
    (format!("{part}/counts"), format!("{part}/sums"))
}

/// The areas under the ROC and precision-recall curves, with a bin's rows tied. They need both classes.
fn ranking_metrics(negatives: &[u64], positives: &[u64]) -> Option<[(&'static str, f64); 2]> {
    let (mut true_above, mut false_above, mut ordered_pairs, mut precision_sum) = (0.0, 0.0, 0.0, 0.0);
    for (&negative, &positive) in negatives.iter().zip(positives).rev().filter(|&(n, p)| n | p > 0) {
        let (negative, positive) = (negative as f64, positive as f64);
        ordered_pairs += negative * (true_above + positive / 2.0);
        true_above += positive;
        false_above += negative;
        precision_sum += positive * true_above / (true_above + false_above);
    }
    (true_above > 0.0 && false_above > 0.0).then(|| {
        [
            ("auc", ordered_pairs / (true_above * false_above)),
            ("average_precision", precision_sum / true_above),
        ]
    })
}

pub fn sigmoid(logit: f64) -> f64 {
    1.0 / (1.0 + (-logit).exp())
}

pub struct BuiltinScoring {
    pub factory: Arc<ModelFactory>,
    /// A folder whose own test set the simulator scores.
    pub central: Option<Arc<Dataset>>,
}

impl Scoring for BuiltinScoring {
    fn shapes(&self, model: &Model) -> Result<Option<Shapes>> {
        let scorer = Scorer::new(self.factory.built(model.blueprint())?.0);
        let parts = held_out_parts(&self.factory.job).iter();
        let shapes = parts.fold(Shapes::default(), |shapes, part| scorer.extend(shapes, part));
        Ok(self.central.as_ref().is_none_or(|central| central.holds_rows_out()).then_some(shapes))
    }

    fn read(&self, model: &Model, totals: &Totals) -> Scores {
        let Ok((built, _)) = self.factory.built(model.blueprint()) else { return Scores::default() };
        let scorer = Scorer::new(built);
        Scores { validation: scorer.read(totals, VALIDATION).metrics, ..scorer.read(totals, TEST) }
    }

    fn score_centrally(&self, model: &Model) -> Option<Scores> {
        let (built, _) = self.factory.built(model.blueprint()).ok()?;
        let test_set = self.central.as_ref()?.own_test_set(built).ok()??;
        Some(Scorer::new(built).score(built, model, &[test_set]))
    }
}
