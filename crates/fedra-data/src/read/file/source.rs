//! Opens files, undoes gzip, and keeps a corrupt file from taking the process down.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Cursor, Read};
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::Once;

use flate2::read::MultiGzDecoder;

use crate::error::{DataError, Result};
use crate::read::file::EXPANDED_BYTES;

/// Returns a file's first bytes, and the file positioned after them.
pub fn open(path: &Path) -> Result<(Vec<u8>, File)> {
    if path.is_dir() {
        return Err(DataError::new("is a folder, not a file")
            .with_help("a folder of images needs `format = \"idx\"`"));
    }
    let mut file = File::open(path).map_err(DataError::unreadable)?;
    let mut magic = Vec::new();
    file.by_ref().take(4).read_to_end(&mut magic).map_err(DataError::unreadable)?;
    Ok((magic, file))
}

/// The whole content of a file from [`open`].
pub fn decompressed(magic: Vec<u8>, file: File) -> Box<dyn Read> {
    let is_gzip = magic.starts_with(&[0x1f, 0x8b]);
    let whole = Cursor::new(magic).chain(file);
    if is_gzip {
        Box::new(Expanded(MultiGzDecoder::new(whole).take(EXPANDED_BYTES)))
    } else {
        Box::new(whole)
    }
}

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
