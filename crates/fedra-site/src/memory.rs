//! What a site must not forget in a crash: the sums that it helped to unmask, its state, and its charges.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use fedra_core::{Account, Error, Memory, Plan, Purpose, Rejection, Result, State, Task};
use fedra_privacy::Digest;
use fedra_store::{States, files, storage_fault};
use serde::{Deserialize, Serialize};

use crate::budget::Budget;

const FORMAT: u32 = 1;
const STATES: &str = "states";
pub const CLAIMS: &str = "unmasked.json";

pub struct SiteMemory {
    claims_path: PathBuf,
    claims: Claims,
    states: States,
    adopted: Option<u32>,
    /// The round of the run's best model, where the record tells, and that of the state which went with it.
    best: Option<(u32, Option<u32>)>,
    /// Whether the record may leave out who took part in a round.
    is_fleet: bool,
    /// The round of a proposed state whose update is not yet delivered.
    undelivered: Option<u32>,
    /// `None` unless the run is private.
    pub budget: Option<Budget>,
    /// The first failure of the site's storage.
    pub fault: OnceLock<Error>,
}

/// For each purpose, the latest round that was unmasked, and which sum it was. Earlier rounds are closed for good.
#[derive(Clone, Serialize, Deserialize)]
struct Claims {
    format: u32,
    latest: BTreeMap<String, (u32, Digest)>,
}

impl SiteMemory {
    pub fn open(folder: &Path, plan: &Plan) -> Result<SiteMemory> {
        let claims_path = folder.join(CLAIMS);
        let claims =
            files::read_json(&claims_path)?.unwrap_or(Claims { format: FORMAT, latest: BTreeMap::new() });
        let states = States { folder: folder.join(STATES) };
        Ok(SiteMemory {
            claims_path,
            claims,
            states,
            adopted: None,
            best: None,
            is_fleet: plan.is_fleet(),
            undelivered: None,
            budget: None,
            fault: OnceLock::new(),
        })
    }

    /// Copies the states from the `journal` of an earlier run of so many `rounds`: its last, and that of its best model.
    pub fn inherit(&self, journal: &Path, rounds: u32) -> Result<()> {
        let earlier = States { folder: journal.join(STATES) };
        let mut kept =
            (1..=rounds).take_while(|_| earlier.folder.exists()).filter(|&it| earlier.path(0, it).exists());
        kept.try_for_each(|round| {
            let (path, bytes) = self.states.prepare(0, round, &earlier.read(0, Some(round))?)?;
            files::write(&path, bytes)
        })
    }

    /// Takes in those rounds, of which one may be the `best`.
    pub fn settle_inherited(&mut self, rounds: u32, best: Option<u32>) {
        let has_states = self.states.folder.exists();
        for round in 1..=rounds {
            if has_states {
                self.settle(round, Some(true));
            }
            if best == Some(round) {
                self.keep_as_best(round);
            }
        }
    }

    /// The round of the model that a run of so many `rounds` has kept, and the state that was scored with it.
    pub fn kept_state(&self, rounds: u32) -> Result<(u32, State)> {
        let (round, state) = self.best.unwrap_or((rounds, self.adopted));
        // The site had not trained by then, or ran an earlier Fedra, which kept only its last state.
        if state.is_none() && self.adopted.is_some() {
            tracing::warn!(
                "this site has no personal tensors of the kept round {round}, so it uses its last ones"
            );
        }
        Ok((round, self.states.read(0, state.or(self.adopted))?))
    }

    /// Holds on to the present state, since the model of this `round` may be the one that the run keeps.
    pub fn keep_as_best(&mut self, round: u32) {
        let superseded = self.best.replace((round, self.adopted)).and_then(|(_, state)| state);
        superseded.into_iter().filter(|&it| Some(it) != self.adopted).for_each(|it| self.discard(it));
    }

    /// Takes in whether the reply just made was delivered. That is all that a device learns of a round that
    /// lists nobody.
    pub fn note_delivery(&mut self, is_delivered: bool) {
        if let Some(round) = self.undelivered.take().filter(|_| self.is_fleet && !is_delivered) {
            self.discard(round);
        }
    }

    /// An empty file beside a state, without which a lost state would look like a round without one.
    fn marker(&self, round: u32) -> PathBuf {
        self.states.path(0, round).with_extension("kept")
    }

    fn has_state(&self, round: u32) -> bool {
        self.states.path(0, round).exists() || self.marker(round).exists()
    }

    fn discard(&self, round: u32) {
        [self.marker(round), self.states.path(0, round)]
            .into_iter()
            .for_each(|path| _ = fs::remove_file(path));
    }

    /// Takes in a committed round, which used this site's update, or did not, or does not say.
    pub fn settle(&mut self, round: u32, is_counted: Option<bool>) {
        if self.has_state(round) {
            let is_adopted = is_counted != Some(false);
            let superseded = if is_adopted { self.adopted.replace(round) } else { Some(round) };
            let of_best = self.best.and_then(|(_, state)| state);
            superseded.into_iter().filter(|&it| Some(it) != of_best).for_each(|it| self.discard(it));
        }
    }
}

impl Memory for SiteMemory {
    fn state(&mut self, task: &Task) -> Result<State, Rejection> {
        let has_trained = task.purpose == Purpose::Evaluate && self.has_state(task.round);
        self.states
            .read(0, if has_trained { Some(task.round) } else { self.adopted })
            .map_err(storage_fault(&self.fault))
    }

    fn propose(&mut self, round: u32, state: &State) -> Result<(), Rejection> {
        self.undelivered = Some(round);
        let written =
            self.states.prepare(0, round, state).and_then(|(path, bytes)| files::write(&path, bytes));
        let marker = self.marker(round);
        written
            .and_then(|()| fs::write(&marker, "").map_err(Error::cannot("write", &marker)))
            .map_err(storage_fault(&self.fault))
    }

    fn charge(&mut self, task: &Task, account: &Account) -> Result<(), Rejection> {
        let budget = self.budget.as_mut().expect("a private run has a budget");
        let charged = budget.charge(task, account).map_err(storage_fault(&self.fault))?;
        charged.map_err(|objection| Rejection::refused(objection.to_send()))
    }

    fn charge_metrics(&mut self, account: &Account) -> Result<bool, Rejection> {
        let budget = self.budget.as_mut().expect("a private run has a budget");
        budget.charge_metrics(account).map_err(storage_fault(&self.fault))
    }

    fn claim_sum(&mut self, task: &Task, sum: Digest) -> Result<bool, Rejection> {
        // Only one step of the survey has numbers, whatever the coordinator calls it.
        let (mut claims, round) =
            (self.claims.clone(), if task.purpose == Purpose::Survey { 0 } else { task.round });
        if let Some(earlier) = claims.latest.insert(task.purpose.to_string(), (round, sum))
            && earlier.0 >= round
        {
            return Ok(earlier == (round, sum));
        }
        files::write_checked_json(&self.claims_path, &claims).map_err(storage_fault(&self.fault))?;
        self.claims = claims;
        Ok(true)
    }
}
