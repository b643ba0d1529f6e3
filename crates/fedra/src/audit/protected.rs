//! What the job's privacy lets out of a client that has one example.

use std::borrow::Cow;
use std::sync::atomic::AtomicBool;

use fedra_core::client::Learner;
use fedra_core::privacy::{Mechanism, Privacy, Schedule};
use fedra_data::Holdout;

use super::lab::{Lab, NO_TIME};
use super::planted::Planted;
use super::records::Record;
use super::rig::Rig;
use crate::builtin::{BuiltinLearner, Share};
use crate::simulate::Population;

/// The most clients in a secure sum. Its noise hardly depends on their number, but its cost does.
const MAX_CLIENTS: usize = 10;

/// A round in which the victim is sure to take part, and the attacker knows every other update.
pub struct Protection<'a> {
    lab: &'a Lab<'a>,
    rig: Rig,
    clients: usize,
}

impl<'a> Protection<'a> {
    pub fn new(lab: &'a Lab, privacy: &Privacy) -> Result<Protection<'a>, String> {
        let (plan, population) = (&lab.job.plan, lab.sites.roster().members());
        let batches = (privacy.mechanism == Mechanism::Record).then_some(1);
        let noise_multiplier = match (privacy.noise_multiplier, batches) {
            (Some(given), _) => given,
            (None, Some(one)) => {
                privacy.account(Schedule::of_site(&plan.local, one), plan.rounds)?.noise_multiplier
            }
            (None, None) => plan.client_account(privacy, population)?.noise_multiplier,
        };
        let mut rig = Rig::new(lab, privacy, noise_multiplier);
        rig.batches = batches;
        let clients = rig.plan().secure.map_or(1, |_| plan.cohort.size(population).min(MAX_CLIENTS));
        Ok(Protection { lab, rig, clients })
    }

    /// The change of the model, with the noise of this `trial`.
    pub fn update(&self, trial: usize, record: &Record, stop: &AtomicBool) -> Result<Vec<f32>, String> {
        let (sites, model) = (self.lab.sites, self.lab.model);
        let holdout = Holdout { train: vec![record.row], ..Holdout::default() };
        let cast = |client| -> Box<dyn Learner> {
            if client > 0 {
                return Box::new(Planted::default());
            }
            let share = Share { holdout: Cow::Borrowed(&holdout), ..sites.share(record.client) };
            Box::new(BuiltinLearner { workshop: &sites.workshop, share })
        };
        let last = self.rig.reseeded("audit of one example", trial).run(model, self.clients, &cast, stop);
        let last = last.map_err(|error| error.to_string())?.ok_or(NO_TIME)?;
        Ok(last
            .model
            .values()
            .narrow
            .iter()
            .zip(&model.values().narrow)
            .map(|(new, old)| new - old)
            .collect())
    }
}
