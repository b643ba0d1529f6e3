//! Which label values belong to which class of a binary task.

use std::collections::BTreeSet;

use crate::cell::text::without_punctuation;
use crate::cell::truth;
use crate::error::{DataError, fault, list, quote};
use crate::spec::{TableSpec, value_keys};

/// The label values of each class, as keys.
pub struct BinaryRule {
    positive: BTreeSet<String>,
    negative: BTreeSet<String>,
}

impl BinaryRule {
    pub fn new(spec: &TableSpec) -> Self {
        if spec.positive.is_empty() {
            let side = |side| truth::spellings(side).map(str::to_owned).collect();
            return Self { negative: side(false), positive: side(true) };
        }
        Self { positive: value_keys(&spec.positive), negative: value_keys(&spec.negative) }
            .in_every_spelling()
    }

    /// Where the classes are yes and no, a site may write those in its own way.
    fn in_every_spelling(mut self) -> Self {
        let are_all = |keys: &BTreeSet<String>, side| keys.iter().all(|key| truth::of(key) == Some(side));
        let is_yes = are_all(&self.positive, true);
        if (is_yes || (are_all(&self.positive, false) && !self.negative.is_empty()))
            && are_all(&self.negative, !is_yes)
        {
            let negatives =
                truth::spellings(!is_yes).filter(|_| !self.negative.is_empty()).map(str::to_owned);
            self.negative = negatives.collect();
            self.positive = truth::spellings(is_yes).map(str::to_owned).collect();
        }
        self
    }

    /// The form in which values that may be negative are compared.
    pub fn negative_key<'a>(&self, value: &'a str) -> &'a str {
        if truth::spellings(true).all(|yes| self.is_positive(yes)) { truth::unified(value) } else { value }
    }

    /// Settles the negative value, where the spec left it open.
    pub fn or_negative(mut self, surveyed: Option<&String>) -> Self {
        if self.leaves_negative_open() {
            self.negative.extend(surveyed.cloned());
        }
        self.in_every_spelling()
    }

    pub fn leaves_negative_open(&self) -> bool {
        self.negative.is_empty()
    }

    pub fn is_positive(&self, value: &str) -> bool {
        self.positive.contains(value)
    }

    /// The first of a file's values that belongs to neither class. They come commonest first, so
    /// that the odd one out takes the blame.
    pub fn misfit<'a>(&self, values: &[&'a str]) -> Option<&'a str> {
        let mut others = values.iter().copied().filter(|value| !self.is_positive(value));
        if !self.leaves_negative_open() {
            return others.find(|value| !self.negative.contains(*value));
        }
        let is_slip = |value: &&str| self.is_positive(without_punctuation(value));
        let commonest = others.clone().next().map(|value| self.negative_key(value));
        others
            .clone()
            .find(is_slip)
            .or_else(|| others.find(|value| Some(self.negative_key(value)) != commonest))
    }

    pub fn explain(&self, spec: &TableSpec, misfit: &str, values: &[&str]) -> DataError {
        let (misfit, values) = (quote(misfit), list(values));
        if spec.positive.is_empty() {
            return fault!("{misfit} is not 0/1, true/false or yes/no; the values are {values}").with_help(
                "list the values of each class in `positive` and `negative`, or choose another `task`",
            );
        }
        let negative = if self.leaves_negative_open() {
            "the one negative value".to_owned()
        } else {
            format!("negative ({})", list(&self.negative))
        };
        let positive = list(&spec.positive);
        fault!("{misfit} is neither positive ({positive}) nor {negative}; the values are {values}")
            .with_help("correct the labels, or list every value in `positive` and `negative`")
    }
}
