//! Which tasks a site answers. Each answer tells the coordinator something, so a site takes only
//! those that the record's next step calls for.

use std::collections::{BTreeMap, HashSet};

use fedra_privacy::Digest;

use crate::error::Error;
use crate::message::{Instruction, Purpose, Rejection, Task, Ticket};
use crate::plan::Plan;
use crate::record::Published;

/// Crashes and dropouts can change a survey, or the model to evaluate, only a few times at one point of a run.
const MAX_VARIANTS: usize = 8;
/// The record does not name a survey's questions, so there may be only a few. A longer computation takes rounds.
const SURVEY_STEPS: u32 = 2;
const UNRECORDED: &str = "its model is not the one in the record";

pub struct TaskGuard<'a> {
    plan: &'a Plan,
    /// Where updates may be stale, the tickets under which each round was answered.
    answered: BTreeMap<u32, Vec<Ticket>>,
    /// The surveys or models to evaluate that have come since the record had `rounds`.
    variants: HashSet<Digest>,
    rounds: Option<u32>,
}

impl<'a> TaskGuard<'a> {
    pub fn new(plan: &'a Plan) -> TaskGuard<'a> {
        TaskGuard { plan, answered: BTreeMap::new(), variants: HashSet::new(), rounds: None }
    }

    /// Whether a fleet has moved on from `task` while it was on its way, which is nobody's fault.
    pub fn is_overtaken(&self, task: &Task, record: &Published) -> bool {
        let is_past = |rounds| task.purpose == Purpose::Survey || (1..=rounds).contains(&task.round);
        self.plan.is_fleet()
            && (record.has_ended || record.rounds().is_some_and(is_past) && !self.may_be_stale(task))
    }

    /// Refuses a round's training once that has been answered as often as it may be.
    pub fn check_repeats(&self, Instruction { ticket, task, .. }: &Instruction) -> Result<(), Rejection> {
        let tickets = self.answered.get(&task.round).filter(|_| self.may_be_stale(task));
        match tickets.is_some_and(|tickets| tickets.len() >= MAX_VARIANTS && !tickets.contains(ticket)) {
            true => Err(Rejection::refused("it has trained on this model often enough")),
            false => Ok(()),
        }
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
        self.plan.takes_stale_updates() && task.purpose == Purpose::Train
    }

    /// Fails if `task`, on the model with this digest, is not one to answer.
    pub fn admit(&mut self, task: &Task, model: Option<Digest>, record: &Published) -> Result<(), Error> {
        let refuse = |why: &str| Err(crate::error!("the coordinator's task cannot be used: {why}"));
        let variant = match (task.purpose, record.rounds()) {
            (Purpose::Survey, None) if task.round <= SURVEY_STEPS => Digest::of([task.brief.as_bytes()]),
            (Purpose::Survey, _) => return refuse("the survey is over"),
            (Purpose::Evaluate, Some(rounds)) if task.round == rounds + 1 && !record.has_ended => {
                model.unwrap_or_default()
            }
            (_, Some(rounds)) if !record.has_ended => {
                let is_stale = self.may_be_stale(task) && (1..=rounds).contains(&task.round);
                if task.round != rounds + 1 && !is_stale && (task.round, self.plan.rounds) != (0, 0) {
                    return refuse(&format!("round {} is next, not {}", rounds + 1, task.round));
                }
                // So no site can be singled out with a model of its own, unseen by the others.
                let recorded = record.model_after(if is_stale { task.round - 1 } else { rounds });
                return if model == recorded { Ok(()) } else { refuse(UNRECORDED) };
            }
            _ => return refuse("it comes outside the record's rounds"),
        };
        if std::mem::replace(&mut self.rounds, record.rounds()) != self.rounds {
            self.variants.clear();
        }
        self.variants.insert(variant);
        match self.variants.len() {
            ..=MAX_VARIANTS => Ok(()),
            _ => refuse(&format!("over {MAX_VARIANTS} different ones have come without a new round")),
        }
    }
}
