//! What a coordinator is doing, left in the federation's home for `fedra status`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use fedra_core::metrics::Metrics;
use fedra_privacy::Digest;
use fedra_store::clock;
use serde::{Deserialize, Serialize};

const FILE: &str = "status.json";
const FORMAT: u32 = 1;
/// How the phase of a failed run begins.
pub const FAILED: &str = "failed: ";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub run: PathBuf,
    pub job: Digest,
    pub rounds_done: u32,
    /// 0 if nobody knows how many it will take.
    pub rounds: u32,
    pub phase: String,
    /// When this phase of this round began, in seconds since 1970.
    pub since: i64,
    /// The latest evaluation.
    pub metrics: Metrics,
    pub sites: BTreeMap<String, SiteState>,
    pub declined: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SiteState {
    /// Connected, with nothing to do.
    Idle,
    /// Connected, and the round is waiting for it.
    Working,
    Missing,
    /// Its steward has yet to approve the job.
    Waiting,
    Declined,
    Finished,
}

#[derive(Serialize, Deserialize)]
struct Stored<S> {
    format: u32,
    status: S,
}

impl Status {
    pub fn starting(rounds: u32) -> Status {
        Status { rounds, phase: "starting".into(), since: clock::now(), ..Status::default() }
    }

    pub fn leave_in(&self, home: &Path) {
        fedra_store::files::leave_json(&home.join(FILE), &Stored { format: FORMAT, status: self });
    }

    pub fn left_in(home: &Path) -> Option<Status> {
        serde_json::from_slice::<Stored<Status>>(&fs::read(home.join(FILE)).ok()?)
            .ok()
            .map(|stored| stored.status)
    }

    pub fn has_failed(&self) -> bool {
        self.phase.starts_with(FAILED)
    }

    /// The status in Prometheus's text format. Sites are counted, not named.
    pub fn to_prometheus(&self) -> String {
        use SiteState::*;
        let mut text = format!(
            "# TYPE fedra_rounds_done gauge\nfedra_rounds_done {}\n# TYPE fedra_rounds gauge\nfedra_rounds {}\n\
             # TYPE fedra_sites gauge\n",
            self.rounds_done, self.rounds
        );
        for state in [Idle, Working, Missing, Waiting, Declined, Finished] {
            let count = self.sites.values().filter(|&&other| other == state).count();
            text += &format!("fedra_sites{{state=\"{state}\"}} {count}\n");
        }
        text += "# TYPE fedra_metric gauge\n";
        for (name, value) in &self.metrics {
            text += &format!(
                "fedra_metric{{name=\"{}\"}} {value}\n",
                name.replace('\\', "\\\\").replace('"', "\\\"")
            );
        }
        text
    }
}

impl SiteState {
    pub fn in_words(self) -> String {
        if self == SiteState::Waiting { "waiting for approval".into() } else { self.to_string() }
    }
}

impl std::fmt::Display for SiteState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}
