//! A site's table in memory.

pub mod agree;
mod encode;
pub mod flow;
pub mod traces;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use bytemuck::cast_slice;
use rand::{Rng, RngExt};

use crate::cell::text::natural_order;
use crate::column::{Categories, Column, Level, Values};
use crate::encoding::Feature;
use crate::error::{DataError, Result};
use crate::holdout::{Fractions, Holdout, hold_out_by_class, hold_out_by_hash};
use crate::labels::BinaryRule;
use crate::spec::{Declarations, TableSpec, Task};

/// The labelled rows of a file, with only the columns that its spec uses.
///
/// Methods that take rows expect numbers below [`rows`](Self::rows).
pub struct Table {
    pub(crate) path: PathBuf,
    pub(crate) spec: TableSpec,
    pub(crate) declarations: Declarations,
    /// Where each row is in the file.
    pub(crate) lines: Vec<u32>,
    /// The rows and the subjects of the whole file, whatever the spec leaves out.
    pub file_rows: usize,
    pub file_people: Option<usize>,
    pub flow: flow::Flow,
    /// Whether a private job derives the label, so that an error about its values could be aimed at one person.
    pub(crate) is_label_aimable: bool,
    /// Sorted by key.
    pub(crate) features: Vec<Column>,
    pub(crate) label: Column,
    pub(crate) weights: Option<Column>,
    pub(crate) strata: Vec<u32>,
    pub(crate) people: Option<Vec<u32>>,
    pub(crate) subjects: Option<Categories>,
    /// Each row's place in [`Holdout::parts_mut`], where a column dictates it.
    pub(crate) parts: Option<Vec<u8>>,
    pub(crate) partition_by: Vec<Categories>,

    pub(crate) warnings: Vec<String>,
}

impl Table {
    /// The number of labelled rows.
    pub fn rows(&self) -> usize {
        self.lines.len()
    }

    /// What the file's owner should know about how it was read. These may quote cells.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The normalised names of the features, sorted, so that column order never changes a model.
    pub fn feature_names(&self) -> Vec<String> {
        self.features.iter().map(|column| column.key.clone()).collect()
    }

    /// Splits `rows` as the split column says; or else by subject, as `subject_hash` places each
    /// normalised identifier; or else at random within each class.
    pub fn hold_out(
        &self,
        rows: &[u32],
        fractions: Fractions,
        rng: &mut impl Rng,
        subject_hash: impl Fn(&str) -> u64,
    ) -> Holdout {
        let mut holdout = Holdout::default();
        if let Some(parts) = &self.parts {
            rows.iter().for_each(|&row| holdout.parts_mut()[usize::from(parts[row as usize])].push(row));
            return holdout.sorted();
        }
        if let Some(subjects) = &self.subjects {
            let mut hashes = BTreeMap::new();
            let hash_of = |row: u32| {
                let code = subjects.codes[row as usize];
                *hashes.entry(code).or_insert_with(|| subject_hash(&subjects.levels[code as usize].key))
            };
            return hold_out_by_hash(rows, hash_of, fractions);
        }
        let class_of =
            |row: u32| if self.spec.task == Task::Regression { 0 } else { self.strata[row as usize] };
        hold_out_by_class(rows, class_of, fractions, rng)
    }

    /// Whether a column decides each row's side of the split, so that no other row has a say in it.
    pub fn splits_by_column(&self) -> bool {
        self.parts.is_some() || self.subjects.is_some()
    }

    pub fn has_split_column(&self) -> bool {
        self.parts.is_some()
    }

    /// Where a row is in the file.
    pub fn line(&self, row: u32) -> u32 {
        self.lines[row as usize]
    }

    /// A row's normalised subject, if the spec names a subject column. It must stay at the site.
    pub fn subject(&self, row: u32) -> Option<&str> {
        Some(&self.subjects.as_ref()?.level(row)?.key)
    }

    /// The rows for each value of the `partition_by` columns, sorted by name. The values of
    /// several columns are joined by `/`.
    pub fn groups(&self) -> Vec<(String, Vec<u32>)> {
        let (mut by_codes, mut codes) = (hashbrown::HashMap::<Vec<u32>, Vec<u32>>::new(), Vec::new());
        for row in 0..self.rows() as u32 {
            codes.clear();
            codes.extend(self.partition_by.iter().map(|by| by.codes[row as usize]));
            by_codes.entry_ref(&codes[..]).or_default().push(row);
        }
        let mut groups = BTreeMap::<String, Vec<u32>>::new();
        for rows in by_codes.into_values() {
            let names =
                self.partition_by.iter().map(|by| by.level(rows[0]).map_or("(missing)", Level::shown));
            let group = groups.entry(Vec::from_iter(names).join("/")).or_default();
            group.extend(rows);
            group.sort();
        }
        groups.into_iter().collect()
    }

    /// Bytes that change whenever a cell that is used does.
    pub fn contents(&self) -> impl Iterator<Item = &[u8]> {
        let columns =
            || self.features.iter().chain([&self.label]).chain(&self.weights).map(|column| &column.values);
        let categories =
            columns().filter_map(Values::categories).chain(&self.subjects).chain(&self.partition_by);
        let categories = categories
            .flat_map(|it| it.levels.iter().map(|it| it.key.as_bytes()).chain([cast_slice(&it.codes)]));
        columns().map(|values| cast_slice(values.numbers())).chain(categories).chain(self.parts.as_deref())
    }

    /// Each row's weight, or none if the spec has no such column.
    pub fn weights(&self) -> &[f64] {
        self.weights.as_ref().map_or(&[], |column| column.values.numbers())
    }

    /// The numbers or dates of each feature, and then of the label. A column of another kind has none.
    pub fn numbers(&self) -> Vec<&[f64]> {
        self.features.iter().chain([&self.label]).map(|column| column.values.numbers()).collect()
    }

    /// For each row, a key that sorts rows by label.
    pub fn strata(&self) -> Vec<u32> {
        self.strata.clone()
    }

    /// Each row's place along a random direction through the features.
    pub fn project(&self, rng: &mut impl Rng) -> Vec<f32> {
        let mut scores = vec![0.0; self.rows()];
        for column in &self.features {
            let levels = column.values.categories().map_or(0, |categories| categories.levels.len());
            let places: Vec<f64> = (0..levels).map(|_| rng.random()).collect();
            let value = |row: u32| match column.values.categories() {
                Some(categories) => places.get(categories.codes[row as usize] as usize).copied(),
                None => column.values.input(row),
            };
            let values = || (0..self.rows() as u32).filter_map(value);
            let mean = values().sum::<f64>() / values().count().max(1) as f64;
            let spread = values().map(|value| (value - mean).powi(2)).sum::<f64>().sqrt();
            let weight = rng.random_range(-1.0..1.0) / spread.max(f64::MIN_POSITIVE.sqrt());
            for (score, row) in scores.iter_mut().zip(0..) {
                *score += value(row).map_or(0.0, |value| (value - mean) * weight) as f32;
            }
        }
        scores
    }

    /// For each row, a number that stands for its subject, if the spec names a subject column.
    pub fn people(&self) -> Option<Vec<u32>> {
        self.people.clone()
    }

    /// The features, then the label.
    #[cfg(feature = "tables")]
    pub(crate) fn columns(&self) -> impl Iterator<Item = &Column> {
        self.features.iter().chain([&self.label])
    }

    pub(crate) fn label_levels(&self) -> &[Level] {
        self.label.values.categories().map_or(&[], |categories| &categories.levels)
    }

    pub(crate) fn compute_strata(&self) -> Vec<u32> {
        let Some(classes) = self.label.values.categories() else {
            let bits = |row| (self.label.values.number(row).unwrap_or(0.0) as f32).to_bits();
            // Flipping these bits makes unsigned order agree with the order of the floats.
            let ordered = |bits: u32| if bits >> 31 == 1 { !bits } else { bits | 1 << 31 };
            return (0..self.rows() as u32).map(bits).map(ordered).collect();
        };
        let mut ranks = vec![0; classes.levels.len()];
        let mut order: Vec<usize> = (0..ranks.len()).collect();
        order.sort_by(|&a, &b| natural_order(&classes.levels[a].key, &classes.levels[b].key));
        let binary = (self.spec.task == Task::Binary).then(|| BinaryRule::new(&self.spec));
        for (rank, code) in order.into_iter().enumerate() {
            let side = binary.as_ref().map(|rule| u32::from(rule.is_positive(&classes.levels[code].key)));
            ranks[code] = side.unwrap_or(rank as u32);
        }
        classes.codes.iter().map(|&code| ranks.get(code as usize).copied().unwrap_or(0)).collect()
    }

    /// Fails unless every label value belongs to a class.
    pub(crate) fn check_binary(&self, rule: &BinaryRule) -> Result<()> {
        let mut levels: Vec<&Level> = self.label_levels().iter().collect();
        levels.sort_by_key(|level| std::cmp::Reverse(level.rows));
        let values: Vec<&str> = levels.iter().map(|level| &*level.key).collect();
        let Some(misfit) = rule.misfit(&values).filter(|_| !self.is_label_aimable) else { return Ok(()) };
        let row = levels.iter().find(|level| &*level.key == misfit).map(|level| level.first_row as usize);
        Err(self.locate(rule.explain(&self.spec, misfit, &values), &self.label, row))
    }

    /// Fails unless the features are the ones that the federation agreed on.
    pub(crate) fn check_features(&self, agreed: &[Feature]) -> Result<()> {
        let names: Vec<&str> = agreed.iter().map(|feature| feature.name.as_str()).collect();
        agree::same_features(self, &names, "the other sites")?;
        let pairs = self.features.iter().zip(agreed);
        let mut unsettled =
            pairs.filter(|(column, feature)| !(feature.is_yes_no() && column.values.is_yes_no()));
        unsettled.try_for_each(|(column, feature)| {
            agree::same_kind(self, column, feature.kind, "at the other sites")
        })
    }

    pub(crate) fn locate(&self, error: DataError, column: &Column, row: Option<usize>) -> DataError {
        let error = error.in_file(&self.path).in_column(&column.name);
        match row {
            Some(row) => error.at_line(self.lines[row]),
            None => error,
        }
    }
}

/// Shows no cell, so that logging a table cannot leak one.
impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Table").field("path", &self.path).field("rows", &self.rows()).finish_non_exhaustive()
    }
}
