//! Cells as text, before anything is known about their columns.

use std::collections::BTreeMap;

use crate::cell::text::{clean, column_key};
use crate::error::{DataError, Result, fault};
use crate::limits;

/// The cells of a row or a column, stored end to end.
#[derive(Clone, Default)]
pub struct Cells {
    pub(super) text: String,
    /// Where each cell ends, with [`TYPED`] set for typed ones.
    pub(super) ends: Vec<u32>,
}

pub(super) const TYPED: u32 = 1 << 31;

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Cell<'a> {
    pub text: &'a str,
    /// The file stored a number or date, and the text is ours: a decimal point, or ISO 8601.
    pub typed: bool,
}

impl Cell<'_> {
    pub fn is_blank(self) -> bool {
        clean(self.text).is_empty()
    }
}

impl Cells {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    pub fn push(&mut self, cell: Cell) {
        self.text.push_str(cell.text);
        self.ends.push(self.text.len() as u32 | if cell.typed { TYPED } else { 0 });
    }

    /// Cells past the end are empty.
    pub fn get(&self, index: usize) -> Cell<'_> {
        let Some(&end) = self.ends.get(index) else { return Cell::default() };
        let start = index.checked_sub(1).map_or(0, |previous| self.ends[previous] & !TYPED);
        Cell { text: &self.text[start as usize..(end & !TYPED) as usize], typed: end & TYPED != 0 }
    }

    pub fn iter(&self) -> impl Iterator<Item = Cell<'_>> {
        (0..self.len()).map(|index| self.get(index))
    }

    pub fn filled(&self) -> impl Iterator<Item = Cell<'_>> {
        self.iter().filter(|cell| !cell.is_blank())
    }
}

pub struct RawColumn {
    /// The name as the file spells it.
    pub name: String,
    /// Its place among the file's columns.
    pub position: usize,
    pub cells: Cells,
}

#[derive(Default)]
pub struct RawTable {
    /// The keys of all the file's columns, read or not.
    pub header: Vec<String>,
    /// The columns that were read, by key.
    pub columns: BTreeMap<String, RawColumn>,
    pub lines: Vec<u32>,
    pub is_headerless: bool,
    pub is_comma_separated: bool,
    pub warnings: Vec<String>,
}

impl RawTable {
    /// The cells of a column that was requested, as they are written.
    pub fn text_of(&self, name: &str) -> Vec<String> {
        self.columns[&column_key(name)].cells.iter().map(|cell| cell.text.to_owned()).collect()
    }
}

pub fn append(column: &mut RawColumn, cell: Cell, line: u32) -> Result<()> {
    let excess = if cell.text.len() > limits::CELL_BYTES {
        "a cell is over 64 KiB"
    } else if column.cells.bytes() > limits::COLUMN_BYTES {
        "holds over 2 GB of text"
    } else {
        column.cells.push(cell);
        return Ok(());
    };
    Err(DataError::new(excess)
        .at_line(line)
        .in_column(&column.name)
        .with_help("shorten it, or add the column to `ignore` if it is not needed"))
}

pub fn check_size(rows: u64, cells: u64) -> Result<()> {
    if rows <= limits::ROWS as u64 && cells <= limits::CELLS {
        return Ok(());
    }
    Err(fault!("has over {} rows or {} cells", limits::ROWS, limits::CELLS)
        .with_help("export fewer rows or columns"))
}

pub fn too_many_columns() -> DataError {
    fault!("has over {} columns", limits::COLUMNS)
}

pub fn summary_row(line: u32, sign: &str) -> DataError {
    fault!("looks like a summary of the other rows ({sign})")
        .at_line(line)
        .with_help("delete the row; if it is a real one, move it away from the end of the table")
}
