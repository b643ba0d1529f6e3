//! Taking part in a federation as a site.

pub(crate) mod budget;
mod fetch;
mod gate;
mod home;
mod journal;
mod link;
mod memory;
mod outcome;
mod participation;
pub(crate) mod policy;
mod questions;
mod session;
mod system;
mod work;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use fedra_core::client::{Client, Learner};
use fedra_core::privacy::Mechanism;
use fedra_net::Invitation;
use fedra_net::messages::Farewell;
use fedra_privacy::Digest;

use budget::Budget;
pub use fetch::{Fetch, Fetched};
pub use gate::DeviceState;
use gate::Gate;
pub(crate) use home::{Enrolled, SiteHome};
use journal::{Journal, Subject};
use link::Link;
pub use outcome::SiteRun;
pub use participation::Participation;
pub(crate) use policy::Policy;
use session::{Session, Stop};
use work::{Contribution, Obstacle, SiteLearner};

use crate::error::{Error, Result};
use crate::external::Trainer;
use crate::files;
use crate::guarantee::rounded_up;
use crate::job::{self, Job};

const DEFAULT_PATIENCE: Duration = Duration::from_secs(24 * 3600);
/// How often a site that stays asks whether there is a new job.
const NEW_JOB_INTERVAL: Duration = Duration::from_secs(2);
/// After a fleet's job the interval grows to this, since there are so many to ask.
const MAX_FLEET_JOB_INTERVAL: Duration = Duration::from_secs(300);
/// A shorter start of a job's hash could be matched by a job made for the purpose.
const MIN_HASH_DIGITS: usize = 32;

/// One site or device of a federation, as `fedra join` runs it.
///
/// It logs through [`tracing`], and obeys the `policy.toml` and the [`Participation`] in its home.
#[must_use]
pub struct Site<'a> {
    home: PathBuf,
    contribution: Contribution<'a>,
    invitation: Option<String>,
    out: Option<PathBuf>,
    interrupt: Arc<AtomicBool>,
    device: Box<dyn DeviceState + 'a>,
    pub(crate) url: Option<String>,
    pub(crate) only_job: Option<String>,
    pub(crate) patience: Duration,
    pub(crate) on_job: OnJob<'a>,
}

/// Shows the user a job before the site decides on it.
type OnJob<'a> = Box<dyn FnMut(&Offered, &Policy) -> Result<()> + 'a>;

/// The job that a coordinator is serving.
pub(crate) struct Offered {
    pub job: Job,
    pub text: String,
    pub hash: Digest,
    run: Digest,
    pub sites: usize,
}

impl Offered {
    fn by(link: &Link, cancel: &AtomicBool) -> Result<Offered> {
        let offer = link
            .request(cancel, |connection| connection.offer(cancel))
            .map_err(|trouble| link.explain(trouble))?;
        let run =
            Digest(offer.run.try_into().map_err(|_| Error::new("the coordinator's offer is malformed"))?);
        let job = offer.job.parse().map_err(|error: Error| {
            Error::new(format!("the coordinator's {error}")).help("check that both sides run the same Fedra")
        })?;
        let hash = Digest::of([offer.job.as_bytes()]);
        Ok(Offered { job, text: offer.job, hash, run, sites: offer.sites as usize })
    }
}

impl<'a> Site<'a> {
    /// A site that trains built-in models on the table or IDX folder at `data`.
    #[cfg(feature = "tables")]
    pub fn with_data(home: impl Into<PathBuf>, data: impl Into<PathBuf>) -> Site<'a> {
        Site::new(home.into(), Contribution::Data(data.into()))
    }

    /// A site that trains built-in models on `examples`.
    #[cfg(feature = "models")]
    pub fn with_examples(home: impl Into<PathBuf>, examples: crate::Examples) -> Site<'a> {
        Site::new(home.into(), Contribution::Examples(examples))
    }

    /// A site that trains external models with `trainer`.
    pub fn with_trainer(home: impl Into<PathBuf>, trainer: impl Trainer + 'a) -> Site<'a> {
        Site::new(home.into(), Contribution::Trainer(Box::new(trainer)))
    }

    fn new(home: PathBuf, contribution: Contribution<'a>) -> Site<'a> {
        let (invitation, out, interrupt, url, only_job) = Default::default();
        let (patience, on_job) = (DEFAULT_PATIENCE, Box::new(|_: &Offered, _: &Policy| Ok(())));
        let device = Box::new(system::System::default());
        Site { home, contribution, invitation, out, interrupt, device, url, only_job, patience, on_job }
    }

    /// The invitation to enrol by. A home that is enrolled needs none.
    pub fn invitation(self, invitation: impl Into<String>) -> Self {
        Site { invitation: Some(invitation.into()), ..self }
    }

    /// The folder for the final model; by default a new one under `runs/`.
    pub fn out(self, folder: impl Into<PathBuf>) -> Self {
        Site { out: Some(folder.into()), ..self }
    }

    /// Setting this flag makes the site leave, with an [interruption](Error::is_interruption).
    pub fn interrupt(self, flag: Arc<AtomicBool>) -> Self {
        Site { interrupt: flag, ..self }
    }

    /// Where to learn whether the device is idle, charging and unmetered, as far as the job or the policy
    /// requires that. By default Linux is asked, and on other systems the state is unknown.
    pub fn device_state(self, state: impl DeviceState + 'a) -> Self {
        Site { device: Box::new(state), ..self }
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
    #[cfg(feature = "cli")]
    pub(crate) fn rehearse(mut self) -> Result<()> {
        let link = self.connect()?;
        let (offered, policy) =
            (Offered::by(&link, &self.interrupt)?, Policy::read(&self.home)?.unwrap_or_default());
        (self.on_job)(&offered, &policy)?;
        let accepted = accept(
            &mut self.contribution,
            self.only_job.as_deref(),
            &offered,
            &policy,
            &link.enrolled().name,
        );
        let mut learner = accepted.map_err(|obstacle| explain(Stop::Declined(obstacle)))?;
        open_budget(&self.home, &offered, &policy, &mut learner, false).map(drop).map_err(explain)
    }

    /// Takes part in job after job, each in a new folder inside `out`.
    #[cfg(feature = "cli")]
    pub(crate) fn stay(mut self, mut on_run: impl FnMut(SiteRun) -> Result<()>) -> Result<()> {
        if Policy::read(&self.home)?.is_none() {
            let error = Error::new("--stay takes jobs that nobody here has seen, so it needs a policy");
            return Err(error.help(format!("write {}", self.home.join(policy::FILE).display())));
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
                Err(Stop::Declined(Obstacle::Data(error)))
                    if Policy::read(&self.home)?.is_some_and(|it| it.max_epsilon.is_some()) =>
                {
                    return Err(error);
                }
                Err(stop) => {
                    // The operator may resume a run that failed.
                    last_run.take_if(|_| matches!(stop, Stop::RunFailed(_)));
                    tracing::warn!("{}", explain(stop));
                    link::pause(NEW_JOB_INTERVAL, &self.interrupt)
                        .map_err(|trouble| link.explain(trouble))?;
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
            return Err(Error::new(format!("--job takes at least {MIN_HASH_DIGITS} digits of a job's hash"))
                .help("--dry-run prints it"));
        }
        // Mistakes that need no coordinator are found before an invitation is spent.
        #[cfg(feature = "tables")]
        if let Contribution::Data(path) = &self.contribution {
            path.metadata().map_err(Error::cannot("read", path))?;
        }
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
                link::pause(interval, &gate.closed).map_err(|trouble| link.explain(trouble))?;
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
        out.iter().try_for_each(|out| outcome::check_vacant(out, *run))?;
        let accepted = accept(&mut self.contribution, self.only_job.as_deref(), offered, &policy, &name);
        let outcome = accepted.map_err(Stop::Declined).and_then(|mut learner| {
            let subject = Subject { authority, run: *run, job: offered.hash };
            let journal = &mut Journal::open(
                SiteHome::journal_path(&self.home, *run),
                subject,
                (&offered.text, &job.plan),
                &name,
            )?;
            journal.memory.budget = open_budget(&self.home, offered, &policy, &mut learner, true)?;
            let identity = policy.identity(link.home.key.clone(), job::name_run(*run, offered.hash));
            let (client, learner) = (Client::new(&job.plan, name.clone(), Some(identity)), &mut learner);
            let required = [&job.plan.fleet.require[..], &policy.require].concat();
            let gate = &Gate::new(&self.home, &*self.device, required, &self.interrupt);
            let session = Session {
                link,
                run: *run,
                policy: &policy,
                journal,
                learner,
                client,
                questions: questions::Questions::new(&job.plan),
                gate,
                model: None,
            };
            session.run(|session| {
                let folder =
                    out.take().map_or_else(|| files::fresh_run_folder(&format!("site-{:.8}", run)), Ok)?;
                outcome::collect(session, job, out.insert(folder).clone())
            })
        });
        let declined = match &outcome {
            Ok(_) => None,
            Err(Stop::Declined(Obstacle::Policy(reason))) => Some(reason.clone()),
            Err(Stop::Declined(Obstacle::Data(_))) => {
                Some("its data does not fit the job; its own log says why".into())
            }
            Err(Stop::Withdrawn) => Some("its owner has withdrawn it".into()),
            Err(_) => return outcome,
        };
        // The coordinator waits only so long for this word, so failing to send it costs nothing here.
        let _ = link.connection().leave(*run, &Farewell { declined }, &self.interrupt);
        outcome
    }
}

fn read_invitation(text: Option<&str>) -> Result<Option<Invitation>> {
    let invitation = text.map(|text| {
        Invitation::from_text(text).ok_or_else(|| {
            Error::new("the invitation is damaged or incomplete")
                .help("copy the whole line, from `fedra1-` to its end")
        })
    });
    invitation.transpose()
}

fn accept<'a>(
    contribution: &'a mut Contribution,
    only_job: Option<&str>,
    Offered { job, hash, sites, .. }: &'a Offered,
    policy: &'a Policy,
    name: &str,
) -> Result<SiteLearner<'a>, Obstacle> {
    if let Some(wanted) = only_job.filter(|wanted| !hash.to_string().starts_with(&wanted.to_lowercase())) {
        return Err(Obstacle::Policy(format!("it accepts only the job {wanted}, and this is {hash}")));
    }
    policy.check_job(job, *sites).map_err(Obstacle::Policy)?;
    SiteLearner::new(contribution, job, policy, (name, *sites))
}

/// The site's budget for a private job, if it can afford all of the job. Only a site that `takes_part` is charged.
fn open_budget(
    home: &Path,
    Offered { job, run, sites, .. }: &Offered,
    policy: &Policy,
    learner: &mut SiteLearner,
    takes_part: bool,
) -> Result<Option<Budget>, Stop> {
    let (plan, declined) = (&job.plan, |reason| Stop::Declined(Obstacle::Policy(reason)));
    let Some(privacy) = &plan.privacy else { return Ok(None) };
    let account = if privacy.mechanism == Mechanism::Record {
        privacy.site_account(plan, learner.units().map_err(Error::new)?)
    } else {
        // The fewer the clients that a run starts with, the likelier each is to be drawn.
        plan.client_account(privacy, plan.patience.min_clients.unwrap_or(*sites).min(*sites))
    };
    let (account, mut budget) = (account.map_err(declined)?, Budget::open(home, *run, privacy, policy)?);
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

fn explain(stop: Stop) -> Error {
    match stop {
        Stop::Superseded => Error::new("the coordinator has moved on to another run"),
        Stop::Withdrawn => Error::interrupted("the owner has withdrawn this site")
            .help("`fedra resume` lets it take part again"),
        Stop::RunFailed(reason) => Error::new(format!("the run has failed: {reason}")),
        Stop::Declined(Obstacle::Policy(reason)) => {
            Error::new(format!("this site declined the job: {reason}"))
        }
        Stop::Declined(Obstacle::Data(error)) | Stop::Error(error) => error,
    }
}
