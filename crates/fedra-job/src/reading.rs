//! The checks of a job that need the readers' own rules.

use fedra_core::Result;

use crate::analyses::{self, study_spec};
use crate::settings::Settings;
use crate::source::Source;
use crate::specs::{table_spec, text_spec};

/// Finds the mistakes in `[data]` and in the formulas that show without opening a file.
pub fn check(settings: &Settings, source: &Source) -> Result<()> {
    analyses::check(settings).map_err(|conflict| source.locate(conflict))?;
    let checked = (table_spec(settings).map(|spec| spec.validate()))
        .or_else(|| Some(text_spec(settings)?.validate()))
        .or_else(|| Some(study_spec(settings)?.validate()));
    checked.unwrap_or(Ok(())).map_err(|error| {
        let key = if error.key == "partition_by" {
            "simulation.partition.by".into()
        } else {
            format!("data.{}", error.key)
        };
        source.error(&key, format!("is wrong: {}", error.message))
    })
}
