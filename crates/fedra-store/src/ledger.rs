//! A file of entries that must never be lost, such as the charges against a privacy budget. Each is durable before
//! what it stands for leaves.
//!
//! A seal beside the file has the number of entries and their digest, so that a changed or missing one is noticed. A
//! crash can leave one more than the seal counts, and a ledger that was never sealed has only such entries.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use fedra_core::{Error, Result, error};
use fedra_privacy::Digest;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Log, files};

const FORMAT: u32 = 1;

/// A file that only grows. Nothing in Fedra rewinds or deletes one.
pub struct Ledger {
    path: PathBuf,
    /// It covers every entry so far.
    seal: Seal,
    /// Opened by the first new entry, so that reading changes nothing.
    log: Option<Log>,
    lacks_last_line_break: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Seal {
    format: u32,
    entries: usize,
    digest: Digest,
}

#[derive(Serialize, Deserialize)]
struct Line<T> {
    format: u32,
    #[serde(flatten)]
    entry: T,
}

impl Ledger {
    /// The ledger at `path`, which may not exist yet, with its entries. Another process may be adding to it.
    pub fn open<T: DeserializeOwned>(path: PathBuf) -> Result<(Ledger, Vec<T>)> {
        // The seal is read first, since the file is never behind it.
        let expected: Option<Seal> = files::read_json(&seal_path(&path))?;
        let bytes = match fs::read(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Vec::new(),
            bytes => bytes.map_err(Error::cannot("read", &path))?,
        };
        let (mut seal, mut entries) =
            (Seal { format: FORMAT, entries: 0, digest: Digest::default() }, Vec::new());
        let (mut is_intact, mut lacks_last_line_break) = (expected.is_none(), false);
        for (whole, number) in bytes.split_inclusive(|&byte| byte == b'\n').zip(1..) {
            let line = whole.strip_suffix(b"\n");
            match serde_json::from_slice::<Line<T>>(whole) {
                Ok(Line { format: ..=FORMAT, entry }) => entries.push(entry),
                Ok(Line { format, .. }) => {
                    return Err(error!("{} has format {format}", path.display()).help("upgrade Fedra"));
                }
                // A crash cut it short, or left zeros, and so what it stood for never left.
                Err(cause) if line.is_none() && (cause.is_eof() || whole.ends_with(&[0, 0])) => break,
                Err(cause) => {
                    return Err(Ledger::damaged(
                        &path,
                        format!("line {number} of it cannot be read: {cause}"),
                    ));
                }
            }
            lacks_last_line_break = line.is_none();
            seal.extend(line.unwrap_or(whole));
            is_intact |= Some(seal) == expected;
        }
        if let Some(Seal { entries: sealed, .. }) = expected.filter(|_| !is_intact) {
            let problem = if seal.entries < sealed { "lacks some of" } else { "has other entries than" };
            let counted = format!("it {problem} the {sealed} that {} counts", seal_path(&path).display());
            return Err(Ledger::damaged(&path, counted));
        }
        Ok((Ledger { path, seal, log: None, lacks_last_line_break }, entries))
    }

    pub fn damaged(path: &Path, problem: String) -> Error {
        Error::of(fedra_core::ErrorKind::Storage, format!("{} is damaged: {problem}", path.display()))
            .help("what has been released is unknown without it, so restore the file from a backup that is up to date")
    }

    pub fn append(&mut self, entry: impl Serialize) -> Result<()> {
        let line = serde_json::to_string(&Line { format: FORMAT, entry }).expect("plain data");
        if std::mem::take(&mut self.lacks_last_line_break) {
            Log::end_line(&self.path)?;
        }
        let log = match &mut self.log {
            Some(log) => log,
            None => self.log.insert(Log::open(self.path.clone())?.0),
        };
        log.append(&line)?;
        log.sync()?;
        self.seal.extend(line.as_bytes());
        files::write_json(&seal_path(&self.path), &self.seal)
    }
}

impl Seal {
    fn extend(&mut self, line: &[u8]) {
        (self.entries, self.digest) = (self.entries + 1, Digest::of([&self.digest.0, line]));
    }
}

fn seal_path(ledger: &Path) -> PathBuf {
    ledger.with_extension("seal")
}
