//! Taking part in a federation as a site.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use fedra_core::{Client, Company, Error, Guard, Objection, Result, TaskGuard};
use fedra_job::name_run;
use fedra_net::messages::{Ability, Announcement, Farewell};
use fedra_privacy::Digest;
use fedra_store::{files, names};

use crate::admission::Admission;
use crate::budget::Budget;
use crate::gate::{DeviceState, Gate};
use crate::home::{Enrolled, SiteHome};
use crate::journal::Journal;
use crate::link::{Link, pause, read_invitation};
use crate::offer::Offered;
use crate::outcome::{SiteRun, check_vacant, collect};
use crate::participation::{Participation, WITHDRAWN};
use crate::policy::Policy;
use crate::session::Session;
use crate::stop::{Hold, Stop, explain};
use crate::system::System;
use crate::work::{Contribution, Work};
use crate::{Decision, Reviews, Terms};

const DEFAULT_PATIENCE: Duration = Duration::from_secs(24 * 3600);
/// How often a site that stays asks whether there is a new job.
const NEW_JOB_INTERVAL: Duration = Duration::from_secs(2);
/// After a fleet's job the interval grows to this, since there are so many to ask.
const MAX_FLEET_JOB_INTERVAL: Duration = Duration::from_secs(300);
/// How often a site that holds a job looks for its steward's decision, and how many looks pass between two reminders
/// to the coordinator.
const DECISION_INTERVAL: Duration = Duration::from_millis(200);
const LOOKS_BETWEEN_REMINDERS: usize = 10;

pub struct Site<'a> {
    pub home: PathBuf,
    pub contribution: Box<dyn Contribution + 'a>,
    pub invitation: Option<String>,
    pub out: Option<PathBuf>,
    pub interrupt: Arc<AtomicBool>,
    pub device: Box<dyn DeviceState + 'a>,
    /// The coordinator's address from now on.
    pub url: Option<String>,
    /// The start of the hash of the only job to accept.
    pub only_job: Option<String>,
    pub patience: Duration,
    pub on_job: OnJob<'a>,
}

/// The steward's decision on a job, and the text of the policy.
type Say = (Option<Decision>, Option<Vec<u8>>);

/// Shows the user a job before the site decides on it.
type OnJob<'a> = Box<dyn FnMut(&Offered, &Policy, Company) -> Result<()> + 'a>;

impl<'a> Site<'a> {
    pub fn new(home: PathBuf, contribution: impl Contribution + 'a) -> Site<'a> {
        let contribution = Box::new(contribution);
        let (invitation, out, interrupt, url, only_job) = Default::default();
        let (patience, on_job) = (DEFAULT_PATIENCE, Box::new(|_: &Offered, _: &Policy, _| Ok(())));
        let device = Box::new(System::default());
        Site { home, contribution, invitation, out, interrupt, device, url, only_job, patience, on_job }
    }

    /// Takes part in the job that is being served, and returns once the final model is here.
    pub fn join(mut self) -> Result<SiteRun> {
        let link = self.connect()?;
        loop {
            let offered = self.await_offer(&link, None)?;
            match self.take_part(&link, &offered, self.out.clone(), false) {
                // Following it would spend a private job's budget a second time, unasked.
                Err(Stop::Superseded) if offered.job.plan.privacy.is_none() => {
                    tracing::warn!("the coordinator has moved on to another run")
                }
                outcome => return outcome.map_err(explain),
            }
        }
    }

    /// Shows the job and checks it against the policy and the data, but sends nothing of the data. Returns whether the
    /// job would wait for the steward's approval.
    pub fn rehearse(mut self) -> Result<bool> {
        let link = self.connect()?;
        let (offered, policy, mut budget) = self.consider(&link, &Offered::by(&link, &self.interrupt)?)?;
        (self.on_job)(&offered, &policy, company(&link, &offered, &policy))?;
        let terms = Terms {
            offered: &offered,
            policy: &policy,
            name: &link.enrolled().name,
            secret: &link.home.key.keyed_hash(),
        };
        let admission =
            Admission { home: &self.home, terms, only_job: self.only_job.as_deref(), is_rehearsal: true };
        match admission.admit(&mut *self.contribution, budget.as_mut()) {
            Err(Stop::Held(Hold::Routine)) => Ok(true),
            outcome => outcome.map(|_| false).map_err(explain),
        }
    }

    /// Takes part in job after job, each in a new folder inside `out`.
    pub fn stay(mut self, mut on_run: impl FnMut(SiteRun) -> Result<()>) -> Result<()> {
        if Policy::read(&self.home)?.is_none() {
            let error = Error::new("--stay takes jobs that nobody here has seen, so it needs a policy");
            return Err(error.help(format!("write {}", self.home.join(names::POLICY).display())));
        }
        let (link, mut last_run) = (self.connect()?, None);
        loop {
            let offered = self.await_offer(&link, last_run)?;
            let out = self.out.as_ref().map(|out| out.join(format!("{:.16}", offered.run)));
            last_run = Some(offered.run);
            match self.take_part(&link, &offered, out, true) {
                Ok(run) => on_run(run)?,
                Err(stop @ (Stop::Error(_) | Stop::Withdrawn)) => return Err(explain(stop)),
                // Whether a file fits a job is an answer without noise, so a site with a budget gives only one.
                Err(Stop::Declined(objection))
                    if objection.tells_of_the_data()
                        && Policy::read(&self.home)?.is_some_and(|it| it.max_epsilon.is_some()) =>
                {
                    return Err(objection.into_error());
                }
                Err(stop) => {
                    // The operator may resume a run that failed.
                    last_run.take_if(|_| matches!(stop, Stop::RunFailed(_)));
                    tracing::warn!("{}", explain(stop));
                    pause(NEW_JOB_INTERVAL, &self.interrupt).map_err(|error| link.explain(error))?;
                }
            }
        }
    }

    fn connect(&self) -> Result<Link> {
        let invitation = read_invitation(self.invitation.as_deref())?;
        self.only_job.iter().try_for_each(|hash| {
            Reviews::check_hash(hash, "--job").map_err(|error| error.help("--dry-run prints it"))
        })?;
        // Mistakes that need no coordinator are found before an invitation is spent.
        self.contribution.check()?;
        if Policy::read(&self.home)?.is_none() {
            tracing::warn!(
                "this site has no {}, so it takes any job that fits; `fedra policy` drafts one",
                names::POLICY
            );
        }
        if Participation::read(&self.home)? == Participation::Withdrawn {
            return Err(explain(Stop::Withdrawn));
        }
        Link::open(SiteHome::open(&self.home)?, invitation, self.url.clone(), self.patience, &self.interrupt)
    }

    /// The job that is being served, once it is of another run than `except` and the device may ask.
    fn await_offer(&self, link: &Link, except: Option<Digest>) -> Result<Offered> {
        let required = Policy::read(&self.home)?.unwrap_or_default().require;
        let gate = Gate::new(&self.home, &*self.device, required, &self.interrupt);
        let mut interval = NEW_JOB_INTERVAL;
        let offered = gate.admit(|| {
            loop {
                let offered = Offered::by(link, &gate.closed)?;
                if Some(offered.run) != except {
                    return Ok(offered);
                }
                pause(interval, &gate.closed).map_err(|error| link.explain(error))?;
                if offered.job.plan.is_fleet() {
                    interval = MAX_FLEET_JOB_INTERVAL.min(interval.mul_f64(1.5));
                }
            }
        });
        offered.map_err(explain)
    }

    /// The job as this site would run it, under the policy as it now stands.
    fn consider(&self, link: &Link, offered: &Offered) -> Result<(Offered, Policy, Option<Budget>)> {
        let policy = Policy::read(&link.home.path)?.unwrap_or_default();
        let budget = Budget::open(&self.home, offered, &policy)?;
        Ok((
            budget.as_ref().map_or_else(|| offered.clone(), |budget| budget.as_begun(offered)),
            policy,
            budget,
        ))
    }

    /// A site that `stays` waits for its steward on any job that it holds. Another waits only if all jobs do.
    fn take_part(
        &mut self,
        link: &Link,
        offered: &Offered,
        out: Option<PathBuf>,
        stays: bool,
    ) -> Result<SiteRun, Stop> {
        let mut is_shown = false;
        let outcome = loop {
            let ((offered, policy, budget), say) =
                (self.consider(link, offered)?, self.stewards_say(offered)?);
            if !std::mem::replace(&mut is_shown, true) {
                (self.on_job)(&offered, &policy, company(link, &offered, &policy))?;
            }
            out.iter().try_for_each(|out| check_vacant(out, offered.run))?;
            match self.work(link, &offered, &policy, budget, out.clone()) {
                Err(Stop::Held(hold))
                    if stays || (policy.reviews_every_job() && !matches!(hold, Hold::Rejected(_))) =>
                {
                    if let Err(stop) = self.await_steward(link, &offered, &hold, &say) {
                        break Err(stop);
                    }
                }
                outcome => break outcome,
            }
        };
        let declined = match &outcome {
            Ok(_) => None,
            Err(Stop::Declined(objection)) => Some(objection.to_send()),
            Err(Stop::Held(hold)) => Some(hold.objection().to_send()),
            Err(Stop::Withdrawn) => Some(WITHDRAWN.into()),
            Err(_) => return outcome,
        };
        // The coordinator waits only so long for this word, so failing to send it costs nothing here.
        let _ =
            link.connection().leave(offered.run, &Farewell { declined, is_waiting: false }, &self.interrupt);
        outcome
    }

    fn stewards_say(&self, offered: &Offered) -> Result<Say> {
        Ok((
            Reviews::of(&self.home).decision(offered.hash)?,
            std::fs::read(self.home.join(names::POLICY)).ok(),
        ))
    }

    /// Returns once the steward's say is no longer what it was. A coordinator that restarts is told again.
    fn await_steward(&self, link: &Link, offered: &Offered, hold: &Hold, before: &Say) -> Result<(), Stop> {
        let (objection, is_waiting) = (hold.objection(), !matches!(hold, Hold::Rejected(_)));
        match &objection {
            Objection::Rule { detail, .. } => {
                tracing::warn!(job = %offered.hash, "waiting for approval. {detail}")
            }
            _ => tracing::warn!(job = %offered.hash, "this site declined the job: {}", objection.to_send()),
        }
        let farewell = Farewell { declined: Some(objection.to_send()), is_waiting };
        let gate = Gate::new(&self.home, &*self.device, Vec::new(), &self.interrupt);
        gate.admit(|| {
            loop {
                let told = link.request(&gate.closed, |connection| {
                    connection.leave(offered.run, &farewell, &gate.closed)
                });
                told.map_err(|error| link.stop(error))?;
                for _ in 0..LOOKS_BETWEEN_REMINDERS {
                    if self.stewards_say(offered)? != *before {
                        return Ok(());
                    }
                    pause(DECISION_INTERVAL, &gate.closed).map_err(|error| link.stop(error))?;
                }
            }
        })
    }

    fn work(
        &mut self,
        link: &Link,
        offered: &Offered,
        policy: &Policy,
        mut budget: Option<Budget>,
        mut out: Option<PathBuf>,
    ) -> Result<SiteRun, Stop> {
        let (Offered { job, run, .. }, Enrolled { name, authority, .. }) = (offered, link.enrolled());
        let terms = Terms { offered, policy, name: &name, secret: &link.home.key.keyed_hash() };
        let admission =
            Admission { home: &self.home, terms, only_job: self.only_job.as_deref(), is_rehearsal: false };
        let (Work { forms, mut learner, holding }, limits) =
            admission.admit(&mut *self.contribution, budget.as_mut())?;

        let journal =
            &mut Journal::open(SiteHome::journal_path(&self.home, *run), authority, offered, &name)?;
        journal.memory.budget = budget;
        let mut tasks = TaskGuard::new(&job.plan);
        // A study combines the sums of its rounds, which must all be of the same rows.
        let needs_the_same = journal.recall(&mut tasks)? && job.is_study() && !journal.chain.has_ended();
        let abilities =
            Ability::ALL.into_iter().filter(|&it| it != Ability::HidesCount || !job.plan.counts_exactly);
        let data_edition =
            holding.digest.map_or(Ok(0), |digest| journal.note_data(digest, needs_the_same))?;
        let announcement = &Announcement { abilities: abilities.collect(), data_edition };

        let identity = policy.identity(link.home.key.clone(), name_run(*run, offered.hash));
        let client =
            Client::new(Guard { plan: &job.plan, forms: &forms, limits }, name.clone(), Some(identity));
        let required = [&job.plan.fleet.require[..], &policy.require].concat();
        let gate = &Gate::new(&self.home, &*self.device, required, &self.interrupt);
        let (terms, learner, measured) = (&admission.terms, &mut *learner, holding.size);
        let session = Session {
            link,
            run: *run,
            terms,
            limits,
            announcement,
            measured,
            journal,
            learner,
            client,
            tasks,
            gate,
            model: None,
        };
        session.run(|session| {
            let folder =
                out.take().map_or_else(|| files::fresh_run_folder(&format!("site-{:.8}", run)), Ok)?;
            collect(session, job, out.insert(folder).clone())
        })
    }
}

/// The sites that a secure sum with this one may be drawn from.
fn company(link: &Link, offered: &Offered, policy: &Policy) -> Company {
    Company { sites: Some(offered.sites), min_clients: policy.min_inputs(link.home.key.public()) }
}
