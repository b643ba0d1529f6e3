//! The built-in models: where the data crate and the engine meet the round path.

mod dataset;
mod examples;
mod learner;
mod local;
mod predictor;
mod private;
#[cfg(feature = "coordinator")]
mod recipe;
mod scores;
mod shape;
mod survey;
pub mod text;

use fedra_data::{Fractions, TableSpec};

pub use dataset::{Dataset, Share};
pub use examples::{Examples, Supply};
pub use learner::BuiltinLearner;
pub use local::LocalData;
pub use predictor::{Prediction, Predictor};
pub use private::drowning;
pub use scores::Scorer;
pub use shape::Workshop;
#[cfg(feature = "coordinator")]
pub use {dataset::Subset, learner::train_round, recipe::BuiltinRecipe, shape::Built};
#[cfg(feature = "cli")]
pub use {predictor::Predictions, private::PersonGradients, shape::Input};

use crate::error::{Error, Result};
use crate::job::Job;
use crate::job::settings::{Format, Task};
use crate::job::values::Texts;

/// The names of the held-out rows in an evaluation's lanes.
const TEST: &str = "test";
const VALIDATION: &str = "validation";

/// Finds the mistakes in `[data]` that show without opening a file.
pub fn check_table_settings(job: &Job) -> Result<()> {
    let checked = table_spec(job).map(|spec| spec.validate()).or_else(|| Some(text::spec(job)?.validate()));
    checked.unwrap_or(Ok(())).map_err(|error| {
        let key = if error.key == "partition_by" {
            "simulation.partition.by".into()
        } else {
            format!("data.{}", error.key)
        };
        job.error(&key, format!("is wrong: {}", error.message))
    })
}

/// How the job reads a table, if it reads tables.
fn table_spec(job: &Job) -> Option<TableSpec> {
    let data = &job.settings.data;
    let task = match data.task.filter(|_| data.format == Some(Format::Table))? {
        Task::Binary => fedra_data::Task::Binary,
        Task::Multiclass => fedra_data::Task::Multiclass,
        Task::Regression => fedra_data::Task::Regression,
        Task::NextCharacter => return None,
    };
    let list = |texts: &Texts| texts.0.clone();
    let by_column = |(column, values): (&String, &Texts)| (column.clone(), list(values));
    let mut spec = TableSpec::new(task, data.label.as_deref()?);
    spec.positive = list(&data.positive);
    spec.negative = list(&data.negative);
    spec.columns = data.columns.as_ref().map(list);
    spec.features = data.features.as_ref().map(list);
    spec.ignore = list(&data.ignore);
    spec.categorical = list(&data.categorical);
    spec.dates = data.dates.clone();
    spec.missing = data.missing.iter().map(by_column).collect();
    spec.subject = data.subject.clone();
    spec.split = data.split.clone();
    spec.min_count = data.min_count?;
    spec.ranges = data.ranges.clone();
    spec.levels = data.levels.iter().map(by_column).collect();
    spec.partition_by = job.settings.simulation.partition.iter().flat_map(|p| list(&p.by)).collect();
    spec.decimal = data.decimal;
    spec.sheet = data.sheet.clone();
    Some(spec)
}

/// The shares of its rows that a client holds out.
fn fractions(job: &Job, has_own_test_set: bool) -> Fractions {
    let data = &job.settings.data;
    let default = if has_own_test_set { 0.0 } else { crate::job::settings::DEFAULT_TEST_FRACTION };
    Fractions {
        test: data.test_fraction.unwrap_or(default),
        validation: data.validation_fraction.unwrap_or(0.0),
    }
}

/// Whether clients may hold validation rows, and so report on them.
fn has_validation(job: &Job) -> bool {
    let data = &job.settings.data;
    data.split.is_some() || data.validation_fraction.is_some_and(|share| share > 0.0)
}

/// A data error names its own file, line and remedy.
pub fn data_error(error: fedra_data::DataError) -> Error {
    Error::new(error)
}
