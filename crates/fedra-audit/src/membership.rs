//! Tests for memorisation: does the trained model's loss tell its training records from others?
//! Yeom et al., "Privacy Risk in Machine Learning", 2018.

use std::collections::BTreeMap;

use fedra_core::{ClientId, Model, Result};
use fedra_models::score_lines;
use fedra_nn::Objective;
use rayon::prelude::*;
use serde::Serialize;

use crate::lab::Lab;
use crate::outcome::Outcome;
use crate::records::{Record, Sample};

/// The fewest records of each side for which the interval's normal approximation is fair.
const MIN_RECORDS: usize = 10;
/// The standard errors on either side of a 95% interval.
const REACH: f64 = 1.96;

#[derive(Serialize)]
pub struct Membership {
    /// The rounds trained, and whether the job ended there, rather than the time.
    pub rounds: u32,
    pub finished: bool,
    pub members: usize,
    pub non_members: usize,
    /// The probability that a training record has a lower loss than a held-out one.
    pub auc: f64,
    pub interval: [f64; 2],
    pub beats_chance: bool,
}

/// Notes in `turns` how many rounds each client took part in.
pub fn attack(lab: &Lab, turns: &mut BTreeMap<ClientId, u32>) -> Result<Outcome<Membership>> {
    let count =
        |clients: &[ClientId]| clients.iter().for_each(|&client| *turns.entry(client).or_default() += 1);
    let last = match lab.train(lab.job, &lab.sites.population(), count)? {
        Ok(last) => last,
        Err(reason) => return Ok(Outcome::skipped(reason)),
    };
    let sample = Sample::of(lab, &Vec::from_iter(turns.keys().copied()), &mut lab.stream("membership"))?;
    if sample.trained.len().min(sample.held_out.len()) < MIN_RECORDS {
        return Ok(Outcome::skipped(format!(
            "it needs {MIN_RECORDS} training records and as many test records"
        )));
    }
    let losses = |records: &[Record]| -> Vec<f64> {
        records.par_chunks(500).flat_map_iter(|records| losses(lab, last.kept_model(), records)).collect()
    };
    let (auc, error) = auc(losses(&sample.trained), losses(&sample.held_out));
    let interval = [(auc - REACH * error).max(0.0), (auc + REACH * error).min(1.0)];
    Ok(Outcome::Measured(Membership {
        rounds: last.progress.round,
        finished: last.progress.ended.is_some(),
        members: sample.trained.len(),
        non_members: sample.held_out.len(),
        auc,
        interval,
        beats_chance: interval[0] > 0.5,
    }))
}

/// Numbers that rise with each record's loss. Log-odds keep apart losses that would round to zero.
fn losses(lab: &Lab, model: &Model, records: &[Record]) -> Vec<f64> {
    let mut outputs = Vec::new();
    lab.built.with_engine(model, |engine| {
        let losses = records.iter().map(|record| {
            if lab.built.text().is_some() {
                let line = &score_lines(engine, record.inputs, &[record.row])[0];
                return line.loss / line.characters as f64;
            }
            engine.predict(record.inputs, &[record.row], &mut outputs);
            let (target, first) = (f64::from(record.target()), f64::from(outputs[0]));
            match lab.built.objective {
                Objective::Regression => (first - target).abs(),
                Objective::Binary => first * (1.0 - 2.0 * target),
                Objective::Multiclass { .. } => {
                    let own = f64::from(outputs.swap_remove(target as usize));
                    outputs.iter().map(|&other| (f64::from(other) - own).exp()).sum::<f64>().ln()
                }
            }
        });
        losses.collect()
    })
}

/// The area under the curve of calling low losses members, and its standard error by DeLong's method.
fn auc(mut members: Vec<f64>, mut others: Vec<f64>) -> (f64, f64) {
    members.sort_by(f64::total_cmp);
    others.sort_by(f64::total_cmp);
    // The mean share of `among` that lies below one of `losses`, and the variance of that mean.
    let placement = |losses: &[f64], among: &[f64]| {
        let shares = losses.iter().map(|loss| {
            let below = among.partition_point(|other| other.total_cmp(loss).is_lt());
            let up_to = among.partition_point(|other| other.total_cmp(loss).is_le());
            (below + up_to) as f64 / (2 * among.len()) as f64
        });
        let count = losses.len() as f64;
        let mean = shares.clone().sum::<f64>() / count;
        (mean, shares.map(|share| (share - mean).powi(2)).sum::<f64>() / (count * (count - 1.0)))
    };
    let (auc, variance) = placement(&others, &members);
    (auc, (variance + placement(&members, &others).1).sqrt())
}

#[cfg(test)]
mod tests {
    use super::auc;

    #[test]
    fn the_area_counts_pairs_and_halves_ties() {
        // The others lie above 1/2 and 1 of the members, and the members below 1, 3/4 and 1/2 of them.
        let (area, error) = auc(vec![3.0, 1.0, 2.0], vec![2.0, 4.0]);
        assert_eq!(area, 0.75);
        assert!((error.powi(2) - (0.125 / 2.0 + 0.0625 / 3.0)).abs() < 1e-12);
    }
}
