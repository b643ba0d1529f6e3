//! `policy.toml`: what a site will and will not do, whatever the coordinator asks.

use std::path::Path;

use serde::Deserialize;

use crate::error::{Error, Result};
use crate::job::Job;
use crate::job::source::Source;

pub const FILE: &str = "policy.toml";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// The only columns that may be features or the label.
    columns: Option<Vec<String>>,
    min_clients: usize,
    min_rows: usize,
    min_count: u32,
    share_metrics: Option<bool>,
}

impl Policy {
    /// The policy in `home`, if it has one.
    pub fn read(home: &Path) -> Result<Option<Policy>> {
        let path = home.join(FILE);
        if !path.try_exists().map_err(Error::cannot("read", &path))? {
            return Ok(None);
        }
        Source::read(&path, Vec::new())?.parse().map(Some)
    }

    pub fn shares_metrics(&self) -> bool {
        self.share_metrics != Some(false)
    }

    /// Why the site declines this job among this many `sites`, if it does. The coordinator is told.
    pub fn check_job(&self, job: &Job, sites: usize) -> Result<(), String> {
        let min_count = job.settings.data.min_count;
        if let Some(min_count) = min_count.filter(|&min_count| min_count < self.min_count) {
            return Err(format!(
                "its policy has min_count = {}, and the job has {min_count}",
                self.min_count
            ));
        }
        if job.plan.rounds == 0 && !self.shares_metrics() {
            return Err("its policy has share_metrics = false, and the job asks for nothing else".into());
        }
        self.check_cohort(job.plan.cohort.size(sites).min(job.plan.evaluation.clients))
    }

    pub fn check_cohort(&self, clients: usize) -> Result<(), String> {
        if clients < self.min_clients {
            return Err(format!(
                "its policy has min_clients = {}, and the job asks {clients} at a time",
                self.min_clients
            ));
        }
        Ok(())
    }

    /// `used` is `None` where Fedra cannot know the columns. `same` says whether two names are one.
    pub fn check_columns(
        &self,
        used: Option<&[String]>,
        same: impl Fn(&str, &str) -> bool,
    ) -> Result<(), String> {
        let Some(allowed) = &self.columns else { return Ok(()) };
        let used = used.ok_or("its policy limits the columns, and the job does not read a table")?;
        let barred: Vec<_> =
            used.iter().filter(|name| !allowed.iter().any(|other| same(name, other))).cloned().collect();
        match barred.is_empty() {
            true => Ok(()),
            false => {
                Err(format!("the job uses columns that its policy does not allow: {}", barred.join(", ")))
            }
        }
    }

    /// The reason leaves out the count, which is what the rule protects.
    pub fn check_rows(&self, rows: usize) -> Result<(), String> {
        if rows < self.min_rows {
            return Err(format!("its policy has min_rows = {}, and it has fewer to train on", self.min_rows));
        }
        Ok(())
    }
}
