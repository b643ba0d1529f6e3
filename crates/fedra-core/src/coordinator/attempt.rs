//! One attempt at a request: its task, its pipeline and its calls.

use std::sync::Arc;

use fedra_privacy::masking::Step;

use super::computation::{Action, Question, RunState};
use super::exchange::Call;
use super::failure::{Attempts, Failure};
use super::progress::Round;
use super::secure::{Prompts, SecureSum};
use super::selection::Request;
use crate::error::Error;
use crate::inbox::{Collected, Inbox};
use crate::message::{ClientId, Task, Ticket};
use crate::pipeline::{Codec, Pipeline, Summing, range};

pub(super) struct Attempt {
    pub request: Request,
    pub task: Arc<Task>,
    pub pipeline: Arc<Pipeline>,
    pub secure: Option<Box<SecureSum>>,
}

impl Attempt {
    pub fn new(
        request: Request,
        cohort_size: usize,
        attempts: &Attempts,
        run: &RunState,
    ) -> Result<Attempt, Failure> {
        let (plan, Question { shapes, keeps_apart, .. }) = (&run.plan, request.question.clone());
        let mut task =
            Task { cohort_size: cohort_size as u32, attempt: attempts.failed, ..request.task.clone() };
        let spending = run.spending().filter(|_| task.purpose.trains());
        if let Some(spending) = spending {
            (task.clip, task.release) = (spending.clip, spending.releases + 1);
            if request.is_secret(plan) {
                task.cohort_size = spending.expected_cohort(plan, run.roster.members()).round() as u32;
            }
        }
        let pipeline = match task.purpose.trains() {
            true => Pipeline::for_deltas(plan, &task, shapes, spending.map_or(0, |it| it.population))
                .map_err(Error::new)?,
            false => Pipeline::plain(
                shapes,
                if keeps_apart { Summing::AlsoApart } else { Summing::Together },
                plan.weighing,
            ),
        };
        Ok(Attempt { request, task: task.into(), pipeline: pipeline.into(), secure: None })
    }

    /// Puts the task, or its secure sum's next step, to a `cohort` of which a `quorum` must answer.
    pub fn call(&self, cohort: Vec<ClientId>, quorum: usize, run: &mut RunState) -> Arc<Call> {
        let (request, prompts) = (&self.request, self.secure.as_ref().map(|secure| secure.prompts.clone()));
        let step = prompts.as_ref().map(Prompts::step);
        let pipeline =
            self.secure.as_ref().map_or(self.pipeline.clone(), |it| it.pipeline(&self.pipeline).into());
        let mut inbox = Inbox::new(Ticket(run.next_serial()), cohort, pipeline);
        // Before a secure sum's upload nothing of the data has left, so one that fails there is free.
        if step.is_none_or(|step| step == Step::Upload) {
            run.charge(&self.task, inbox.cohort());
            // A secure sum needs its quorum again at each later step, and loses clients on the way there.
            let spare = if step.is_some() { quorum / 8 + 2 } else { 0 };
            inbox = inbox.with_goal(request.goal(run).map_or(usize::MAX, |goal| goal.max(quorum + spare)));
        }
        // Once the inputs are in, a client's return could add nothing to them.
        let of_everyone = request.is_for_everyone(run) && step <= Some(Step::Upload);
        run.actions.push_back(Action::Ask);
        Arc::new(Call { task: self.task.clone(), model: request.model.clone(), inbox, of_everyone, prompts })
    }

    /// Runs the coordinator's half of the pipeline on a closed sum, so that its totals hold the mean delta.
    pub fn decode(&self, mut sum: Collected, run: &mut RunState) -> Outcome {
        if self.request.is_secret(&run.plan) && run.plan.hides_participants() {
            sum = Collected { steps: sum.steps, ..Collected::default() };
        }
        let mut line = Round::default();
        if let Some(codec) = self.pipeline.summed_codec() {
            line.saturated = self.adapt_range(&sum, codec, run);
            let delta = codec.decode(&mut sum.totals);
            sum.totals.put_delta(delta);
        }
        if let Some(delta) = run.release(&self.pipeline, std::mem::take(&mut sum.steps), &self.task) {
            sum.totals.put_delta(delta);
        }
        Outcome::new(&self.task, sum, line, run)
    }

    /// Sets the next secure sum's range, and returns the number of values that this one clipped.
    fn adapt_range(&self, sum: &Collected, codec: &Codec, run: &mut RunState) -> Option<u64> {
        let (&saturated, compression) =
            (sum.totals.counts(range::SATURATED.0).first()?, run.plan.compression);
        let progress = &mut run.checkpoint.progress;
        progress.range = range::adapt(progress.range, &sum.totals, &compression);
        let (values, round) = (codec.values_sent() * sum.reports.len(), self.task.round);
        if saturated as f64 > range::tolerated_saturation(&compression) * values as f64 {
            run.warn(format!(
                "round {round} saturated: {saturated} of {values} values grew past the secure sum's range and were \
                 clipped; the range follows them from the next round"
            ));
        }
        Some(saturated)
    }
}

pub(super) enum Outcome {
    /// The task, its sum, and what the path has to say about it in the round's line.
    Sum(Task, Box<Collected>, Box<Round>),
    /// The last release went to an attempt that was lost, for this reason if it is known.
    OutOfBudget(String),
}

impl Outcome {
    pub fn new(task: &Task, sum: Collected, line: Round, run: &RunState) -> Outcome {
        let is_adaptive = run.plan.privacy.as_ref().is_some_and(|privacy| privacy.clip.is_none());
        let clip = run.spending().filter(|_| is_adaptive).map(|spending| spending.clip);
        Outcome::Sum(task.clone(), sum.into(), Round { clip, ..line }.into())
    }
}
