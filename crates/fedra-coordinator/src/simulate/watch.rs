//! What a simulation is doing, for its dashboard.

use std::sync::Arc;

use fedra_core::{Call, Roster, Round};
use fedra_report::{SiteState, Status};
use fedra_store::clock;
use parking_lot::Mutex;

/// A population up to this size is listed whole. Of a larger one, only those who are asked are.
const MAX_LISTED: usize = 100;

pub struct Watch {
    roster: Roster,
    /// Whether who is drawn would be secret in a deployment.
    is_secret: bool,
    latest: Mutex<(Status, Option<Arc<Call>>)>,
}

impl Watch {
    pub fn new(roster: Roster, is_secret: bool, rounds_done: u32, rounds: u32) -> Watch {
        let status = Status { rounds_done, ..Status::starting(rounds) };
        Watch { roster, is_secret, latest: Mutex::new((status, None)) }
    }

    pub fn note_call(&self, call: &Arc<Call>) {
        let (status, latest) = &mut *self.latest.lock();
        (status.phase, status.since, *latest) = (call.to_string(), clock::now(), Some(call.clone()));
    }

    pub fn note_round(&self, round: &Round) {
        let status = &mut self.latest.lock().0;
        status.rounds_done = round.round;
        round.metrics.iter().for_each(|metrics| status.metrics.clone_from(metrics));
    }

    pub fn status(&self) -> Status {
        let (status, call) = self.latest.lock().clone();
        let inbox = call.as_ref().filter(|_| !self.is_secret).map(|call| &call.inbox);
        let everyone = self.roster.clients().take_while(|_| self.roster.members() <= MAX_LISTED);
        let sites = everyone.chain(inbox.iter().flat_map(|inbox| inbox.cohort()).copied()).map(|client| {
            let is_awaited = inbox.is_some_and(|inbox| inbox.awaits(client) && !inbox.is_closed());
            (
                self.roster.name(client).into_owned(),
                if is_awaited { SiteState::Working } else { SiteState::Idle },
            )
        });
        Status { sites: sites.collect(), ..status }
    }
}
