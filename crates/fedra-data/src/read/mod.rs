//! Reads files. A format's reader yields text cells, and everything after that is shared, so that
//! a table means the same in every format.

mod build;
mod collect;
mod delimited;
mod header;
mod idx;
mod parquet;
mod prose;
mod raw;
pub mod scoring;
mod source;
pub mod suggest;
mod typing;
mod xlsx;

use std::path::Path;

use crate::error::DataError;
use header::Request;
use raw::RawTable;

/// Reads the requested columns. The file's first bytes say what it is, whatever its name.
fn read_raw(path: &Path, request: &Request) -> Result<RawTable, DataError> {
    let read = || {
        let (magic, file) = source::open(path)?;
        match magic[..] {
            [b'P', b'A', b'R', b'1', ..] => source::contain_panics(|| parquet::read(file, request)),
            [b'P', b'K', 3, 4, ..] => source::contain_panics(|| xlsx::read(file, request)),
            [0xd0, 0xcf, 0x11, 0xe0, ..] => Err(DataError::new("is an old or password-protected workbook")
                .with_help("save it as .xlsx without a password, or as CSV UTF-8")),
            _ => delimited::read(source::decompressed(magic, file), request),
        }
    };
    read().map_err(|error| error.in_file(path))
}
