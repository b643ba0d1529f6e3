//! The order of a run's sums, and what is done with each: survey, then train, step, evaluate, commit.

use std::sync::Arc;
use std::time::Duration;

use super::{
    Action, Assessment, Checkpoint, Commit, Coordinator, Ending, Failure, Phase, Preparation, Progress,
    Rejected, Request, Round, stopping,
};
use crate::algorithm::fedavg;
use crate::form::Form;
use crate::inbox::{Collected, Report};
use crate::message::{ClientId, Purpose, Task};
use crate::metrics;
use crate::plan::{Cohort, Effort, Weighting};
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
                let task = Task { purpose: Purpose::Survey, round, model_version: 0, cohort_size: 0, brief };
                Ok(self.ask(Request { task, form, cohort: Cohort::Everyone }, now))
            }
            Preparation::Begin { model, train_examples, warnings } => {
                self.actions.extend(warnings.into_iter().map(Action::Warn));
                let progress = Progress { train_examples, ..Progress::default() };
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
            return Ok(Phase::Over);
        }
        if self.plan.rounds == 0 {
            return self.evaluate(now);
        }
        let form = Form::for_training(state.model.blueprint());
        let task = self.task_on_model(Purpose::Train, state.progress.round + 1);
        Ok(self.ask(Request { task, form, cohort: self.plan.cohort }, now))
    }

    /// Moves the model by the sum of a round's updates.
    pub(super) fn take_step(
        &mut self,
        round: u32,
        mut got: Collected,
        now: Duration,
    ) -> Result<Phase, Failure> {
        self.warn_of_outsized_claims(&got.reports);
        let plan = self.plan.clone();
        if got.totals.examples == 0 {
            self.warn(format!("round {round} leaves the model as it was: no client had a training example"));
        } else {
            let state = self.state_mut();
            let moments = Arc::make_mut(&mut state.moments);
            let model =
                fedavg::server_step(&plan.aggregation, &state.model, got.totals.take_delta(), moments);
            state.model =
                model.map_err(|error| Failure::Diverged { round, evidence: error.to_string() })?.into();
            self.model_version = self.next_serial();
        }
        self.record(round, &got);
        if round.is_multiple_of(plan.evaluation.every) || round == plan.rounds {
            return self.evaluate(now);
        }
        Ok(self.commit())
    }

    fn record(&mut self, round: u32, got: &Collected) {
        let name = |client: ClientId| self.roster.name(client).into_owned();
        let rejected = got.rejections.iter();
        let mut record = Round {
            round,
            selected: got.reports.len() + got.rejections.len() + got.silent.len(),
            reported: got.reports.len(),
            rejected: rejected
                .map(|(id, why)| Rejected { client: name(*id), reason: why.reason.clone() })
                .collect(),
            missing: got.silent.iter().copied().map(name).collect(),
            train_metrics: metrics::means(&got.totals),
            ..Round::default()
        };
        // Under a count of steps, only the clients know how many passes that makes.
        let epochs = match self.plan.local.effort {
            Effort::Epochs(epochs) => epochs.into(),
            Effort::Steps(_) => record.train_metrics.remove("epochs").unwrap_or(0.0),
        };
        let progress = &mut self.state_mut().progress;
        progress.round = round;
        progress.epochs += epochs;
        progress.train_examples = progress.train_examples.max(got.totals.examples);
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
        let Some(form) = self.recipe.evaluation_form(&model).map_err(Failure::Recipe)? else {
            return self.assess(None);
        };
        let task = self.task_on_model(Purpose::Evaluate, round);
        Ok(self.ask(Request { task, form, cohort: Cohort::Count(self.plan.evaluation.clients) }, now))
    }

    /// Reads an evaluation, applies the stopping rules, and commits the round.
    pub(super) fn assess(&mut self, got: Option<Collected>) -> Result<Phase, Failure> {
        let got = got.unwrap_or_default();
        let mut scores = self.recipe.read_scores(&got.totals);
        if let Some(central) = self.recipe.score_centrally(&self.state().model) {
            (scores.metrics, scores.examples) = (central.metrics, central.examples);
        }
        let round = self.state().progress.round;
        if let Some((metric, _)) = scores.metrics.iter().find(|(_, value)| !value.is_finite()) {
            return Err(Failure::Diverged {
                round,
                evidence: format!("the test {metric} is not a finite number"),
            });
        }
        let scores = scores.finite();
        if let Some((record, _)) = &mut self.round {
            record.metrics = Some(scores.metrics.clone()).filter(|metrics| !metrics.is_empty());
            record.validation_metrics = Some(scores.validation.clone()).filter(|metrics| !metrics.is_empty());
            record.rejected.extend(got.rejections.iter().map(|(client, why)| Rejected {
                client: self.roster.name(*client).into_owned(),
                reason: format!("in the evaluation, {why}"),
            }));
        }
        let sites = got.reports.iter().filter_map(|report| {
            let scores = self.recipe.read_scores(report.alone.as_ref()?).finite();
            (scores.examples > 0).then(|| (self.roster.name(report.client).into_owned(), scores))
        });
        let assessment = Assessment { round, scores, sites: sites.collect() };
        let plan = self.plan.clone();
        let state = self.state_mut();
        stopping::weigh(&plan.evaluation, assessment, state)?;
        if round >= plan.rounds {
            state.progress.ended.get_or_insert(Ending::Rounds);
        }
        Ok(self.commit())
    }

    fn commit(&mut self) -> Phase {
        let (round, participants) = self.round.take().unzip();
        let (checkpoint, participants) = (self.state().clone(), participants.unwrap_or_default());
        self.actions.push_back(Action::Commit(Box::new(Commit { checkpoint, round, participants })));
        Phase::BetweenRounds
    }

    fn task_on_model(&self, purpose: Purpose, round: u32) -> Task {
        Task { purpose, round, model_version: self.model_version, cohort_size: 0, brief: String::new() }
    }

    fn state(&self) -> &Checkpoint {
        self.state.as_ref().expect("rounds begin after the first model")
    }

    fn state_mut(&mut self) -> &mut Checkpoint {
        self.state.as_mut().expect("rounds begin after the first model")
    }
}
