//! Is federating worth it? Trains the same model on pooled rows and at each site alone, from the
//! same first weights and with the same encoding, and scores each on the federation's test rows.

use std::sync::atomic::{AtomicBool, Ordering};

use fedra_core::algorithm::Algorithm;
use fedra_core::coordinator::Checkpoint;
use fedra_core::message::{Cause, Rejection};
use fedra_core::model::Model;
use fedra_core::plan::{Effort, LocalTraining};
use fedra_nn::Inputs;
use rayon::prelude::*;

use super::population::{Population, Sites};
use crate::builtin::text::Passage;
use crate::builtin::{BuiltinRecipe, Scorer, Subset, train_round};
use crate::error::{Error, Result};
use crate::run::{Baseline, Baselines};

const MAX_ALONE: usize = 100;

/// Each baseline trains for as many rounds as the model that the run kept.
pub fn measure(sites: &Sites, last: &Checkpoint, interrupt: &AtomicBool) -> Result<Baselines> {
    let (job, roster) = (&sites.workshop.job, sites.roster());
    let (built, class_weights) = sites.workshop.built(last.model.blueprint())?;
    let first = BuiltinRecipe::first_model(job, built)?;
    let rounds = last.progress.kept.as_ref().map_or(last.progress.round, |kept| kept.round);
    let proceed = || match interrupt.load(Ordering::Relaxed) {
        true => Err(Rejection::new(Cause::Cancelled, "")),
        false => Ok(()),
    };
    let train = |name: &str, rows: Subset, local: &LocalTraining| {
        (1..=rounds).try_fold(first.clone(), |model, round| {
            let session = (local, round, job.plan.seed.stream("shuffle", name, round), None);
            model.moved_by(train_round(built, class_weights, &model, rows, session, proceed).ok()?.0).ok()
        })
    };
    let score = |model: &Option<Model>, rows: &[Subset]| {
        let metrics = model.iter().flat_map(|model| Scorer::new(built).score(built, model, rows).metrics);
        metrics.filter(|(_, value)| value.is_finite()).collect()
    };

    let shares: Vec<_> = roster.clients().map(|client| sites.share(client)).collect();
    let train_rows = shares.iter().map(|share| share.train(built)).collect::<Result<Vec<_>>>()?;
    let own_test_rows = shares.iter().map(|share| share.test(built)).collect::<Result<Vec<_>>>()?;
    let test_rows = match sites.central_test_set() {
        Some(folder) => folder.own_test_set(built)?.into_iter().collect(),
        None => {
            let answered = last.progress.kept.iter().flat_map(|kept| &kept.answered);
            answered.filter_map(|&client| own_test_rows.get(client as usize).copied()).collect::<Vec<_>>()
        }
    };

    // Without a federation there is no drift to hold back.
    let plain = LocalTraining { algorithm: Algorithm::FedAvg, ..job.plan.local.clone() };
    let mut pooled_training = plain.clone();
    if let Effort::Steps(steps) = &mut pooled_training.effort
        && pooled_training.batch_size.is_some()
    {
        // The pooled model takes as many batches as a whole cohort does.
        *steps = steps.saturating_mul(job.plan.cohort.size(shares.len()) as u32);
    }
    let pool = Pool::gather(&train_rows, built.network.inputs())?;
    let pooled = || Baseline {
        metrics: score(&train("", pool.subset(), &pooled_training), &test_rows),
        ..Baseline::default()
    };
    let alone = || {
        let clients = (0..shares.len()).into_par_iter().step_by(shares.len().div_ceil(MAX_ALONE));
        let baselines = clients.map(|client| {
            let name = roster.name(client as u32).into_owned();
            let model = train(&name, train_rows[client], &plain);
            (
                name,
                Baseline {
                    metrics: score(&model, &test_rows),
                    own_metrics: score(&model, &[own_test_rows[client]]),
                },
            )
        });
        baselines.collect()
    };
    let (pooled, alone) = rayon::join(pooled, alone);
    proceed().map_err(|_| Error::interrupted("interrupted"))?;
    Ok(Baselines { pooled, alone })
}

/// Every client's training rows, copied into one matrix.
#[derive(Default)]
struct Pool {
    floats: Vec<f32>,
    pixels: Vec<u8>,
    lines: Option<Passage>,
    targets: Vec<f32>,
    rows: Vec<u32>,
}

impl Pool {
    fn gather(subsets: &[Subset], width: usize) -> Result<Pool> {
        let mut pool = Pool::default();
        // Clients of one file may share rows, and pooling them means holding each once.
        let mut seen = std::collections::HashSet::new();
        for subset in subsets {
            for row in subset
                .rows
                .iter()
                .map(|&row| row as usize)
                .filter(|&row| seen.insert((subset.targets.as_ptr(), row)))
            {
                match subset.inputs {
                    Inputs::Floats(values) => pool.floats.extend(&values[row * width..][..width]),
                    Inputs::Pixels(values) => pool.pixels.extend(&values[row * width..][..width]),
                    Inputs::Sequences { .. } => {
                        _ = pool.lines.get_or_insert_default().copy(subset.inputs, row as u32)?
                    }
                }
                pool.rows.push(pool.targets.len() as u32);
                pool.targets.push(subset.targets[row]);
            }
        }
        Ok(pool)
    }

    fn subset(&self) -> Subset<'_> {
        if let Some(lines) = &self.lines {
            return lines.subset(&self.rows);
        }
        let inputs =
            if self.pixels.is_empty() { Inputs::Floats(&self.floats) } else { Inputs::Pixels(&self.pixels) };
        Subset { inputs, targets: &self.targets, rows: &self.rows }
    }
}
