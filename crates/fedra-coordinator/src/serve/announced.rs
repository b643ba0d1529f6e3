//! What qualifies a run: what its sites cannot do, when their data changed, and when its coordinator restarted.

use std::collections::{BTreeMap, BTreeSet};

use fedra_job::Job;
use fedra_net::messages::{Ability, Announcement};
use fedra_report::Summary;
use serde::{Deserialize, Serialize};

/// A fleet may have thousands of devices on an earlier version.
const MAX_NAMED: usize = 20;

#[derive(Default, Serialize, Deserialize)]
pub struct Announced {
    lacking: BTreeMap<Ability, BTreeSet<String>>,
    /// For each site whose data has changed, how often.
    editions: BTreeMap<String, u32>,
    /// Those of them that the record does not show yet.
    pub unrecorded: BTreeSet<String>,
    /// The rounds after which the coordinator started again.
    #[serde(default)]
    pub resumed_after: Vec<u32>,
}

impl Announced {
    pub fn note(&mut self, site: &str, Announcement { abilities, data_edition }: &Announcement) {
        for ability in Ability::ALL.into_iter().filter(|ability| !abilities.contains(ability)) {
            let sites = self.lacking.entry(ability).or_default();
            sites.extend((sites.len() < MAX_NAMED).then(|| site.to_owned()));
        }
        if *data_edition > self.editions.get(site).copied().unwrap_or(0) {
            tracing::warn!(site, "has come back on other data");
            self.editions.insert(site.into(), *data_edition);
            self.unrecorded.insert(site.into());
        }
    }

    /// Says in `summary` where the run is less than it seems.
    pub fn qualify(&self, job: &Job, summary: &mut Summary) {
        summary.resumed_after.clone_from(&self.resumed_after);
        let lacking = |ability| self.lacking.get(&ability).map(|sites| listed(sites.iter()));
        summary.warnings.extend(lacking(Ability::ChecksSets).map(|sites| {
            format!("an earlier Fedra at {sites} does not hold a job that rests on a few people, or differs from another by a few")
        }));
        if let Some((guarantee, sites)) = summary.privacy.as_mut().zip(lacking(Ability::HidesCount)) {
            let count =
                if job.plan.record_privacy().is_some() { "the exact number of people, and " } else { "" };
            guarantee.unprotected.push(format!(
                "at {sites}, on an earlier Fedra or in a run begun by one, {count}which rows are held out"
            ));
        }
        if !self.editions.is_empty() {
            summary
                .warnings
                .push(format!("the data of {} changed during the run", listed(self.editions.keys())));
        }
    }
}

fn listed<'a>(sites: impl ExactSizeIterator<Item = &'a String>) -> String {
    let more = if sites.len() >= MAX_NAMED { " and perhaps others" } else { "" };
    Vec::from_iter(sites.take(MAX_NAMED).map(String::as_str)).join(", ") + more
}
