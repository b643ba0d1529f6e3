//! The columns that a job reads.

use fedra_data::column_key;
use fedra_job::{Job, table_spec};

/// The features or the study's columns that a job names, if it reads a table. Text has none.
pub fn named_features(job: &Job) -> Option<Vec<String>> {
    if let Some(spec) = fedra_job::study_spec(&job.settings) {
        return Some(spec.columns().into_iter().collect());
    }
    table_spec(&job.settings)
        .map_or(job.settings.data.text.as_ref().map(|_| Vec::new()), |spec| spec.feature_names())
}

/// The keys of the columns that a job reads from a site's file, if it or these `features` tell.
pub fn columns_read(job: &Job, features: Option<&[String]>) -> Option<Vec<String>> {
    if let Some(spec) = fedra_job::study_spec(&job.settings) {
        return Some(spec.source_columns().into_iter().collect());
    }
    let (features, data) =
        (features.map(<[String]>::to_vec).or_else(|| named_features(job))?, &job.settings.data);
    Some(match table_spec(&job.settings) {
        Some(spec) => spec.source_columns(&features).into_iter().collect(),
        None => [&data.text, &data.subject, &data.split]
            .into_iter()
            .flatten()
            .map(|name| column_key(name))
            .collect(),
    })
}
