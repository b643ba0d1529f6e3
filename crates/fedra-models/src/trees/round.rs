//! The coordinator's half of a round of boosting, and the forms of what it asks.

use std::sync::Arc;

use fedra_core::{
    Collected, Computation, Failure, Form, Purpose, Question, Role, RunState, Shape, Shapes, Step,
};
use fedra_job::Job;
use fedra_trees::{Forest, Grower, Problem};
use serde::{Deserialize, Serialize};

use crate::shape::ModelFactory;
use crate::survey::GRID;

pub const SUMS: &str = "histograms";
/// The summed loss of the training rows before the round's trees, and their number.
pub const LOSS: &str = "loss";

#[derive(Serialize, Deserialize)]
pub struct Brief {
    pub question: fedra_trees::Question,
    /// What the survey has to tell the sites.
    pub briefing: Option<String>,
}

pub fn forms(job: &Job) -> [Form; 3] {
    let grid = "for each column of numbers or dates, how many training rows lie in each cell of a grid that closes in on \
        the quantiles, where a cell often holds one person";
    let start =
        "how many training rows have a weight, and a label, of each power of two, and the sums of those";
    let histograms = "for each level of each tree, histograms of its training rows: by node, feature and bin, their \
        number and the sums of their gradients and Hessians. In a small node a bin often holds one row, whose gradient \
        tells its label and is the same for every feature, so the coordinator can piece that row together to within its bins";
    let rounds = Form::in_each_round(Purpose::Compute, job.plan.rounds);
    [
        Form::new(Purpose::Survey, "To find the trees' bins").with(Role::Statistic, &[GRID], grid),
        Form::new(Purpose::Compute, "Before the first tree").with(Role::Statistic, &[SUMS], start),
        rounds.with(Role::Metric, &[LOSS], "its training loss").with(Role::Statistic, &[SUMS], histograms),
    ]
}

pub struct Boosting {
    factory: Arc<ModelFactory>,
    problem: Option<Problem>,
    grower: Grower,
}

impl Boosting {
    pub fn new(factory: Arc<ModelFactory>) -> Boosting {
        Boosting { factory, problem: None, grower: Grower::default() }
    }
}

impl Computation for Boosting {
    fn ask(&mut self, run: &RunState) -> Result<Option<Question>, Failure> {
        let (model, progress) = (&run.checkpoint.model, &run.checkpoint.progress);
        let problem = self.problem.take().map_or_else(|| super::problem(&self.factory, model), Ok)?;
        let (question, len) = self.grower.ask(self.problem.insert(problem), Forest::of(model)?)?;
        let brief = Brief { question, briefing: progress.briefing.clone().filter(|_| progress.round == 0) };
        let shapes = Shapes::default().with(SUMS, Shape::Integers(len));
        let shapes = if brief.question.is_of_roots() { shapes.with(LOSS, Shape::Reals(2)) } else { shapes };
        let brief = serde_json::to_string(&brief).expect("plain data");
        Ok(Some(Question { brief, ..Question::new(Purpose::Compute, shapes) }))
    }

    fn step(&mut self, run: &mut RunState, sum: Collected) -> Result<Step, Failure> {
        let (problem, checkpoint) = (self.problem.as_ref().expect("it has asked"), &mut run.checkpoint);
        let line = run.round.as_mut().expect("the round's sum is in");
        if let &[loss, rows @ (1.0..)] = sum.totals.reals(LOSS) {
            line.train_metrics.insert("loss".into(), loss / rows);
        }
        let Some(next) = self.grower.take(problem, &checkpoint.model, sum.totals.integers(SUMS))? else {
            return Ok(Step::Again);
        };
        checkpoint.progress.epochs += 1.0;
        (checkpoint.model, line.epochs) = (next.into(), checkpoint.progress.epochs);
        Ok(Step::Continue)
    }
}
