//! Which tasks a site answers. Each answer tells the coordinator something, so a site takes only
//! those that the record's next step calls for.

use std::collections::HashSet;

use fedra_core::message::{Purpose, Task};
use fedra_core::plan::Plan;
use fedra_core::record::Event;
use fedra_privacy::Digest;

use super::journal::Journal;

/// Crashes and dropouts can change a survey, or the model to evaluate, only a few times at one point of a run.
const MAX_VARIANTS: usize = 8;
const SURVEY_STEPS: u32 = 2;

/// The surveys or models to evaluate that have come since the record last grew.
pub struct Questions {
    /// Whether the job has no rounds, so that its one task is to evaluate round 0.
    only_evaluates: bool,
    entries: usize,
    variants: HashSet<Digest>,
}

impl Questions {
    pub fn new(plan: &Plan) -> Questions {
        Questions { only_evaluates: plan.rounds == 0, entries: 0, variants: HashSet::new() }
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
            Purpose::Evaluate if task.round == next_round => model.unwrap_or_default(),
            _ if task.round != next_round && !(task.round == 0 && self.only_evaluates) => {
                return Err(format!("round {next_round} is next, not {}", task.round));
            }
            // So no site can be singled out with a model of its own, unseen by the others.
            _ if model != recorded => return Err("its model is not the one in the record".into()),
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
