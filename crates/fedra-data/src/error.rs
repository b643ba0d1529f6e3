//! The error for anything wrong with data, and the phrases its messages share.

use std::fmt;
use std::path::{Path, PathBuf};

pub type Result<T, E = DataError> = std::result::Result<T, E>;

/// A [`DataError`] with this formatted message.
macro_rules! fault {
    ($($message:tt)*) => { $crate::error::DataError::new(format!($($message)*)) };
}
pub(crate) use fault;

/// What is wrong with some data, where, and what to try.
///
/// It may quote cells, so it is shown where the data is and never sent to a peer.
#[derive(Clone, Debug, PartialEq)]
pub struct DataError(Box<Details>);

#[derive(Clone, Debug, Default, PartialEq)]
struct Details {
    file: Option<PathBuf>,
    line: Option<u32>,
    column: Option<String>,
    message: String,
    help: Option<String>,
    misfit: Option<Misfit>,
}

/// What an error says about the columns that were asked for, by their keys, without any value.
#[derive(Clone, Debug, PartialEq)]
pub enum Misfit {
    Absent(Vec<String>),
    OtherKind(String),
}

impl DataError {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self(Box::new(Details { message: message.into(), ..Details::default() }))
    }

    #[cfg(feature = "tables")]
    pub(crate) fn unreadable(cause: impl fmt::Display) -> Self {
        Self::new(format!("cannot be read: {cause}"))
    }

    pub(crate) fn in_file(mut self, file: &Path) -> Self {
        self.0.file.get_or_insert_with(|| file.to_owned());
        self
    }

    pub(crate) fn at_line(mut self, line: u32) -> Self {
        self.0.line = Some(line);
        self
    }

    pub(crate) fn in_column(mut self, column: &str) -> Self {
        self.0.column = Some(column.to_owned());
        self
    }

    pub(crate) fn with_help(mut self, help: impl Into<String>) -> Self {
        self.0.help = Some(help.into());
        self
    }

    pub(crate) fn with_misfit(mut self, misfit: Misfit) -> Self {
        self.0.misfit = Some(misfit);
        self
    }

    pub fn misfit(&self) -> Option<&Misfit> {
        self.0.misfit.as_ref()
    }

    pub fn file(&self) -> Option<&Path> {
        self.0.file.as_deref()
    }

    /// The line of a text file or the row of a sheet or Parquet file, from 1.
    pub fn line(&self) -> Option<u32> {
        self.0.line
    }

    pub fn column(&self) -> Option<&str> {
        self.0.column.as_deref()
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }

    pub fn help(&self) -> Option<&str> {
        self.0.help.as_deref()
    }
}

impl fmt::Display for DataError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.file(), self.line()) {
            (Some(file), Some(line)) => write!(f, "{}:{line}: ", file.display())?,
            (Some(file), None) => write!(f, "{}: ", file.display())?,
            (None, Some(line)) => write!(f, "line {line}: ")?,
            (None, None) => {}
        }
        if let Some(column) = self.column() {
            write!(f, "column {}: ", quote(column))?;
        }
        f.write_str(self.message())?;
        self.help().map_or(Ok(()), |help| write!(f, "\n  help: {help}"))
    }
}

impl std::error::Error for DataError {}

/// A value in backticks, cut short and without characters that could drive a terminal.
pub(crate) fn quote(value: &str) -> String {
    const SHOWN: usize = 60;
    let shown: String =
        value.chars().take(SHOWN).map(|c| if c.is_control() { '\u{fffd}' } else { c }).collect();
    let ellipsis = if value.chars().nth(SHOWN).is_some() { "…" } else { "" };
    format!("`{shown}{ellipsis}`")
}

/// The first few values, quoted, and how many more there are.
pub(crate) fn list(values: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut values = values.into_iter();
    let shown: Vec<String> = values.by_ref().take(12).map(|value| quote(value.as_ref())).collect();
    match values.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// "1 row", "2 rows".
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The candidate that `name` is most likely a misspelling of.
pub(crate) fn closest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    candidates
        .into_iter()
        .filter(|candidate| candidate.len().max(name.len()) <= 100)
        .map(|candidate| (strsim::normalized_damerau_levenshtein(name, candidate), candidate))
        .filter(|(likeness, _)| *likeness >= 0.7)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

pub(crate) fn located<W: fmt::Display>(
    file: &Path,
    warnings: impl IntoIterator<Item = W>,
) -> impl Iterator<Item = String> {
    warnings.into_iter().map(|warning| format!("{}: {warning}", file.display()))
}
