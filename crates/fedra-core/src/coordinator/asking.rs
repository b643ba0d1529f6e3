//! From a request to its sum: drawing the cohort, putting the calls, and trying again.

use std::sync::Arc;
use std::time::Duration;

use fedra_privacy::masking::{Aggregator, Step};
use rand::seq::SliceRandom;

use super::exchange::{Call, Exchange};
use super::secure::{self, SecureSum};
use super::{Action, Coordinator, Failure, MAX_ATTEMPTS, Phase, Presence, Request, failure};
use crate::algorithm::Algorithm;
use crate::form::Form;
use crate::inbox::{Collected, Inbox, Intake};
use crate::message::{Cause, ClientId, Purpose, Task, Ticket};
use crate::metrics;
use crate::model::Model;
use crate::stage::{Codec, Decoding, Guarded};
use crate::update::{CONTROL, Shape};

/// How long a fleet waits before it looks again for free devices.
const FLEET_PAUSE: Duration = Duration::from_secs(5);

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
        if request.task.purpose == Purpose::Train && self.plan.fleet.buffer.is_some() {
            return self.fill_buffer(request, now);
        }
        let is_for_everyone = request.is_for_everyone(&self.plan, &self.roster);
        let reachable = match is_for_everyone {
            true => self.roster.members() - self.roster.with_presence(Presence::Absent).len(),
            false => self.roster.present(),
        };
        let waits_in_the_call = is_for_everyone && self.plan.secure.is_none();
        if waits_in_the_call || reachable >= request.quorum(&self.plan, &self.roster) {
            return self.open(request, now);
        }
        Ok(Phase::Gathering { request, deadline: now + self.plan.patience.round_timeout, is_paused: false })
    }

    pub(super) fn open(&mut self, request: Request, now: Duration) -> Result<Phase, Failure> {
        let (cohort, quorum) = (self.draw(&request, now), request.quorum(&self.plan, &self.roster));
        // Devices are away for hours as a matter of course, so a fleet waits for as long as it takes.
        if self.plan.is_fleet() && cohort.len() < quorum {
            let is_paused = self.roster.present() >= quorum;
            return Ok(Phase::Gathering { request, deadline: now + FLEET_PAUSE, is_paused });
        }
        if self.plan.secure.is_some() && !request.form.has_only_names() {
            return self.open_securely(request, cohort, now);
        }
        let attempt = self.attempt(request, cohort.len())?;
        let intake = self.intake(&attempt);
        Ok(self.put(attempt, (cohort, quorum), intake, now))
    }

    /// A call outside any exchange, to a `cohort` that is part of so many `at_work`.
    pub(super) fn call_on(
        &mut self,
        request: Request,
        cohort: Vec<ClientId>,
        at_work: usize,
    ) -> Result<Arc<Call>, Failure> {
        let attempt = self.attempt(request, at_work)?;
        Ok(self.announce(&attempt, (cohort, 0), self.intake(&attempt)))
    }

    fn intake(&self, attempt: &Attempt) -> (Form, Intake) {
        let is_per_site = attempt.task.purpose == Purpose::Evaluate && self.plan.evaluation.per_site;
        let intake = match &attempt.encoding {
            Encoding::Coded(codec) => Intake::Expand(codec.clone()),
            Encoding::Guarded(guarded) => Intake::Guard(guarded.clone()),
            Encoding::Decoded(decoding) => Intake::Decode(decoding.clone()),
            Encoding::Plain if is_per_site => Intake::SumAndKeep,
            Encoding::Plain => Intake::Sum,
        };
        (attempt.form(), intake)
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
        self.put(attempt, cohort, intake, now)
    }

    fn put(
        &mut self,
        attempt: Attempt,
        cohort: (Vec<ClientId>, usize),
        intake: (Form, Intake),
        now: Duration,
    ) -> Phase {
        let (quorum, deadline) = (cohort.1, now + self.plan.patience.round_timeout);
        let call = self.announce(&attempt, cohort, intake);
        Phase::Asking { attempt, exchange: Exchange { call, deadline, quorum, settled_seats: 0 } }
    }

    fn announce(
        &mut self,
        attempt: &Attempt,
        (cohort, quorum): (Vec<ClientId>, usize),
        (form, intake): (Form, Intake),
    ) -> Arc<Call> {
        let (request, prompts) =
            (&attempt.request, attempt.secure.as_ref().map(|secure| secure.prompts.clone()));
        let step = prompts.as_ref().map(secure::Prompts::step);
        let mut inbox = Inbox::new(Ticket(self.next_serial()), cohort, form, self.plan.aggregation, intake);
        // Before a secure sum's upload nothing of the data has left, so one that fails there is free.
        if step.is_none_or(|step| step == Step::Upload) {
            self.charge(&attempt.task, inbox.cohort());
            // A secure sum needs its quorum again at each later step, and loses clients on the way there.
            let spare = if step.is_some() { quorum / 8 + 2 } else { 0 };
            inbox = inbox.with_goal(
                request.goal(&self.plan, &self.roster).map_or(usize::MAX, |goal| goal.max(quorum + spare)),
            );
        }
        // Once the inputs are in, a client's return could add nothing to them.
        let of_everyone = request.is_for_everyone(&self.plan, &self.roster) && step <= Some(Step::Upload);
        self.actions.push_back(Action::Ask);
        Arc::new(Call {
            task: attempt.task.clone(),
            model: request.model.clone(),
            inbox,
            of_everyone,
            prompts,
        })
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
            if restarted && exchange.call.of_everyone && self.failed_attempts + 1 < MAX_ATTEMPTS {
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
            Purpose::Survey => {
                let is_whole = attempt.request.is_for_everyone(&self.plan, &self.roster);
                self.surveyed = if is_whole { self.roster.members() } else { got.reports.len() };
                self.prepare(Some((round, &got.totals)), now)
            }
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
        let silent = got.silent.iter().filter(|_| attempt.request.is_for_everyone(&self.plan, &self.roster));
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
