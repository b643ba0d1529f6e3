//! Lines of text in memory, as the bytes that a model reads.
//!
//! The alphabet is the 256 bytes of UTF-8, so sites have no vocabulary to agree on or to give away.

use crate::error::{DataError, Result};
use crate::spec::{SpecError, TableSpec, Task};
use crate::table::Table;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TextSpec {
    pub text: String,
    pub columns: Option<Vec<String>>,
    pub subject: Option<String>,
    pub split: Option<String>,
    pub partition_by: Vec<String>,
    pub sheet: Option<String>,
    pub isolates_rows: bool,
}

impl TextSpec {
    /// Finds the mistakes that show without opening a file.
    pub fn validate(&self) -> Result<(), SpecError> {
        let spec = self.as_table();
        spec.validate().map_err(|SpecError { key, message }| SpecError {
            key: if key == "label" { "text" } else { key },
            message: message.replace("the `label` column", "the `text` column"),
        })?;
        // A client's name is shown and recorded, so it must not be what the client wrote.
        if crate::spec::keys(&self.partition_by).contains(&crate::column_key(&self.text)) {
            return Err(SpecError { key: "partition_by", message: "cannot name the `text` column".into() });
        }
        Ok(())
    }

    /// The text stands in the label's place.
    pub(crate) fn as_table(&self) -> TableSpec {
        let TextSpec { text, columns, subject, split, partition_by, sheet, isolates_rows } = self.clone();
        TableSpec {
            columns,
            subject,
            split,
            partition_by,
            sheet,
            isolates_rows,
            ..TableSpec::new(Task::Multiclass, text)
        }
    }
}

/// Lines end to end, with [`Lines::BREAK`] before and after each.
#[derive(Clone)]
pub struct Lines {
    bytes: Vec<u8>,
    bounds: Vec<u32>,
}

impl Default for Lines {
    fn default() -> Self {
        Self { bytes: vec![Self::BREAK], bounds: vec![0] }
    }
}

impl Lines {
    /// What starts a line, and ends it.
    pub const BREAK: u8 = b'\n';

    pub fn push(&mut self, line: &[u8]) -> Result<()> {
        let end = u32::try_from(self.bytes.len() + line.len());
        self.bounds.push(end.map_err(|_| DataError::new("holds over 4 GiB of text"))?);
        self.bytes.extend_from_slice(line);
        self.bytes.push(Self::BREAK);
        Ok(())
    }

    pub fn count(&self) -> usize {
        self.bounds.len() - 1
    }

    /// Every line, with the breaks.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Where the breaks between lines are among the [`bytes`](Self::bytes).
    pub fn bounds(&self) -> &[u32] {
        &self.bounds
    }
}

pub struct Corpus {
    pub lines: Lines,
    /// The same rows' subjects, splits and groups. It has no features.
    pub table: Table,
}

/// Lines to continue.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Prompts {
    /// The text of every row that is not blank.
    pub lines: Vec<String>,
    pub kept: Vec<Vec<String>>,
    /// What the file's owner should know about how it was read.
    pub warnings: Vec<String>,
}
