//! Which tasks a site answers. Each answer tells the coordinator something, so a site takes only
//! those that the record's next step calls for.

use std::collections::{BTreeMap, HashSet};

use fedra_privacy::Digest;

use crate::error::Error;
use crate::message::{Instruction, Purpose, Rejection, Task};
use crate::plan::Plan;
use crate::record::Published;

/// Crashes and dropouts can change a survey, or the model to evaluate, only a few times at one point of a run.
const MAX_VARIANTS: usize = 8;
/// The record does not name a survey's questions, so there may be only a few. A longer computation takes rounds.
const SURVEY_STEPS: u32 = 2;
const UNRECORDED: &str = "its model is not the one in the record";

pub struct TaskGuard<'a> {
    plan: &'a Plan,
    /// Where updates may be stale, the questions that were answered for each round.
    answered: BTreeMap<u32, HashSet<Digest>>,
    /// The latest round to be computed or evaluated, or zero for the survey, and the questions that have come for it.
    variants: (u32, HashSet<Digest>),
}

impl<'a> TaskGuard<'a> {
    pub fn new(plan: &'a Plan) -> TaskGuard<'a> {
        TaskGuard { plan, answered: BTreeMap::new(), variants: Default::default() }
    }

    /// What tells an instruction, on the model with this digest, from others at the same point of the run.
    pub fn question(Instruction { ticket, task, .. }: &Instruction, model: Option<Digest>) -> Digest {
        match task.purpose {
            Purpose::Train => Digest::of([&ticket.0.to_le_bytes()[..]]),
            _ => variant(task, model),
        }
    }

    /// Counts a `question` that was answered, in this life of the site or an earlier one.
    pub fn note_answer(&mut self, purpose: Purpose, round: u32, question: Digest) {
        match purpose {
            Purpose::Survey => _ = self.count_variant(0, question),
            Purpose::Evaluate | Purpose::Compute => _ = self.count_variant(round, question),
            Purpose::Train if self.plan.takes_stale_updates() => {
                _ = self.answered.entry(round).or_default().insert(question)
            }
            _ => {}
        }
    }

    fn count_variant(&mut self, round: u32, question: Digest) -> usize {
        if round > self.variants.0 {
            self.variants = (round, HashSet::new());
        }
        self.variants.1.insert(question);
        self.variants.1.len()
    }

    /// Whether a fleet has moved on from `task` while it was on its way, which is nobody's fault.
    pub fn is_overtaken(&self, task: &Task, record: &Published) -> bool {
        let is_past = |rounds| task.purpose == Purpose::Survey || (1..=rounds).contains(&task.round);
        self.plan.is_fleet()
            && (record.has_ended || record.rounds().is_some_and(is_past) && !self.may_be_stale(task))
    }

    /// Refuses a round's training once that has been answered as often as it may be.
    pub fn check_repeats(
        &self,
        instruction @ Instruction { task, .. }: &Instruction,
    ) -> Result<(), Rejection> {
        let answered = self.answered.get(&task.round).filter(|_| self.may_be_stale(task));
        match answered.is_some_and(|all| {
            all.len() >= MAX_VARIANTS && !all.contains(&TaskGuard::question(instruction, None))
        }) {
            true => Err(Rejection::refused("it has trained on this model often enough")),
            false => Ok(()),
        }
    }

    fn may_be_stale(&self, task: &Task) -> bool {
        self.plan.takes_stale_updates() && task.purpose == Purpose::Train
    }

    /// Fails if `task`, on the model with this digest, is not one to answer.
    pub fn admit(&mut self, task: &Task, model: Option<Digest>, record: &Published) -> Result<(), Error> {
        let refuse = |why: &str| Err(crate::error!("the coordinator's task cannot be used: {why}"));
        let round = match (task.purpose, record.rounds()) {
            (Purpose::Survey, None) if task.round <= SURVEY_STEPS + self.plan.further_questions => 0,
            (Purpose::Survey, _) => return refuse("the survey is over"),
            (Purpose::Evaluate, Some(rounds)) if task.round == rounds + 1 && !record.has_ended => task.round,
            (_, Some(rounds)) if !record.has_ended => {
                let is_stale = self.may_be_stale(task) && (1..=rounds).contains(&task.round);
                if task.round != rounds + 1 && !is_stale && (task.round, self.plan.rounds) != (0, 0) {
                    return refuse(&format!("round {} is next, not {}", rounds + 1, task.round));
                }
                // So no site can be singled out with a model of its own, unseen by the others.
                let recorded = record.model_after(if is_stale { task.round - 1 } else { rounds });
                if model != recorded {
                    return refuse(UNRECORDED);
                } else if task.purpose.trains() {
                    return Ok(());
                }
                task.round
            }
            _ => return refuse("it comes outside the record's rounds"),
        };
        let most = MAX_VARIANTS + self.plan.further_questions as usize;
        if self.count_variant(round, variant(task, model)) > most {
            return refuse(&format!("over {most} different ones have come without a new round"));
        }
        Ok(())
    }
}

fn variant(task: &Task, model: Option<Digest>) -> Digest {
    match model {
        Some(model) if task.brief.is_empty() => model,
        Some(model) => Digest::of([&model.0, task.brief.as_bytes()]),
        None => Digest::of([task.brief.as_bytes()]),
    }
}
