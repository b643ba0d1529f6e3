//! Reads files, or rows in memory. A format's reader yields text cells, and everything after that is
//! shared, so that a table means the same in every format.

mod build;
#[cfg(feature = "tables")]
mod collect;
#[cfg(feature = "tables")]
mod delimited;
mod header;
#[cfg(feature = "tables")]
mod idx;
#[cfg(feature = "tables")]
mod layout;
pub mod memory;
#[cfg(feature = "tables")]
mod parquet;
mod prose;
mod raw;
pub mod scoring;
#[cfg(feature = "tables")]
mod source;
#[cfg(feature = "tables")]
pub mod suggest;
mod typing;
#[cfg(feature = "tables")]
mod xlsx;

use std::path::Path;

use header::Request;
use memory::Rows;
use raw::RawTable;

use crate::error::DataError;

#[derive(Clone, Copy)]
pub enum Origin<'a> {
    #[cfg(feature = "tables")]
    File(&'a Path),
    Memory(&'a Rows),
}

#[cfg(feature = "tables")]
impl<'a, P: AsRef<Path> + ?Sized> From<&'a P> for Origin<'a> {
    fn from(path: &'a P) -> Self {
        Origin::File(path.as_ref())
    }
}

impl<'a> Origin<'a> {
    /// What messages call it.
    pub fn name(self) -> &'a Path {
        match self {
            #[cfg(feature = "tables")]
            Origin::File(path) => path,
            Origin::Memory(_) => Path::new("examples"),
        }
    }
}

fn read_raw<'a>(origin: impl Into<Origin<'a>>, request: &Request) -> Result<RawTable, DataError> {
    let origin = origin.into();
    let raw = match origin {
        #[cfg(feature = "tables")]
        Origin::File(path) => read_file(path, request),
        Origin::Memory(rows) => memory::read(rows, request),
    };
    raw.map_err(|error| error.in_file(origin.name()))
}

/// The file's first bytes say what it is, whatever its name.
#[cfg(feature = "tables")]
fn read_file(path: &Path, request: &Request) -> Result<RawTable, DataError> {
    let (magic, file) = source::open(path)?;
    match magic[..] {
        [b'P', b'A', b'R', b'1', ..] => source::contain_panics(|| parquet::read(file, request)),
        [b'P', b'K', 3, 4, ..] => source::contain_panics(|| xlsx::read(file, request)),
        [0xd0, 0xcf, 0x11, 0xe0, ..] => Err(DataError::new("is an old or password-protected workbook")
            .with_help("save it as .xlsx without a password, or as CSV UTF-8")),
        _ => delimited::read(source::decompressed(magic, file), request),
    }
}
