//! Is federating worth it? Trains the same model on pooled rows and at each site alone, from the
//! same first weights and with the same encoding, and scores each on the federation's test rows.

use std::sync::atomic::{AtomicBool, Ordering};

use fedra_core::metrics::Metrics;
use fedra_core::{Checkpoint, ClientId, Error, Model, Result, Task, Turn};
use fedra_learn::{Effort, FedAvg, Lesson, LocalTraining};
use fedra_models::{Passage, Scorer, Subset, Tally, first_model, grow_trees, train_round};
use fedra_nn::Inputs;
use fedra_report::{Baseline, Baselines};
use rayon::prelude::*;

use super::observed::Observed;
use super::sites::Sites;

const MAX_ALONE: usize = 100;

/// Whether `client` is among those that are also trained alone.
pub fn is_compared(sites: &Sites, client: ClientId) -> bool {
    (client as usize).is_multiple_of(sites.roster.members().div_ceil(MAX_ALONE))
}

/// Each baseline trains for as many rounds as the model that the run kept.
pub fn measure(
    sites: &Sites,
    last: &Checkpoint,
    observed: &Observed,
    interrupt: &AtomicBool,
) -> Result<Baselines> {
    let (job, roster) = (&sites.factory.job, &sites.roster);
    let (built, class_weights) = sites.factory.built(last.model.blueprint())?;
    let first = first_model(job, built)?;
    let rounds = last.progress.kept.as_ref().map_or(last.progress.round, |kept| kept.round);

    let train = |name: &str, subsets: &[Subset], local: &LocalTraining| {
        if built.has_trees() {
            return grow_trees(&sites.factory, &first, subsets, rounds, || {
                !interrupt.load(Ordering::Relaxed)
            })
            .ok();
        }
        let pool =
            name.is_empty().then(|| Pool::gather(subsets, built.network().inputs())).transpose().ok()?;
        let rows = pool.as_ref().map_or(subsets[0], Pool::subset);
        (1..=rounds).try_fold(first.clone(), |model, round| {
            let (task, state) = (&Task { round, ..Task::default() }, &Default::default());
            let turn = Turn::new(&job.plan, name, task, &model, state, interrupt);
            // Without a federation there is no drift to hold back.
            let lesson = Lesson { turn, local, variant: &FedAvg, is_tuning: false };
            model.moved_by(train_round(built, class_weights, rows, &lesson).ok()?.0).ok()
        })
    };
    let scorer = Scorer::new(built);
    let score = |model: Option<&Model>, rows: &[Subset]| -> Metrics {
        model.map(|model| scorer.score(built, model, rows).finite().metrics).unwrap_or_default()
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

    let mut pooled_training = job.training.local.clone();
    if let Effort::Steps(steps) = &mut pooled_training.effort
        && pooled_training.batch_size.is_some()
    {
        // The pooled model takes as many batches as a whole cohort does.
        *steps = steps.saturating_mul(job.plan.cohort.size(shares.len()) as u32);
    }

    let pooled = || {
        Baseline::new(
            score(train("", &train_rows, &pooled_training).as_ref(), &test_rows),
            Metrics::new(),
            Metrics::new(),
        )
    };
    let alone = |client: ClientId| {
        let (name, own_rows) = (roster.name(client).into_owned(), &[own_test_rows[client as usize]]);
        let model = train(&name, &[train_rows[client as usize]], &job.training.local);
        let federated = match job.training.personal.is_on() {
            true => observed.metrics(client, rounds).unwrap_or_default(),
            false => score(Some(last.kept_model()), own_rows),
        };
        let baseline =
            Baseline::new(score(model.as_ref(), &test_rows), score(model.as_ref(), own_rows), federated);
        ((name, baseline), model.map(|model| scorer.tally(built, &model, own_rows)))
    };
    let clients = Vec::from_iter(roster.clients().filter(|&client| is_compared(sites, client)));
    let mut baselines = Baselines::default();
    let tallies: Vec<Option<Tally>>;
    (baselines.pooled, (baselines.alone, tallies)) =
        rayon::join(pooled, || clients.into_par_iter().map(alone).unzip());
    // It compares with the federated model only over the same rows.
    let together = tallies.into_iter().reduce(|sum, tally| Some(sum?.plus(tally?))).flatten();
    let together = together.filter(|it| {
        sites.central_test_set().is_none()
            && last.progress.kept.as_ref().is_some_and(|kept| kept.scores.examples == it.rows() as u64)
    });
    baselines.each_alone = together.map(|tally| scorer.scores(&tally).finite().metrics).unwrap_or_default();
    if interrupt.load(Ordering::Relaxed) {
        return Err(Error::interrupted("interrupted"));
    }
    Ok(baselines)
}

/// Every client's training rows, copied into one matrix.
#[derive(Default)]
struct Pool<'a> {
    cells: Vec<u32>,
    places: &'a [Option<u32>],
    pixels: Vec<u8>,
    lines: Option<Passage>,
    targets: Vec<f32>,
    rows: Vec<u32>,
}

impl<'a> Pool<'a> {
    fn gather(subsets: &[Subset<'a>], width: usize) -> Result<Pool<'a>> {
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
                    Inputs::Floats(_) => unreachable!("a table's rows are compact"),
                    Inputs::Compact { cells, places } => {
                        pool.places = places;
                        pool.cells.extend(&cells[row * places.len()..][..places.len()]);
                    }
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
        let inputs = if self.pixels.is_empty() {
            Inputs::Compact { cells: &self.cells, places: self.places }
        } else {
            Inputs::Pixels(&self.pixels)
        };
        Subset::new(inputs, &self.targets, &self.rows)
    }
}
