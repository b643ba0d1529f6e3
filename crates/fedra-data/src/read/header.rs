//! Finds a table's header, and the wanted columns in it.

use std::collections::{BTreeMap, BTreeSet};

use super::raw::{Cells, RawColumn, Row};
use crate::cell::number::Readings;
use crate::cell::text::{clean, column_key};
use crate::error::{DataError, closest, list, quote};
use crate::spec::{TableSpec, keys};

/// The columns to read, by key.
pub struct Request<'a> {
    pub spec: &'a TableSpec,
    pub label: String,
    pub required: BTreeSet<String>,
    /// If set, every named column is read except these.
    pub all_except: Option<BTreeSet<String>>,
    /// Whether the label's column holds free text, in which any word or mark may occur.
    pub is_prose: bool,
}

/// Where a table's columns are, and where its rows start.
pub struct Layout {
    /// Empty for a column without a name.
    pub names: Vec<String>,
    /// The index of the header among the rows that were searched.
    pub header: Option<usize>,
    /// How many of those rows come before the data.
    pub skipped: usize,
}

impl<'a> Request<'a> {
    pub fn only(spec: &'a TableSpec, required: BTreeSet<String>) -> Self {
        Self { spec, label: column_key(&spec.label), required, all_except: None, is_prose: false }
    }

    /// How many of the columns that the job names appear in a row.
    pub fn matches(&self, row: &Row) -> usize {
        let names = row.cells.iter().map(|cell| column_key(cell.text));
        names
            .filter(|name| self.required.contains(name) || *name == self.label)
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
    pub fn layout(&self, head: &[Row], is_sheet: bool) -> Result<Layout, DataError> {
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

    fn headerless(&self, columns: &[String], head: &[Row], is_sheet: bool) -> Result<Layout, DataError> {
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

    /// The wanted columns among `names`, still without cells.
    pub fn select(&self, names: &[String]) -> Result<BTreeMap<String, RawColumn>, DataError> {
        let mut selected = BTreeMap::new();
        for (position, name) in names.iter().enumerate() {
            let key = column_key(name);
            let is_swept =
                self.all_except.as_ref().is_some_and(|except| !except.contains(&key) && !is_unnamed(&key));
            if !is_swept && !self.required.contains(&key) {
                continue;
            }
            let column = RawColumn { name: name.clone(), position, cells: Cells::default() };
            if let Some(twin) = selected.insert(key, column) {
                return Err(DataError::new(format!(
                    "names both column {} and column {}",
                    twin.position + 1,
                    position + 1
                ))
                .in_column(name)
                .with_help("rename or remove one of them"));
            }
        }
        let absent: Vec<&String> = self.required.iter().filter(|key| !selected.contains_key(*key)).collect();
        match absent[..] {
            [] => Ok(selected),
            [first, ..] => Err(no_such_column(&list(&absent), first, names)),
        }
    }
}

/// Whether a column has no name, or the one that pandas gives to a row index.
pub fn is_unnamed(key: &str) -> bool {
    key.is_empty() || key.starts_with("unnamed: ") || key.starts_with("__index_level_")
}

pub fn no_such_column(described: &str, key: &str, names: &[String]) -> DataError {
    let present = keys(names);
    let is_data = 2 * names.iter().filter(|name| Readings::of(name).is_number()).count() > names.len();
    let candidates = || present.iter().map(String::as_str);
    // One slip in three letters is too large a share of the name for `closest`.
    let one_slip_away =
        || candidates().find(|name| key.len() == 3 && strsim::damerau_levenshtein(key, name) == 1);
    let help = match closest(key, candidates()).or_else(one_slip_away) {
        Some(near) => format!("did you mean {}?", quote(near)),
        None if is_data => "if the file has no header, name its columns in `columns`".to_owned(),
        None => format!("its columns are {}", list(names.iter().filter(|name| !name.is_empty()))),
    };
    DataError::new(format!("has no column {described}")).with_help(help)
}

fn wrong_width(row: &Row, width: usize, columns: &[String]) -> DataError {
    DataError::new(format!("has {width} cells, but `columns` lists {} names", columns.len()))
        .at_line(row.line)
        .with_help("list every column of the file in `columns`, in order, or give the file a header")
}
