//! Says how far a long read has come.

use std::path::Path;
use std::time::{Duration, Instant};

/// The target of these events in the log.
pub const PROGRESS: &str = "fedra::reading";
const INTERVAL: Duration = Duration::from_secs(3);

pub struct Progress<'a> {
    path: &'a Path,
    told: Instant,
}

impl<'a> Progress<'a> {
    pub fn new(path: &'a Path) -> Self {
        Progress { path, told: Instant::now() }
    }

    pub fn note(&mut self, rows: usize) {
        if self.told.elapsed() >= INTERVAL {
            tracing::info!(target: PROGRESS, "reading {}: {rows} rows so far", self.path.display());
            self.told = Instant::now();
        }
    }
}
