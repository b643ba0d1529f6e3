//! Reads a table's column of text, to train on or to continue.

use std::borrow::Cow;
use std::path::Path;

use unicode_normalization::UnicodeNormalization;

use super::header::Request;
use super::raw::RawTable;
use super::typing::Typist;
use super::{Origin, read_raw};
use crate::cell::text::column_key;
use crate::corpus::{Corpus, Lines, Prompts, TextSpec};
use crate::error::{DataError, counted};
use crate::spec::{TableSpec, keys};
use crate::table::Table;
use crate::table::column::{Column, Values};

impl Corpus {
    /// Reads any file that [`Table::read`] does. Rows without text are dropped, with a warning.
    pub fn read<'a>(origin: impl Into<Origin<'a>>, spec: &TextSpec) -> Result<Self, DataError> {
        spec.validate()?;
        let spec = spec.as_table();
        let origin = origin.into();
        let (path, raw) = (origin.name(), read_columns(origin, &spec, &[])?);
        Self::of(path, &spec, &raw).map_err(|error| error.in_file(path))
    }

    fn of(path: &Path, spec: &TableSpec, raw: &RawTable) -> Result<Self, DataError> {
        let key = column_key(&spec.label);
        let (column, declarations) = (&raw.columns[&key], spec.declarations());
        let mut typist = Typist::new(raw, spec, &declarations);
        // "?" and "NA" mean nothing in a table, but people do write them.
        typist.keep_rows(|row| !column.cells.get(row).is_blank());
        let mut lines = Lines::default();
        column.cells.filled().try_for_each(|cell| lines.push(composed(cell.text).as_bytes()))?;
        if lines.count() == 0 {
            return Err(DataError::new("no row has any text").in_column(&column.name));
        }
        let label = Column { key, name: column.name.clone(), values: Values::Empty };
        let mut table = Table::of(path, spec, raw, &typist, Vec::new(), label)?;
        table.strata = vec![0; lines.count()];
        table.unlabelled = raw.lines.len() - lines.count();
        if table.unlabelled > 0 {
            table.warn([format!("skipped {} without text", counted(table.unlabelled, "row"))]);
        }
        table.read_roles(&typist)?;
        Ok(Self { lines, table })
    }
}

impl Prompts {
    /// Reads the text and the `keep` columns. A `.txt` file needs no header, and is then all text.
    pub fn read<'a>(
        origin: impl Into<Origin<'a>>,
        spec: &TextSpec,
        keep: &[String],
    ) -> Result<Self, DataError> {
        let origin = origin.into();
        let path = origin.name();
        #[cfg(feature = "tables")]
        if keep.is_empty()
            && path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("txt"))
            && let Some(prompts) = Self::plain(path, &spec.text).map_err(|error| error.in_file(path))?
        {
            return Ok(prompts);
        }
        let raw = read_columns(origin, &spec.as_table(), keep)?;
        let text_of = |name: &String| -> Vec<String> {
            raw.columns[&column_key(name)].cells.iter().map(|cell| cell.text.to_owned()).collect()
        };
        Ok(Self {
            lines: text_of(&spec.text).iter().map(|line| composed(line).into()).collect(),
            kept: keep.iter().map(text_of).collect(),
            warnings: raw.warnings.iter().map(|warning| format!("{}: {warning}", path.display())).collect(),
        })
    }

    /// `None` if the first line is a header that names the `column`.
    #[cfg(feature = "tables")]
    fn plain(path: &Path, column: &str) -> Result<Option<Self>, DataError> {
        use std::io::Read;

        use super::source;
        use crate::error::quote;
        use crate::limits;

        let (magic, file) = source::open(path)?;
        let mut text = String::new();
        let mut reader =
            super::delimited::decoded(source::decompressed(magic, file)).take(limits::PROSE_BYTES);
        reader.read_to_string(&mut text).map_err(DataError::unreadable)?;
        let lines = || text.split(['\r', '\n']).filter(|line| !line.trim().is_empty());
        let first = lines().next().ok_or_else(|| DataError::new("is empty"))?;
        if first.split([',', ';', '|', '\t']).any(|name| column_key(name) == column_key(column)) {
            return Ok(None);
        }
        if reader.limit() == 0 || lines().any(|line| line.len() > limits::CELL_BYTES) {
            return Err(DataError::new("is over 16 MiB, or has a line of over 64 KiB")
                .with_help(format!("give a table with the column {}, and shorter lines", quote(column))));
        }
        Ok(Some(Self { lines: lines().map(|line| composed(line).into()).collect(), ..Self::default() }))
    }
}

/// Some systems store an accent apart from its letter, and a model would take that for other text.
fn composed(text: &str) -> Cow<'_, str> {
    if text.is_ascii() { text.into() } else { text.nfc().collect() }
}

fn read_columns(origin: Origin, spec: &TableSpec, more: &[String]) -> Result<RawTable, DataError> {
    let required = keys(spec.roles().map(|(_, name)| name).chain(more));
    let raw = read_raw(origin, &Request { is_prose: true, ..Request::only(spec, required) })?;
    if raw.lines.is_empty() {
        return Err(DataError::new("has no rows under its header").in_file(origin.name()));
    }
    Ok(raw)
}
