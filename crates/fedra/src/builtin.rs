//! The built-in models at a site: its file or examples as a job reads them, and predictions.

use std::borrow::Cow;
use std::path::Path;

use fedra_core::{Blueprint, Error, Objection, Result};
use fedra_job::{Job, table_spec};
use fedra_models::{
    Dataset, Examples, ModelFactory, Prediction, Predictions, Scrutiny, Share, Supply, builtin_forms,
    builtin_trainee, columns_read, describe_share, drowning, exposure, image_size, named_features,
    with_misfit,
};
use fedra_site::{
    Contribution, Holding, Offered, Policy, Size, Terms, Usage, Work, check_kind, training_work,
};

/// A saved built-in model, to predict with.
pub struct Predictor(fedra_models::Predictor);

impl Predictor {
    /// Opens a model file, or the model in the folder of a run or a [`Fetch`](crate::Fetch).
    pub fn open(run: impl AsRef<Path>) -> Result<Predictor> {
        fedra_models::Predictor::open(run).map(Predictor)
    }

    /// A prediction for each example, whose label is ignored. Doubts about the examples are logged through [`tracing`].
    pub fn predict(&self, examples: &Examples) -> Result<Vec<Prediction>> {
        let Predictions { rows, warnings, .. } =
            self.0.predict_with(Supply::Memory(examples), Default::default())?;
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
    /// By name. A site's only table needs none.
    tables: Vec<(String, Source)>,
    /// The data as the current job reads it.
    loaded: Option<(ModelFactory, Dataset)>,
}

impl BuiltinData {
    #[cfg(feature = "tables")]
    pub fn at(paths: impl IntoIterator<Item = (String, std::path::PathBuf)>) -> BuiltinData {
        BuiltinData {
            tables: paths.into_iter().map(|(name, path)| (name, Source::Path(path))).collect(),
            loaded: None,
        }
    }

    pub fn of(examples: Examples) -> BuiltinData {
        BuiltinData { tables: vec![(String::new(), Source::Memory(examples))], loaded: None }
    }
}

/// The table that `job` reads, with its name.
fn choose<'a>(tables: &'a [(String, Source)], job: &Job) -> Result<(&'a str, Supply<'a>), Objection> {
    let wanted = job.settings.data.table.as_deref();
    let named = tables.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted.unwrap_or("")));
    let Some((name, source)) = named.or(tables.first().filter(|_| wanted.is_none() && tables.len() == 1))
    else {
        return Err(Objection::Policy(match wanted {
            Some(wanted) => format!("it offers no table `{wanted}`"),
            None => "it offers several tables, and the job names none in `data.table`".into(),
        }));
    };
    Ok((
        name,
        match source {
            #[cfg(feature = "tables")]
            Source::Path(path) => Supply::Path(path),
            Source::Memory(examples) => Supply::Memory(examples),
        },
    ))
}

impl Contribution for BuiltinData {
    #[cfg(feature = "tables")]
    fn check(&self) -> Result<()> {
        self.tables.iter().try_for_each(|(_, source)| match source {
            Source::Path(path) => path.metadata().map(drop).map_err(Error::cannot("read", path)),
            Source::Memory(_) => Ok(()),
        })
    }

    /// Reads the data, and splits it as a simulated site of this name would.
    fn accept<'a>(
        &'a mut self,
        &Terms { offered: Offered { job, sites, .. }, policy, name, secret }: &Terms<'a>,
    ) -> Result<Work<'a>, Objection> {
        self.loaded = None;
        check_kind(job, false)?;
        let features = named_features(job);
        if features.is_none() && table_spec(&job.settings).is_some() {
            return Err(Objection::Policy("the job does not name the columns that it uses".into()));
        }
        let read = columns_read(job, None);
        let usage = features.as_deref().zip(read.as_deref()).map(|(features, read)| Usage { features, read });
        policy.check_columns(&job.settings.data, usage, fedra_data::column_key).map_err(Objection::Policy)?;
        let (table, supply) = choose(&self.tables, job)?;
        let bound = with_subject(job, policy).map_err(|error| Objection::Policy(error.to_string()))?;
        let scrutiny = Scrutiny {
            site: name,
            table,
            secret,
            min_count: policy.min_count_for(job),
            shares_metrics: policy.shares_metrics(),
            relies_on_noise: policy.relies_on_noise(job),
        };
        match supply {
            #[cfg(feature = "tables")]
            Supply::Path(path) if job.is_study() => {
                return crate::study::study_work(job, &bound, path, policy, scrutiny);
            }
            _ if job.is_study() => {
                return Err(Objection::Policy("it takes part in studies only with a file".into()));
            }
            _ => {}
        }
        let dataset = Dataset::of(supply, &bound, Some(secret))
            .map_err(|error| Objection::Data(with_misfit(error, job)))?;
        let digest = Some(dataset.digest(supply).map_err(Objection::Data)?);
        if dataset.table().map(fedra_data::Table::feature_names) != features {
            let problem = format!("{} has other columns than the job names", supply.name().display());
            return Err(Objection::Data(Error::invalid_data(problem)));
        }
        let (factory, dataset) = &*self.loaded.insert((ModelFactory::new(bound), dataset));
        let holdout = Cow::Owned(dataset.hold_out_all(name));
        let share = Share { dataset, holdout, owns_test_set: true, flips_labels: false };
        // Under privacy no job may choose which rows this answer is about.
        let rows = share.holdout.train.len().max(if job.plan.rounds == 0 { share.test_rows() } else { 0 });
        policy.check_rows(if job.plan.privacy.is_some() { dataset.file_rows() } else { rows })?;
        let warnings =
            dataset.warnings().into_iter().chain(drowning(factory, &share, job.plan.cohort.size(*sites)));
        warnings.for_each(|it| tracing::warn!("{it}"));

        let mut exposure = exposure(&factory.job, &share, scrutiny);
        // A job's own `subject` could make a large site seem small.
        let file_people =
            dataset.table().and_then(|table| table.file_people).filter(|_| policy.subject.is_some());
        exposure.site_people = file_people.unwrap_or(exposure.site_people);
        let holding = Holding {
            exposure,
            digest,
            size: size_of(factory, &share),
            people: share.people().len(),
            training_share: dataset.training_share(),
            notes: describe_share(&factory.job, &share),
        };
        Ok(Work {
            holding,
            ..training_work(job, builtin_forms(job, features.as_deref()), builtin_trainee(factory, share))
        })
    }
}

/// The job with the policy's `subject`, which tells people apart whether or not the job names it.
fn with_subject(job: &Job, policy: &Policy) -> Result<Job> {
    let mut settings = job.settings.clone();
    if named_features(job).is_some() {
        settings.data.subject = settings.data.subject.or(policy.subject.clone());
    }
    let study = fedra_job::study_spec(&settings).map(|spec| spec.validate());
    let refusal = |cause| fedra_core::error!("with its policy's `subject`, the job is wrong at {cause}");
    table_spec(&settings).map(|spec| spec.validate()).or(study).unwrap_or(Ok(())).map_err(refusal)?;
    job.with_settings(settings)
}

/// The least that training on `share` takes.
pub fn size_of(factory: &ModelFactory, share: &Share) -> Size {
    let inputs = share.dataset.table().map_or(0, |table| table.feature_names().len());
    Size {
        parameters: factory.fewest_parameters(inputs, image_size(share)),
        rows: share.holdout.train.len() as u64,
        inputs: inputs as u64,
    }
}

/// Refuses a built-in model that is not the job's, before memory is taken for it.
pub fn admit(job: &Job, blueprint: &Blueprint) -> Result<()> {
    if job.is_study() {
        fedra_core::bail!("the job is a study, whose results each site gets when it ends");
    }
    if job.is_external() { Ok(()) } else { ModelFactory::new(job.clone()).built(blueprint).map(drop) }
}
