//! Which label values belong to which class of a binary task.

use std::collections::BTreeSet;

use crate::cell::text::without_punctuation;
use crate::error::{DataError, fault, list, quote};
use crate::spec::{TableSpec, value_keys};

/// The negative and positive spellings that need no `positive`.
pub const USUAL_PAIRS: [[&str; 2]; 3] = [["0", "1"], ["false", "true"], ["no", "yes"]];

/// The label values of each class, as keys.
pub struct BinaryRule {
    positive: BTreeSet<String>,
    negative: BTreeSet<String>,
}

impl BinaryRule {
    pub fn new(spec: &TableSpec) -> Self {
        if spec.positive.is_empty() {
            let side = |side: usize| USUAL_PAIRS.iter().map(|pair| pair[side].to_owned()).collect();
            return Self { negative: side(0), positive: side(1) };
        }
        Self { positive: value_keys(&spec.positive), negative: value_keys(&spec.negative) }
    }

    /// Settles the negative value, where the spec left it open.
    pub fn or_negative(mut self, surveyed: Option<&String>) -> Self {
        if self.leaves_negative_open() {
            self.negative.extend(surveyed.cloned());
        }
        self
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
        others.clone().find(is_slip).or_else(|| others.nth(1))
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
