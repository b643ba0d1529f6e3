//! `ledger.jsonl`: charges against a privacy budget, each durable before what it pays for leaves.

use std::path::Path;

use fedra_core::{Error, Result, error};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::log::Log;
use crate::names;

const FORMAT: u32 = 1;

/// A file that only grows. Nothing in Fedra rewinds or deletes one.
pub struct Ledger(Log);

#[derive(Serialize, Deserialize)]
struct Line<T> {
    format: u32,
    #[serde(flatten)]
    charge: T,
}

impl Ledger {
    /// Opens the ledger in `folder`, with its charges so far.
    pub fn open<T: DeserializeOwned>(folder: &Path) -> Result<(Ledger, Vec<T>)> {
        let path = folder.join(names::LEDGER);
        let (log, text) = Log::open(path.clone())?;
        Ok((Ledger(log), parse(&text, &path)?))
    }

    /// The charges in `folder`, which another process may be adding to.
    pub fn read<T: DeserializeOwned>(folder: &Path) -> Result<Vec<T>> {
        let path = folder.join(names::LEDGER);
        if !path.try_exists().map_err(Error::cannot("read", &path))? {
            return Ok(Vec::new());
        }
        let text = std::fs::read_to_string(&path).map_err(Error::cannot("read", &path))?;
        parse(&text[..text.rfind('\n').map_or(0, |end| end + 1)], &path)
    }

    pub fn charge(&mut self, charge: impl Serialize) -> Result<()> {
        let line = Line { format: FORMAT, charge };
        self.0.append(serde_json::to_string(&line).expect("plain data"))?;
        self.0.sync()
    }
}

fn parse<T: DeserializeOwned>(text: &str, path: &Path) -> Result<Vec<T>> {
    let charges = text.lines().zip(1..).map(|(line, number)| {
        let damaged = |cause: &dyn std::fmt::Display| {
            error!("line {number} of {} cannot be read: {cause}", path.display())
                .help("what was spent is unknown without it, so restore the file from a backup")
        };
        match serde_json::from_str::<Line<T>>(line).map_err(|cause| damaged(&cause))? {
            Line { format: ..=FORMAT, charge, .. } => Ok(charge),
            Line { format, .. } => Err(damaged(&format!("it has format {format}")).help("upgrade Fedra")),
        }
    });
    charges.collect()
}
