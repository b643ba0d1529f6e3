//! A table's cells as numbers that only tell whether two readings of a row differ.

use super::Table;
use crate::Task;
use crate::column::Column;
use crate::labels::BinaryRule;
use crate::spec::value_keys;

/// One column as a model takes it.
pub struct Trace<'a> {
    pub name: &'a str,
    /// Whether a survey adds up its values.
    pub is_summed: bool,
    column: &'a Column,
    /// What stands for each of its categories, unless a row with that one is left out.
    levels: Vec<Option<u64>>,
}

impl Trace<'_> {
    /// `None` if the row has no value that counts.
    pub fn of(&self, row: u32) -> Option<u64> {
        match self.column.values.categories() {
            Some(categories) => *self.levels.get(categories.codes[row as usize] as usize)?,
            None => self.column.values.number(row).map(f64::to_bits),
        }
    }
}

impl Table {
    /// `hash` gives the number that stands for a category.
    pub fn feature_traces(&self, hash: impl Fn(&str) -> u64) -> Vec<Trace<'_>> {
        self.features.iter().map(|column| self.trace(column, |key| Some(hash(key)))).collect()
    }

    /// Each row's class or target. A class that the spec's list leaves out does not count.
    pub fn label_trace(&self, hash: impl Fn(&str) -> u64) -> Trace<'_> {
        let (binary, listed) = (BinaryRule::new(&self.spec), self.spec.declared_classes().map(value_keys));
        self.trace(&self.label, |key| match self.spec.task {
            Task::Binary => Some(binary.is_positive(key).into()),
            _ => listed.as_ref().is_none_or(|classes| classes.contains(key)).then(|| hash(key)),
        })
    }

    fn trace<'a>(&self, column: &'a Column, level: impl Fn(&str) -> Option<u64>) -> Trace<'a> {
        let categories = column.values.categories();
        Trace {
            name: &column.key,
            is_summed: categories.is_none() && self.declarations.of(&column.key).range.is_none(),
            column,
            levels: categories.iter().flat_map(|it| &it.levels).map(|it| level(&it.key)).collect(),
        }
    }
}
