//! Reads files, or rows in memory. A format's reader yields text cells, and everything after that is
//! shared, so that a table means the same in every format.

mod build;
mod derive;
mod doubts;
#[cfg(feature = "tables")]
pub mod file;
mod frame;
mod header;
pub mod memory;
mod prose;
mod raw;
pub mod scoring;
mod typing;

use std::path::Path;

use header::Request;
use raw::RawTable;

use crate::error::Result;

/// Where a table's rows are: at a path, or in memory.
pub trait Origin {
    /// What messages call it.
    fn name(&self) -> &Path;

    fn read_cells(&self, request: &Request) -> Result<RawTable>;

    /// Its lines, if it is plain text and has no header that names `column`.
    fn plain_lines(&self, _column: &str) -> Result<Option<Vec<String>>> {
        Ok(None)
    }
}

fn read_raw(origin: &dyn Origin, request: &Request) -> Result<RawTable> {
    derive::read(origin, request).map_err(|error| error.in_file(origin.name()))
}
