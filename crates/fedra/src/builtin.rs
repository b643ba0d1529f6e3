//! The built-in models at a site: its file or examples as a job reads them, and predictions.

use std::borrow::Cow;
use std::path::Path;

use fedra_core::{Blueprint, Error, Objection, Result};
use fedra_job::{Job, table_spec};
use fedra_models::{
    BuiltinTrainee, Dataset, Examples, ModelFactory, Prediction, Predictions, Share, Supply, builtin_forms,
    drowning, named_features,
};
use fedra_site::{Contribution, Offered, Policy, Work, check_kind, training_work};

/// A saved built-in model, to predict with.
pub struct Predictor(fedra_models::Predictor);

impl Predictor {
    /// Opens a model file, or the model in the folder of a run or a [`Fetch`](crate::Fetch).
    pub fn open(run: impl AsRef<Path>) -> Result<Predictor> {
        fedra_models::Predictor::open(run).map(Predictor)
    }

    /// A prediction for each example, whose label is ignored. Doubts about the examples are logged through [`tracing`].
    pub fn predict(&self, examples: &Examples) -> Result<Vec<Prediction>> {
        let Predictions { rows, warnings, .. } = self.0.predict_with(Supply::Memory(examples), &[], None)?;
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        Ok(rows)
    }
}

enum Source {
    #[cfg(feature = "tables")]
    Path(std::path::PathBuf),
    Memory(Examples),
}

pub struct BuiltinData {
    source: Source,
    /// The data as the current job reads it.
    loaded: Option<(ModelFactory, Dataset)>,
}

impl BuiltinData {
    #[cfg(feature = "tables")]
    pub fn at(path: std::path::PathBuf) -> BuiltinData {
        BuiltinData { source: Source::Path(path), loaded: None }
    }

    pub fn of(examples: Examples) -> BuiltinData {
        BuiltinData { source: Source::Memory(examples), loaded: None }
    }
}

impl Contribution for BuiltinData {
    #[cfg(feature = "tables")]
    fn check(&self) -> Result<()> {
        let Source::Path(path) = &self.source else { return Ok(()) };
        path.metadata().map(drop).map_err(Error::cannot("read", path))
    }

    /// Reads the data, and splits it as a simulated site of this name would.
    fn accept<'a>(
        &'a mut self,
        Offered { job, sites, .. }: &'a Offered,
        policy: &Policy,
        name: &str,
    ) -> Result<Work<'a>, Objection> {
        self.loaded = None;
        check_kind(job, false)?;
        let features = named_features(job);
        if features.is_none() && table_spec(&job.settings).is_some() {
            return Err(Objection::Policy("the job does not name the columns that it uses".into()));
        }
        policy
            .check_columns(&job.settings.data, features.as_deref(), fedra_data::column_key)
            .map_err(Objection::Policy)?;
        let supply = match &self.source {
            #[cfg(feature = "tables")]
            Source::Path(path) => Supply::Path(path),
            Source::Memory(examples) => Supply::Memory(examples),
        };
        let dataset = Dataset::of(supply, job).map_err(Objection::Data)?;
        if dataset.table().map(fedra_data::Table::feature_names) != features {
            let problem = format!("{} has other columns than the job names", supply.name().display());
            return Err(Objection::Data(Error::invalid_data(problem)));
        }
        let (factory, dataset) = &*self.loaded.insert((ModelFactory::new(job.clone()), dataset));
        let holdout = Cow::Owned(dataset.hold_out_all(name));
        let share = Share { dataset, holdout, owns_test_set: true, flips_labels: false };
        policy.limits().check_rows(share.holdout.train.len()).map_err(Objection::Policy)?;
        let warnings = dataset.warnings().into_iter().chain(share.warnings(name));
        warnings
            .chain(drowning(factory, &share, job.plan.cohort.size(*sites)))
            .for_each(|it| tracing::warn!("{it}"));
        Ok(training_work(job, builtin_forms(job, features.as_deref()), BuiltinTrainee { factory, share }))
    }
}

/// Refuses a built-in model that is not the job's, before memory is taken for it.
pub fn admit(job: &Job, blueprint: &Blueprint) -> Result<()> {
    if job.is_external() { Ok(()) } else { ModelFactory::new(job.clone()).built(blueprint).map(drop) }
}
