//! Cross-validation. Once the model is trained, the same training is done again without each fold, and scored on it.

use std::sync::Arc;

use fedra_core::{
    Collected, Computation, Ending, Error, Failure, Model, Progress, Question, RunState, Step, Task,
};
use serde::{Deserialize, Serialize};

/// The part of a task's brief that says which fold is left out.
pub struct FoldBrief {
    /// A site, or a number from 1.
    pub fold: String,
    /// The task as the training without that fold has it.
    pub task: Task,
}

const MARK: &str = "fold\t";

impl FoldBrief {
    pub fn of(task: &Task) -> Option<FoldBrief> {
        let (head, brief) = task.brief.strip_prefix(MARK)?.split_once('\n')?;
        let (round, fold) = head.split_once('\t')?;
        Some(FoldBrief {
            fold: fold.into(),
            task: Task { round: round.parse().ok()?, brief: brief.into(), ..task.clone() },
        })
    }
}

/// From a model, to the one that its training began with.
pub type Restart = Box<dyn Fn(&Model) -> Result<Model, Error> + Send>;

pub struct Validated {
    /// A step of training, the evaluation of the model to keep, and that of a fold.
    pub parts: [Box<dyn Computation>; 3],
    /// The number of folds. Without one, each site is a fold.
    pub count: Option<u32>,
    pub restart: Restart,
    /// Whether this round's training is done.
    pub has_trained: bool,
}

/// Where the folds stand. The model to keep is the checkpoint's best by then.
#[derive(Serialize, Deserialize)]
struct Folding {
    ending: Ending,
    /// Each fold trains for as many rounds as the kept model did.
    rounds: u32,
    /// The folds that are left, the one under way last.
    left: Vec<String>,
    /// That one's round, from 1.
    round: u32,
}

impl Folding {
    fn of(progress: &Progress) -> Result<Option<Folding>, Error> {
        progress.memory.as_deref().map(Folding::deserialize).transpose().map_err(Error::new)
    }

    fn fold(&self) -> &str {
        self.left.last().map_or("", String::as_str)
    }
}

impl Computation for Validated {
    fn ask(&mut self, run: &RunState) -> Result<Option<Question>, Failure> {
        let folding = Folding::of(&run.checkpoint.progress)?;
        let question = self.part(folding.is_some()).ask(run)?;
        let Some(folding) = folding else { return Ok(question) };
        Ok(question.map(|it| Question {
            brief: format!("{MARK}{}\t{}\n{}", folding.round, folding.fold(), it.brief),
            ..it
        }))
    }

    fn step(&mut self, run: &mut RunState, sum: Collected) -> Result<Step, Failure> {
        if let Some(folding) = Folding::of(&run.checkpoint.progress)? {
            return self.step_fold(folding, run, sum);
        }
        let step = self.part(false).step(run, sum)?;
        if step == Step::Again {
            return Ok(step);
        }
        self.has_trained = !self.has_trained;
        match (self.has_trained, step == Step::Done || run.is_last_round()) {
            (true, _) => Ok(Step::Again),
            (false, false) => Ok(Step::Continue),
            (false, true) => {
                let (roster, checkpoint) = (&run.roster, &mut run.checkpoint);
                let mut left = match self.count {
                    Some(count) => Vec::from_iter((1..=count).map(|number| number.to_string())),
                    None => roster.clients().map(|client| roster.name(client).into_owned()).collect(),
                };
                left.reverse();
                checkpoint.best = Some(checkpoint.kept_model().clone());
                let Progress { ended, kept, round, folds, .. } = &mut checkpoint.progress;
                *folds = Some(Default::default());
                let (ending, rounds) =
                    (ended.take().unwrap_or(Ending::Rounds), kept.as_ref().map_or(*round, |it| it.round));
                self.begin_fold(Folding { ending, rounds, left, round: 1 }, run)
            }
        }
    }
}

impl Validated {
    fn part(&mut self, is_fold: bool) -> &mut dyn Computation {
        &mut *self.parts[if self.has_trained { 1 + usize::from(is_fold) } else { 0 }]
    }

    fn step_fold(
        &mut self,
        mut folding: Folding,
        run: &mut RunState,
        sum: Collected,
    ) -> Result<Step, Failure> {
        // What the parts note of their progress describes the fold, and not the model that the run keeps.
        let Progress { epochs, train_examples, .. } = run.checkpoint.progress;
        let kept = run.checkpoint.progress.kept.take();
        let step = self.part(true).step(run, sum)?;
        let progress = &mut run.checkpoint.progress;
        let scores = std::mem::replace(&mut progress.kept, kept).map(|assessment| assessment.scores);
        (progress.epochs, progress.train_examples) = (epochs, train_examples);
        if step == Step::Again {
            return Ok(step);
        } else if !self.has_trained {
            progress.fold_rounds += 1;
            run.round.iter_mut().for_each(|line| line.fold = Some(folding.fold().into()));
            if folding.round < folding.rounds {
                progress.memory =
                    Some(Arc::new(serde_json::json!(Folding { round: folding.round + 1, ..folding })));
                return Ok(Step::Prolong);
            }
        }
        self.has_trained = !self.has_trained;
        if self.has_trained {
            return Ok(Step::Again);
        }
        let fold = folding.left.pop().unwrap_or_default();
        match scores.filter(|scores| scores.examples > 0) {
            Some(scores) => progress.folds.get_or_insert_default().push(fold, scores),
            None => run.warn(format!(
                "the fold {fold} has no scores: its rows are too few, or their sites were away"
            )),
        }
        self.begin_fold(folding, run)
    }

    fn begin_fold(&self, folding: Folding, run: &mut RunState) -> Result<Step, Failure> {
        let checkpoint = &mut run.checkpoint;
        if folding.left.is_empty() {
            checkpoint.model = checkpoint.kept_model().clone();
            (checkpoint.progress.ended, checkpoint.progress.memory) = (Some(folding.ending), None);
            return Ok(Step::Done);
        }
        (checkpoint.model, checkpoint.moments) = ((self.restart)(&checkpoint.model)?.into(), Arc::default());
        checkpoint.progress.range = None;
        checkpoint.progress.memory = Some(Arc::new(serde_json::json!(Folding { round: 1, ..folding })));
        Ok(Step::Prolong)
    }
}
