//! What a job says about its tables.

pub mod shaping;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::cell::number::Mark;
use crate::cell::text::{column_key, value_key};
use crate::cell::{Kind, date};
use crate::error::{DataError, quote};
use crate::limits;
use crate::spec::shaping::Shaping;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Task {
    #[default]
    Binary,
    Multiclass,
    Regression,
}

/// How to read a table. Names and values are as the user typed them, and are compared without
/// regard to case, spacing or the spelling of numbers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TableSpec {
    pub task: Task,
    pub label: String,
    pub positive: Vec<String>,
    pub negative: Vec<String>,
    /// Column names, for files without a header.
    pub columns: Option<Vec<String>>,
    /// The only columns used as inputs.
    pub features: Option<Vec<String>>,
    pub ignore: Vec<String>,
    /// Columns whose numbers are codes.
    pub categorical: Vec<String>,
    /// The strftime format of each date column.
    pub dates: BTreeMap<String, String>,
    /// Further values that mean "missing", by column.
    pub missing: BTreeMap<String, Vec<String>>,
    /// The column that identifies a person.
    pub subject: Option<String>,
    /// The column that says train, validation or test.
    pub split: Option<String>,
    /// How many people must share a value before a site reveals it.
    pub min_count: u32,
    /// Public bounds, used in place of the survey.
    pub ranges: BTreeMap<String, [f64; 2]>,
    /// Public categories, used in place of the survey. May name a multiclass label.
    pub levels: BTreeMap<String, Vec<String>>,
    /// Columns that assign rows to clients. They are never features.
    pub partition_by: Vec<String>,
    /// The decimal mark, for files that do not settle whether `1,234` is above a thousand.
    pub decimal: Option<char>,
    pub sheet: Option<String>,
    /// Conditions that a row must meet, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub include: Vec<String>,
    /// The expression of each new column.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub derive: BTreeMap<String, String>,
    /// For columns of many categories, how many to keep.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub commonest: BTreeMap<String, usize>,
    /// The earliest year that two digits can mean.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_year: Option<i16>,
    /// The column of row weights.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weights: Option<String>,
    /// Whether no cell may change how another is read, as differential privacy needs.
    #[serde(skip)]
    pub isolates_rows: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{key}`: {message}")]
pub struct SpecError {
    pub key: &'static str,
    pub message: String,
}

impl From<SpecError> for DataError {
    fn from(error: SpecError) -> Self {
        Self::new(error.to_string())
    }
}

impl TableSpec {
    /// A spec that uses every other column as a feature.
    pub fn new(task: Task, label: impl Into<String>) -> Self {
        Self { task, label: label.into(), min_count: 5, ..Self::default() }
    }

    /// Finds the mistakes that show without opening a file.
    pub fn validate(&self) -> Result<(), SpecError> {
        distinct("label", [&self.label], column_key)?;
        self.validate_without_label()
    }

    pub(crate) fn validate_without_label(&self) -> Result<(), SpecError> {
        require(self.min_count > 0, "min_count", || "must be at least 1".into())?;
        let is_mark = self.decimal.is_none_or(|mark| Mark::from_char(mark).is_some());
        require(is_mark, "decimal", || "must be \".\" or \",\"".into())?;
        let is_year = self.first_year.is_none_or(|year| (1000..=9900).contains(&year));
        require(is_year, "first_year", || "must be a year such as 1930".into())?;
        self.validate_names()?;
        self.validate_roles()?;
        self.validate_label()?;
        self.validate_declarations()
    }

    /// The features, where the spec alone determines them, as [`Table::feature_names`] gives them.
    ///
    /// [`Table::feature_names`]: crate::Table::feature_names
    pub fn feature_names(&self) -> Option<Vec<String>> {
        let listed = self.features.as_ref().or(self.columns.as_ref())?;
        let excluded = self.non_features();
        let derived = self.derive.keys().filter(|_| self.features.is_none());
        Some(keys(listed.iter().chain(derived)).into_iter().filter(|name| !excluded.contains(name)).collect())
    }

    /// The keys of the file's own columns that are read, with these `features`, for any purpose but a simulation's.
    pub fn source_columns(&self, features: &[String]) -> BTreeSet<String> {
        let wanted = keys(
            features.iter().chain([&self.label]).chain(&self.subject).chain(&self.split).chain(&self.weights),
        );
        Shaping::of(self).map_or(wanted.clone(), |mut shaping| shaping.narrow_to(wanted))
    }

    pub(crate) fn non_features(&self) -> BTreeSet<String> {
        keys(self.roles().map(|(_, name)| name).chain(&self.ignore))
    }

    /// The columns that are read for something other than their use as inputs.
    pub(crate) fn roles(&self) -> impl Iterator<Item = (&'static str, &String)> {
        tagged("label", Some(&self.label).filter(|label| !label.is_empty()))
            .chain(tagged("subject", &self.subject))
            .chain(tagged("split", &self.split))
            .chain(tagged("weights", &self.weights))
            .chain(tagged("partition_by", &self.partition_by))
    }

    /// The columns that some key says how to read.
    pub(crate) fn described(&self) -> impl Iterator<Item = (&'static str, &String)> {
        tagged("categorical", &self.categorical)
            .chain(tagged("dates", self.dates.keys()))
            .chain(tagged("missing", self.missing.keys()))
            .chain(tagged("ranges", self.ranges.keys()))
            .chain(tagged("levels", self.levels.keys()))
            .chain(tagged("commonest", self.commonest.keys()))
    }

    /// What the spec declares about each column, by its key.
    pub(crate) fn declarations(&self) -> Declarations {
        let mut all = Declarations::default();
        for (name, range) in &self.ranges {
            all.declare(name, Kind::Number).range = Some(*range);
        }
        for (name, format) in &self.dates {
            all.declare(name, Kind::Date).date_format = Some(format.clone());
        }
        for name in &self.categorical {
            all.declare(name, Kind::Category);
        }
        for (name, &count) in &self.commonest {
            all.declare(name, Kind::Category).commonest = Some(count);
        }
        for (name, levels) in &self.levels {
            all.declare(name, Kind::Category).levels = Some(value_keys(levels));
        }
        for (name, values) in &self.missing {
            all.by_column.entry(column_key(name)).or_default().missing = value_keys(values);
        }
        if !self.positive.is_empty() {
            let values = value_keys(self.positive.iter().chain(&self.negative));
            all.declare(&self.label, Kind::Category).levels = Some(values);
        }
        all
    }

    fn validate_names(&self) -> Result<(), SpecError> {
        distinct("subject", &self.subject, column_key)?;
        distinct("split", &self.split, column_key)?;
        distinct("weights", &self.weights, column_key)?;
        distinct("partition_by", &self.partition_by, column_key)?;
        distinct("columns", self.columns.iter().flatten(), column_key)?;
        distinct("features", self.features.iter().flatten(), column_key)?;
        distinct("dates", self.dates.keys(), column_key)?;
        distinct("missing", self.missing.keys(), column_key)?;
        distinct("ranges", self.ranges.keys(), column_key)?;
        distinct("levels", self.levels.keys(), column_key)?;
        distinct("commonest", self.commonest.keys(), column_key)?;
        distinct("derive", self.derive.keys(), column_key)?;
        Shaping::of(self)?;
        let Some(columns) = &self.columns else { return Ok(()) };
        let columns = keys(columns.iter().chain(self.derive.keys()));
        let used = tagged("features", self.features.iter().flatten()).chain(tagged("ignore", &self.ignore));
        for (key, name) in self.roles().chain(self.described()).chain(used) {
            let is_listed = columns.contains(&column_key(name));
            require(is_listed, key, || format!("{} is not among `columns`", quote(name)))?;
        }
        Ok(())
    }

    fn validate_roles(&self) -> Result<(), SpecError> {
        if let Some(features) = &self.features {
            require(!features.is_empty(), "features", || "lists no column".into())?;
            require(self.ignore.is_empty(), "ignore", || {
                "cannot be used with `features`, which already leaves out every other column".into()
            })?;
        }
        let features = keys(self.features.iter().flatten());
        let mut taken = BTreeMap::new();
        for (role, name) in self.roles() {
            require(!features.contains(&column_key(name)), "features", || {
                format!("{} is the `{role}` column, so it cannot be a feature", quote(name))
            })?;
            // Clients may well be formed by person or by label.
            if let Some(other) = taken.insert(column_key(name), role).filter(|_| role != "partition_by") {
                let message = format!("{} is already the `{other}` column", quote(name));
                return Err(SpecError { key: role, message });
            }
        }
        let ignores_label = keys(&self.ignore).contains(&column_key(&self.label));
        require(!ignores_label, "ignore", || format!("{} is the label", quote(&self.label)))
    }

    fn validate_label(&self) -> Result<(), SpecError> {
        for (key, values) in [("positive", &self.positive), ("negative", &self.negative)] {
            let fits = values.is_empty() || self.task == Task::Binary;
            require(fits, key, || "applies only to a binary task".into())?;
            distinct(key, values, value_key)?;
        }
        let is_complete = self.negative.is_empty() || !self.positive.is_empty();
        require(is_complete, "negative", || "needs `positive` too".into())?;
        let positive = value_keys(&self.positive);
        for value in &self.negative {
            let overlaps = positive.contains(&value_key(value));
            require(!overlaps, "negative", || format!("{} is also in `positive`", quote(value)))?;
        }
        let label = column_key(&self.label);
        for (key, _) in self.described().filter(|(_, name)| column_key(name) == label) {
            let fits = match key {
                "levels" => self.task == Task::Multiclass,
                "ranges" => self.task == Task::Regression,
                "categorical" => self.task != Task::Regression,
                _ => key == "missing",
            };
            require(fits, key, || {
                format!("cannot name the label {} in this task; remove that entry", quote(&self.label))
            })?;
        }
        let enough = self.declared_classes().is_none_or(|classes| classes.len() >= 2);
        require(enough, "levels", || "the label needs at least two classes".into())
    }

    /// The classes of a multiclass label, as typed.
    pub(crate) fn declared_classes(&self) -> Option<&Vec<String>> {
        let label = column_key(&self.label);
        self.levels.iter().find(|(name, _)| column_key(name) == label).map(|(_, classes)| classes)
    }

    fn validate_declarations(&self) -> Result<(), SpecError> {
        for (name, format) in &self.dates {
            require(date::is_usable_format(format), "dates", || {
                format!("{} is not a date format such as \"%d/%m/%Y\" (for {})", quote(format), quote(name))
            })?;
        }
        for (name, &[low, high]) in &self.ranges {
            require(low < high && low.abs().max(high.abs()) <= limits::MAGNITUDE, "ranges", || {
                format!("{} needs [low, high] with low below high, both within ±1e15", quote(name))
            })?;
        }
        for (name, levels) in &self.levels {
            require((1..=limits::LEVELS).contains(&levels.len()), "levels", || {
                format!("{} needs between 1 and {} values", quote(name), limits::LEVELS)
            })?;
            distinct("levels", levels, value_key)?;
        }
        for (name, count) in &self.commonest {
            let fits =
                (1..=limits::LEVELS).contains(count) && !keys(self.levels.keys()).contains(&column_key(name));
            require(fits, "commonest", || {
                format!("{} needs a number from 1 to {}, and no `levels`", quote(name), limits::LEVELS)
            })?;
        }
        let categories = keys(self.categorical.iter().chain(self.levels.keys()).chain(self.commonest.keys()));
        for (key, name) in tagged("dates", self.dates.keys()).chain(tagged("ranges", self.ranges.keys())) {
            require(!categories.contains(&column_key(name)), key, || {
                format!("{} is also declared a category, by `categorical` or `levels`", quote(name))
            })?;
        }
        for (name, declared) in &self.declarations().by_column {
            if let Some(value) = declared.levels.iter().flatten().find(|v| declared.missing.contains(*v)) {
                let message = format!("{} is also a declared value of {}", quote(value), quote(name));
                return Err(SpecError { key: "missing", message });
            }
        }
        Ok(())
    }
}

/// Everything a spec says about one column, with values as keys.
#[derive(Clone, Debug, Default)]
pub struct Declared {
    pub kind: Option<Kind>,
    pub date_format: Option<String>,
    pub missing: BTreeSet<String>,
    pub range: Option<[f64; 2]>,
    pub levels: Option<BTreeSet<String>>,
    pub commonest: Option<usize>,
}

#[derive(Debug, Default)]
pub(crate) struct Declarations {
    by_column: BTreeMap<String, Declared>,
    nothing: Declared,
}

impl Declarations {
    pub fn of(&self, key: &str) -> &Declared {
        self.by_column.get(key).unwrap_or(&self.nothing)
    }

    fn declare(&mut self, name: &str, kind: Kind) -> &mut Declared {
        let declared = self.by_column.entry(column_key(name)).or_default();
        declared.kind = Some(kind);
        declared
    }
}

fn require(holds: bool, key: &'static str, message: impl FnOnce() -> String) -> Result<(), SpecError> {
    if holds { Ok(()) } else { Err(SpecError { key, message: message() }) }
}

fn distinct<'a>(
    key: &'static str,
    entries: impl IntoIterator<Item = &'a String>,
    normalise: fn(&str) -> String,
) -> Result<(), SpecError> {
    let mut seen = BTreeSet::new();
    for entry in entries {
        let normal = normalise(entry);
        require(!normal.is_empty(), key, || "has an empty entry".into())?;
        require(seen.insert(normal), key, || format!("lists {} twice", quote(entry)))?;
        require(seen.len() <= limits::COLUMNS, key, || format!("has over {} entries", limits::COLUMNS))?;
    }
    Ok(())
}

fn tagged<'a>(
    key: &'static str,
    names: impl IntoIterator<Item = &'a String>,
) -> impl Iterator<Item = (&'static str, &'a String)> {
    names.into_iter().map(move |name| (key, name))
}

pub(crate) fn keys<'a>(names: impl IntoIterator<Item = &'a String>) -> BTreeSet<String> {
    names.into_iter().map(|name| column_key(name)).collect()
}

pub(crate) fn value_keys<'a>(values: impl IntoIterator<Item = &'a String>) -> BTreeSet<String> {
    values.into_iter().map(|value| value_key(value)).collect()
}
