//! Taking part in a federation as a site.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use fedra_core::{Client, Error, Guard, Mechanism, Objection, Result, TaskGuard, error};
use fedra_job::{name_run, rounded_up};
use fedra_net::messages::Farewell;
use fedra_privacy::Digest;
use fedra_store::{files, names};

use crate::budget::Budget;
use crate::gate::{DeviceState, Gate};
use crate::home::{Enrolled, SiteHome};
use crate::journal::Journal;
use crate::link::{Link, pause, read_invitation};
use crate::offer::Offered;
use crate::outcome::{SiteRun, check_vacant, collect};
use crate::participation::Participation;
use crate::policy::Policy;
use crate::session::Session;
use crate::stop::{Stop, explain};
use crate::system::System;
use crate::work::{Contribution, SiteLearner, Work};

const DEFAULT_PATIENCE: Duration = Duration::from_secs(24 * 3600);
/// How often a site that stays asks whether there is a new job.
const NEW_JOB_INTERVAL: Duration = Duration::from_secs(2);
/// After a fleet's job the interval grows to this, since there are so many to ask.
const MAX_FLEET_JOB_INTERVAL: Duration = Duration::from_secs(300);
/// A shorter start of a job's hash could be matched by a job made for the purpose.
const MIN_HASH_DIGITS: usize = 32;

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

/// Shows the user a job before the site decides on it.
type OnJob<'a> = Box<dyn FnMut(&Offered, &Policy) -> Result<()> + 'a>;

impl<'a> Site<'a> {
    pub fn new(home: PathBuf, contribution: impl Contribution + 'a) -> Site<'a> {
        let contribution = Box::new(contribution);
        let (invitation, out, interrupt, url, only_job) = Default::default();
        let (patience, on_job) = (DEFAULT_PATIENCE, Box::new(|_: &Offered, _: &Policy| Ok(())));
        let device = Box::new(System::default());
        Site { home, contribution, invitation, out, interrupt, device, url, only_job, patience, on_job }
    }

    /// Takes part in the job that is being served, and returns once the final model is here.
    pub fn join(mut self) -> Result<SiteRun> {
        let link = self.connect()?;
        loop {
            let offered = self.await_offer(&link, None)?;
            match self.take_part(&link, &offered, self.out.clone()) {
                // Following it would spend a private job's budget a second time, unasked.
                Err(Stop::Superseded) if offered.job.plan.privacy.is_none() => {
                    tracing::warn!("the coordinator has moved on to another run")
                }
                outcome => return outcome.map_err(explain),
            }
        }
    }

    /// Shows the job and checks it against the policy and the data, but sends nothing of the data.
    pub fn rehearse(mut self) -> Result<()> {
        let link = self.connect()?;
        let (offered, policy) =
            (Offered::by(&link, &self.interrupt)?, Policy::read(&self.home)?.unwrap_or_default());
        (self.on_job)(&offered, &policy)?;
        let accepted = accept(
            &mut *self.contribution,
            self.only_job.as_deref(),
            &offered,
            &policy,
            &link.enrolled().name,
        );
        let mut work = accepted.map_err(|objection| explain(Stop::Declined(objection)))?;
        open_budget(&self.home, &offered, &policy, &mut *work.learner, false).map(drop).map_err(explain)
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
            match self.take_part(&link, &offered, out) {
                Ok(run) => on_run(run)?,
                Err(stop @ (Stop::Error(_) | Stop::Withdrawn)) => return Err(explain(stop)),
                // Whether a file fits a job is an answer without noise, so a site with a budget gives only one.
                Err(Stop::Declined(Objection::Data(error)))
                    if Policy::read(&self.home)?.is_some_and(|it| it.max_epsilon.is_some()) =>
                {
                    return Err(error);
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
        if let Some(hash) = &self.only_job
            && !((MIN_HASH_DIGITS..=64).contains(&hash.len())
                && hash.bytes().all(|digit| digit.is_ascii_hexdigit()))
        {
            return Err(error!("--job takes at least {MIN_HASH_DIGITS} digits of a job's hash")
                .help("--dry-run prints it"));
        }
        // Mistakes that need no coordinator are found before an invitation is spent.
        self.contribution.check()?;
        Policy::read(&self.home)?;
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

    fn take_part(
        &mut self,
        link: &Link,
        offered: &Offered,
        mut out: Option<PathBuf>,
    ) -> Result<SiteRun, Stop> {
        let (Offered { job, run, .. }, Enrolled { name, authority, .. }) = (offered, link.enrolled());
        let policy = Policy::read(&self.home)?.unwrap_or_default();
        (self.on_job)(offered, &policy)?;
        out.iter().try_for_each(|out| check_vacant(out, *run))?;
        let accepted = accept(&mut *self.contribution, self.only_job.as_deref(), offered, &policy, &name);
        let outcome = accepted.map_err(Stop::Declined).and_then(|Work { forms, mut learner }| {
            let journal =
                &mut Journal::open(SiteHome::journal_path(&self.home, *run), authority, offered, &name)?;
            journal.memory.budget = open_budget(&self.home, offered, &policy, &mut *learner, true)?;
            let identity = policy.identity(link.home.key.clone(), name_run(*run, offered.hash));
            let guard = Guard { plan: &job.plan, forms: &forms, limits: policy.limits() };
            let (client, learner) = (Client::new(guard, name.clone(), Some(identity)), &mut *learner);
            let required = [&job.plan.fleet.require[..], &policy.require].concat();
            let gate = &Gate::new(&self.home, &*self.device, required, &self.interrupt);
            let session = Session {
                link,
                run: *run,
                policy: &policy,
                journal,
                learner,
                client,
                tasks: TaskGuard::new(&job.plan),
                gate,
                model: None,
            };
            session.run(|session| {
                let folder =
                    out.take().map_or_else(|| files::fresh_run_folder(&format!("site-{:.8}", run)), Ok)?;
                collect(session, job, out.insert(folder).clone())
            })
        });
        let declined = match &outcome {
            Ok(_) => None,
            Err(Stop::Declined(objection)) => Some(objection.to_send()),
            Err(Stop::Withdrawn) => Some("its owner has withdrawn it".into()),
            Err(_) => return outcome,
        };
        // The coordinator waits only so long for this word, so failing to send it costs nothing here.
        let _ = link.connection().leave(*run, &Farewell { declined }, &self.interrupt);
        outcome
    }
}

fn accept<'a>(
    contribution: &'a mut dyn Contribution,
    only_job: Option<&str>,
    offered @ Offered { job, hash, sites, .. }: &'a Offered,
    policy: &Policy,
    name: &str,
) -> Result<Work<'a>, Objection> {
    if let Some(wanted) = only_job.filter(|wanted| !hash.to_string().starts_with(&wanted.to_lowercase())) {
        return Err(Objection::Policy(format!("it accepts only the job {wanted}, and this is {hash}")));
    }
    policy.check_job(job, *sites).map_err(Objection::Policy)?;
    let work = contribution.accept(offered, policy, name)?;
    if !policy.shares_metrics() && job.plan.shares_metrics() {
        tracing::info!("this site's policy withholds its training metrics and its evaluations");
    }
    Ok(work)
}

/// The site's budget for a private job, if it can afford all of the job. Only a site that `takes_part` is charged.
fn open_budget(
    home: &Path,
    Offered { job, run, sites, .. }: &Offered,
    policy: &Policy,
    learner: &mut dyn SiteLearner,
    takes_part: bool,
) -> Result<Option<Budget>, Stop> {
    let (plan, declined) = (&job.plan, |reason| Stop::Declined(Objection::Policy(reason)));
    let Some(privacy) = &plan.privacy else { return Ok(None) };
    // The fewer the clients that a run starts with, the likelier each is to be drawn.
    let account =
        plan.client_account(plan.patience.min_clients.unwrap_or(*sites).min(*sites)).map_err(declined)?;
    let account = account.or(learner.account(plan).map_err(|why| declined(why.reason))?);
    let account = account.ok_or_else(|| declined("its learner adds no noise".into()))?;
    let mut budget = Budget::open(home, *run, privacy, policy)?;
    let epsilon = budget.afford(&account, plan.rounds.min(account.max_releases)).map_err(declined)?;
    tracing::info!(
        epsilon = rounded_up(epsilon),
        noise_multiplier = account.noise_multiplier,
        "the job's cost here"
    );
    if takes_part && privacy.mechanism == Mechanism::Central && privacy.max_participations.is_none() {
        budget.prepay(&account)?.map_err(declined)?;
    }
    Ok(Some(budget))
}
