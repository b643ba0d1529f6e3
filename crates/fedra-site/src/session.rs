//! A site's part in one run. One thread polls, which is the heartbeat, while the caller's works.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::time::{Duration, Instant};

use fedra_core::{
    Answer, Blueprint, Cause, Client, ClientContext, Error, Instruction, Limits, Model, Objection, Purpose,
    Reply, Task, TaskGuard, Ticket, error, printable,
};
use fedra_net::messages::{Announcement, News};
use fedra_net::{Answered, TransportError};
use fedra_privacy::Digest;
use parking_lot::Mutex;

use crate::gate::{Gate, SetOnDrop};
use crate::journal::Journal;
use crate::link::{Link, pause};
use crate::stop::{Hold, Stop};
use crate::work::SiteLearner;
use crate::{Decision, Reviews, Size, Terms};

const HTTP_CONFLICT: u16 = 409;

const HTTP_UNPROCESSABLE: u16 = 422;
/// News that may wait while the site works. Beyond it, polling pauses.
const NEWS_BACKLOG: usize = 64;
/// The longest that a coordinator can send a device away for.
const MAX_ABSENCE: Duration = Duration::from_secs(3600);

/// News, with the flag that is set once later news makes work on it vain.
type Bulletin = Answered<(News, Arc<AtomicBool>)>;

pub struct Session<'a, 'b> {
    pub link: &'a Link,
    pub run: Digest,
    pub terms: &'a Terms<'a>,
    pub limits: Limits,
    pub announcement: &'a Announcement,
    /// The site's data, with the latest model that was found to fit this machine. Trees grow from round to round.
    pub measured: Size,
    pub journal: &'a mut Journal,
    pub learner: &'a mut (dyn SiteLearner + 'b),
    pub client: Client<'a>,
    pub tasks: TaskGuard<'a>,
    pub gate: &'a Gate<'a>,
    /// The model last fetched, with its version.
    pub model: Option<(u64, Model)>,
}

impl Session<'_, '_> {
    /// Works until the record says that the run has ended, then calls `conclude` while still present.
    pub fn run<T>(mut self, mut conclude: impl FnMut(&mut Self) -> Result<T, Stop>) -> Result<T, Stop> {
        let come_back = Mutex::new(Instant::now());
        self.gate.admit(|| self.attend(&come_back, &mut conclude).inspect_err(|_| self.model = None))
    }

    /// Is present until the gate closes. Hanging up is all that the coordinator needs, to count a dropout.
    fn attend<T>(
        &mut self,
        come_back: &Mutex<Instant>,
        conclude: impl FnOnce(&mut Self) -> Result<T, Stop>,
    ) -> Result<T, Stop> {
        let (link, run, entries, interrupt) =
            (self.link, self.run, self.journal.chain.entries(), &self.gate.closed);
        let announcement = self.announcement;
        let (over, current) = (&AtomicBool::new(false), &Mutex::new(Arc::new(AtomicBool::new(false))));
        std::thread::scope(|scope| {
            let (sender, bulletins) = mpsc::sync_channel(NEWS_BACKLOG);
            // Dropped also when a trainer panics, so that the other threads end and the panic gets out.
            let _over = SetOnDrop(over);
            let log = tracing::dispatcher::get_default(Clone::clone);
            scope.spawn(move || {
                let _log = tracing::dispatcher::set_default(&log);
                Poller { link, run, announcement, come_back, current, over }.poll(entries, &sender)
            });
            scope.spawn(|| {
                while pause(Duration::from_millis(1), over).is_ok()
                    && pause(Duration::from_millis(50), interrupt).is_ok()
                {}
                over.store(true, Ordering::Relaxed);
                current.lock().store(true, Ordering::Relaxed);
            });
            while !self.journal.chain.has_ended() {
                let (news, outdated) = bulletins
                    .recv()
                    .unwrap_or(Err(TransportError::Cancelled))
                    .map_err(|error| self.link.stop(error))?;
                self.take(news, &outdated)?;
            }
            self.model = None;
            conclude(self)
        })
    }

    fn take(&mut self, news: News, outdated: &AtomicBool) -> Result<(), Stop> {
        news.record.iter().try_for_each(|line| self.journal.witness(line))?;
        if let Some(failure) = news.failure {
            return Err(Stop::RunFailed(printable(&failure)));
        }
        let Some(instruction) = news.instruction else { return Ok(()) };
        let instruction =
            Instruction::from_bytes(&instruction).map_err(|cause| unusable("instruction", cause))?;
        if self.tasks.is_overtaken(&instruction.task, &self.journal.published) {
            return Ok(());
        }
        let cohort_size = instruction.task.cohort_size as usize;
        self.terms.policy.check_cohort(cohort_size).map_err(Objection::Policy)?;
        if let Some(Decision::Rejected { reason }) =
            Reviews::of(&self.link.home.path).decision(self.terms.offered.hash)?
        {
            return Err(Stop::Held(Hold::Rejected(reason)));
        }
        match self.answer(&instruction, outdated)? {
            Ok(()) | Err(TransportError::Cancelled | TransportError::Refused(HTTP_CONFLICT, _)) => Ok(()),
            Err(TransportError::Refused(HTTP_UNPROCESSABLE, reason)) => {
                let Task { purpose, round, .. } = *instruction.task;
                tracing::warn!(%purpose, round, reason, "this site's answer was not used");
                Ok(())
            }
            Err(error) => Err(self.link.stop(error)),
        }
    }

    fn answer(&mut self, instruction: &Instruction, outdated: &AtomicBool) -> Result<Answered<()>, Stop> {
        let task = &instruction.task;
        if let Err(refusal) = self.tasks.check_repeats(instruction) {
            let answer = Answer::Declined(refusal);
            return self.send(instruction, None, Reply { ticket: instruction.ticket, answer }, outdated);
        }
        if task.purpose != Purpose::Survey
            && let Err(error) = self.fetch(task.model_version, outdated)?
        {
            return Ok(Err(error));
        }
        let digest =
            self.model.as_ref().filter(|_| task.purpose != Purpose::Survey).map(|(_, model)| model.digest());
        self.tasks.admit(task, digest, &self.journal.published)?;
        let context = ClientContext {
            model: self.model.as_ref().map(|(.., model)| model),
            learner: Some(self.learner),
            memory: &mut self.journal.memory,
            cancelled: outdated,
        };
        let reply = self.client.respond(instruction, context);
        self.journal.memory.fault.get().cloned().map_or(Ok(()), Err)?;
        self.learner.check().map_err(|error| Stop::Declined(Objection::Data(error)))?;
        // The gate is asked once more, since it may have closed after it was last looked at.
        if outdated.load(Ordering::Relaxed)
            || !self.gate.is_open()
            || matches!(&reply.answer, Answer::Declined(why) if why.cause == Cause::Cancelled)
        {
            self.journal.memory.note_delivery(false);
            return Ok(Err(TransportError::Cancelled));
        }
        self.tasks.note_answer(task.purpose, task.round, TaskGuard::question(instruction, digest));
        let sent = self.send(instruction, digest, reply, outdated)?;
        // A reply is called off on its way by the very round that it completes, so only a refusal is a sure loss.
        self.journal.memory.note_delivery(!matches!(sent, Err(TransportError::Refused(..))));
        Ok(sent)
    }

    fn send(
        &mut self,
        instruction: &Instruction,
        model: Option<Digest>,
        reply: Reply,
        outdated: &AtomicBool,
    ) -> Result<Answered<()>, Stop> {
        self.journal.log(instruction, model, &reply)?;
        let reply = Arc::new(reply);
        Ok(self.link.request(outdated, |connection| connection.reply(self.run, &reply, outdated)))
    }

    fn fetch(&mut self, version: u64, outdated: &AtomicBool) -> Result<Answered<()>, Stop> {
        if self.model.take_if(|(held, ..)| *held != version).is_none() && self.model.is_some() {
            return Ok(Ok(()));
        }
        let (Terms { offered, policy, .. }, mut objection) = (self.terms, None);
        let mut admit = |blueprint: &Blueprint| {
            let size = self.measured.of_model(blueprint);
            objection = (size.parameters > self.measured.parameters)
                .then(|| policy.check_size(&offered.job, size).err())
                .flatten();
            objection
                .as_ref()
                .map_or_else(|| self.learner.admit(blueprint), |_| Err(Error::new("it is too large")))
        };
        let fetched = self.link.request(outdated, |connection| {
            let download = connection.model(self.run, version, outdated)?;
            download.consume(|bytes| Model::read(bytes, &mut admit))
        });
        objection.map_or(Ok(()), Err)?;
        let model = match fetched {
            Ok(model) => model.map_err(|cause| unusable("model", cause))?,
            Err(error) => return Ok(Err(error)),
        };
        (self.measured, self.model) = (self.measured.of_model(model.blueprint()), Some((version, model)));
        Ok(Ok(()))
    }
}

fn unusable(what: &str, cause: impl std::fmt::Display) -> Error {
    error!("the coordinator's {what} cannot be used: {cause}")
}

/// The thread that asks for news.
struct Poller<'a> {
    link: &'a Link,
    run: Digest,
    announcement: &'a Announcement,
    come_back: &'a Mutex<Instant>,
    /// The flag of the latest news.
    current: &'a Mutex<Arc<AtomicBool>>,
    over: &'a AtomicBool,
}

impl Poller<'_> {
    fn poll(self, mut entries: usize, out: &SyncSender<Bulletin>) {
        let Poller { link, run, announcement, come_back, current, over } = self;
        let mut ticket = Ticket::default();
        loop {
            let absence = come_back.lock().saturating_duration_since(Instant::now());
            if pause(absence, over).is_err() {
                return;
            }
            let Some(news) = link
                .request(over, |connection| connection.news(run, ticket, entries, announcement, over))
                .transpose()
            else {
                continue;
            };
            let outdated = Arc::new(AtomicBool::new(false));
            std::mem::replace(&mut *current.lock(), outdated.clone()).store(true, Ordering::Relaxed);
            outdated.fetch_or(over.load(Ordering::Relaxed), Ordering::Relaxed);
            let goes_on = news.as_ref().is_ok_and(|news| news.failure.is_none());
            if let Ok(news) = &news {
                (ticket, entries) = (Ticket(news.ticket), entries + news.record.len());
                if let Some(absence) = news.come_back_ms {
                    *come_back.lock() = Instant::now() + Duration::from_millis(absence).min(MAX_ABSENCE);
                }
            }
            if out.send(news.map(|news| (news, outdated))).is_err() || !goes_on {
                return;
            }
        }
    }
}
