//! Why sites are out of a run. It is stored with the run, so that a restart forgets none of it.

use std::collections::BTreeMap;

use fedra_report::SiteState;
use serde::{Deserialize, Serialize};

/// The most sites whose reasons a summary gives.
const MAX_REASONS: usize = 100;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Departure {
    Declined(String),
    /// Its steward has yet to decide.
    Waiting,
    Revoked,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Departures {
    /// Those that still hold.
    pub standing: BTreeMap<String, Departure>,
    /// Each site's latest, in words, even if it has come back since.
    pub reasons: BTreeMap<String, String>,
    #[serde(skip)]
    pub has_changed: bool,
}

impl Departures {
    /// Returns whether this is news.
    pub fn note(&mut self, site: &str, departure: Departure) -> bool {
        if self.standing.get(site) == Some(&departure) {
            return false;
        }
        self.explain(
            site,
            match &departure {
                Departure::Declined(reason) => format!("it declined: {reason}"),
                Departure::Waiting => "it was waiting for its steward's approval".into(),
                Departure::Revoked => "it was revoked".into(),
            },
        );
        self.standing.insert(site.into(), departure);
        true
    }

    pub fn explain(&mut self, site: &str, reason: String) {
        if self.reasons.len() < MAX_REASONS || self.reasons.contains_key(site) {
            self.reasons.insert(site.into(), reason);
        }
        self.has_changed = true;
    }

    pub fn end(&mut self, site: &str) {
        self.has_changed |= self.standing.remove(site).is_some();
    }

    pub fn is_revoked(&self, site: &str) -> bool {
        self.standing.get(site) == Some(&Departure::Revoked)
    }

    /// Why a site is not here.
    pub fn state(&self, site: &str) -> SiteState {
        match self.standing.get(site) {
            Some(Departure::Declined(_)) => SiteState::Declined,
            Some(Departure::Waiting) => SiteState::Waiting,
            Some(Departure::Revoked) | None => SiteState::Missing,
        }
    }

    pub fn declined(&self) -> BTreeMap<String, String> {
        let reason = |(site, departure): (&String, &Departure)| match departure {
            Departure::Declined(reason) => Some((site.clone(), reason.clone())),
            Departure::Waiting | Departure::Revoked => None,
        };
        self.standing.iter().filter_map(reason).collect()
    }
}
