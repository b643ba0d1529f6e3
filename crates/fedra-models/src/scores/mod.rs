//! Metrics as sums: each client adds up its own rows, and the totals give the metrics of all rows.

pub mod errors;
mod histogram;
mod interval;
mod noisy;
mod scoring;

use errors::Errors;
use fedra_core::{Model, Outcomes, Scores, Shape, Shapes, Totals, Update, Values};
use fedra_job::Job;
use fedra_nn::{Engine, Objective};
pub use histogram::{Bins, Histogram};
pub use noisy::NoisyScorer;
use rayon::prelude::*;
pub use scoring::BuiltinScoring;

use crate::shape::Built;
use crate::subset::Subset;
use crate::text::{score_lines, softmax};

/// The most by which an AUC that describes a model may be off.
pub const AUC_ERROR: f64 = 0.0015;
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
#[derive(Clone)]
pub struct Scorer {
    objective: Objective,
    outputs: usize,
    is_text: bool,
    target_scale: (f64, f64),
    bins: Bins,
}

pub struct Tally {
    /// Rows and correct predictions; for a binary task then the histograms of negatives and positives, for a few
    /// classes their confusion matrix, and for text the characters, which are what is predicted.
    counts: Vec<u64>,
    /// The loss; then the squared error of the probability and the rows in refined bins, or the target and its square.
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
            outputs: built.outputs(),
            is_text: built.text().is_some(),
            target_scale: built.target_scale(),
            bins: Bins { prior_logit, edges: Vec::new() },
        }
    }

    /// With the bins that an evaluation's `brief` asks for.
    pub fn briefed(built: &Built, brief: &str) -> Scorer {
        let mut scorer = Scorer::new(built);
        scorer.bins.edges = Bins::edges_in(brief).unwrap_or_default();
        scorer
    }

    /// One with finer bins, if an AUC from any of these `counts` may be off by more than `error`.
    fn refined(&self, counts: &[&[u64]], error: f64) -> Option<Scorer> {
        let histograms = counts
            .iter()
            .filter_map(|counts| counts.get(2..))
            .filter(|_| self.objective == Objective::Binary);
        Some(Scorer { bins: self.bins.refined(&Vec::from_iter(histograms), error)?, ..*self })
    }

    /// Scores `subset` on this thread, a chunk at a time, for as long as `goes_on` says.
    pub fn tally_while(
        &self,
        built: &Built,
        model: &Model,
        subset: Subset,
        goes_on: impl Fn() -> bool,
    ) -> Tally {
        let (rows, mut tally) = (subset.usable_rows(built.objective), self.empty());
        if !rows.is_empty() {
            built.with_engine(model, |engine| {
                for rows in rows.chunks(CHUNK).take_while(|_| goes_on()) {
                    self.add_rows(&mut tally, engine, Subset { rows, ..subset });
                }
            });
        }
        tally
    }

    fn add_rows(&self, tally: &mut Tally, engine: &mut Engine, subset: Subset) {
        if self.is_text {
            for line in score_lines(engine, subset.inputs, subset.rows) {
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
        engine.predict(subset.inputs, subset.rows, &mut outputs);
        self.add_outputs(tally, &outputs, subset);
    }

    fn add_outputs(&self, tally: &mut Tally, outputs: &[f32], Subset { targets, rows, .. }: Subset) {
        for (outputs, &row) in outputs.chunks(self.outputs).zip(rows) {
            self.add_row(tally, outputs, targets[row as usize].into());
        }
    }

    /// The sums of a model's `outputs` for the rows of `subset`, which must all be usable.
    pub fn tally_outputs(&self, outputs: &[f32], subset: Subset) -> Tally {
        let size = subset.rows.len().div_ceil(16).max(16 * CHUNK);
        let each = outputs.par_chunks(size * self.outputs).zip(subset.rows.par_chunks(size)).map(
            |(outputs, rows)| {
                let mut tally = self.empty();
                self.add_outputs(&mut tally, outputs, Subset { rows, ..subset });
                tally
            },
        );
        each.collect::<Vec<_>>().into_iter().fold(self.empty(), Tally::plus)
    }

    /// The metrics of all these rows together, computed on every thread.
    pub fn score(&self, built: &Built, model: &Model, subsets: &[Subset]) -> Scores {
        let (mut scorer, mut tally) = (self.clone(), self.tally(built, model, subsets));
        let calibration = self.scores(&tally).calibration;
        for _ in 0..fedra_learn::MAX_REFINEMENTS {
            let Some(finer) = scorer.refined(&[&tally.counts], AUC_ERROR) else { break };
            (tally, scorer) = (finer.tally(built, model, subsets), finer);
        }
        let mut scores = Scores { calibration, ..scorer.scores(&tally) };
        if self.objective == Objective::Regression {
            let each = subsets.iter().map(|&subset| {
                with_outputs(built, model, subset, |outputs, usable| {
                    Errors::of(outputs, usable, 1, |row| row).0
                })
            });
            let all = each.reduce(|mut all, own| {
                errors::add(&mut all, &own);
                all
            });
            Errors(all.unwrap_or_default()).describe(&mut scores, self.target_scale);
        }
        scores
    }

    pub fn scores(&self, tally: &Tally) -> Scores {
        self.metrics(&tally.counts, &tally.sums)
    }

    /// The sums of all these rows together, computed on every thread.
    pub fn tally(&self, built: &Built, model: &Model, subsets: &[Subset]) -> Tally {
        if built.has_trees() {
            let each = subsets.iter().map(|&it| {
                with_outputs(built, model, it, |outputs, usable| self.tally_outputs(outputs, usable))
            });
            return each.fold(self.empty(), Tally::plus);
        }
        let chunks = subsets
            .iter()
            .flat_map(|&whole| whole.rows.chunks(CHUNK).map(move |rows| Subset { rows, ..whole }));
        let chunks: Vec<Subset> = chunks.collect();
        let mut total = self.empty();
        // Batches bound the histograms that are held at once.
        for batch in chunks.chunks(256) {
            let tallies: Vec<Tally> =
                batch.par_iter().map(|&chunk| self.tally_while(built, model, chunk, || true)).collect();
            total = tallies.into_iter().fold(total, Tally::plus);
        }
        total
    }

    /// Adds the lanes for the rows called `part` to `shapes`.
    pub fn extend(&self, shapes: Shapes, part: &str) -> Shapes {
        let (Tally { counts, sums }, (counts_lane, sums_lane)) = (self.empty(), lanes(part));
        shapes.with(counts_lane, Shape::Counts(counts.len())).with(sums_lane, Shape::Reals(sums.len()))
    }

    /// The metrics of the rows called `part`.
    pub fn read(&self, totals: &Totals, part: &str) -> Scores {
        let (counts_lane, sums_lane) = lanes(part);
        self.metrics(totals.counts(&counts_lane), totals.reals(&sums_lane))
    }

    fn empty(&self) -> Tally {
        let more = match self.objective {
            _ if self.is_text => 1,
            Objective::Binary => 2 * self.bins.count(),
            _ => self.confused_classes().map_or(0, |classes| classes * classes),
        };
        Tally { counts: vec![0; 2 + more], sums: vec![0.0; 3] }
    }

    fn confused_classes(&self) -> Option<usize> {
        if let Objective::Multiclass { classes: classes @ ..=MAX_CONFUSED_CLASSES } = self.objective {
            Some(classes)
        } else {
            None
        }
    }

    fn add_row(&self, Tally { counts, sums }: &mut Tally, outputs: &[f32], target: f64) {
        let output = f64::from(outputs[0]);
        let (correct, terms) = match self.objective {
            Objective::Binary => {
                let bin = self.bins.of(output);
                counts[2 + self.bins.count() * usize::from(target == 1.0) + bin] += 1;
                let loss = output.max(0.0) - output * target + (-output.abs()).exp().ln_1p();
                (
                    (output >= 0.0) == (target == 1.0),
                    [loss, (sigmoid(output) - target).powi(2), f64::from(!self.bins.edges.is_empty())],
                )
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

    fn metrics(&self, counts: &[u64], sums: &[f64]) -> Scores {
        let (&[rows @ (1..), correct, ref histograms @ ..], &[loss, first, second]) = (counts, sums) else {
            return Scores::default();
        };
        let n = match histograms {
            &[characters] if self.is_text => characters.max(1) as f64,
            _ => rows as f64,
        };
        let mut metrics = vec![("loss", loss / n)];
        if self.objective == Objective::Regression {
            metrics.push(("rmse", (loss / n).abs().sqrt() * self.target_scale.1));
            let spread = second - first * first / n;
            metrics.extend((spread > 1e-9 * second.max(0.0)).then(|| ("r2", 1.0 - loss / spread)));
        } else {
            metrics.push(("accuracy", correct as f64 / n));
        }
        let mut scores = Scores { examples: rows, ..Scores::default() };
        if self.objective == Objective::Binary {
            metrics.push(("brier", first / n));
            Histogram::new(&self.bins, histograms).describe(&mut scores);
        } else if let Some(classes) = self.confused_classes() {
            scores.outcomes =
                Some(Outcomes::Confusion(histograms.chunks(classes).map(<[u64]>::to_vec).collect()));
        }
        if self.objective != Objective::Regression {
            // A line's characters are not independent, so only the lines count.
            scores.intervals.insert("accuracy".into(), interval::of_share(correct as f64 / n, rows as f64));
        }
        scores.metrics.extend(metrics.into_iter().map(|(name, value)| (name.to_owned(), value)));
        scores
    }
}

impl Tally {
    pub fn plus(mut self, other: Tally) -> Tally {
        self.counts.iter_mut().zip(other.counts).for_each(|(total, count)| *total += count);
        errors::add(&mut self.sums, &other.sums);
        self
    }

    pub fn rows(&self) -> usize {
        self.counts[0] as usize
    }

    /// Adds these sums to an update, as the rows called `part`.
    pub fn attach(self, update: Update, part: &str) -> Update {
        let (counts_lane, sums_lane) = lanes(part);
        update.with(counts_lane, Values::Counts(self.counts)).with(sums_lane, Values::Reals(self.sums))
    }
}

/// Lends `work` the usable rows of `subset`, and the model's outputs for them. Damaged trees have none.
pub fn with_outputs<T>(
    built: &Built,
    model: &Model,
    subset: Subset,
    work: impl FnOnce(&[f32], Subset) -> T,
) -> T {
    let usable = Subset { rows: &subset.usable_rows(built.objective), ..subset };
    work(&built.compute(model, usable).unwrap_or_default(), usable)
}

fn lanes(part: &str) -> (String, String) {
    (format!("{part}/counts"), format!("{part}/sums"))
}

pub fn sigmoid(logit: f64) -> f64 {
    1.0 / (1.0 + (-logit).exp())
}
