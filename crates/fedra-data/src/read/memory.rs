//! Reads rows that a program holds in memory.

use std::path::Path;

use super::Origin;
use super::header::Request;
use super::raw::{Cell, RawTable, check_size, too_many_columns};
use crate::cell::Kind;
use crate::cell::text::column_key;
use crate::error::{DataError, Result, counted};
use crate::limits;

/// Named columns of cells, each written as it would be in a CSV file.
pub struct Rows {
    pub columns: Vec<String>,
    pub cells: Vec<Vec<String>>,
}

impl Origin for Rows {
    fn name(&self) -> &Path {
        Path::new("examples")
    }

    fn read_cells(&self, request: &Request) -> Result<RawTable> {
        let Rows { columns: names, cells } = self;
        if names.len() > limits::COLUMNS {
            return Err(too_many_columns());
        }
        check_size(cells.len() as u64, cells.len() as u64 * names.len() as u64)?;
        let mut columns = request.select(names)?;
        for (row, line) in cells.iter().zip(1..) {
            if row.len() != names.len() {
                let problem =
                    format!("has {}, but there are {} columns", counted(row.len(), "cell"), names.len());
                return Err(DataError::new(problem).at_line(line));
            }
            for column in columns.values_mut() {
                column.push(Cell { text: &row[column.position], typed: false }, line)?;
            }
        }
        Ok(RawTable {
            header: names.iter().map(|name| column_key(name)).collect(),
            columns,
            lines: (1..=cells.len() as u32).collect(),
            is_comma_separated: true,
            ..RawTable::default()
        })
    }
}

/// Named columns, as a data frame has them.
pub struct Columns(pub Vec<(String, Stored)>);

/// NaN is a missing number or date.
pub enum Stored {
    Numbers(Vec<f64>),
    /// Days since 1970.
    Dates(Vec<f64>),
    /// Each written as it would be in a CSV file.
    Texts(Vec<String>),
}

impl Origin for Columns {
    fn name(&self) -> &Path {
        Path::new("the table")
    }

    fn read_cells(&self, request: &Request) -> Result<RawTable> {
        let names = Vec::from_iter(self.0.iter().map(|(name, _)| name.clone()));
        let (mut columns, mut rows) = (request.select(&names)?, None);
        for column in columns.values_mut() {
            let len = match &self.0[column.position].1 {
                Stored::Numbers(numbers) => column.extend(Kind::Number, numbers, 1).map(|()| numbers.len()),
                Stored::Dates(days) => column.extend(Kind::Date, days, 1).map(|()| days.len()),
                Stored::Texts(texts) => {
                    let mut cells = texts.iter().zip(1..);
                    cells
                        .try_for_each(|(text, line)| column.push(Cell { text, typed: false }, line))
                        .map(|()| texts.len())
                }
            }?;
            check_size(len as u64, len as u64 * names.len() as u64)?;
            if *rows.get_or_insert(len) != len {
                return Err(DataError::new("has another number of rows than the other columns")
                    .in_column(&column.name));
            }
        }
        let (header, lines) =
            (names.iter().map(|name| column_key(name)).collect(), (1..=rows.unwrap_or(0) as u32).collect());
        Ok(RawTable { header, columns, lines, is_comma_separated: true, ..RawTable::default() })
    }
}
