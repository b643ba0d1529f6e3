//! The public face of a job, which shows none of its settings.

use std::path::Path;

use fedra_core::{Error, Result};

/// A job: what to train, how, and on which data. It has been checked, so it can be run.
#[derive(Clone)]
pub struct Job(pub(crate) fedra_job::Job);

impl Job {
    /// Reads a job file. Its paths are relative to its own folder.
    pub fn read(path: impl AsRef<Path>) -> Result<Job> {
        Job::read_with(path, [""; 0])
    }

    /// Reads a job file with overrides, each `table.key=value` as `--set` takes it.
    pub fn read_with(
        path: impl AsRef<Path>,
        overrides: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Job> {
        let overrides = overrides.into_iter().map(|assignment| assignment.as_ref().to_owned());
        fedra_job::Job::read(path.as_ref(), overrides.collect()).map(Job)
    }
}

impl std::str::FromStr for Job {
    type Err = Error;

    /// Reads a job from its text. Its paths are relative to the current folder.
    fn from_str(text: &str) -> Result<Job> {
        text.parse().map(Job)
    }
}

impl std::fmt::Debug for Job {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}
