//! The order of a run's sums, and what is done with each: survey, then train, step, evaluate, commit.

use std::sync::Arc;
use std::time::Duration;

use super::asking::Encoding;
use super::{
    Action, Assessment, Checkpoint, Commit, Coordinator, Ending, Failure, Phase, Preparation, Progress,
    Rejected, Request, Round, Scores, failure, stopping,
};
use crate::form::Form;
use crate::inbox::{Collected, Report};
use crate::message::{Cause, ClientId, Purpose, Rejection, Task};
use crate::metrics;
use crate::model::Coarse;
use crate::plan::{Cohort, Effort, Evaluation, Weighting};
use crate::privacy::Mechanism;
use crate::stage::{Codec, range};
use crate::sum::Totals;

/// A claim of this many examples, and this many times the median, earns a warning.
const SUSPECT_EXAMPLES: u64 = 100_000;
const SUSPECT_RATIO: u64 = 1_000;

impl Coordinator {
    /// Takes the next step towards the first model, after the survey step given.
    pub(super) fn prepare(
        &mut self,
        surveyed: Option<(u32, &Totals)>,
        now: Duration,
    ) -> Result<Phase, Failure> {
        let (steps_done, totals) = surveyed.unzip();
        match self.recipe.prepare(totals).map_err(Failure::Recipe)? {
            Preparation::Survey { brief, form } => {
                let round = steps_done.unwrap_or(0) + 1;
                let task = Task { purpose: Purpose::Survey, round, brief, ..Task::default() };
                self.ask(Request { task, form, cohort: self.survey_cohort(), model: None }, now)
            }
            Preparation::Begin { model, train_examples, batches, warnings } => {
                self.actions.extend(warnings.into_iter().map(Action::Warn));
                if self.plan.compression.shrinks_uploads() && Codec::compressible(model.blueprint()) == 0 {
                    self.warn(
                        "the model is too small to gain from compression, so updates go exactly".into(),
                    );
                }
                if self.plan.compression.download_bits.is_some() && Coarse::lens(model.layout()).1 == 0 {
                    self.warn(
                        "the model's tensors are too small to gain from `download_bits`, so they go exactly"
                            .into(),
                    );
                }
                self.check_model(&model)?;
                // A survey of some clients gives an estimate for all.
                let train_examples = (u128::from(train_examples) * self.roster.members() as u128
                    / self.surveyed.max(1) as u128) as u64;
                let acquaintance = self.plan.is_diverse.then(Arc::default);
                let spending = self.open_spending(&model, batches)?;
                let progress = Progress { train_examples, spending, acquaintance, ..Progress::default() };
                self.state =
                    Some(Checkpoint { model: model.into(), moments: Arc::default(), best: None, progress });
                Ok(self.commit())
            }
        }
    }

    pub(super) fn next_round(&mut self, now: Duration) -> Result<Phase, Failure> {
        let state = self.state();
        if state.progress.ended.is_some() {
            self.actions.push_back(Action::Finish(Box::new(state.clone())));
            self.flights = Default::default();
            return Ok(Phase::Over);
        }
        if self.is_told_to_stop {
            return Ok(self.end_between_rounds(Ending::Stopped));
        }
        if self.plan.rounds == 0 {
            return self.evaluate(now);
        }
        let needs_range = self.plan.shares_a_range() && Codec::compressible(state.model.blueprint()) > 0;
        let purpose =
            if needs_range && state.progress.range.is_none() { Purpose::Calibrate } else { Purpose::Train };
        self.train(purpose, now)
    }

    fn train(&mut self, purpose: Purpose, now: Duration) -> Result<Phase, Failure> {
        let Checkpoint { model, progress, .. } = self.state();
        let task = Task {
            purpose,
            round: progress.round + 1,
            range: progress.range.unwrap_or(1.0),
            ..Task::default()
        };
        let task = if self.plan.shares_a_range() { task } else { Task { range: 0.0, ..task } };
        let request = self.request(task, Form::for_training(model.blueprint()), self.plan.cohort, false)?;
        self.ask(request, now)
    }

    pub(super) fn calibrate(&mut self, totals: &Totals, now: Duration) -> Result<Phase, Failure> {
        self.state_mut().progress.range = range::adapt(None, totals, &self.plan.compression);
        self.train(Purpose::Train, now)
    }

    /// Moves the model by the sum of a round's updates.
    pub(super) fn take_step(
        &mut self,
        round: u32,
        mut got: Collected,
        encoding: &Encoding,
        now: Duration,
    ) -> Result<Phase, Failure> {
        let plan = self.plan.clone();
        if plan.hides_participants() {
            got = Collected { steps: got.steps, ..Collected::default() };
        }
        self.warn_of_outsized_claims(&got.reports);
        let mut drift = None;
        if got.totals.examples == 0 && !matches!(encoding, Encoding::Guarded(_)) {
            self.warn(format!("round {round} leaves the model as it was: no client had a training example"));
        } else {
            drift = self.move_model(round, &mut got, encoding)?;
        }
        self.record(round, &got);
        self.round.iter_mut().for_each(|(record, _)| record.drift = drift);
        encoding.codec().into_iter().for_each(|codec| self.adapt_range(round, &got, codec));
        if round.is_multiple_of(plan.evaluation.every) || self.is_last_round() {
            return self.evaluate(now);
        }
        Ok(self.commit())
    }

    /// Gives up a task that clients will not unmask for a second set of survivors.
    pub(super) fn skip(&mut self, task: &Task, mut got: Collected, now: Duration) -> Result<Phase, Failure> {
        let stage = failure::stage(task.purpose, task.round);
        self.warn(format!(
            "{stage} is skipped: a second sum of it, over other clients, could expose one of them"
        ));
        self.failed_attempts = 0;
        if task.purpose == Purpose::Evaluate {
            self.end_if_last_round();
            // Without early stopping the latest model is kept, which older scores do not describe.
            if self.plan.evaluation.early_stopping.is_none() {
                self.state_mut().progress.kept =
                    Some(Assessment { round: task.round, ..Assessment::default() });
            }
            return Ok(self.commit());
        }
        let counted = |client: &ClientId| {
            got.rejections.iter().any(|(other, _)| other == client) || got.silent.contains(client)
        };
        let unused: Vec<_> =
            got.reports.drain(..).map(|report| report.client).filter(|client| !counted(client)).collect();
        let why = Rejection::new(Cause::Spent, "the round was skipped");
        got.rejections.extend(unused.into_iter().map(|client| (client, why.clone())));
        self.record(task.round, &got);
        if self.is_last_round() { self.evaluate(now) } else { Ok(self.commit()) }
    }

    pub(super) fn end_between_rounds(&mut self, ending: Ending) -> Phase {
        let Checkpoint { progress, best, .. } = self.state_mut();
        progress.ended = Some(ending);
        // The latest model is kept, which older scores do not describe.
        if best.is_none() && progress.kept.as_ref().is_none_or(|kept| kept.round != progress.round) {
            progress.kept = Some(Assessment { round: progress.round, ..Assessment::default() });
        }
        self.commit()
    }

    fn is_last_round(&self) -> bool {
        self.state().progress.round >= self.plan.rounds || self.is_budget_spent()
    }

    fn end_if_last_round(&mut self) {
        let ending =
            if self.state().progress.round >= self.plan.rounds { Ending::Rounds } else { Ending::Budget };
        if self.is_last_round() {
            self.state_mut().progress.ended.get_or_insert(ending);
        }
    }

    /// Reports the values that a secure sum clipped, and sets the next one's range.
    fn adapt_range(&mut self, round: u32, got: &Collected, codec: &Codec) {
        let (&[saturated], compression) = (got.totals.counts(range::SATURATED.0), self.plan.compression)
        else {
            return;
        };
        let progress = &mut self.state_mut().progress;
        progress.range = range::adapt(progress.range, &got.totals, &compression);
        self.round.iter_mut().for_each(|(record, _)| record.saturated = Some(saturated));
        let values = codec.values_sent() * got.reports.len();
        if saturated as f64 > range::tolerated_saturation(&compression) * values as f64 {
            self.warn(format!(
                "round {round} saturated: {saturated} of {values} values grew past the secure sum's range and were \
                 clipped; the range follows them from the next round"
            ));
        }
    }

    fn record(&mut self, round: u32, got: &Collected) {
        let name = |client: ClientId| self.roster.name(client).into_owned();
        let rejected = got.rejections.iter();
        let is_adaptive = self.plan.privacy.as_ref().is_some_and(|privacy| privacy.clip.is_none());
        let mut record = Round {
            round,
            selected: got.reports.len() + got.rejections.len() + got.silent.len(),
            reported: got.reports.len(),
            rejected: rejected
                .map(|(id, why)| Rejected { client: name(*id), reason: why.reason.clone() })
                .collect(),
            // A fleet loses hundreds in every round, so it only counts them.
            missing: got.silent.iter().copied().filter(|_| !self.plan.is_fleet()).map(name).collect(),
            staleness: got.staleness,
            train_metrics: metrics::read(&got.totals),
            secret: self.plan.hides_participants(),
            clip: self.spending().filter(|_| is_adaptive).map(|spending| spending.clip),
            ..Round::default()
        };
        // Under a count of steps, only the clients know how many passes that makes.
        let epochs = match self.plan.local.effort {
            Effort::Epochs(epochs) => epochs.into(),
            Effort::Steps(_) => record.train_metrics.remove("epochs").unwrap_or(0.0),
        };
        // A client-level private job counts every client as one example.
        let counts_examples =
            matches!(self.plan.mechanism(), None | Some(Mechanism::Record)) || self.plan.is_simulated;
        let progress = &mut self.state.as_mut().expect("rounds begin after the first model").progress;
        progress.acquaintance.iter_mut().for_each(|it| Arc::make_mut(it).note(round, got, &self.roster));
        progress.round = round;
        progress.epochs += epochs;
        progress.train_examples =
            progress.train_examples.max(if counts_examples { got.totals.examples } else { 0 });
        for client in record.missing.iter().chain(record.rejected.iter().map(|rejected| &rejected.client)) {
            progress.note_missed(client, round);
        }
        record.epochs = progress.epochs;
        self.round = Some((record, got.reports.iter().map(|report| report.client).collect()));
    }

    fn warn_of_outsized_claims(&mut self, reports: &[Report]) {
        let aggregation = self.plan.aggregation;
        let mut counts: Vec<u64> = reports.iter().map(|report| report.examples).filter(|&n| n > 0).collect();
        if counts.is_empty() {
            return;
        }
        let middle = (counts.len() - 1) / 2;
        let median = *counts.select_nth_unstable(middle).1;
        for &Report { client, examples, .. } in reports {
            if examples >= SUSPECT_EXAMPLES.max(median * SUSPECT_RATIO)
                && self.warned_of_weight.insert(client)
            {
                let effect = match (aggregation.weighting, aggregation.max_examples) {
                    (Weighting::Examples, None) => {
                        "set `aggregation.max_examples` to bound its weight".to_owned()
                    }
                    _ => format!("its weight is bounded at {}", aggregation.weight(examples)),
                };
                let name = self.roster.name(client);
                self.warn(format!(
                    "{name} claims {examples} examples, where the median is {median}; {effect}"
                ));
            }
        }
    }

    fn evaluate(&mut self, now: Duration) -> Result<Phase, Failure> {
        let (model, round) = (self.state().model.clone(), self.state().progress.round);
        let form = self.recipe.evaluation_form(&model).map_err(Failure::Recipe)?;
        let Some(form) = form.filter(|_| self.plan.shares_metrics()) else {
            return self.assess(None);
        };
        let form = if self.plan.personal.is_on() { form.with_shared_copy() } else { form };
        // Scores that choose or describe the kept model must be those of the model itself.
        let Evaluation { clients, stop_at, early_stopping, .. } = &self.plan.evaluation;
        let is_exact = self.is_last_round() || !stop_at.is_empty() || early_stopping.is_some();
        let task = Task { purpose: Purpose::Evaluate, round, ..Task::default() };
        let request = self.request(task, form, Cohort::Count(*clients), is_exact)?;
        self.ask(request, now)
    }

    /// Reads an evaluation, applies the stopping rules, and commits the round.
    pub(super) fn assess(&mut self, got: Option<Collected>) -> Result<Phase, Failure> {
        let mut got = got.unwrap_or_default();
        let shared = self.recipe.read_scores(&got.totals.take_shared()).metrics;
        got.reports.iter_mut().flat_map(|report| &mut report.alone).for_each(|alone| _ = alone.take_shared());
        let mut scores = Scores { shared, ..self.recipe.read_scores(&got.totals) };
        if let Some(central) = self.recipe.score_centrally(&self.state().model) {
            scores = Scores { validation: scores.validation, shared: scores.shared, ..central };
        }
        let round = self.state().progress.round;
        if let Some((metric, _)) = scores.metrics.iter().find(|(_, value)| !value.is_finite()) {
            return Err(Failure::Diverged {
                round,
                evidence: format!("the test {metric} is not a finite number"),
            });
        }
        scores.central = self.hooks.evaluate(&self.state().model.clone())?;
        let scores = scores.finite();
        if let Some((record, _)) = &mut self.round {
            record.metrics = Some(scores.metrics.clone()).filter(|metrics| !metrics.is_empty());
            record.shared_metrics = Some(scores.shared.clone()).filter(|metrics| !metrics.is_empty());
            record.central_metrics = Some(scores.central.clone()).filter(|metrics| !metrics.is_empty());
            record.validation_metrics = Some(scores.validation.clone()).filter(|metrics| !metrics.is_empty());
            record.rejected.extend(got.rejections.iter().map(|(client, why)| Rejected {
                client: self.roster.name(*client).into_owned(),
                reason: format!("{}{why}", super::IN_EVALUATION),
            }));
        }
        let sites = got.reports.iter().filter_map(|report| {
            let scores =
                Scores { outcomes: None, ..self.recipe.read_scores(report.alone.as_ref()?).finite() };
            (scores.examples > 0).then(|| (self.roster.name(report.client).into_owned(), scores))
        });
        let answered = got.reports.iter().filter(|_| self.plan.is_simulated).map(|report| report.client);
        let assessment = Assessment { round, scores, sites: sites.collect(), answered: answered.collect() };
        let plan = self.plan.clone();
        let state = self.state_mut();
        stopping::weigh(&plan.evaluation, assessment, state)?;
        self.end_if_last_round();
        Ok(self.commit())
    }

    fn commit(&mut self) -> Phase {
        let (round, participants) = self.round.take().unzip();
        let (checkpoint, participants) = (self.state().clone(), participants.unwrap_or_default());
        self.actions.push_back(Action::Commit(Box::new(Commit { checkpoint, round, participants })));
        Phase::BetweenRounds
    }

    /// A request about the latest model: the exact one, or else the one for download.
    fn request(
        &mut self,
        task: Task,
        form: Form,
        cohort: Cohort,
        is_exact: bool,
    ) -> Result<Request, Failure> {
        let (exact, bits) =
            (self.state().model.clone(), self.plan.compression.download_bits.filter(|_| !is_exact));
        if bits.is_some() && self.download.is_none() {
            self.download = Some((self.next_serial(), exact.for_download(bits)));
        }
        let (model_version, model) = bits.and(self.download.clone()).unwrap_or((self.model_version, exact));
        let task = Task { model_version, config: self.configure(task.round)?, ..task };
        Ok(Request { task, form, cohort, model: Some(model) })
    }

    pub(super) fn state(&self) -> &Checkpoint {
        self.state.as_ref().expect("rounds begin after the first model")
    }

    pub(super) fn state_mut(&mut self) -> &mut Checkpoint {
        self.state.as_mut().expect("rounds begin after the first model")
    }
}
