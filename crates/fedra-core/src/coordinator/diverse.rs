//! Cohorts that cover the population: the clients who have waited longest, and of those a mix that looks like all.

use std::collections::BTreeMap;

use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

use super::roster::Roster;
use crate::inbox::Collected;
use crate::message::ClientId;
use crate::pipeline::Signature;
use crate::seed::Stream;

/// The candidates for each seat.
const CHOICE: usize = 3;

/// For each client by name, the last round that asked it, and its signature if the coordinator has seen a delta.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SamplingHistory(BTreeMap<String, (u32, Signature)>);

impl SamplingHistory {
    pub(super) fn note(&mut self, round: u32, got: &Collected, roster: &Roster) {
        let failed =
            got.silent.iter().chain(got.rejections.iter().map(|(client, _)| client)).map(|it| (it, &None));
        for (&client, signature) in
            got.reports.iter().map(|report| (&report.client, &report.kept.signature)).chain(failed)
        {
            let known = self.0.entry(roster.name(client).into_owned()).or_default();
            known.0 = round;
            signature.iter().for_each(|signature| known.1.clone_from(signature));
        }
    }

    pub(super) fn draw(
        &self,
        count: usize,
        roster: &Roster,
        is_free: impl Fn(ClientId) -> bool,
        stream: &mut Stream,
    ) -> Vec<ClientId> {
        let stranger = Default::default();
        let present = roster.clients().filter(|&client| is_free(client));
        let mut candidates: Vec<_> =
            present.map(|it| (it, self.0.get(&*roster.name(it)).unwrap_or(&stranger))).collect();
        let mut mean = Vec::new();
        candidates
            .iter()
            .for_each(|(_, (_, signature))| add(&mut mean, signature, (candidates.len() as f32).recip()));
        candidates.shuffle(stream);
        candidates.sort_by_key(|(_, (round, _))| *round);

        // Strangers go first. So does the client that has waited longest, or an odd one would never be drawn.
        let strangers = candidates.iter().take_while(|(_, (round, _))| *round == 0).count();
        candidates.truncate(CHOICE * count);
        let mut cohort: Vec<_> =
            candidates.drain(..strangers.max(1).min(count).min(candidates.len())).collect();
        candidates.shuffle(stream);
        // Herding: each seat goes to the client that best makes up what the cohort lacks of the mean.
        let mut lack = Vec::new();
        for seat in 0..count.min(cohort.len() + candidates.len()) {
            add(&mut lack, &mean, 1.0);
            if seat == cohort.len() {
                let fit = |at: &usize| lack.iter().zip(&candidates[*at].1.1).map(|(a, b)| a * b).sum::<f32>();
                let best = (0..candidates.len()).max_by(|one, other| fit(one).total_cmp(&fit(other)));
                cohort.extend(best.map(|best| candidates.swap_remove(best)));
            }
            add(&mut lack, &cohort[seat].1.1, -1.0);
        }
        cohort.into_iter().map(|(client, _)| client).collect()
    }
}

fn add(sum: &mut Vec<f32>, values: &[f32], factor: f32) {
    sum.resize(sum.len().max(values.len()), 0.0);
    sum.iter_mut().zip(values).for_each(|(sum, value)| *sum += factor * value);
}
