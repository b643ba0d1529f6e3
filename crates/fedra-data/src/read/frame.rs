//! Reads a study's columns.

use rayon::prelude::*;

use super::header::Request;
use super::raw::RawTable;
use super::typing::Typist;
use super::{Origin, read_raw};
use crate::cell::Kind;
use crate::column::{Column, Values};
use crate::error::{DataError, Result};
use crate::spec::keys;
use crate::study::frame::Frame;
use crate::study::{Reading, StudySpec, Use};
use crate::table::Table;

impl Frame {
    /// Reads a data file or a site's table file.
    pub fn read(origin: &dyn Origin, spec: &StudySpec) -> Result<Frame> {
        let raw = read_columns(origin, spec, &[])?;
        let checked = super::build::check_described(&raw, &spec.table).and_then(|()| Frame::of(&raw, spec));
        checked.map_err(|error| error.in_file(&raw.path))
    }

    /// Reads rows to predict for, and the text of the `keep` columns.
    pub fn read_new_rows(
        origin: &dyn Origin,
        spec: &StudySpec,
        keep: &[String],
    ) -> Result<(Frame, Vec<Vec<String>>)> {
        let raw = read_columns(origin, spec, keep)?;
        let frame = Frame::of(&raw, spec).map_err(|error| error.in_file(&raw.path))?;
        Ok((frame, keep.iter().map(|name| raw.text_of(name)).collect()))
    }

    fn of(raw: &RawTable, StudySpec { table: spec, uses }: &StudySpec) -> Result<Frame> {
        if raw.lines.is_empty() {
            return Err(DataError::new("has no rows under its header"));
        }
        let (declarations, uses) = (spec.declarations(), Vec::from_iter(uses.iter().cloned()));
        let typist = Typist::new(raw, spec, &declarations);
        let convert = |Use(key, reading): &Use| {
            let (column, kind) = (typist.column(key), (*reading != Reading::Plain).then_some(Kind::Category));
            if kind.or(declarations.of(key).kind) == Some(Kind::Category) && *reading != Reading::Strata {
                column.refuse_dates()?;
            }
            Ok((column.convert(kind)?, column.doubts()))
        };
        // Collected whole first, so that the error shown is the first column's on any number of threads.
        let converted = uses.par_iter().map(convert).collect::<Vec<_>>();
        let (features, doubts): (Vec<_>, Vec<_>) = converted.into_iter().collect::<Result<_>>()?;
        let no_label = Column { key: String::new(), name: String::new(), values: Values::Empty };
        let mut table = Table::of(&raw.path, spec, raw, &typist, features, no_label)?;
        table.refuse_totals(raw)?;
        table.read_roles(&typist)?;
        table.keep_included(&raw.passed);
        let columns = table.features.par_iter().zip(&uses).filter(|(_, it)| it.1 != Reading::Strata);
        let more: Vec<_> = columns.flat_map_iter(|(column, _)| table.doubts_about(column)).collect();
        let mut doubts = [doubts.concat(), more].concat();
        doubts.dedup();
        table.warn(doubts);
        Ok(Frame { table, uses })
    }
}

fn read_columns(origin: &dyn Origin, spec: &StudySpec, keep: &[String]) -> Result<RawTable> {
    spec.validate()?;
    let (table, columns) = (&spec.table, spec.columns());
    let required = keys(columns.iter().chain(&table.subject).chain(&table.partition_by).chain(keep));
    // A header that is repeated further down is known by one of its names.
    let label = spec.source_columns().pop_first().unwrap_or_default();
    read_raw(origin, &Request { label, ..Request::only(table, required) })
}
