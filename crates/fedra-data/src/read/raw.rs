//! Cells as text, before anything is known about their columns.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::path::PathBuf;
use std::sync::Arc;

use hashbrown::{DefaultHashBuilder, HashTable};

use crate::cell::text::{clean, column_key};
use crate::cell::{Kind, date};
use crate::error::{DataError, Result, fault};
use crate::limits;
use crate::spec::Declared;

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
    /// A cell of up to seven bytes as one number.
    #[inline]
    fn packed(self) -> Option<u64> {
        let bytes = self.text.as_bytes();
        let append = |key: u64, &byte: &u8| key << 8 | u64::from(byte);
        (bytes.len() < 8).then(|| bytes.iter().fold(2 + u64::from(self.typed), append))
    }

    pub fn is_blank(self) -> bool {
        !self.text.starts_with(|c: char| c.is_ascii_alphanumeric()) && clean(self.text).is_empty()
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
    #[inline]
    pub fn get(&self, index: usize) -> Cell<'_> {
        let Some(&end) = self.ends.get(index) else { return Cell::default() };
        let start = index.checked_sub(1).map_or(0, |previous| self.ends[previous] & !TYPED);
        Cell { text: &self.text[start as usize..(end & !TYPED) as usize], typed: end & TYPED != 0 }
    }

    #[cfg(feature = "tables")]
    pub fn iter(&self) -> impl Iterator<Item = Cell<'_>> {
        (0..self.len()).map(|index| self.get(index))
    }

    #[cfg(feature = "tables")]
    pub fn filled(&self) -> impl Iterator<Item = Cell<'_>> {
        self.iter().filter(|cell| !cell.is_blank())
    }
}

/// A column as its file has it. Most hold few distinct cells, each of which is kept, and later read, only once.
#[derive(Clone, Default)]
pub struct RawColumn {
    /// The name as the file spells it.
    pub name: String,
    /// Its place among the file's columns.
    pub position: usize,
    /// The distinct cells. A column of measurements may repeat some.
    pub forms: Cells,
    /// Each row's place among the forms.
    pub codes: Vec<u32>,
    /// In place of those two, for as long as the file stores only numbers, or only dates.
    pub stored: Option<(Kind, Arc<Vec<f64>>)>,
    /// What the site's table file says about it.
    pub declared: Declared,
    /// The kind of the expression that made it, if one did.
    pub computed: Option<Kind>,
    /// The code of each short cell, by its bytes. Most cells are short, and this spares comparing their text.
    short: hashbrown::HashMap<u64, u32>,
    index: HashTable<u32>,
    hasher: DefaultHashBuilder,
    is_unindexed: bool,
}

impl RawColumn {
    pub fn new(name: &str, position: usize) -> Self {
        Self { name: name.to_owned(), position, ..Self::default() }
    }

    /// A row's cell, in a column [of text](Self::as_text).
    pub fn cell(&self, row: usize) -> Cell<'_> {
        self.forms.get(self.codes[row] as usize)
    }

    /// The column with its stored numbers or dates written out.
    pub fn as_text(&self) -> Cow<'_, Self> {
        let Some((kind, numbers)) = &self.stored else { return Cow::Borrowed(self) };
        let (mut column, mut codes) = (Self::new(&self.name, self.position), hashbrown::HashMap::new());
        for &number in numbers.iter() {
            column.codes.push(*codes.entry(number.to_bits()).or_insert_with(|| {
                column.forms.push(Cell { text: &written(*kind, number), typed: true });
                column.forms.len() as u32 - 1
            }));
        }
        Cow::Owned(column)
    }

    #[inline(always)]
    pub fn push(&mut self, cell: Cell, line: u32) -> Result<()> {
        match cell.packed().and_then(|key| self.short.get(&key)) {
            Some(&code) => self.codes.push(code),
            None => self.push_by_text(cell, line)?,
        }
        Ok(())
    }

    #[inline(never)]
    fn push_by_text(&mut self, cell: Cell, line: u32) -> Result<()> {
        if self.stored.is_some() {
            *self = self.as_text().into_owned();
        }
        let hash = self.hasher.hash_one(cell.text.as_bytes());
        let known = self.index.find(hash, |&form| self.forms.get(form as usize) == cell).copied();
        let code = known.map_or_else(|| self.add_form(cell, hash, line), Ok)?;
        self.short.extend(cell.packed().filter(|_| code < 1 << 16).map(|key| (key, code)));
        self.codes.push(code);
        Ok(())
    }

    /// Adds numbers or dates that the file stores as such. NaN is a missing one.
    pub fn extend(&mut self, kind: Kind, numbers: &[f64], line: u32) -> Result<()> {
        if self.codes.is_empty() && self.stored.as_ref().is_none_or(|(own, _)| *own == kind) {
            Arc::make_mut(&mut self.stored.get_or_insert((kind, Arc::default())).1).extend(numbers);
            return Ok(());
        }
        numbers
            .iter()
            .try_for_each(|&number| self.push(Cell { text: &written(kind, number), typed: true }, line))
    }

    fn add_form(&mut self, cell: Cell, hash: u64, line: u32) -> Result<u32> {
        let excess = [
            (cell.text.len() > limits::CELL_BYTES, "a cell is over 64 KiB"),
            (self.forms.bytes() > limits::COLUMN_BYTES, "holds over 2 GB of text"),
        ];
        if let Some((_, excess)) = excess.into_iter().find(|(is_over, _)| *is_over) {
            let error = DataError::new(excess).at_line(line).in_column(&self.name);
            return Err(error.with_help("shorten it, or add the column to `ignore` if it is not needed"));
        }
        let (code, Self { forms, codes, hasher, index, is_unindexed, .. }) = (self.forms.len(), self);
        forms.push(cell);
        // Fractions that have hardly repeated so far never will, and looking for them is slow.
        if code == 1 << 16 && codes.len() < 2 * code && cell.text.contains(['.', ',']) {
            (*is_unindexed, *index) = (true, HashTable::new());
        }
        if !*is_unindexed {
            index.insert_unique(hash, code as u32, |&form| {
                hasher.hash_one(forms.get(form as usize).text.as_bytes())
            });
        }
        Ok(code as u32)
    }
}

fn written(kind: Kind, number: f64) -> String {
    match (kind == Kind::Date).then(|| date::text(number)).flatten() {
        _ if number.is_nan() => String::new(),
        date => date.unwrap_or_else(|| number.to_string()),
    }
}

#[derive(Default)]
pub struct RawTable {
    /// The file that the lines are in.
    pub path: PathBuf,
    /// The keys of all the file's columns, read or not.
    pub header: Vec<String>,
    /// The columns that were read, by key.
    pub columns: BTreeMap<String, RawColumn>,
    pub lines: Vec<u32>,
    pub is_headerless: bool,
    pub is_comma_separated: bool,
    /// What the site's table file says, which outranks the job.
    pub decimal: Option<char>,
    pub first_year: Option<i16>,
    /// How many of the spec's conditions each row meets before one fails. Empty without any.
    pub passed: Vec<u8>,
    pub warnings: Vec<String>,
}

impl RawTable {
    /// The cells of a column that was requested, as they are written.
    pub fn text_of(&self, name: &str) -> Vec<String> {
        let column = self.columns[&column_key(name)].as_text();
        (0..self.lines.len()).map(|row| column.cell(row).text.to_owned()).collect()
    }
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
