//! The readers of files. A device's build has none of them.

mod arrays;
mod collect;
mod columnar;
mod database;
mod delimited;
mod idx;
mod layout;
mod leaks;
pub mod outline;
mod progress;
mod row;
mod source;
pub mod suggest;
pub mod suggest_study;
mod table_file;
mod text;
mod xlsx;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use columnar::Part;
use encoding_rs::Encoding;
pub use progress::PROGRESS;
pub use table_file::is_table_file;

use super::Origin;
use super::header::Request;
use super::raw::RawTable;
use crate::cell::text::column_key;
use crate::error::{DataError, Result, fault, list, quote};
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

    fn read_cells(&self, request: &Request) -> Result<RawTable> {
        match self.as_ref() {
            path if is_table_file(path) => table_file::read(path, request),
            path => read_file(path, None, request),
        }
    }

    fn plain_lines(&self, column: &str) -> Result<Option<Vec<String>>> {
        let path = self.as_ref();
        let is_plain = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("txt"));
        if is_plain { read_lines(path, column).map_err(|error| error.in_file(path)) } else { Ok(None) }
    }
}

/// The file's first bytes say what it is, whatever its name.
fn read_file(path: &Path, encoding: Option<&'static Encoding>, request: &Request) -> Result<RawTable> {
    if path.is_dir() {
        return read_folder(path, request);
    }
    let (magic, file) = source::open(path)?;
    match magic[..] {
        [b'P', b'A', b'R', b'1', ..] => columnar::read_parquet(path, &[Part::whole(path)], request),
        [b'A', b'R', b'R', b'O', b'W', b'1', 0, ..] => {
            source::contain_panics(|| columnar::read_feather(path, file, request))
        }
        [b'P', b'K', 3, 4, ..] => source::contain_panics(|| read_archive(path, file, encoding, request)),
        _ => delimited::read(path, source::decompressed(magic, file)?, encoding, request),
    }
}

fn read_folder(path: &Path, request: &Request) -> Result<RawTable> {
    let parts = Part::all_in(path, &[], 0)?;
    match parts.iter().find(|part| !part.is_parquet()) {
        None if !parts.is_empty() => columnar::read_parquet(path, &parts, request),
        Some(other) if parts.iter().any(Part::is_parquet) => {
            Err(DataError::new("is among a folder's Parquet files, but is not one")
                .with_help("move it away")
                .in_file(other.path()))
        }
        _ => Err(DataError::new("is a folder without Parquet files")
            .with_help("a folder of images needs `format = \"idx\"`")),
    }
}

/// A workbook, or one file of text that has been zipped.
fn read_archive(
    path: &Path,
    file: File,
    encoding: Option<&'static Encoding>,
    request: &Request,
) -> Result<RawTable> {
    let mut archive = zip::ZipArchive::new(&file).map_err(xlsx::not_a_workbook)?;
    let names = archive.file_names().map(|name| name.map(String::from).map_err(xlsx::not_a_workbook));
    let mut names = names.collect::<Result<Vec<_>>>()?;
    names.retain(|name| !name.ends_with('/') && !name.starts_with("__MACOSX/"));
    match &names[..] {
        _ if names.iter().any(|name| name.to_lowercase().starts_with("xl/")) => xlsx::read(file, request),
        _ if names.iter().any(|name| name == "content.xml") => {
            Err(DataError::new("is an OpenDocument file").with_help("save it as .xlsx or CSV"))
        }
        [name] => delimited::read(
            path,
            source::bounded(archive.by_name(name).map_err(DataError::unreadable)?),
            encoding,
            request,
        ),
        _ => Err(fault!(
            "is neither a readable .xlsx workbook nor an archive of one table: it holds {}",
            list(names)
        )
        .with_help("unpack it first")),
    }
}

fn read_lines(path: &Path, column: &str) -> Result<Option<Vec<String>>> {
    let ((magic, file), mut text) = (source::open(path)?, String::new());
    let guess = text::Guess::default();
    let mut reader = text::decoded(source::decompressed(magic, file)?, None, &guess).take(PROSE_BYTES);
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
