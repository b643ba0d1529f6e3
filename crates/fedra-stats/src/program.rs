//! The coordinator's half of a study.

use std::collections::BTreeMap;
use std::sync::Arc;

use fedra_core::{
    Collected, Computation, Error, Failure, Program, Progress, Purpose, Question, Result, RunState, Shape,
    Shapes, Step, wire,
};
use fedra_data::Schema;
use fedra_models::data_error;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::analysis::{AnyAnalysis, Fault};
use crate::findings::{Finding, Findings, Outcome};
use crate::rows::{Rows, Scope};
use crate::study::{FACTS, FLOW, Questions, Study, publish};
use crate::sums::Sums;

pub fn study_program(study: &Arc<Study>) -> Program {
    let (setup, round) = (Box::new(Agreement(study.clone())), Box::new(Trips(study.clone())));
    Program { setup: vec![setup], round: vec![round], configure: None }
}

/// All that the coordinator knows between two trips. It has totals that the results hide, so it is never published.
#[derive(Serialize, Deserialize)]
struct Memory {
    scope: Scope,
    /// One for each analysis.
    standings: Vec<Standing>,
}

#[derive(Serialize, Deserialize)]
enum Standing {
    Open(Value),
    Closed(Box<Result<Finding, Fault>>),
}

impl Study {
    /// A sentence for each analysis that a run under way has given up.
    pub fn failures_so_far(&self, progress: &Progress) -> Vec<String> {
        let memory = progress.memory.as_deref().and_then(|json| Memory::deserialize(json).ok());
        memory.map_or(Vec::new(), |memory| memory.into_findings(self, Vec::new()).failures())
    }
}

/// The sites agree on each column's kind and levels.
struct Agreement(Arc<Study>);

impl Computation for Agreement {
    fn ask(&mut self, _: &RunState) -> Result<Option<Question>, Failure> {
        Ok(Some(Question::new(Purpose::Survey, Shapes::default().with(FACTS, Shape::Names))))
    }

    fn step(&mut self, run: &mut RunState, sum: Collected) -> Result<Step, Failure> {
        let (schema, mut sites) = (Schema::agree(&self.0.spec, sum.totals.names(FACTS)), run.cohort());
        sites.sort();
        let standings = self.0.analyses.iter().map(|(_, it)| Standing::Open(it.first_state())).collect();
        let mut memory = Memory { scope: Scope { schema: schema.map_err(data_error)?, sites }, standings };
        run.checkpoint.model = publish(&memory.questions(&self.0));
        memory.keep(run);
        Ok(Step::Done)
    }
}

/// Every analysis that is still going on takes one step in each round.
struct Trips(Arc<Study>);

impl Computation for Trips {
    fn ask(&mut self, run: &RunState) -> Result<Option<Question>, Failure> {
        let Questions { scope, asked } = Memory::of(run)?.questions(&self.0);
        let flow = Shapes::default().with(FLOW, Shape::Counts(self.0.flow_len()));
        let mut shapes = if run.checkpoint.progress.round == 0 { flow } else { Shapes::default() };
        for (name, analysis) in &self.0.analyses {
            if let Some(question) = asked.get(name) {
                shapes =
                    blank_answer(&**analysis, question, &scope).map_err(Error::new)?.require(shapes, name);
            }
        }
        Ok(Some(Question::new(Purpose::Compute, shapes)))
    }

    fn step(&mut self, run: &mut RunState, sum: Collected) -> Result<Step, Failure> {
        let (mut memory, progress) = (Memory::of(run)?, &mut run.checkpoint.progress);
        if progress.round == 1 {
            progress.flow = sum.totals.counts(FLOW).to_vec();
        }
        for ((name, analysis), standing) in self.0.analyses.iter().zip(&mut memory.standings) {
            let Standing::Open(state) = standing else { continue };
            let outcome = analysis.step(state, Sums::of(&sum.totals, name), &memory.scope).transpose();
            let too_long = || Err(format!("it had not converged after {} rounds", run.plan.rounds));
            if let Some(outcome) = outcome.or(run.is_last_round().then(too_long)) {
                *standing = Standing::Closed(Box::new(outcome));
            }
        }
        let questions = memory.questions(&self.0);
        if !questions.asked.is_empty() {
            run.checkpoint.model = publish(&questions);
            memory.keep(run);
            return Ok(Step::Continue);
        }
        let findings = memory.into_findings(&self.0, run.checkpoint.progress.flow.clone());
        findings.failures().into_iter().for_each(|failure| run.warn(failure));
        (run.checkpoint.model, run.checkpoint.progress.memory) = (publish(&findings), None);
        Ok(Step::Done)
    }
}

impl Memory {
    fn of(run: &RunState) -> Result<Memory> {
        let json = run.checkpoint.progress.memory.as_deref().unwrap_or(&Value::Null);
        Memory::deserialize(json)
            .map_err(|cause| fedra_core::error!("the study's stored state is damaged: {cause}"))
    }

    fn keep(self, run: &mut RunState) {
        run.checkpoint.progress.memory = Some(Arc::new(serde_json::json!(self)));
    }

    /// Closes each analysis whose next question no site could answer.
    fn questions(&mut self, study: &Study) -> Questions {
        let (mut asked, mut room) = (BTreeMap::new(), wire::MAX_MESSAGE_BYTES as usize / 2);
        for ((name, analysis), standing) in study.analyses.iter().zip(&mut self.standings) {
            let Standing::Open(state) = standing else { continue };
            let question = analysis.ask(state).and_then(|question| {
                blank_answer(&**analysis, &question, &self.scope)?;
                room = room
                    .checked_sub(question.to_string().len())
                    .ok_or("its question is too long; use fewer terms")?;
                Ok(question)
            });
            match question {
                Ok(question) => _ = asked.insert(name.clone(), question),
                Err(fault) => *standing = Standing::Closed(Box::new(Err(fault))),
            }
        }
        Questions { scope: self.scope.clone(), asked }
    }

    fn into_findings(self, study: &Study, flow: Vec<u64>) -> Findings {
        let outcomes =
            study.analyses.iter().zip(self.standings).filter_map(|((name, _), standing)| match standing {
                Standing::Closed(result) => Some(Outcome { name: name.clone(), result: *result }),
                Standing::Open(_) => None,
            });
        let (mut outcomes, all) = (Vec::from_iter(outcomes), flow.last().copied().unwrap_or(0));
        for finding in outcomes.iter_mut().filter_map(|it| it.result.as_mut().ok()) {
            let weightless = all.saturating_sub(finding.rows + finding.rows_incomplete);
            if weightless > 0 && matches!(finding.body, crate::Body::Regression(_)) {
                finding
                    .notes
                    .push(format!("It leaves out {} of weight 0.", fedra_core::counted(weightless, "row")));
            }
        }
        Findings::new(study.spec.for_prediction([]), self.scope, flow, outcomes)
    }
}

/// The answer of a site without rows, whose lengths are those of every answer.
fn blank_answer(analysis: &dyn AnyAnalysis, question: &Value, scope: &Scope) -> Result<Sums, Fault> {
    analysis.answer(question, &analysis.sample(&Rows::default(), scope)?, scope)
}
