//! Gathers the wanted columns from a stream of rows, refusing rows that do not fit the table.

use std::collections::BTreeSet;

use super::layout::Layout;
use crate::cell::number::Readings;
use crate::cell::text::column_key;
use crate::error::{DataError, Result, counted, fault, quote};
use crate::limits;
use crate::read::file::HEAD_ROWS;
use crate::read::file::row::Row;
use crate::read::header::{Request, is_unnamed};
use crate::read::raw::{RawColumn, RawTable, check_size, summary_row, too_many_columns};

const SUBTOTALS: [&str; 3] = ["subtotal", "sub-total", "grand total"];
const TOTALS: [&str; 9] =
    ["total", "totals", "sum", "average", "mean", "summe", "gesamt", "totale", "totaal"];

/// Takes the rows of a text file or a sheet.
pub struct Collector<'a> {
    request: &'a Request<'a>,
    is_sheet: bool,
    /// The first rows, held back until the header is found among them.
    head: Vec<Row>,
    body: Option<Body>,
}

impl<'a> Collector<'a> {
    pub fn new(request: &'a Request<'a>, is_sheet: bool) -> Self {
        Self { request, is_sheet, head: Vec::new(), body: None }
    }

    pub fn push(&mut self, row: &Row) -> Result<()> {
        if row.cells.len() > limits::COLUMNS {
            return Err(too_many_columns().at_line(row.line));
        }
        if row.cells.filled().next().is_none() {
            return Ok(());
        }
        if let Some(body) = &mut self.body {
            return body.push(row);
        }
        self.head.push(row.clone());
        if self.head.len() == HEAD_ROWS {
            self.body = Some(self.start()?);
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<RawTable> {
        self.body.take().map_or_else(|| self.start(), Ok)?.finish()
    }

    fn start(&mut self) -> Result<Body> {
        let head = std::mem::take(&mut self.head);
        let layout = self.request.layout(&head, self.is_sheet)?;
        let mut body = Body::new(self.request, &layout, &head, self.is_sheet)?;
        head[layout.skipped..].iter().try_for_each(|row| body.push(row))?;
        Ok(body)
    }
}

struct Body {
    table: RawTable,
    /// The table's columns, while they are filled.
    columns: Vec<(String, RawColumn)>,
    /// The first bytes with which a second header or a row of totals may start.
    initials: [bool; 256],
    is_sheet: bool,
    is_prose: bool,
    /// The number of cells up to the last named column.
    width: usize,
    /// The number of cells in the first row of data.
    first_len: Option<usize>,
    /// Empty where a row of data could be mistaken for the header.
    header_names: BTreeSet<String>,
    /// Columns without a name, not yet warned about, where every column is meant to be read.
    unnamed: Vec<usize>,
    repeated_headers: usize,
    /// The rows that start with a word like "total": how many, and the last one's line and word.
    totals: (usize, u32, String),
    cells_seen: u64,
}

impl Body {
    fn new(request: &Request, layout: &Layout, head: &[Row], is_sheet: bool) -> Result<Self> {
        let header_line = head[layout.header.unwrap_or(layout.skipped)].line;
        let columns = request.select(&layout.names).map_err(|error| error.at_line(header_line))?;
        let header: Vec<String> = layout.names.iter().map(|name| column_key(name)).collect();
        let above = &head[..layout.header.unwrap_or(layout.skipped)];
        refuse_data_above(above, layout.names.len(), header_line)?;
        let titles = above.iter().filter(|row| !row.cells.get(0).text.starts_with("sep=")).count();
        let mut warnings = Vec::new();
        if titles > 0 {
            warnings.push(format!(
                "skipped {} above the table, which starts at line {header_line}",
                counted(titles, "row")
            ));
        }
        let is_distinctive = header.contains(&request.label) && !Readings::of(&request.label).is_number();
        let named = header.iter().filter(|key| is_distinctive && !key.is_empty());
        let width = header.iter().rposition(|key| !key.is_empty()).map_or(0, |last| last + 1);
        let is_lost = |&index: &usize| {
            request.all_except.is_some() && header.get(index).is_none_or(|key| is_unnamed(key))
        };
        let widest = head.iter().map(|row| row.cells.len()).max().unwrap_or(0);
        let words = header.iter().map(String::as_str).chain(TOTALS).chain(SUBTOTALS);
        let mut initials = std::array::from_fn(|byte| !(byte as u8).is_ascii_alphanumeric());
        for initial in words.filter_map(|word| word.bytes().next()) {
            (initials[usize::from(initial)], initials[usize::from(initial.to_ascii_uppercase())]) =
                (true, true);
        }
        Ok(Self {
            columns: columns.into_iter().collect(),
            initials,
            is_sheet,
            is_prose: request.is_prose,
            width,
            first_len: None,
            header_names: named.cloned().collect(),
            unnamed: (0..widest).filter(is_lost).collect(),
            repeated_headers: 0,
            totals: Default::default(),
            cells_seen: 0,
            table: RawTable {
                header,
                is_headerless: layout.header.is_none(),
                warnings,
                ..RawTable::default()
            },
        })
    }

    fn push(&mut self, row: &Row) -> Result<()> {
        self.cells_seen += row.cells.len().max(self.width) as u64;
        check_size(self.table.lines.len() as u64 + 1, self.cells_seen)?;
        if row.is_summary {
            return Err(summary_row(row.line, "it has SUBTOTAL formulas"));
        }
        let is_suspect = |text: &&str| self.initials[usize::from(text.as_bytes()[0])];
        if let Some(opening) =
            row.cells.filled().next().map(|cell| cell.text).filter(is_suspect).map(column_key)
        {
            if self.header_names.contains(&opening) && self.is_repeated_header(row)? {
                self.repeated_headers += 1;
                return Ok(());
            }
            if !self.is_prose {
                self.note_totals(row.line, opening)?;
            }
        }
        self.check_width(row)?;
        if let Some(found) = self.unnamed.iter().position(|&index| !row.cells.get(index).is_blank()) {
            let number = self.unnamed.remove(found) + 1;
            self.table.warnings.push(format!("column {number} has no name, so it is not used"));
        }
        for (_, column) in &mut self.columns {
            column.push(row.cells.get(column.position), row.line)?;
        }
        self.table.lines.push(row.line);
        Ok(())
    }

    /// Joining exports leaves their headers behind, which is harmless only if they are the same.
    fn is_repeated_header(&self, row: &Row) -> Result<bool> {
        let names: BTreeSet<String> = row.cells.filled().map(|cell| column_key(cell.text)).collect();
        if names != self.header_names {
            return Ok(false);
        }
        if self
            .table
            .header
            .iter()
            .enumerate()
            .all(|(index, key)| column_key(row.cells.get(index).text) == *key)
        {
            return Ok(true);
        }
        Err(DataError::new("is a second header, with the columns in another order")
            .at_line(row.line)
            .with_help("put the columns of both parts in the same order"))
    }

    fn note_totals(&mut self, line: u32, opening: String) -> Result<()> {
        match opening.trim_end_matches([':', ' ']) {
            word if SUBTOTALS.contains(&word) => return Err(summary_row(line, &quote(&opening))),
            word if TOTALS.contains(&word) => {
                self.totals = (self.totals.0 + 1, line, opening);
            }
            _ => {}
        }
        Ok(())
    }

    /// A row with a cell too many or too few would put values under the wrong names.
    fn check_width(&mut self, row: &Row) -> Result<()> {
        let (len, extent) = (row.cells.len(), row.cells.extent());
        let first_len = *self.first_len.get_or_insert(len);
        let (found, expected) = match self.is_sheet {
            // A sheet's cells cannot slip, so anything beside a headed table is a note.
            true if extent <= self.width || !self.table.is_headerless => return Ok(()),
            _ if extent > self.width => (extent, self.width),
            _ if len < self.width => (len, self.width),
            _ if len != first_len => (len, first_len),
            _ => return Ok(()),
        };
        let help = if found > expected {
            "put quotes around a value that contains the separator, and give every column a name"
        } else {
            "give the row a cell for every column, empty where the value is missing, or delete it if it is a note"
        };
        Err(fault!("has {}, but the table has {expected} columns", counted(found, "cell"))
            .at_line(row.line)
            .with_help(help))
    }

    fn finish(mut self) -> Result<RawTable> {
        // Such a word is an ordinary category if other rows have it too.
        if let (1, line, word) = &self.totals
            && self.table.lines.len() > 2
            && self.table.lines.iter().rev().take(3).any(|last| last == line)
        {
            return Err(summary_row(*line, &quote(word)));
        }
        if self.repeated_headers > 0 {
            self.table
                .warnings
                .push(format!("skipped {}", counted(self.repeated_headers, "repeated header")));
        }
        Ok(RawTable { columns: self.columns.into_iter().collect(), ..self.table })
    }
}

/// Titles are skipped, but rows of data must not be.
fn refuse_data_above(above: &[Row], width: usize, header_line: u32) -> Result<()> {
    let is_data = |row: &&Row| {
        let numbers = row.cells.filled().filter(|cell| Readings::of(cell.text.trim()).is_number()).count();
        numbers >= 2 && 4 * row.cells.filled().count() >= 3 * width
    };
    above.iter().find(is_data).map_or(Ok(()), |row| {
        Err(fault!("looks like data, but the header is below it, on line {header_line}")
            .at_line(row.line)
            .with_help("move the header to the top, or delete the rows above it"))
    })
}
