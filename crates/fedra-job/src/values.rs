//! Values that a job file may spell in more than one way.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use toml::Value;

/// Column names or cell values: a list or a single one, where numbers and booleans count as text.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value")]
pub struct Texts(pub Vec<String>);

impl TryFrom<Value> for Texts {
    type Error = String;

    fn try_from(value: Value) -> Result<Texts, String> {
        let items = if let Value::Array(items) = value { items } else { vec![value] };
        let texts = items.into_iter().map(|item| match item {
            Value::String(text) => Ok(text),
            Value::Array(_) | Value::Table(_) => Err("expected a list of names or values".to_owned()),
            Value::Datetime(moment) => Ok(moment.to_string()),
            scalar => Ok(scalar.to_string()),
        });
        texts.collect::<Result<_, _>>().map(Texts)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value", rename_all = "lowercase")]
pub enum BatchSize {
    Full,
    #[serde(untagged)]
    Rows(u32),
}

impl TryFrom<Value> for BatchSize {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<BatchSize, Self::Error> {
        match (value.as_integer().map(u32::try_from), value.as_str()) {
            (Some(Ok(rows @ 1..)), _) => Ok(BatchSize::Rows(rows)),
            (_, Some("full")) => Ok(BatchSize::Full),
            _ => Err("expected a whole number of at least 1, or \"full\""),
        }
    }
}

/// How rows are left out in turn, to be scored by a model that has not seen them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value", rename_all = "lowercase")]
pub enum Folds {
    Sites,
    #[serde(untagged)]
    Count(u32),
}

impl Folds {
    pub const MAX: u32 = 100;
}

impl TryFrom<Value> for Folds {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Folds, Self::Error> {
        match (value.as_integer().map(u32::try_from), value.as_str()) {
            (Some(Ok(count @ 2..=Folds::MAX)), _) => Ok(Folds::Count(count)),
            (_, Some("sites")) => Ok(Folds::Sites),
            _ => Err("expected \"sites\", or a whole number from 2 to 100"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value", rename_all = "lowercase")]
pub enum ClassWeight {
    /// In inverse proportion to each class's share of all training rows.
    Balanced,
    /// By label value. A class that is left out weighs 1.
    #[serde(untagged)]
    Given(BTreeMap<String, f64>),
}

impl TryFrom<Value> for ClassWeight {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<ClassWeight, Self::Error> {
        if value.as_str() == Some("balanced") {
            return Ok(ClassWeight::Balanced);
        }
        let given = value.try_into::<BTreeMap<String, f64>>().ok();
        (given.filter(|weights| weights.values().all(|weight| (0.0..=1e6).contains(weight))))
            .map(ClassWeight::Given)
            .ok_or("expected \"balanced\", or label values with weights from 0 to 1e6, such as { yes = 5 }")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "String")]
pub struct Timeout(pub Duration);

impl TryFrom<Value> for Timeout {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Timeout, Self::Error> {
        let allowed = Duration::from_millis(1)..=Duration::from_secs(30 * 24 * 3600);
        let duration = value.as_str().and_then(|text| humantime::parse_duration(text).ok());
        (duration.filter(|duration| allowed.contains(duration)).map(Timeout))
            .ok_or("expected a time of at most 30 days with its unit, such as \"30s\", \"10m\" or \"2h\"")
    }
}

impl From<Timeout> for String {
    fn from(timeout: Timeout) -> String {
        humantime::format_duration(timeout.0).to_string()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value", rename_all = "lowercase")]
pub enum Clip {
    Adaptive,
    #[serde(untagged)]
    Norm(f64),
}

impl TryFrom<Value> for Clip {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Clip, Self::Error> {
        match value.as_str() {
            Some("adaptive") => Ok(Clip::Adaptive),
            _ => value.try_into().map(Clip::Norm).map_err(|_| "expected a number, or \"adaptive\""),
        }
    }
}

/// Stands for a schedule in the schema, since its type is another crate's.
#[cfg(feature = "schemars")]
pub struct CurveSchema;
