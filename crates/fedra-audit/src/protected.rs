//! What the job's privacy lets out of a client that has one example.

use std::borrow::Cow;
use std::sync::atomic::AtomicBool;

use fedra_core::Privacy;
use fedra_data::Holdout;
use fedra_learn::Trainee;
use fedra_models::{BuiltinTrainee, Share};

use crate::lab::{Lab, NO_TIME};
use crate::planted::Planted;
use crate::records::Record;
use crate::rig::Rig;

/// The most clients in a secure sum. Its noise hardly depends on their number, but its cost does.
const MAX_CLIENTS: usize = 10;

/// A round in which the victim is sure to take part, and the attacker knows every other update.
pub struct Protection<'a> {
    lab: &'a Lab<'a>,
    rig: Rig<'a>,
    clients: usize,
}

impl<'a> Protection<'a> {
    pub fn new(lab: &'a Lab, privacy: &Privacy) -> Result<Protection<'a>, String> {
        let (plan, population) = (&lab.job.plan, lab.sites.roster.members());
        let calibrated = || lab.account(|| 1).map(|(account, _)| account.noise_multiplier);
        let mut rig = Rig::new(lab, privacy.noise_multiplier.map_or_else(calibrated, Ok)?);
        rig.batches = plan.record_privacy().map(|_| 1);
        rig.settings.privacy.iter_mut().for_each(|it| it.sampling_rate = it.sampling_rate.and(Some(1.0)));
        let is_secure = rig.settings.secure_aggregation.enabled;
        let clients = if is_secure { plan.cohort.size(population).min(MAX_CLIENTS) } else { 1 };
        Ok(Protection { lab, rig, clients })
    }

    /// The change of the model, with the noise of this `trial`.
    pub fn update(&self, trial: usize, record: &Record, stop: &AtomicBool) -> Result<Vec<f32>, String> {
        let (sites, model) = (self.lab.sites, self.lab.model);
        let holdout = Holdout { train: vec![record.row], ..Holdout::default() };
        let cast = |client| -> Box<dyn Trainee> {
            if client > 0 {
                return Box::new(Planted::default());
            }
            let share = Share { holdout: Cow::Borrowed(&holdout), ..sites.share(record.client) };
            Box::new(BuiltinTrainee { factory: &sites.factory, share })
        };
        let last = self.rig.reseeded("audit of one example", trial).run(model, self.clients, cast, stop);
        let last = last.map_err(|error| error.to_string())?.ok_or(NO_TIME)?;
        let (new, old) = (&last.model.values().narrow, &model.values().narrow);
        Ok(new.iter().zip(old).map(|(new, old)| new - old).collect())
    }
}
