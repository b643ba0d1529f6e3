//! The readers of files. A device's build has none of them.

mod collect;
mod delimited;
mod idx;
mod layout;
pub mod outline;
mod parquet;
mod row;
mod source;
pub mod suggest;
mod xlsx;

use std::io::Read;
use std::path::Path;

use super::Origin;
use super::header::Request;
use super::raw::RawTable;
use crate::cell::text::column_key;
use crate::error::{DataError, Result, quote};
use crate::limits;

const ROW_BYTES: usize = 16 << 20;
/// How much of a file of text decides whether it is quoted, and the most that a plain one may hold.
const PROSE_BYTES: u64 = 16 << 20;
/// What a compressed file may expand to.
const EXPANDED_BYTES: u64 = 4 << 30;
/// How far down a file its header is looked for, in rows that are not empty.
const HEAD_ROWS: usize = 100;

impl<P: AsRef<Path>> Origin for P {
    fn name(&self) -> &Path {
        self.as_ref()
    }

    /// The file's first bytes say what it is, whatever its name.
    fn read_cells(&self, request: &Request) -> Result<RawTable> {
        let (magic, file) = source::open(self.as_ref())?;
        match magic[..] {
            [b'P', b'A', b'R', b'1', ..] => source::contain_panics(|| parquet::read(file, request)),
            [b'P', b'K', 3, 4, ..] => source::contain_panics(|| xlsx::read(file, request)),
            [0xd0, 0xcf, 0x11, 0xe0, ..] => Err(DataError::new("is an old or password-protected workbook")
                .with_help("save it as .xlsx without a password, or as CSV UTF-8")),
            _ => delimited::read(source::decompressed(magic, file), request),
        }
    }

    fn plain_lines(&self, column: &str) -> Result<Option<Vec<String>>> {
        let path = self.as_ref();
        let is_plain = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("txt"));
        if is_plain { read_lines(path, column).map_err(|error| error.in_file(path)) } else { Ok(None) }
    }
}

fn read_lines(path: &Path, column: &str) -> Result<Option<Vec<String>>> {
    let ((magic, file), mut text) = (source::open(path)?, String::new());
    let mut reader = delimited::decoded(source::decompressed(magic, file)).take(PROSE_BYTES);
    reader.read_to_string(&mut text).map_err(DataError::unreadable)?;
    let lines = || text.split(['\r', '\n']).filter(|line| !line.trim().is_empty());
    let first = lines().next().ok_or_else(|| DataError::new("is empty"))?;
    if first.split([',', ';', '|', '\t']).any(|name| column_key(name) == column_key(column)) {
        return Ok(None);
    }
    if reader.limit() == 0 || lines().any(|line| line.len() > limits::CELL_BYTES) {
        return Err(DataError::new("is over 16 MiB, or has a line of over 64 KiB")
            .with_help(format!("give a table with the column {}, and shorter lines", quote(column))));
    }
    Ok(Some(lines().map(str::to_owned).collect()))
}
