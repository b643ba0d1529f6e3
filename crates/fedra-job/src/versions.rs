//! What a site on the first release cannot do. It gives up on such a job without a word, so the coordinator must know.
//! Later ones say so themselves.

use crate::Job;
use crate::settings::Algorithm;

pub const FIRST_VERSION: &str = "0.1.0";

const LATER_KEYS: &str = "analysis extends sites data.commonest data.derive data.first_year data.include data.reference data.table \
    data.weights model.depth training.schedule training.warmup evaluation.direction evaluation.folds federation.sites \
    secure_aggregation.cohort privacy.correlated privacy.metrics privacy.min_separation privacy.sampling_rate";

impl Job {
    /// Something in this job that [`FIRST_VERSION`] lacks.
    pub fn beyond_first_version(&self) -> Option<String> {
        let (settings, is_record) = (&self.settings, self.plan.record_privacy().is_some());
        let needs_steps = matches!(settings.training.algorithm, Algorithm::Scaffold | Algorithm::Fednova);
        let features = [
            (self.is_study(), "studies"),
            (self.has_trees(), "trees"),
            (is_record && self.is_external(), "record-level privacy for a site's own trainer"),
            (
                is_record && settings.privacy.as_ref().is_some_and(|it| it.noise.is_some()),
                "`privacy.noise` for records",
            ),
            (needs_steps && self.is_external(), "this algorithm for a site's own trainer"),
        ];
        let tables = toml::Value::Table(settings.to_table());
        let key = LATER_KEYS
            .split(' ')
            .find(|key| key.split('.').try_fold(&tables, |table, part| table.get(part)).is_some());
        features
            .into_iter()
            .find_map(|(is_used, name)| is_used.then(|| name.into()))
            .or(key.map(|key| format!("`{key}`")))
    }
}
