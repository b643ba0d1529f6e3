//! The lines of a run's record, for sites to fetch. A long run's are in a file, so that memory does not grow with them.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use tempfile::SpooledTempFile;

use super::limits::RECORD_PORTION;

const IN_MEMORY: usize = 1 << 20;

pub struct Record {
    text: SpooledTempFile,
    /// Where each line begins, and then where the last one ends.
    bounds: Vec<u64>,
}

impl Record {
    pub fn new(spool: &Path) -> Record {
        Record { text: tempfile::spooled_tempfile_in(IN_MEMORY, spool), bounds: vec![0] }
    }

    pub fn entries(&self) -> usize {
        self.bounds.len() - 1
    }

    pub fn push(&mut self, line: &str) -> io::Result<()> {
        let start = self.text.seek(SeekFrom::Start(self.bounds[self.entries()]))?;
        self.text.write_all(line.as_bytes())?;
        self.bounds.push(start + line.len() as u64);
        Ok(())
    }

    /// The next portion of lines after so many `entries`, and whether that is all of them. A site asks again for those
    /// that cannot be read.
    pub fn after(&mut self, entries: usize) -> (Vec<String>, bool) {
        let (mut portion, first) = (Vec::new(), self.bounds[entries]);
        for bounds in self.bounds[entries..].windows(2) {
            let mut line = String::new();
            let mut read = || {
                self.text.seek(SeekFrom::Start(bounds[0]))?;
                Read::take(&mut self.text, bounds[1] - bounds[0]).read_to_string(&mut line)
            };
            if bounds[0] - first >= RECORD_PORTION as u64 || read().is_err() {
                return (portion, false);
            }
            portion.push(line);
        }
        (portion, true)
    }
}
