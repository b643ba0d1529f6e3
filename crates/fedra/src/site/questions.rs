//! Which tasks a site answers. Each answer tells the coordinator something, so a site takes only
//! those that the record's next step calls for.

use std::collections::{BTreeMap, HashSet};

use fedra_core::message::{Instruction, Purpose, Task, Ticket};
use fedra_core::plan::Plan;
use fedra_core::record::Event;
use fedra_privacy::Digest;

use super::journal::Journal;

/// Crashes and dropouts can change a survey, or the model to evaluate, only a few times at one point of a run.
const MAX_VARIANTS: usize = 8;
const SURVEY_STEPS: u32 = 2;
const UNRECORDED: &str = "its model is not the one in the record";

/// The surveys or models to evaluate that have come since the record last grew.
pub struct Questions {
    /// Whether the job has no rounds, so that its one task is to evaluate round 0.
    only_evaluates: bool,
    is_fleet: bool,
    is_asynchronous: bool,
    /// Under asynchronous training, the tickets under which each round was answered.
    answered: BTreeMap<u32, Vec<Ticket>>,
    entries: usize,
    variants: HashSet<Digest>,
}

impl Questions {
    pub fn new(plan: &Plan) -> Questions {
        Questions {
            only_evaluates: plan.rounds == 0,
            is_fleet: plan.is_fleet(),
            is_asynchronous: plan.fleet.buffer.is_some(),
            answered: BTreeMap::new(),
            entries: 0,
            variants: HashSet::new(),
        }
    }

    /// Whether a fleet has moved on from `task` while it was on its way, which is nobody's fault.
    pub fn is_overtaken(&self, task: &Task, journal: &Journal) -> bool {
        self.is_fleet
            && match task.purpose {
                _ if journal.chain.has_ended() => true,
                Purpose::Survey => journal.last.is_some(),
                _ => (1..=journal.chain.rounds()).contains(&task.round) && !self.may_be_stale(task),
            }
    }

    /// Whether this round's training has been answered as often as it may be.
    pub fn is_exhausted(&self, Instruction { ticket, task, .. }: &Instruction) -> bool {
        let tickets = self.answered.get(&task.round).filter(|_| self.may_be_stale(task));
        tickets.is_some_and(|tickets| tickets.len() >= MAX_VARIANTS && !tickets.contains(ticket))
    }

    pub fn note_answer(&mut self, Instruction { ticket, task, .. }: &Instruction) {
        if self.may_be_stale(task) {
            let tickets = self.answered.entry(task.round).or_default();
            if !tickets.contains(ticket) {
                tickets.push(*ticket);
            }
        }
    }

    fn may_be_stale(&self, task: &Task) -> bool {
        self.is_asynchronous && task.purpose == Purpose::Train
    }

    /// Says why `task`, on the model with this digest, is not one to answer.
    pub fn admit(&mut self, task: &Task, model: Option<Digest>, journal: &Journal) -> Result<(), String> {
        let next_round = journal.chain.rounds() + 1;
        let recorded = match &journal.last {
            Some(Event::Start { model, .. } | Event::Round { model, .. }) => Some(*model),
            _ => None,
        };
        let variant = match task.purpose {
            Purpose::Survey if journal.last.is_none() && task.round <= SURVEY_STEPS => {
                Digest::of([task.brief.as_bytes()])
            }
            Purpose::Survey => return Err("the survey is over".into()),
            _ if recorded.is_none() => return Err("it comes outside the record's rounds".into()),
            _ if self.may_be_stale(task) && (1..next_round).contains(&task.round) => {
                let is_recorded = model == journal.model_after(task.round - 1);
                return if is_recorded { Ok(()) } else { Err(UNRECORDED.into()) };
            }
            Purpose::Evaluate if task.round == next_round => model.unwrap_or_default(),
            _ if task.round != next_round && !(task.round == 0 && self.only_evaluates) => {
                return Err(format!("round {next_round} is next, not {}", task.round));
            }
            // So no site can be singled out with a model of its own, unseen by the others.
            _ if model != recorded => return Err(UNRECORDED.into()),
            _ => return Ok(()),
        };
        if std::mem::replace(&mut self.entries, journal.chain.entries()) != self.entries {
            self.variants.clear();
        }
        self.variants.insert(variant);
        match self.variants.len() {
            ..=MAX_VARIANTS => Ok(()),
            _ => Err(format!("over {MAX_VARIANTS} different ones have come without a new round")),
        }
    }
}
