//! The order of a run's sums: each computation's turn, the log's line for the round, and the commit.

use std::sync::Arc;

use super::attempt::Outcome;
use super::computation::{Action, Commit, Computation, Program, Question, RunState, Step};
use super::failure::Failure;
use super::progress::{Checkpoint, Ending, Progress, Round};
use super::roster::Presence;
use super::selection::Request;
use crate::bail;
use crate::error::Error;
use crate::inbox::Collected;
use crate::message::{ClientId, Purpose, Task};
use crate::model::{Coarse, Model};
use crate::pipeline::{Codec, range};
use crate::plan::Cohort;

/// The most bytes of deltas that the coordinator may hold at once.
const MAX_HELD_BYTES: u64 = 8 << 30;

pub(super) enum Next {
    Ask(Box<Request>),
    Committed,
    Finish,
}

#[derive(Default)]
pub(super) struct Agenda {
    program: Program,
    is_set_up: bool,
    /// Whose turn it is, in the setup or in the round.
    position: usize,
    survey_steps: u32,
    /// The request that waits while the range of its secure sum is found.
    after_calibration: Option<Request>,
    /// The clients whose updates are in this round's sum.
    participants: Vec<ClientId>,
    /// The latest model with its version, and the same as it is rounded for download.
    editions: Option<[(u64, Arc<Model>); 2]>,
    /// What the `configure` hook gave for the latest round. It is asked once, however many tasks that has.
    config: Option<(u32, String)>,
    /// Whether a computation has asked for a round after this one.
    is_prolonged: bool,
    pub is_told_to_stop: bool,
}

impl Agenda {
    pub fn new(program: Program, is_set_up: bool) -> Agenda {
        Agenda { program, is_set_up, ..Agenda::default() }
    }

    /// Steps the computations until one has a question, or all have had their turn.
    pub fn next(&mut self, run: &mut RunState) -> Result<Next, Failure> {
        if let Some(mut request) = self.after_calibration.take() {
            request.task.range = run.checkpoint.progress.range.unwrap_or(1.0);
            return Ok(Next::Ask(request.into()));
        }
        if self.is_set_up && self.position == 0 {
            if run.checkpoint.progress.ended.is_some() {
                return Ok(Next::Finish);
            } else if self.is_told_to_stop {
                return Ok(self.end_between_rounds(Ending::Stopped, run));
            }
        }
        while let Some(computation) = self.current() {
            match computation.ask(run)? {
                Some(question) => return self.request(question, run).map(Box::new).map(Next::Ask),
                None => self.step(Collected::default(), run)?,
            }
        }
        if !std::mem::replace(&mut self.is_set_up, true) {
            begin(run)?;
        } else if !std::mem::take(&mut self.is_prolonged) && run.is_last_round() {
            let progress = &mut run.checkpoint.progress;
            progress.ended.get_or_insert(if progress.round >= run.plan.rounds {
                Ending::Rounds
            } else {
                Ending::Budget
            });
        }
        Ok(self.commit(run))
    }

    pub fn take(&mut self, outcome: Outcome, run: &mut RunState) -> Result<(), Failure> {
        let (task, sum, line) = match outcome {
            Outcome::Sum(task, sum, line) => (task, sum, line),
            Outcome::OutOfBudget(reason) if run.checkpoint.progress.round == 0 => {
                let colon = if reason.is_empty() { "" } else { ": " };
                bail!("the privacy budget went to failed attempts, and no round is done{colon}{reason}")
            }
            Outcome::OutOfBudget(_) => {
                self.after_calibration = None;
                self.end_between_rounds(Ending::Budget, run);
                return Ok(());
            }
        };
        match task.purpose {
            Purpose::Calibrate if !sum.is_skipped => {
                run.checkpoint.progress.range = range::adapt(None, &sum.totals, &run.plan.compression);
                return Ok(());
            }
            Purpose::Survey | Purpose::Evaluate => {}
            Purpose::Compute if run.round.is_some() => {}
            Purpose::Train | Purpose::Calibrate | Purpose::Compute => {
                self.after_calibration = None;
                self.participants = sum.reports.iter().map(|report| report.client).collect();
                open_line(Round { round: task.round, ..*line }, &sum, run);
            }
        }
        self.step(*sum, run)
    }

    fn current(&mut self) -> Option<&mut Box<dyn Computation>> {
        if self.is_set_up { &mut self.program.round } else { &mut self.program.setup }.get_mut(self.position)
    }

    fn step(&mut self, sum: Collected, run: &mut RunState) -> Result<(), Failure> {
        let step = self.current().expect("it has just been asked").step(run, sum)?;
        let is_done = step == Step::Done;
        self.is_prolonged |= step == Step::Prolong;
        if is_done && self.is_set_up {
            run.checkpoint.progress.ended.get_or_insert(Ending::Rounds);
        }
        self.position += usize::from(is_done || (self.is_set_up && step != Step::Again));
        Ok(())
    }

    fn request(&mut self, mut question: Question, run: &mut RunState) -> Result<Request, Failure> {
        let (plan, purpose, members) = (run.plan.clone(), question.purpose, run.roster.members());
        let task = Task { purpose, brief: std::mem::take(&mut question.brief), ..Task::default() };
        if purpose == Purpose::Survey {
            self.survey_steps += 1;
            if plan.surveyed(members) < members {
                question.cohort = Cohort::Count(plan.surveyed(members));
            }
            return Ok(Request { task: Task { round: self.survey_steps, ..task }, question, model: None });
        }
        let &Progress { round, range, .. } = &run.checkpoint.progress;
        let (round, has_range) = (
            round + u32::from(purpose != Purpose::Evaluate && run.round.is_none()),
            purpose.trains() && plan.shares_a_range(),
        );
        let (model_version, model) = self.edition(question.is_exact, run);
        let needs_calibration = has_range && range.is_none() && Codec::compressible(model.blueprint()) > 0;
        let range = if has_range { range.unwrap_or(1.0) } else { 0.0 };
        let task = Task { round, range, model_version, config: self.configure(round, run)?, ..task };
        let mut request = Request { task, question, model: Some(model) };
        if needs_calibration {
            self.after_calibration = Some(request.clone());
            request.task.purpose = Purpose::Calibrate;
        }
        Ok(request)
    }

    fn edition(&mut self, is_exact: bool, run: &mut RunState) -> (u64, Arc<Model>) {
        let model = run.checkpoint.model.clone();
        self.editions.take_if(|[(_, exact), _]| !Arc::ptr_eq(exact, &model));
        let editions = self.editions.get_or_insert_with(|| {
            let exact = (run.next_serial(), model.clone());
            let rounded =
                run.plan.download_bits().map(|bits| (run.next_serial(), model.for_download(Some(bits))));
            [exact.clone(), rounded.unwrap_or(exact)]
        });
        editions[usize::from(!is_exact)].clone()
    }

    fn configure(&mut self, round: u32, run: &RunState) -> Result<String, Failure> {
        let Some(configure) = &mut self.program.configure else { return Ok(String::new()) };
        if self.config.as_ref().is_none_or(|(configured, _)| *configured != round) {
            self.config =
                Some((round, configure((round, run.checkpoint.model.clone())).map_err(Error::new)?));
        }
        Ok(self.config.iter().map(|(_, config)| &**config).collect())
    }

    fn end_between_rounds(&mut self, ending: Ending, run: &mut RunState) -> Next {
        run.checkpoint.progress.ended = Some(ending);
        run.checkpoint.leave_unscored();
        self.commit(run)
    }

    fn commit(&mut self, run: &mut RunState) -> Next {
        if run.checkpoint.progress.ended.is_some() && !run.checkpoint.moments.noise.is_empty() {
            Arc::make_mut(&mut run.checkpoint.moments).noise = Vec::new();
        }
        let ((version, published), participants) =
            (self.edition(false, run), std::mem::take(&mut self.participants));
        let commit = Commit {
            checkpoint: run.checkpoint.clone(),
            published,
            version,
            round: run.round.take(),
            participants,
        };
        run.actions.push_back(Action::Commit(Box::new(commit)));
        (self.position, run.is_round_skipped) = (0, false);
        Next::Committed
    }
}

/// Readies the path for the first model, and refuses now whatever would stop its first round.
fn begin(run: &mut RunState) -> Result<(), Failure> {
    let (plan, model) = (run.plan.clone(), run.checkpoint.model.clone());
    if plan.compression.shrinks_uploads() && Codec::compressible(model.blueprint()) == 0 {
        run.warn("the model is too small to gain from compression, so updates go exactly");
    }
    if plan.compression.download_bits.is_some() && Coarse::lens(model.layout()).1 == 0 {
        run.warn("the model's tensors are too small to gain from `download_bits`, so they go exactly");
    }
    let bytes = 4 * model.layout().narrow_len() as u64 + 8 * model.layout().wide_len() as u64;
    let held = bytes * plan.cohort.size(run.roster.members()) as u64;
    if plan.holds_deltas() && held > MAX_HELD_BYTES {
        return Err(Failure::Other(crate::error!(
            "the aggregation rule or the buffer holds every update of a round, which would take {} GiB of at most {}; \
             lower `training.clients_per_round`, or use the mean with `aggregation.max_norm`",
            held.div_ceil(1 << 30),
            MAX_HELD_BYTES >> 30
        )));
    }
    if plan.is_diverse {
        // An extension goes on with the one that it has.
        run.checkpoint.progress.sampling_history.get_or_insert_default();
    }
    run.open_client_account().map_err(Error::new)?;
    run.catch_up_with_ledger();
    Ok(())
}

/// Counts the round, and begins its line in the log with who took part.
fn open_line(mut line: Round, sum: &Collected, run: &mut RunState) {
    let RunState { plan, roster, checkpoint: Checkpoint { progress, .. }, .. } = run;
    (line.reported, line.secret) = (sum.reports.len(), plan.hides_participants());
    line.selected = sum.reports.len() + sum.rejections.len() + sum.silent.len();
    sum.rejections.iter().for_each(|(client, why)| line.reject(&roster.name(*client), why.reason.clone()));
    // A fleet loses hundreds in every round, so it only counts them.
    line.missing = sum.silent.iter().filter(|_| !plan.is_fleet()).map(|&it| roster.name(it).into()).collect();
    progress.sampling_history.iter_mut().for_each(|it| Arc::make_mut(it).note(line.round, sum, roster));
    progress.round = line.round;
    for client in line.missing.iter().chain(line.rejected.iter().map(|rejected| &rejected.client)) {
        progress.note_missed(client, line.round);
    }
    // A site that is out of the run is no longer asked, and its update is lacking all the same.
    if !plan.is_fleet() && !line.secret {
        for client in roster.with_presence(Presence::Gone) {
            progress.note_missed(&roster.name(client), line.round);
        }
    }
    (run.round, run.is_round_skipped) = (Some(line), sum.is_skipped);
}
