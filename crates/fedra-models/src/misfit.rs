//! What the analyst is told when a site's data does not fit: which of the job's own columns, and never a value.

use std::error::Error as _;

use fedra_core::Error;
use fedra_data::{DataError, Misfit};
use fedra_job::Job;

use crate::columns::columns_read;

/// `error`, with whatever of it may leave the site.
pub fn with_misfit(error: Error, job: &Job) -> Error {
    let named = columns_read(job, None).unwrap_or_default();
    let told = match error.source().and_then(|source| source.downcast_ref::<DataError>()?.misfit()) {
        Some(Misfit::Absent(columns)) => {
            let columns =
                Vec::from_iter(columns.iter().filter(|it| named.contains(it)).map(|it| format!("`{it}`")));
            (!columns.is_empty()).then(|| format!("its data has no column {}", columns.join(", ")))
        }
        // One cell can decide this, so under privacy it stays at the site.
        Some(Misfit::OtherKind(column)) if named.contains(column) && job.plan.privacy.is_none() => {
            Some(format!(
                "its column `{column}` holds another kind of value than the job takes; its own log says more"
            ))
        }
        _ => None,
    };
    told.into_iter().fold(error, Error::publicly)
}
