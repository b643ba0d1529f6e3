//! Makes a [`Table`] from a file, with the checks that involve several columns.

use std::collections::BTreeSet;
use std::path::Path;

use rayon::prelude::*;

use super::header::{Request, no_such_column};
use super::raw::{RawTable, summary_row};
use super::typing::Typist;
use super::{Origin, read_raw};
use crate::cell::Kind;
use crate::cell::text::column_key;
use crate::column::{Categories, Column, picked};
use crate::error::{DataError, Result, closest, counted, fault, located, quote};
use crate::labels::BinaryRule;
use crate::spec::{TableSpec, Task, keys};
use crate::table::Table;
use crate::table::flow::Flow;

const PARTS: [&str; 3] = ["train", "validation", "test"];

impl Table {
    /// Reads a data file, a site's table file or rows in memory.
    pub fn read(origin: &dyn Origin, spec: &TableSpec) -> Result<Self> {
        Self::read_rows(origin, spec, false)
    }

    /// Like [`read`](Self::read), but rows without a label stay, with NaN for a target. Their number would
    /// otherwise let a job count the rows with any value that it calls missing.
    pub fn read_every_row(origin: &dyn Origin, spec: &TableSpec) -> Result<Self> {
        Self::read_rows(origin, spec, true)
    }

    fn read_rows(origin: &dyn Origin, spec: &TableSpec, keeps_unlabelled: bool) -> Result<Self> {
        spec.validate()?;
        let listed = spec.feature_names();
        let roles = keys(spec.roles().map(|(_, name)| name));
        let request = Request {
            all_except: listed.is_none().then(|| keys(&spec.ignore)),
            ..Request::only(spec, roles.iter().chain(listed.iter().flatten()).cloned().collect())
        };
        let raw = read_raw(origin, &request)?;
        let path = &raw.path;
        let features: Vec<_> =
            raw.columns.keys().filter(|key| !roles.contains(*key)).map(|key| (&**key, None)).collect();
        let build = || {
            let name_warnings = check_names(&raw, spec, &roles)?;
            let mut table = Self::labelled(path, spec, &raw, &features, keeps_unlabelled)?;
            let columns = table.features.par_iter().chain([&table.label]);
            let doubts: Vec<_> = columns.flat_map_iter(|column| table.doubts_about(column)).collect();
            table.warn(name_warnings.into_iter().chain(doubts));
            Ok(table)
        };
        build().map_err(|error: DataError| error.in_file(path))
    }

    /// Converts the labelled rows. Each feature comes with its kind, where that is already agreed.
    pub(super) fn labelled(
        path: &Path,
        spec: &TableSpec,
        raw: &RawTable,
        features: &[(&str, Option<Kind>)],
        keeps_unlabelled: bool,
    ) -> Result<Self> {
        let label = column_key(&spec.label);
        let declarations = spec.declarations();
        let mut typist = Typist::new(raw, spec, &declarations);
        typist.keep_rows_with(&label);
        let labelled = typist.lines().len();
        if keeps_unlabelled {
            typist = Typist::new(raw, spec, &declarations);
        }
        // Under privacy no error may depend on what an expression makes of one person.
        let is_aimable = spec.isolates_rows && raw.columns[&label].computed.is_some();
        if labelled == 0 && (!is_aimable || raw.lines.is_empty()) {
            return Err(match raw.lines.len() {
                0 => DataError::new("has no rows under its header"),
                _ => DataError::new("no row has a label").in_column(&spec.label),
            });
        }
        let convert = |&(key, kind): &(&str, Option<Kind>)| {
            let column = typist.column(key);
            if declarations.of(key).kind == Some(Kind::Category) {
                column.refuse_dates()?;
            }
            column.convert(kind)
        };
        let label_kind = if spec.task == Task::Regression { Kind::Number } else { Kind::Category };
        let doubts: Vec<_> = features
            .iter()
            .map(|(key, _)| *key)
            .chain([&*label])
            .flat_map(|key| typist.column(key).doubts())
            .collect();
        // Collected whole first, so that the error shown is the first column's on any number of threads.
        let features =
            features.par_iter().map(convert).collect::<Vec<_>>().into_iter().collect::<Result<_>>()?;
        let label = typist.column(&label).convert(Some(label_kind))?;
        let mut table =
            Self { is_label_aimable: is_aimable, ..Self::of(path, spec, raw, &typist, features, label)? };
        table.note_skipped(raw.lines.len() - labelled, "a label");
        table.warn(doubts);
        table.refuse_totals(raw)?;
        table.read_roles(&typist)?;
        // A condition may well leave out the rows with a third label. Under privacy it could then aim the error.
        let check_labels = |table: &Table| match spec.task {
            Task::Binary => table.check_binary(&BinaryRule::new(spec)),
            _ => Ok(()),
        };
        if spec.isolates_rows {
            check_labels(&table)?;
        }
        table.keep_included(&picked(&raw.passed, if raw.passed.is_empty() { &[] } else { typist.rows() }));
        check_labels(&table)?;
        table.check_weights()?;
        table.strata = table.compute_strata();
        Ok(table)
    }

    /// The typist's rows with these columns, as yet without strata, split or subjects.
    pub(super) fn of(
        path: &Path,
        spec: &TableSpec,
        raw: &RawTable,
        typist: &Typist,
        features: Vec<Column>,
        label: Column,
    ) -> Result<Self> {
        let categories = |name: &String| typist.column(&column_key(name)).categories();
        let mut table = Self {
            path: path.to_owned(),
            spec: spec.clone(),
            declarations: spec.declarations(),
            features,
            label,
            weights: spec
                .weights
                .as_ref()
                .map(|name| typist.column(&column_key(name)).convert(Some(Kind::Number)))
                .transpose()?,
            strata: Vec::new(),
            people: None,
            subjects: None,
            parts: None,
            partition_by: spec.partition_by.iter().map(categories).collect::<Result<_, _>>()?,

            lines: typist.lines(),
            file_rows: raw.lines.len(),
            file_people: None,
            flow: Flow::default(),
            is_label_aimable: false,
            warnings: Vec::new(),
        };
        table.warn(raw.warnings.clone());
        let every_row = |name: &String| {
            Typist::new(raw, spec, &table.declarations).column(&column_key(name)).categories()
        };
        let subjects = spec.subject.as_ref().map(every_row).transpose()?;
        table.file_people = subjects.as_ref().map(|subjects| subjects.levels.len());
        if !spec.include.is_empty() {
            table.flow = Flow::new(spec.include.len(), raw.passed.clone(), raw.lines.clone(), subjects);
        }
        Ok(table)
    }

    pub(super) fn read_roles(&mut self, typist: &Typist) -> Result<()> {
        let categories = |name: &String| typist.column(&column_key(name)).categories();
        if let Some(name) = &self.spec.split {
            self.parts = Some(self.read_parts(name, &categories(name)?)?);
        }
        if let Some(name) = &self.spec.subject {
            let subjects = categories(name)?;
            self.people = Some(self.read_people(name, &subjects)?);
            self.subjects = Some(subjects);
        }
        Ok(())
    }

    fn check_weights(&self) -> Result<()> {
        let Some(column) = &self.weights else { return Ok(()) };
        let wrong =
            (0..self.rows()).find(|&row| column.values.number(row as u32).is_none_or(|weight| weight < 0.0));
        let error = DataError::new("a weight must be a number of at least 0")
            .with_help("give the row one, or leave such rows out by `include`");
        wrong.map_or(Ok(()), |row| Err(self.locate(error, column, Some(row))))
    }

    pub(super) fn note_skipped(&mut self, rows: usize, lacking: &str) {
        self.warn((rows > 0).then(|| format!("skipped {} without {lacking}", counted(rows, "row"))));
    }

    pub(crate) fn warn(&mut self, warnings: impl IntoIterator<Item = String>) {
        self.warnings.extend(located(&self.path, warnings));
    }

    /// Catches a last row that is not called "total", but is the sum of the rows above.
    pub(super) fn refuse_totals(&self, raw: &RawTable) -> Result<()> {
        let Some(last) = (self.rows() as u32).checked_sub(1) else { return Ok(()) };
        let is_own = |column: &&Column| {
            column.values.kind() == Kind::Number && raw.columns[&column.key].computed.is_none()
        };
        let mut sums = 0;
        for column in self.features.iter().chain([&self.label]).filter(is_own) {
            let Some(value) = column.values.number(last) else { continue };
            let above = || (0..last).filter_map(|row| column.values.number(row));
            if (above().sum::<f64>() - value).abs() > 1e-4 * value.abs() {
                return Ok(());
            }
            sums += usize::from(value != 0.0 && above().filter(|&number| number != 0.0).count() >= 4);
        }
        if sums >= 2 {
            Err(summary_row(self.lines[last as usize], "its numbers are their sums"))
        } else {
            Ok(())
        }
    }

    fn read_parts(&self, name: &str, split: &Categories) -> Result<Vec<u8>> {
        let part = |row: u32| match split.level(row).map(|level| &*level.key) {
            Some("train" | "training") => Ok(0),
            Some("validation" | "validate" | "valid" | "val" | "dev") => Ok(1),
            Some("test" | "testing") => Ok(2),
            other => {
                let value = other.map_or("an empty cell".to_owned(), quote);
                Err(fault!("{value} is not train, validation or test")
                    .at_line(self.lines[row as usize])
                    .in_column(name))
            }
        };
        (0..self.rows() as u32).map(part).collect()
    }

    fn read_people(&self, name: &str, subjects: &Categories) -> Result<Vec<u32>> {
        for (row, &line) in self.lines.iter().enumerate() {
            let fault = |message: String| DataError::new(message).at_line(line).in_column(name);
            let Some(subject) = subjects.level(row as u32) else {
                return Err(fault(
                    "is empty, so the row cannot be kept with its person's other rows".to_owned(),
                )
                .with_help("give every row its subject; merged cells fill only their first row"));
            };
            let first = subject.first_row as usize;
            if let Some(parts) = self.parts.as_ref().filter(|parts| parts[row] != parts[first]) {
                let [here, there] = [row, first].map(|row| PARTS[usize::from(parts[row])]);
                let (person, first_line) = (quote(subject.shown()), self.lines[first]);
                return Err(fault(format!(
                    "{person} is in {here} here, but in {there} on line {first_line}"
                ))
                .with_help("put all of a person's rows on one side, or remove `split` to have that done"));
            }
        }
        // Numbered by first appearance, so that the identifiers themselves affect no partition.
        Ok(subjects.codes.iter().map(|&code| subjects.levels[code as usize].first_row).collect())
    }
}

/// A misspelt name must not quietly leave a column unprotected or wrongly read.
fn check_names(raw: &RawTable, spec: &TableSpec, roles: &BTreeSet<String>) -> Result<Vec<String>> {
    let present: BTreeSet<&String> = raw.header.iter().collect();
    let ignored = keys(&spec.ignore);
    let features = || raw.columns.keys().filter(|key| !roles.contains(*key)).map(String::as_str);
    check_described(raw, spec)?;
    let mut warnings = Vec::new();
    for key in ignored.iter().filter(|key| !present.contains(key)) {
        let message = format!("has no column {}, which `ignore` names", quote(key));
        if let Some(near) = closest(key, features()) {
            let help = format!(
                "did you mean {}? If that one is to be used, list the `features` instead",
                quote(near)
            );
            return Err(DataError::new(message).with_help(help));
        }
        warnings.push(message);
    }
    if features().next().is_none() {
        return Err(DataError::new("has no column left to use as a feature"));
    }
    Ok(warnings)
}

pub(super) fn check_described(raw: &RawTable, spec: &TableSpec) -> Result<()> {
    let known = keys(raw.header.iter().chain(&spec.ignore));
    let absent = spec.described().find(|(_, name)| !known.contains(&column_key(name)));
    absent.map_or(Ok(()), |(setting, name)| {
        Err(no_such_column(
            &format!("{}, which `{setting}` names", quote(name)),
            &column_key(name),
            &raw.header,
        ))
    })
}
