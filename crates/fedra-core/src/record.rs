//! The tamper-evident record of a deployed run: a chain of entries, each signed by the federation's
//! authority and naming the digest of the line before it.

use fedra_privacy::{Digest, PublicKey, Signature, SigningKey};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::metrics::Metrics;

const FORMAT: u32 = 1;
const LABEL: &str = "record";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// The run has its first model.
    Start {
        format: u32,
        authority: PublicKey,
        run: Digest,
        job: Digest,
        model: Digest,
        /// The rounds of the run that this one extends. The job names that run's record.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        after: Option<u32>,
        /// Of those rounds, the one whose model is the best so far, where personal models need to know.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        best: Option<u32>,
    },
    /// A round was committed. `log` is the digest of its line in `rounds.jsonl`.
    Round {
        round: u32,
        participants: Vec<String>,
        /// Participants that are only counted, where every device would have to fetch a long list.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        unlisted: Option<u32>,
        model: Digest,
        log: Digest,
        /// The sites that have come back on other data since the last entry.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        data_changed: Vec<String>,
        /// Whether the run keeps this round's model unless a later one is better. Only personal models need to know.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_best: bool,
    },
    /// The run is over. The digests are those of its two files of results.
    End { model_file: Digest, model_bytes: u64, summary_file: Digest, test_examples: u64, metrics: Metrics },
}

impl Event {
    pub fn start(
        authority: PublicKey,
        run: Digest,
        job: Digest,
        model: Digest,
        after: Option<u32>,
        best: Option<u32>,
    ) -> Event {
        Event::Start { format: FORMAT, authority, run, job, model, after, best }
    }
}

#[derive(Serialize, Deserialize)]
struct Entry {
    previous: Digest,
    event: Event,
}

/// The signature covers the entry's text as it stands, so no canonical form is needed.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Line<'a> {
    #[serde(borrow)]
    entry: &'a RawValue,
    signature: Signature,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("is not an entry of a record")]
    Malformed,
    #[error("has format {0}, from a later Fedra")]
    Format(u32),
    #[error("was edited: its signature does not hold")]
    Signature,
    #[error("does not follow the entry before it: one was dropped, or the record has forked")]
    Broken,
}

/// A record that has been checked up to its head.
#[derive(Clone, Debug, Default)]
pub struct Chain {
    authority: Option<PublicKey>,
    head: Digest,
    len: usize,
    rounds: u32,
    ended: bool,
}

impl Chain {
    /// The line that would continue this chain with `event`.
    pub fn sign(&self, authority: &SigningKey, event: Event) -> String {
        let entry =
            serde_json::value::to_raw_value(&Entry { previous: self.head, event }).expect("plain data");
        let signature = authority.sign(LABEL, &[entry.get().as_bytes()]);
        serde_json::to_string(&Line { entry: &entry, signature }).expect("plain data")
    }

    /// Checks `line` and makes it the head. The first names the authority, which the caller must judge.
    pub fn extend(&mut self, line: &str) -> Result<Event, Flaw> {
        let Line { entry, signature } = serde_json::from_str(line).map_err(|_| Flaw::Malformed)?;
        let Entry { previous, event } = serde_json::from_str(entry.get()).map_err(|_| Flaw::Malformed)?;
        let authority = match (&event, self.authority) {
            _ if line.contains(['\n', '\r']) => return Err(Flaw::Malformed),
            (Event::Start { format: later @ 2.., .. }, _) => return Err(Flaw::Format(*later)),
            (Event::Start { authority, .. }, None) => *authority,
            (Event::Round { .. } | Event::End { .. }, Some(authority)) => authority,
            _ => return Err(Flaw::Broken),
        };
        if !authority.has_signed(LABEL, &[entry.get().as_bytes()], &signature) {
            return Err(Flaw::Signature);
        }
        let rounds = match event {
            Event::Start { after, .. } => after.unwrap_or(0),
            Event::Round { .. } => self.rounds.saturating_add(1),
            Event::End { .. } => self.rounds,
        };
        if previous != self.head
            || self.ended
            || matches!(event, Event::Round { round, .. } if round != rounds)
        {
            return Err(Flaw::Broken);
        }
        let (head, ended) = (Digest::of([line.as_bytes()]), matches!(event, Event::End { .. }));
        *self = Chain { authority: Some(authority), head, len: self.len + 1, rounds, ended };
        Ok(event)
    }

    /// The digest of the last line, which vouches for all before it.
    pub fn head(&self) -> Digest {
        self.head
    }

    pub fn entries(&self) -> usize {
        self.len
    }

    pub fn rounds(&self) -> u32 {
        self.rounds
    }

    pub fn has_ended(&self) -> bool {
        self.ended
    }
}

/// The digests of the models that a run has committed, as clients download them.
#[derive(Default)]
pub struct Published {
    /// The rounds before the first of `models`. A resumed simulation has some, and so does a run that extends another.
    pub earlier_rounds: u32,
    pub models: Vec<Digest>,
    pub has_ended: bool,
}

impl Published {
    /// The rounds that are committed, once there is a first model.
    pub fn rounds(&self) -> Option<u32> {
        Some(self.earlier_rounds + self.models.len().checked_sub(1)? as u32)
    }

    pub fn model_after(&self, rounds: u32) -> Option<Digest> {
        self.models.get(rounds.checked_sub(self.earlier_rounds)? as usize).copied()
    }
}
