//! A site's half of the survey: everything that it reveals about its table is made here.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;

use super::draft::{Draft, Measure};
use super::fact::Fact;
use crate::cell::Kind;
use crate::column::{Column, Level};
use crate::encoding::ClassLookup;
use crate::error::Result;
use crate::labels::BinaryRule;
use crate::limits;
use crate::limits::MANY_ROWS;
use crate::spec::Task;
use crate::table::Table;

impl Table {
    /// Step 1 of the survey: what each undeclared column holds, and the undeclared categories and
    /// label values that at least `min_count` people share among `train_rows`.
    pub fn describe(&self, train_rows: &[u32]) -> BTreeSet<String> {
        let mut facts = Vec::new();
        for feature in &self.features {
            let (column, kind) = (feature.key.as_str(), feature.values.kind());
            let declared = self.declarations.of(column);
            if declared.kind.is_none() && kind != Kind::Empty {
                facts.push(Fact::Kind { column, kind });
            }
            if declared.levels.is_none() {
                self.add_common(feature, train_rows, &mut facts, |level| {
                    Some(Fact::Level { column, key: &level.key })
                });
            }
        }
        let declared = match self.spec.task {
            Task::Binary => !self.spec.negative.is_empty(),
            _ => self.declarations.of(&self.label.key).levels.is_some(),
        };
        if !declared {
            let public = (!self.spec.positive.is_empty()).then(|| BinaryRule::new(&self.spec));
            self.add_common(&self.label, train_rows, &mut facts, |level| {
                let is_public = public.as_ref().is_some_and(|rule| rule.is_positive(&level.key));
                (!is_public).then(|| Fact::Label { value: level.shown() })
            });
        }
        facts.into_iter().map(Fact::write).collect()
    }

    /// The categories and label values that [`describe`](Self::describe) gives, by column.
    pub fn revealed_values(&self, train_rows: &[u32]) -> BTreeMap<String, Vec<String>> {
        let mut values = BTreeMap::<String, Vec<String>>::new();
        for fact in &self.describe(train_rows) {
            match Fact::read(fact) {
                Some(Fact::Level { column, key }) => {
                    values.entry(column.into()).or_default().push(key.into())
                }
                Some(Fact::Label { value }) => {
                    values.entry(self.label.key.clone()).or_default().push(value.into())
                }
                _ => {}
            }
        }
        values
    }

    fn add_common<'a>(
        &self,
        column: &'a Column,
        rows: &[u32],
        facts: &mut Vec<Fact<'a>>,
        state: impl Fn(&'a Level) -> Option<Fact<'a>>,
    ) {
        let Some(categories) = column.values.categories() else { return };
        let mut common =
            categories.common_levels(rows.iter().copied(), self.people.as_deref(), self.spec.min_count);
        if let Some(kept) = self.declarations.of(&column.key).commonest {
            common.sort_by_key(|level| std::cmp::Reverse(level.rows));
            common.truncate(kept);
        }
        if common.len() > limits::LEVELS {
            facts.push(Fact::Overflow { column: &column.key });
        } else {
            facts.extend(common.into_iter().filter_map(state));
        }
    }

    /// Step 2 of the survey: [`Draft::figures`] numbers, to be added over all sites.
    pub fn measure(&self, train_rows: &[u32], draft: &Draft) -> Result<Vec<f64>> {
        draft.validate()?;
        self.check_features(&draft.features)?;
        self.check_task(&draft.spec, draft.negative.as_ref())?;
        let is_crowd = self.are_enough_people(train_rows.iter().copied());

        let columns = draft.features.par_iter().zip(&draft.measures).zip(&self.features);
        let of_features = columns
            .with_min_len(if train_rows.len() < MANY_ROWS { usize::MAX } else { 1 })
            .flat_map_iter(|((feature, measure), column)| {
                // A draft comes from a peer, so this site's own spec decides what stays unmeasured.
                let declared = self.declarations.of(&column.key);
                let rows =
                    if declared.range.is_some() || declared.levels.is_some() { &[] } else { train_rows };
                match measure {
                    Measure::Nothing => Vec::new(),
                    Measure::Moments => self.moments(column, rows, is_crowd).to_vec(),
                    Measure::Others => {
                        let counts = column
                            .values
                            .categories()
                            .into_iter()
                            .flat_map(|it| it.levels.iter().zip(it.counts(rows.iter().copied())));
                        let others = counts.filter(|(level, _)| feature.level_index(&level.key).is_none());
                        vec![others.fold(0.0, |sum, (_, rows)| sum + f64::from(rows))]
                    }
                    Measure::Levels => {
                        let rows = if declared.commonest.is_some() { rows } else { &[] };
                        self.common_counts(column, rows, &feature.levels)
                    }
                }
            });
        let mut figures: Vec<f64> = of_features.collect();
        if let Some(labels) = self.label.values.categories() {
            let lookup = ClassLookup::new(&draft.spec, &draft.classes, draft.negative.as_ref());
            let mut counts = vec![0.0; draft.classes.len() + 1];
            for (level, rows) in labels.levels.iter().zip(labels.counts(train_rows.iter().copied())) {
                counts[lookup.index(&level.key).unwrap_or(draft.classes.len())] += f64::from(rows);
            }
            figures.extend(counts);
        } else if draft.target.is_some() {
            figures.push(train_rows.len() as f64);
        } else {
            figures.extend(self.moments(&self.label, train_rows, is_crowd));
        }
        Ok(figures)
    }

    /// The rows that have each of `levels`, or zero for one that too few people share.
    fn common_counts(&self, column: &Column, rows: &[u32], levels: &[String]) -> Vec<f64> {
        let Some(own) = column.values.categories() else { return vec![0.0; levels.len()] };
        let mut counts =
            BTreeMap::from_iter(own.levels.iter().map(|it| &*it.key).zip(own.counts(rows.iter().copied())));
        let common = own.common_levels(rows.iter().copied(), self.people.as_deref(), self.spec.min_count);
        counts.retain(|key, _| common.binary_search_by_key(key, |level| &level.key).is_ok());
        levels.iter().map(|level| counts.get(level.as_str()).map_or(0.0, |&rows| rows.into())).collect()
    }

    /// Whether [`measure`](Self::measure) sends sums over fewer than `min_count` people.
    pub fn exposes_individuals(&self, train_rows: &[u32]) -> bool {
        let is_summed = |column: &Column| {
            self.declarations.of(&column.key).range.is_none()
                && train_rows.iter().any(|&row| column.values.number(row).is_some())
        };
        !self.are_enough_people(train_rows.iter().copied())
            && self.features.iter().chain([&self.label]).any(is_summed)
    }

    /// The count, sum and sum of squares of a column's values.
    ///
    /// The sums over one or two people are those people's values, so a site that could hide them
    /// in a crowd sends zeros instead. A client smaller than any crowd has to send what it has.
    pub(super) fn moments(&self, column: &Column, rows: &[u32], is_crowd: bool) -> [f64; 3] {
        let filled = rows.iter().copied().filter(|&row| column.values.number(row).is_some());
        if is_crowd && !self.are_enough_people(filled) {
            return [0.0; 3];
        }
        let (mut count, [mut sum, mut squares]) = (0u32, [CompensatedSum::default(); 2]);
        for value in rows.iter().filter_map(|&row| column.values.input(row)) {
            count += 1;
            sum.add(value);
            squares.add(value * value);
        }
        [count.into(), sum.rounded + sum.lost, squares.rounded + squares.lost]
    }

    fn are_enough_people(&self, mut rows: impl Iterator<Item = u32>) -> bool {
        let mut people = BTreeSet::new();
        rows.any(|row| {
            people.insert(self.people.as_ref().map_or(row, |people| people[row as usize]));
            people.len() >= self.spec.min_count as usize
        })
    }
}

/// Keeps each addition's rounding error, because a variance is a small difference of large sums.
#[derive(Clone, Copy, Default)]
struct CompensatedSum {
    rounded: f64,
    lost: f64,
}

impl CompensatedSum {
    fn add(&mut self, term: f64) {
        let sum = self.rounded + term;
        let added = sum - self.rounded;
        self.lost += (self.rounded - (sum - added)) + (term - added);
        self.rounded = sum;
    }
}
