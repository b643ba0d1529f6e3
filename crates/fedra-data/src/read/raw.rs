//! Cells as text, before anything is known about their columns.

use std::collections::BTreeMap;
#[cfg(feature = "tables")]
use std::fmt::{Display, Write};

use crate::cell::text::clean;
use crate::error::DataError;
use crate::limits;

/// The cells of a row or a column, stored end to end.
#[derive(Clone, Default)]
pub struct Cells {
    text: String,
    /// Where each cell ends, with [`TYPED`] set for typed ones.
    ends: Vec<u32>,
}

const TYPED: u32 = 1 << 31;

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

    #[cfg(feature = "tables")]
    pub fn clear(&mut self) {
        self.text.clear();
        self.ends.clear();
    }

    pub fn push(&mut self, cell: Cell) {
        self.text.push_str(cell.text);
        self.ends.push(self.text.len() as u32 | if cell.typed { TYPED } else { 0 });
    }

    #[cfg(feature = "tables")]
    pub fn push_text(&mut self, text: &str) {
        self.push(Cell { text, typed: false });
    }

    #[cfg(feature = "tables")]
    pub fn push_typed(&mut self, value: impl Display) {
        write!(self.text, "{value}").expect("writing to a string cannot fail");
        self.ends.push(self.text.len() as u32 | TYPED);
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

    /// The number of cells up to the last one that is not blank.
    #[cfg(feature = "tables")]
    pub fn extent(&self) -> usize {
        (0..self.len()).rfind(|&index| !self.get(index).is_blank()).map_or(0, |last| last + 1)
    }
}

#[derive(Clone, Default)]
#[cfg(feature = "tables")]
pub struct Row {
    pub line: u32,
    pub cells: Cells,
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

pub fn append(column: &mut RawColumn, cell: Cell, line: u32) -> Result<(), DataError> {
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

pub fn check_size(rows: u64, cells: u64) -> Result<(), DataError> {
    if rows <= limits::ROWS as u64 && cells <= limits::CELLS {
        return Ok(());
    }
    Err(DataError::new(format!("has over {} rows or {} cells", limits::ROWS, limits::CELLS))
        .with_help("export fewer rows or columns"))
}

pub fn too_many_columns() -> DataError {
    DataError::new(format!("has over {} columns", limits::COLUMNS))
}

pub fn summary_row(line: u32, sign: &str) -> DataError {
    DataError::new(format!("looks like a summary of the other rows ({sign})"))
        .at_line(line)
        .with_help("delete the row; if it is a real one, move it away from the end of the table")
}
