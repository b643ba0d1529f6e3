//! One task put to one cohort, and the policy that says when its sum closes.

use std::sync::Arc;
use std::time::Duration;

use fedra_privacy::masking::Step;

use super::roster::{Presence, Roster};
use super::secure::Prompts;
use crate::inbox::{Collected, Inbox};
use crate::message::{ClientId, Instruction, Task};
use crate::model::Model;

/// One request for answers. It never changes, so a driver can show it to clients from any thread.
pub struct Call {
    pub task: Arc<Task>,
    /// The model that the task names, as clients get it.
    pub model: Option<Arc<Model>>,
    pub inbox: Inbox,
    /// Whether every client is meant to take part, so that a missing one is worth waiting for.
    pub of_everyone: bool,
    pub(super) prompts: Option<Prompts>,
}

impl Call {
    /// What `client` should do, unless it was not asked, has answered or is too late.
    pub fn instruction(&self, client: ClientId) -> Option<Instruction> {
        (self.inbox.awaits(client) && !self.inbox.is_closed()).then(|| Instruction {
            ticket: self.inbox.ticket(),
            task: self.task.clone(),
            prompt: self.prompts.as_ref().and_then(|prompts| prompts.for_client(client)),
        })
    }

    /// Whether answering takes the clients' data, and not only their keys.
    pub fn needs_learner(&self) -> bool {
        self.step().is_none_or(|step| step == Step::Upload)
    }

    /// The step, if the call is part of a secure sum.
    pub fn step(&self) -> Option<Step> {
        self.prompts.as_ref().map(Prompts::step)
    }
}

impl std::fmt::Display for Call {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.task.purpose)?;
        self.step().iter().try_for_each(|step| write!(f, ", {step} step"))
    }
}

pub(super) struct Exchange {
    pub call: Arc<Call>,
    pub deadline: Duration,
    /// The updates without which the sum is of no use.
    pub quorum: usize,
    /// Nobody before this seat is waited for. It makes the question cheap in a large cohort.
    pub settled_seats: usize,
}

impl Exchange {
    pub fn is_over(&mut self, roster: &Roster, now: Duration) -> bool {
        if now >= self.deadline || self.call.inbox.lacking() == 0 {
            return true;
        }
        let (inbox, cohort) = (&self.call.inbox, self.call.inbox.cohort());
        let waits_for = |client: &ClientId| {
            let expected = match roster.presence(*client) {
                Presence::Present => true,
                Presence::Missing => self.call.of_everyone,
                Presence::Absent | Presence::Gone => false,
            };
            expected && inbox.awaits(*client)
        };
        self.settled_seats +=
            cohort[self.settled_seats..].iter().take_while(|client| !waits_for(client)).count();
        if self.settled_seats < cohort.len() {
            return false;
        }
        // Short of the quorum, an absent client's return is the only hope, so it gets until the deadline.
        let may_return =
            |&client: &ClientId| roster.presence(client) == Presence::Absent && inbox.awaits(client);
        inbox.accepted() >= self.quorum || !cohort.iter().any(may_return)
    }

    /// Closes the sum. Whoever stayed missing throughout is not waited for again.
    pub fn close(&self, roster: &mut Roster) -> Collected {
        let collected = self.call.inbox.close();
        for &client in collected.silent.iter().filter(|_| self.call.of_everyone) {
            if roster.presence(client) == Presence::Missing {
                roster.set_presence(client, Presence::Absent);
            }
        }
        collected
    }
}
