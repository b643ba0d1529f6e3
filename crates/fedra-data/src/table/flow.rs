//! Which of a file's rows each of the job's conditions removed.

use super::Table;
use crate::column::{Categories, Column, picked};

/// It covers every row of the file, with or without a label, and is empty if the job has no conditions.
#[derive(Default)]
pub struct Flow {
    conditions: usize,
    passed: Vec<u8>,
    lines: Vec<u32>,
    subjects: Option<Categories>,
}

impl Flow {
    pub(crate) fn new(
        conditions: usize,
        passed: Vec<u8>,
        lines: Vec<u32>,
        subjects: Option<Categories>,
    ) -> Flow {
        Flow { conditions, passed, lines, subjects }
    }

    /// The rows of the file, and those that are left after each condition.
    pub fn counts(&self) -> Vec<u64> {
        let left = |conditions| {
            self.passed.iter().filter(|&&passed| usize::from(passed) >= conditions).count() as u64
        };
        (0..=self.conditions).filter(|_| self.conditions > 0).map(left).collect()
    }

    /// The line and the subject of each row, for which `test` gets the number of conditions that it met.
    pub fn rows_where(&self, test: impl Fn(usize) -> bool) -> Vec<(u32, Option<&str>)> {
        let rows = (0..self.passed.len()).filter(|&row| test(self.passed[row].into()));
        let subject = |row: usize| Some(&*self.subjects.as_ref()?.level(row as u32)?.key);
        rows.map(|row| (self.lines[row], subject(row))).collect()
    }
}

impl Table {
    /// Drops the rows that have not `passed` every condition.
    pub(crate) fn keep_included(&mut self, passed: &[u8]) {
        let is_included = |&row: &u32| usize::from(passed[row as usize]) == self.flow.conditions;
        let rows = &Vec::from_iter((0..passed.len() as u32).filter(is_included));
        if rows.len() == passed.len() {
            return;
        }
        *self = Table {
            flow: std::mem::take(&mut self.flow),
            warnings: std::mem::take(&mut self.warnings),
            ..self.of_rows(rows)
        };
        let labelled = if self.spec.label.is_empty() { "" } else { "labelled " };
        self.warn(rows.is_empty().then(|| format!("no {labelled}row meets the job's conditions")));
    }

    /// These rows alone, without strata, a flow or warnings.
    pub(crate) fn of_rows(&self, rows: &[u32]) -> Table {
        let of_rows = |column: &Column| Column {
            key: column.key.clone(),
            name: column.name.clone(),
            values: column.values.of_rows(rows),
        };
        Table {
            path: self.path.clone(),
            spec: self.spec.clone(),
            declarations: self.spec.declarations(),
            lines: picked(&self.lines, rows),
            flow: Flow::default(),
            features: self.features.iter().map(of_rows).collect(),
            label: of_rows(&self.label),
            weights: self.weights.as_ref().map(of_rows),
            strata: Vec::new(),
            people: self.people.as_ref().map(|people| picked(people, rows)),
            subjects: self.subjects.as_ref().map(|subjects| subjects.of_rows(rows)),
            parts: self.parts.as_ref().map(|parts| picked(parts, rows)),
            partition_by: self.partition_by.iter().map(|column| column.of_rows(rows)).collect(),
            warnings: Vec::new(),
            ..*self
        }
    }
}
