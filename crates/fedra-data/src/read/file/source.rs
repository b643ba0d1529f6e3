//! Opens files, undoes compression, and keeps a corrupt file from taking the process down.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Cursor, Read};
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::Once;

use flate2::read::MultiGzDecoder;
use lzma_rust2::XzReader;

use crate::error::{DataError, Result};
use crate::read::file::EXPANDED_BYTES;

/// Returns a file's first bytes, and the file positioned after them.
pub fn open(path: &Path) -> Result<(Vec<u8>, File)> {
    let mut file = File::open(path).map_err(DataError::unreadable)?;
    let mut magic = Vec::new();
    file.by_ref().take(32).read_to_end(&mut magic).map_err(DataError::unreadable)?;
    Ok((magic, file))
}

/// The whole content of a file from [`open`].
pub fn decompressed(magic: Vec<u8>, file: File) -> Result<Box<dyn Read>> {
    let whole = Cursor::new(magic.clone()).chain(file);
    Ok(match magic[..] {
        [0x1f, 0x8b, ..] => Box::new(bounded(MultiGzDecoder::new(whole))),
        [b'B', b'Z', b'h', b'1'..=b'9', 0x31, 0x41, ..] => {
            Box::new(bounded(bzip2::read::MultiBzDecoder::new(whole)))
        }
        [0xfd, b'7', b'z', b'X', b'Z', ..] => {
            Box::new(bounded(XzReader::new_mem_limit(io::BufReader::new(whole), true, 1 << 18)))
        }
        [0x28, 0xb5, 0x2f, 0xfd, ..] => {
            Box::new(bounded(zstd::Decoder::new(whole).map_err(DataError::unreadable)?))
        }
        _ => Box::new(whole),
    })
}

pub fn bounded(expanding: impl Read) -> impl Read {
    Expanded(expanding.take(EXPANDED_BYTES))
}

/// Fails, with the way to export it, on the `start` of a file in a format that is not read.
pub fn refuse_other_formats(start: &[u8]) -> Result<()> {
    let (format, export) = match start {
        [0xd0, 0xcf, 0x11, 0xe0, ..] => {
            ("an old or password-protected workbook", "save it as .xlsx without a password, or as CSV")
        }
        [0x69..=0x73, 1 | 2, 1, 0, ..] => STATA,
        _ if start.starts_with(b"<stata_dta>") => STATA,
        [b'$', b'F', b'L', b'2' | b'3', ..] => ("an SPSS file", "in SPSS, use File > Export > CSV Data"),
        _ if start.get(12..16) == Some(&[0xc2, 0xea, 0x81, 0x60])
            || start.starts_with(b"HEADER RECORD*******") =>
        {
            ("a SAS file", "in SAS, use `proc export` with `dbms=csv`")
        }
        [b'X', b'\n', 0, 0, ..] | [b'R', b'D', b'X', b'2' | b'3', b'\n', ..] => {
            ("an R data file", "in R, use `write.csv`")
        }
        _ if start.starts_with(b"SQLite format 3") => {
            ("an SQLite database", "export a table with `sqlite3 -csv -header`")
        }
        _ if start.starts_with(b"FEA1") => {
            ("a Feather file of version 1", "write it again with a newer Arrow")
        }
        _ if start.starts_with(b"PAR1")
            || start.starts_with(b"ARROW1")
            || start.starts_with(b"PK\x03\x04") =>
        {
            ("a table inside an archive", "unpack it first")
        }
        _ if start.contains(&0) => (
            "not UTF-8 or other text, and no other table that can be read",
            "export it as CSV, .xlsx or Parquet; UTF-16 needs its byte-order mark",
        ),
        _ => return Ok(()),
    };
    Err(DataError::new(format!("is {format}")).with_help(export))
}

const STATA: (&str, &str) = ("a Stata file", "in Stata, use `export delimited`");

/// Fails at its limit, where `Take` alone would pass off a part as the whole.
struct Expanded<R>(io::Take<R>);

impl<R: Read> Read for Expanded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.0.limit() == 0 {
            return Err(io::Error::other("it expands to over 4 GiB; decompress it first"));
        }
        self.0.read(buffer)
    }
}

/// Runs a library that may panic on a corrupt file, and reports that as an error.
pub fn contain_panics<T>(read: impl FnOnce() -> Result<T>) -> Result<T> {
    thread_local!(static CONTAINING: Cell<bool> = const { Cell::new(false) });
    static SILENCER: Once = Once::new();
    // The default hook would print the panic, which may quote the file, before we could catch it.
    SILENCER.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !CONTAINING.get() {
                report(panic);
            }
        }));
    });
    CONTAINING.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(read));
    CONTAINING.set(false);
    outcome.unwrap_or_else(|_| {
        Err(DataError::new("is damaged, or uses a feature that cannot be read")
            .with_help("export it again, or as CSV"))
    })
}
