//! Finds a file's header among its first rows.

use std::collections::BTreeSet;

use crate::cell::number::Readings;
use crate::cell::text::{clean, column_key};
use crate::error::{DataError, Result, fault};
use crate::read::file::row::Row;
use crate::read::header::Request;
use crate::spec::keys;

/// Where a table's columns are, and where its rows start.
pub struct Layout {
    /// Empty for a column without a name.
    pub names: Vec<String>,
    /// The index of the header among the rows that were searched.
    pub header: Option<usize>,
    /// How many of those rows come before the data.
    pub skipped: usize,
}

impl Request<'_> {
    /// How many of the columns that the job names appear in a row.
    pub fn matches(&self, row: &Row) -> usize {
        let names = row.cells.iter().map(|cell| column_key(cell.text));
        names
            .filter(|name| self.required.contains(name) || (*name == self.label && !name.is_empty()))
            .collect::<BTreeSet<_>>()
            .len()
    }

    pub fn is_header(&self, row: &Row) -> bool {
        let names: BTreeSet<String> = row.cells.iter().map(|cell| column_key(cell.text)).collect();
        // Columns may be called 1, 2 and 3, and a row of data may hold those numbers.
        let has_word = || self.required.iter().any(|name| !Readings::of(name).is_number());
        self.required.is_subset(&names) && (self.spec.columns.is_none() || has_word())
    }

    /// Lays out a table from its first rows, none of which is blank. `is_sheet` says that rows stop
    /// at their last filled cell.
    pub fn layout(&self, head: &[Row], is_sheet: bool) -> Result<Layout> {
        if head.is_empty() {
            return Err(DataError::new("is empty"));
        }
        if let Some(columns) =
            self.spec.columns.as_ref().filter(|_| !head.iter().any(|row| self.is_header(row)))
        {
            return self.headerless(columns, head, is_sheet);
        }
        // A title may mention a column, but it is narrower than the table.
        let widest = head.iter().map(|row| row.cells.filled().count()).max().unwrap_or(0);
        let merit = |row: &Row| (self.matches(row), 2 * row.cells.filled().count() > widest);
        let header = (0..head.len()).rev().max_by_key(|&index| merit(&head[index])).unwrap_or(0);
        let names = head[header].cells.iter().map(|cell| clean(cell.text).into_owned()).collect();
        Ok(Layout { names, header: Some(header), skipped: header + 1 })
    }

    fn headerless(&self, columns: &[String], head: &[Row], is_sheet: bool) -> Result<Layout> {
        let is_title = |row: &Row| {
            let first = clean(row.cells.get(0).text);
            row.cells.len() == 1 && columns.len() > 2 && !Readings::of(&first).is_number()
        };
        let skipped = head.iter().position(|row| !is_title(row)).unwrap_or(0);
        let first = &head[skipped];
        let listed = keys(columns);
        let is_name = |text: &str| listed.contains(&column_key(text)) && !Readings::of(text).is_number();
        if 2 * first.cells.iter().filter(|cell| is_name(cell.text)).count() > columns.len() {
            let names: Vec<String> = first.cells.iter().map(|cell| clean(cell.text).into_owned()).collect();
            self.select(&names).map_err(|error| error.at_line(first.line))?;
        }
        let extent = head[skipped..].iter().map(|row| row.cells.extent()).max().unwrap_or(0);
        let width = if is_sheet { extent } else { first.cells.len() };
        let mut names = columns.to_vec();
        if width + 1 == names.len() && !self.required.contains(&self.label) {
            // In a sheet, a label left out of the middle looks the same as an empty last column.
            if is_sheet && names.last().is_some_and(|last| column_key(last) != self.label) {
                return Err(wrong_width(first, width, columns));
            }
            names.retain(|name| column_key(name) != self.label);
        }
        if first.cells.extent() > names.len() || (width < names.len() && !is_sheet) {
            return Err(wrong_width(first, width, columns));
        }
        Ok(Layout { names, header: None, skipped })
    }
}

fn wrong_width(row: &Row, width: usize, columns: &[String]) -> DataError {
    fault!("has {width} cells, but `columns` lists {} names", columns.len())
        .at_line(row.line)
        .with_help("list every column of the file in `columns`, in order, or give the file a header")
}
