//! Where a model's inputs come from, for programs that read a row without Fedra.

use std::collections::BTreeMap;

use crate::cell::text::{column_key, value_key};
use crate::cell::{Kind, truth};
use crate::encoding::Encoding;
use crate::expression::{Calculation, Expression};
use crate::spec::TableSpec;

/// One feature.
pub struct Input<'a> {
    pub key: &'a str,
    pub is_date: bool,
    /// The keys of its categories, in the order of their inputs, if it has any kind of those.
    pub levels: Option<&'a [String]>,
    /// A number's mean and deviation, and how many of those it is held within. Without them, it is not used.
    pub scale: Option<[f64; 3]>,
    /// The place of its first input in a network.
    pub first: usize,
}

impl Encoding {
    pub fn features(&self) -> Vec<Input<'_>> {
        let each = self.placed_features().map(|(feature, inputs)| Input {
            key: &feature.name,
            is_date: feature.kind == Kind::Date,
            levels: (feature.kind == Kind::Category).then_some(&feature.levels[..]),
            scale: feature.scale.map(|scale| [scale.mean, scale.deviation, scale.bound()]),
            first: inputs.start,
        });
        each.collect()
    }
}

impl TableSpec {
    /// From a column's key to its name, as the spec or else one of the files' `spellings` has it.
    pub fn names<'a>(&'a self, spellings: &'a [String]) -> impl Fn(&str) -> String + 'a {
        let in_job =
            self.features.iter().chain(&self.columns).flatten().chain(self.described().map(|(_, name)| name));
        let names = BTreeMap::from_iter(
            spellings.iter().chain(in_job).chain(self.derive.keys()).map(|it| (column_key(it), it)),
        );
        move |key| names.get(key).map_or(key, |name| name).to_owned()
    }

    /// The same for the keys of levels.
    pub fn level_names<'a>(&'a self, spellings: &'a [String]) -> impl Fn(&str) -> String + 'a {
        let names = BTreeMap::from_iter(
            spellings.iter().chain(self.levels.values().flatten()).map(|it| (value_key(it), it)),
        );
        move |key| names.get(key).map_or(key, |name| name).to_owned()
    }

    /// The keys of the further values that mean "missing" in a column.
    pub fn missing_in(&self, key: &str) -> Vec<String> {
        self.declarations().of(key).missing.iter().cloned().collect()
    }

    /// If the column is derived, its expression as arithmetic where it is that.
    pub fn derivation(&self, key: &str) -> Option<Option<Calculation>> {
        let (_, text) = self.derive.iter().find(|(name, _)| column_key(name) == key)?;
        Some(Expression::parse(text).ok().and_then(|expression| expression.calculation()))
    }
}

/// For each of `levels`, the keys that stand for it.
pub fn ways_to_write(levels: &[String]) -> Vec<Vec<String>> {
    let keys = Vec::from_iter(levels.iter().map(|level| value_key(level)));
    let is_yes_no = truth::PAIRS
        .iter()
        .any(|pair| keys.len() == 2 && pair.iter().all(|word| keys.iter().any(|it| it == word)));
    let ways = |key: String| match truth::of(&key).filter(|_| is_yes_no) {
        Some(side) => truth::spellings(side).map(String::from).collect(),
        None => vec![key],
    };
    keys.into_iter().map(ways).collect()
}

/// The number or the date that a value's key stands for.
pub fn number_or_days(key: &str) -> Option<f64> {
    key.parse().ok().or_else(|| crate::cell::date::parse(crate::cell::date::ISO, &key.to_uppercase()))
}
