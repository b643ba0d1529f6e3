//! Reads a table's column of text, to train on or to continue.

use std::borrow::Cow;
use std::path::Path;

use unicode_normalization::UnicodeNormalization;

use super::header::Request;
use super::raw::RawTable;
use super::typing::Typist;
use super::{Origin, read_raw};
use crate::cell::text::column_key;
use crate::column::{Column, Values};
use crate::corpus::{Corpus, Lines, Prompts, TextSpec};
use crate::error::{DataError, Result, located};
use crate::spec::{TableSpec, keys};
use crate::table::Table;

impl Corpus {
    /// Reads any file that [`Table::read`] does. Rows without text are dropped, with a warning.
    pub fn read(origin: &dyn Origin, spec: &TextSpec) -> Result<Self> {
        spec.validate()?;
        let spec = spec.as_table();
        let raw = read_columns(origin, &spec, &[])?;
        let path = &raw.path;
        Self::of(path, &spec, &raw).map_err(|error| error.in_file(path))
    }

    fn of(path: &Path, spec: &TableSpec, raw: &RawTable) -> Result<Self> {
        let key = column_key(&spec.label);
        let (column, declarations) = (raw.columns[&key].as_text(), spec.declarations());
        let mut typist = Typist::new(raw, spec, &declarations);
        // "?" and "NA" mean nothing in a table, but people do write them.
        typist.keep_rows(|row| !column.cell(row).is_blank());
        let mut lines = Lines::default();
        let mut filled = (0..raw.lines.len()).map(|row| column.cell(row)).filter(|cell| !cell.is_blank());
        filled.try_for_each(|cell| lines.push(composed(cell.text).as_bytes()))?;
        if lines.count() == 0 {
            return Err(DataError::new("no row has any text").in_column(&column.name));
        }
        let label = Column { key, name: column.name.clone(), values: Values::Empty };
        let mut table = Table::of(path, spec, raw, &typist, Vec::new(), label)?;
        table.strata = vec![0; lines.count()];
        table.note_skipped(raw.lines.len() - lines.count(), "text");
        table.read_roles(&typist)?;
        Ok(Self { lines, table })
    }
}

impl Prompts {
    /// Reads the text and the `keep` columns. A `.txt` file needs no header, and is then all text.
    pub fn read(origin: &dyn Origin, spec: &TextSpec, keep: &[String]) -> Result<Self> {
        if keep.is_empty()
            && let Some(lines) = origin.plain_lines(&spec.text)?
        {
            return Ok(Self {
                lines: lines.iter().map(|line| composed(line).into()).collect(),
                ..Self::default()
            });
        }
        let raw = read_columns(origin, &spec.as_table(), keep)?;
        Ok(Self {
            lines: raw.text_of(&spec.text).iter().map(|line| composed(line).into()).collect(),
            kept: keep.iter().map(|name| raw.text_of(name)).collect(),
            warnings: located(origin.name(), &raw.warnings).collect(),
        })
    }
}

/// Some systems store an accent apart from its letter, and a model would take that for other text.
fn composed(text: &str) -> Cow<'_, str> {
    if text.is_ascii() { text.into() } else { text.nfc().collect() }
}

fn read_columns(origin: &dyn Origin, spec: &TableSpec, more: &[String]) -> Result<RawTable> {
    let required = keys(spec.roles().map(|(_, name)| name).chain(more));
    let raw = read_raw(origin, &Request { is_prose: true, ..Request::only(spec, required) })?;
    if raw.lines.is_empty() {
        return Err(DataError::new("has no rows under its header").in_file(origin.name()));
    }
    Ok(raw)
}
