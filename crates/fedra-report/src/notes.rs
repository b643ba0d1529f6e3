//! `run.json`: what a page needs of a run beside its summary, and before there is one.

use std::collections::BTreeMap;
use std::path::Path;

use fedra_core::{Failure, Progress, Roster, Spending};
use fedra_privacy::Digest;
use fedra_store::{files, names};
use serde::{Deserialize, Serialize};

const MAX_SITES: usize = 100;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Notes {
    pub format: u32,
    /// Seconds since 1970.
    pub began: Option<i64>,
    /// The hash that sites approve.
    pub job: Option<Digest>,
    /// The first of those who were invited, and the number of all.
    pub sites: Vec<String>,
    pub site_count: usize,
    /// A private run's account, without its releases and its clients' turns.
    pub spending: Option<Spending>,
    pub releases: u32,
    /// In a simulation, the accounts of sites that set their own noise, which a coordinator is not told.
    pub site_accounts: Vec<fedra_core::Account>,
    /// In a simulation, the features that the files turned out to have.
    pub features: Option<Vec<String>>,
    /// As in the summary.
    pub missed: BTreeMap<String, Vec<[u32; 2]>>,
    pub absences: BTreeMap<String, String>,
    pub unscored: Vec<String>,
    /// In a simulation, how the files write the model's columns and levels.
    pub spellings: Vec<String>,
    pub failure: Option<Setback>,
}

/// Why a run failed.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Setback {
    pub reason: String,
    /// The round, if training diverged.
    pub diverged_in: Option<u32>,
}

impl From<&Failure> for Setback {
    fn from(failure: &Failure) -> Setback {
        let diverged_in = if let Failure::Diverged { round, .. } = failure { Some(*round) } else { None };
        Setback { reason: failure.to_string(), diverged_in }
    }
}

impl Notes {
    /// An earlier Fedra left none, and a power cut may tear them. The run's next start writes them anew.
    pub fn read(folder: &Path) -> Notes {
        files::read_json(&folder.join(names::NOTES)).ok().flatten().unwrap_or_default()
    }

    pub fn introduce(&mut self, job: Option<Digest>, roster: &Roster) {
        let sites = roster.clients().take(MAX_SITES).map(|client| roster.name(client).into_owned()).collect();
        (self.job, self.sites, self.site_count) = (job, sites, roster.members());
    }

    pub fn follow(&mut self, Progress { spending, missed, kept, .. }: &Progress) {
        self.releases = self.releases.max(spending.as_ref().map_or(0, |spending| spending.releases));
        self.spending =
            spending.clone().map(|it| Spending { releases: 0, participations: Default::default(), ..it });
        self.missed.clone_from(missed);
        self.unscored = kept.as_ref().map_or(Vec::new(), |kept| kept.unscored.clone());
    }
}
