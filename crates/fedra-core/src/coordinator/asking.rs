//! From a request to its sum: drawing the cohort, putting the calls, and trying again.

use std::sync::Arc;
use std::time::Duration;

use fedra_privacy::masking::{Aggregator, Step};
use rand::seq::SliceRandom;

use super::exchange::{Call, Exchange};
use super::secure::{self, SecureSum};
use super::{Action, Coordinator, Failure, MAX_ATTEMPTS, Phase, Presence, Roster, failure};
use crate::algorithm::Algorithm;
use crate::form::Form;
use crate::inbox::{Collected, Inbox, Intake};
use crate::message::{Cause, ClientId, Purpose, Task, Ticket};
use crate::metrics;
use crate::model::Model;
use crate::plan::{Cohort, Plan};
use crate::stage::{Codec, Decoding, Guarded};
use crate::update::{CONTROL, Shape};

/// A task before it has a cohort.
pub(super) struct Request {
    pub task: Task,
    /// The lanes of an answer, before any compression or masking.
    pub form: Form,
    pub cohort: Cohort,
    /// The model, as the clients get it.
    pub model: Option<Arc<Model>>,
}

/// One attempt at a request.
pub(super) struct Attempt {
    request: Request,
    task: Arc<Task>,
    pub encoding: Encoding,
    /// The lane of SCAFFOLD's control, if the task has one.
    control: Option<Shape>,
    secure: Option<Box<SecureSum>>,
}

/// How an attempt's deltas travel and are summed.
pub(super) enum Encoding {
    Plain,
    Coded(Arc<Codec>),
    Guarded(Arc<Guarded>),
    Decoded(Arc<Decoding>),
}

impl Encoding {
    pub fn codec(&self) -> Option<&Codec> {
        if let Encoding::Coded(codec) = self { Some(codec) } else { None }
    }
}

impl Request {
    /// Whether its cohort is drawn by secret coins. Nothing may then depend on how many they chose.
    fn is_secret(&self, plan: &Plan) -> bool {
        self.task.purpose == Purpose::Train && plan.samples_secretly()
    }

    fn is_for_everyone(&self, roster: &Roster) -> bool {
        self.cohort.size(roster.members()) == roster.members()
    }

    /// The reports without which the sum is of no use.
    pub fn quorum(&self, plan: &Plan, roster: &Roster) -> usize {
        if self.is_secret(plan) {
            return 0;
        }
        let selected = self.cohort.size(roster.members());
        let quorum = match self.task.purpose {
            // `min_reports` is set with the training cohort in mind, and fewer may evaluate.
            Purpose::Evaluate => plan.patience.quorum(selected).min(selected).max(1),
            Purpose::Train => plan.patience.quorum(selected).max(plan.aggregation.rule.min_deltas()),
            _ => plan.patience.quorum(selected),
        };
        quorum.max(plan.secure.map_or(0, |secure| secure.min_clients))
    }
}

impl Attempt {
    fn form(&self) -> Form {
        let form = match &self.encoding {
            Encoding::Plain => None,
            Encoding::Coded(codec) => Some(codec.form()),
            Encoding::Decoded(decoding) => decoding.codec.as_ref().map(Codec::form),
            Encoding::Guarded(guarded) => guarded.masked_form().or_else(|| guarded.codec().map(Codec::form)),
        };
        let form = form.unwrap_or_else(|| self.request.form.clone());
        self.control.into_iter().fold(form, |form, shape| form.with(CONTROL, shape))
    }
}

impl Coordinator {
    /// Puts a task to a cohort, as soon as there is one to draw.
    pub(super) fn ask(&mut self, request: Request, now: Duration) -> Result<Phase, Failure> {
        if request.task.purpose.trains() && self.is_budget_spent() {
            return self.end_at_budget();
        }
        let waits_in_the_call = request.is_for_everyone(&self.roster) && self.plan.secure.is_none();
        let reachable = match request.is_for_everyone(&self.roster) {
            true => self.roster.members() - self.roster.with_presence(Presence::Absent).len(),
            false => self.roster.present(),
        };
        if waits_in_the_call || reachable >= request.quorum(&self.plan, &self.roster) {
            return self.open(request, now);
        }
        Ok(Phase::Gathering { request, deadline: now + self.plan.patience.round_timeout })
    }

    pub(super) fn open(&mut self, request: Request, now: Duration) -> Result<Phase, Failure> {
        let Task { purpose, round, .. } = request.task;
        let cohort = if request.is_secret(&self.plan) {
            self.draw_secretly(round)
        } else if request.is_for_everyone(&self.roster) {
            self.roster.everyone()
        } else if purpose == Purpose::Evaluate {
            self.roster.evaluators(&self.plan)
        } else {
            let mut stream = self.plan.seed.stream("cohort", &self.failed_attempts.to_string(), round);
            let count = request.cohort.size(self.roster.members());
            match self.state.as_ref().and_then(|state| state.progress.acquaintance.as_ref()) {
                Some(acquaintance) => acquaintance.draw(count, &self.roster, &mut stream),
                None => self.roster.sample(count, &mut stream),
            }
        };
        if self.plan.secure.is_some() && !request.form.has_only_names() {
            return self.open_securely(request, cohort, now);
        }
        let attempt = self.attempt(request, cohort.len())?;
        self.charge(&attempt.task);
        let intake = match &attempt.encoding {
            Encoding::Coded(codec) => Intake::Expand(codec.clone()),
            Encoding::Guarded(guarded) => Intake::Guard(guarded.clone()),
            Encoding::Decoded(decoding) => Intake::Decode(decoding.clone()),
            Encoding::Plain if purpose == Purpose::Evaluate && self.plan.evaluation.per_site => {
                Intake::SumAndKeep
            }
            Encoding::Plain => Intake::Sum,
        };
        let (quorum, form) = (attempt.request.quorum(&self.plan, &self.roster), attempt.form());
        Ok(self.put(attempt, (cohort, quorum), (form, intake), now))
    }

    fn open_securely(
        &mut self,
        mut request: Request,
        mut cohort: Vec<ClientId>,
        now: Duration,
    ) -> Result<Phase, Failure> {
        let secure = self.plan.secure.expect("the caller checked");
        let membership = self.membership.as_ref().expect("the driver of a secure job gives a membership");
        // A sparse graph is safe only with the clients placed on its ring at random. The job's seed is
        // known before they enrol, but the name of a deployed run is not.
        cohort.shuffle(&mut self.plan.seed.stream("ring", &membership.run.to_string(), request.task.round));
        let keyed = cohort.into_iter().map(|client| {
            let name = self.roster.name(client).into_owned();
            // One that is known to be away would only raise the threshold.
            let key =
                (membership.directory)(&name).filter(|_| self.roster.presence(client) != Presence::Absent);
            (client, name, key)
        });
        let (members, peers, left_out) = secure::seat(keyed.collect());
        let (run, has_cryptography, quorum) =
            (membership.run, membership.has_cryptography, request.quorum(&self.plan, &self.roster));
        let too_few = format!("{} clients can take part, and the secure sum needs {quorum}", members.len());
        let graph =
            match if members.len() < quorum { Err(too_few) } else { secure.rule.graph(members.len() as u32) }
            {
                Ok(graph) => graph,
                Err(shortfall) => {
                    return self.retry(
                        request,
                        shortfall,
                        &Collected { silent: left_out, ..Collected::default() },
                        now,
                    );
                }
            };
        request.task.metrics = self.known_metrics(&request).map_or(Vec::new(), |known| known.clone());
        let mut attempt = self.attempt(request, members.len())?;
        let quorum = quorum.max(self.plan.min_inputs(&attempt.task));
        let task = attempt.task.digest(&run, attempt.request.model.as_deref().map(Model::digest));
        let aggregator = Aggregator::new(&task, self.next_serial(), graph, quorum, peers);
        attempt.secure = Some(Box::new(SecureSum::new(aggregator, members, left_out, has_cryptography)));
        Ok(self.put_step(attempt, now))
    }

    fn attempt(&self, request: Request, cohort_size: usize) -> Result<Attempt, Failure> {
        let mut task =
            Task { cohort_size: cohort_size as u32, attempt: self.failed_attempts, ..request.task.clone() };
        let spending = self.spending().filter(|_| task.purpose.trains());
        if let Some(spending) = spending {
            (task.clip, task.release) = (spending.clip, spending.releases + 1);
            task.brief = serde_json::to_string(&spending.batches).expect("plain data");
            if request.is_secret(&self.plan) {
                task.cohort_size = spending.expected_cohort(&self.plan, self.roster.members()).round() as u32;
            }
        }
        let (plan, mut encoding, mut control) = (&*self.plan, Encoding::Plain, None);
        if let Some(blueprint) =
            request.model.as_ref().filter(|_| task.purpose.trains()).map(|model| model.blueprint())
        {
            let shape = if plan.secure.is_some() { Shape::Doubles } else { Shape::Floats };
            let has_control = plan.local.algorithm == Algorithm::Scaffold && task.purpose == Purpose::Train;
            control = has_control.then(|| shape(blueprint.layout.narrow_len()));
            let guarded =
                Guarded::new((plan, &task), blueprint, spending.map_or(0, |spending| spending.population));
            let (keeps, signs) = (self.keeps_deltas(), plan.is_diverse && plan.secure.is_none());
            let (codec, max_norm) = (Codec::new(plan, blueprint, &task), plan.aggregation.max_norm);
            encoding = match guarded.map_err(Failure::Privacy)? {
                Some(guarded) => Encoding::Guarded(guarded.into()),
                None if keeps || signs || max_norm.is_some() => {
                    let form = control
                        .into_iter()
                        .fold(request.form.clone(), |form, shape| form.with(CONTROL, shape));
                    Encoding::Decoded(
                        Decoding { blueprint: blueprint.clone(), codec, form, max_norm, keeps, signs }.into(),
                    )
                }
                None => codec.map_or(encoding, |codec| Encoding::Coded(codec.into())),
            };
        }
        Ok(Attempt { request, task: task.into(), encoding, control, secure: None })
    }

    fn put_step(&mut self, attempt: Attempt, now: Duration) -> Phase {
        let secure = attempt.secure.as_ref().expect("the sum is secure");
        let (cohort, intake) = (secure.cohort(), secure.intake(&attempt.form()));
        // Until the upload nothing of the data has left, so a sum that fails before it is free.
        if secure.prompts.step() == Step::Upload {
            self.charge(&attempt.task);
        }
        self.put(attempt, cohort, intake, now)
    }

    fn put(
        &mut self,
        attempt: Attempt,
        (cohort, quorum): (Vec<ClientId>, usize),
        (form, intake): (Form, Intake),
        now: Duration,
    ) -> Phase {
        let inbox = Inbox::new(Ticket(self.next_serial()), cohort, form, self.plan.aggregation, intake);
        let prompts = attempt.secure.as_ref().map(|secure| secure.prompts.clone());
        let call = Call { task: attempt.task.clone(), model: attempt.request.model.clone(), inbox, prompts };
        // Once the inputs are in, a client's return could add nothing to them.
        let of_everyone = attempt.request.is_for_everyone(&self.roster) && call.step() <= Some(Step::Upload);
        let deadline = now + self.plan.patience.round_timeout;
        self.actions.push_back(Action::Ask);
        Phase::Asking {
            attempt,
            exchange: Exchange { call: Arc::new(call), deadline, quorum, of_everyone, settled_seats: 0 },
        }
    }

    pub(super) fn close(
        &mut self,
        mut attempt: Attempt,
        exchange: &Exchange,
        now: Duration,
    ) -> Result<Phase, Failure> {
        let mut got = exchange.close(&mut self.roster);
        if let Some(mut secure) = attempt.secure.take() {
            // Nothing has been unmasked yet, so starting again leaves no trace of the blip in the model.
            let restarted = got.rejections.iter().any(|(_, why)| why.cause == Cause::Restarted);
            if restarted && exchange.of_everyone && self.failed_attempts + 1 < MAX_ATTEMPTS {
                return self.retry(attempt.request, "a client restarted".into(), &got, now);
            }
            let unmasked = match secure.advance(got) {
                Ok(true) => return Ok(self.put_step(Attempt { secure: Some(secure), ..attempt }, now)),
                Ok(false) if self.learn_metrics(&attempt.request, &secure) => {
                    return self.ask(attempt.request, now);
                }
                Ok(false) => secure.unmask(&attempt.form(), attempt.encoding.codec()),
                Err(shortfall) => Err(shortfall),
            };
            got = secure.outcome;
            match unmasked {
                Ok(()) => {}
                Err(_) if secure.is_spent && attempt.task.purpose != Purpose::Survey => {
                    return self.skip(&attempt.task, got, now);
                }
                Err(shortfall) => return self.retry(attempt.request, shortfall, &got, now),
            }
        } else if got.reports.len() < exchange.quorum {
            let shortfall = format!("{} of the {} reports needed came", got.reports.len(), exchange.quorum);
            return self.retry(attempt.request, shortfall, &got, now);
        }
        self.warn_of_absences(&attempt, &got);
        let Task { purpose, round, .. } = *attempt.task;
        self.failed_attempts = 0;
        match purpose {
            Purpose::Survey => self.prepare(Some((round, &got.totals)), now),
            Purpose::Calibrate => self.calibrate(&got.totals, now),
            Purpose::Train => self.take_step(round, got, &attempt.encoding, now),
            Purpose::Evaluate => self.assess(Some(got)),
        }
    }

    fn retry(
        &mut self,
        request: Request,
        shortfall: String,
        got: &Collected,
        now: Duration,
    ) -> Result<Phase, Failure> {
        let Task { purpose, round, .. } = request.task;
        let absences = failure::absences(got, &self.roster);
        if purpose != Purpose::Survey && round > 0 && failure::mostly_diverged(got) {
            return Err(Failure::Diverged { round, evidence: absences });
        }
        let reason = if absences.is_empty() { shortfall } else { format!("{shortfall} ({absences})") };
        self.failed_attempts += 1;
        if self.failed_attempts >= MAX_ATTEMPTS {
            return Err(Failure::TooFewReports { purpose, round, attempts: self.failed_attempts, reason });
        }
        self.warn(format!("{} starts again: {reason}", failure::stage(purpose, round)));
        self.ask(request, now)
    }

    /// Each client's absence is told once. A sampled cohort loses some as a matter of course.
    fn warn_of_absences(&mut self, attempt: &Attempt, got: &Collected) {
        if self.plan.hides_participants() && attempt.task.purpose == Purpose::Train {
            return;
        }
        let silent = got.silent.iter().filter(|_| attempt.request.is_for_everyone(&self.roster));
        let absent = silent.chain(got.rejections.iter().map(|(client, _)| client));
        if absent.filter(|&&client| self.warned_of_absence.insert(client)).count() > 0 {
            let stage = failure::stage(attempt.task.purpose, attempt.task.round);
            let diverged = got.rejections.iter().any(|(_, why)| why.cause == Cause::Diverged);
            let hint = if diverged { "; a lower learning rate may help" } else { "" };
            self.warn(format!("{stage} goes on without {}{hint}", failure::absences(got, &self.roster)));
        }
    }

    /// The metrics that clients have named so far for this kind of task, if it takes any.
    fn known_metrics(&mut self, request: &Request) -> Option<&mut Vec<String>> {
        let Task { purpose, .. } = request.task;
        (request.form.takes_metrics() && purpose != Purpose::Calibrate)
            .then(|| &mut self.metrics[usize::from(purpose.trains())])
    }

    /// A masked metric adds up only if every client sends it, so later tasks list the ones seen here.
    /// Returns whether this sum lost one and is an evaluation, which is then worth asking again.
    fn learn_metrics(&mut self, request: &Request, secure: &SecureSum) -> bool {
        let Some(known) = self.known_metrics(request) else { return false };
        let mut lost_one = false;
        for (name, is_whole) in secure.lanes().filter(|(lane, _)| metrics::figures_in(lane).is_some()) {
            if known.len() < metrics::MAX_PER_UPDATE && !known.iter().any(|other| other == name) {
                known.push(name.to_owned());
                lost_one |= !is_whole;
            }
        }
        lost_one && request.task.purpose == Purpose::Evaluate
    }
}
