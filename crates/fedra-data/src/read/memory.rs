//! Reads rows that a program holds in memory.

use std::path::Path;

use super::Origin;
use super::header::Request;
use super::raw::{Cell, RawTable, check_size, too_many_columns};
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
