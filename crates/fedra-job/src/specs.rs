//! `[data]` as the readers take it.

use fedra_data::{TableSpec, TextSpec};

use crate::settings::{Format, Settings, Task};
use crate::values::Texts;

pub fn table_spec(settings: &Settings) -> Option<TableSpec> {
    let data = &settings.data;
    let task = match data.task.filter(|_| data.format == Some(Format::Table))? {
        Task::Binary => fedra_data::Task::Binary,
        Task::Multiclass => fedra_data::Task::Multiclass,
        Task::Regression => fedra_data::Task::Regression,
        Task::NextCharacter => return None,
    };
    Some(TableSpec { weights: data.weights.clone(), ..reading(settings, task, data.label.as_deref()?) })
}

/// How a table is read, with this label or with none.
pub(crate) fn reading(settings: &Settings, task: fedra_data::Task, label: &str) -> TableSpec {
    let (data, list) = (&settings.data, |texts: &Texts| texts.0.clone());
    let by_column = |(column, values): (&String, &Texts)| (column.clone(), list(values));
    let mut spec = TableSpec::new(task, label);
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
    spec.min_count = data.min_count.unwrap_or(spec.min_count);
    spec.ranges = data.ranges.clone();
    spec.levels = data.levels.iter().map(by_column).collect();
    spec.partition_by = settings.simulation.partition.iter().flat_map(|p| list(&p.by)).collect();
    spec.decimal = data.decimal;
    spec.sheet = data.sheet.clone();
    spec.first_year = data.first_year;
    spec.include = list(&data.include);
    spec.derive = data.derive.clone();
    spec.commonest = data.commonest.clone();
    spec
}

pub fn text_spec(settings: &Settings) -> Option<TextSpec> {
    let data = &settings.data;
    Some(TextSpec {
        text: data.text.clone()?,
        columns: data.columns.clone().map(|names| names.0),
        subject: data.subject.clone(),
        split: data.split.clone(),
        partition_by: settings.simulation.partition.iter().flat_map(|it| it.by.0.clone()).collect(),
        sheet: data.sheet.clone(),
        isolates_rows: false,
    })
}
