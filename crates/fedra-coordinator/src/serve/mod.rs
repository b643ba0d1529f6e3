//! Coordinating a job for real sites: opening the federation, the run and the port.

mod announced;
mod attendance;
mod conductor;
mod departures;
mod host;
mod pace;
mod recorder;
mod stopwatch;

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use attendance::Attendance;
use conductor::Conductor;
use departures::{Departure, Departures};
use fedra_core::{
    Checkpoint, Coordinator, Error, ErrorKind, Membership, Presence, Program, Result, Roster, Round, Start,
    error,
};
use fedra_job::{Job, name_run};
use fedra_net::server::{DashboardPort, Server, Setup};
use fedra_privacy::Digest;
use fedra_report::{Live, Status};
use fedra_store::files;
use host::FederationHost;
use recorder::Recorder;
use stopwatch::Stopwatch;

use crate::federation::{Federation, Member};
use crate::run::{Earlier, OnRound, Response, Run, RunFolder, identity};

/// The longest that a poll is held, and so the longest interval between a site's heartbeats.
const MAX_HOLD: Duration = Duration::from_secs(10);
const MIN_HOLD: Duration = Duration::from_millis(500);
pub const DEFAULT_ADDRESS: &str = "0.0.0.0:7443";

pub struct Service<'a> {
    pub job: Job,
    pub home: PathBuf,
    pub out: Option<PathBuf>,
    pub listen: String,
    pub dashboard: Option<DashboardPort>,
    /// The least time for which a finished run offers its model.
    pub linger: Duration,
    pub interrupt: Arc<AtomicBool>,
    pub on_round: OnRound<'a>,
    /// The folder of a finished run to go on from.
    pub extend: Option<PathBuf>,
    /// Called once the results are written, and before the sites get them.
    pub on_finish: fn(&Run) -> Result<()>,
}

impl<'a> Service<'a> {
    pub fn new(job: Job, home: PathBuf) -> Service<'a> {
        let (listen, (out, dashboard, linger, interrupt)) = (DEFAULT_ADDRESS.into(), Default::default());
        let on_round = Box::new(|_: &Round, _: &fedra_core::Model| Response::GoOn);
        Service {
            job,
            home,
            out,
            listen,
            dashboard,
            linger,
            interrupt,
            on_round,
            extend: None,
            on_finish: |_| Ok(()),
        }
    }

    /// Runs `program` from wherever it stands, until the sites have the result. `inputs` has a line of TOML for
    /// anything beside the job that a run must have in common with this one, to be resumed by it.
    pub fn run(self, program: Program, inputs: &str) -> Result<Run> {
        self.run_after(None, program, inputs)
    }

    pub(crate) fn run_after(
        mut self,
        earlier: Option<Earlier>,
        mut program: Program,
        inputs: &str,
    ) -> Result<Run> {
        let job = &self.job;
        // Each connection is an open file, and the usual soft limit is 1,024. Accepting warns if it still falls short.
        let _ = rlimit::increase_nofile_limit(u64::MAX);
        let federation = Federation::open(&self.home)?;
        let _lock = Federation::lock(&self.home)?;
        let (authority, (sender, events)) = (federation.authority.clone(), mpsc::channel());
        let host = Arc::new(FederationHost::new(federation, sender));
        let members = host.refresh()?.unwrap_or_default().into_iter();
        let invited = members.filter(Member::is_welcome);
        let mut invited: Vec<String> = invited.map(|member| member.name).collect();
        job.check_sites(invited.iter().map(String::as_str))?;
        invited.retain(|name| job.asks(name));

        let text = job.for_sites()?;
        let job_hash = Digest::of([text.as_bytes()]);
        let identity = format!("{text}{inputs}federation = \"{}\"\n", authority.key().public());
        earlier.iter().try_for_each(|earlier| earlier.check(&identity))?;
        let listener = Server::listen(&self.listen).map_err(|cause| {
            Error::of(ErrorKind::Connection, format!("cannot listen on {}: {cause}", self.listen))
                .because(cause)
                .help("give an address of this machine and a free port, such as 0.0.0.0:7443")
        })?;
        let path = match self.out.clone() {
            Some(path) => Some(path),
            None => RunFolder::unfinished_path(job, &identity, |_, store| {
                Ok(store.get(identity::HANDED_OUT)? == Some(true))
            })?,
        };
        let path = path.map_or_else(|| files::fresh_run_folder(&job.short_name()), Ok)?;
        let (mut folder, start) = RunFolder::open(path, &text, &identity, true, job)?;
        if let Some(earlier) = earlier.filter(|_| start.checkpoint.is_none()) {
            earlier.bequeath(&mut folder)?;
            program = earlier.go_on(program, job);
        }
        let goes_on = folder.retell(job, start.checkpoint.as_ref(), &mut self.on_round)?;
        let mut departures: Departures = folder.store().get(conductor::DEPARTURES)?.unwrap_or_default();
        departures
            .standing
            .retain(|site, departure| *departure != Departure::Revoked || !invited.contains(site));
        departures.has_changed = true;
        let everyone = Roster::named(invited.iter().cloned(), Presence::Missing);
        folder.note(|notes| notes.introduce(Some(job_hash), &everyone));
        let roster = match folder.store().get::<Vec<String>>("sites")? {
            Some(taking_part) => resumed_roster(&invited, &taking_part),
            None if invited.is_empty() => {
                return Err(error!(
                    "{} has no member or open invitation",
                    Federation::database_in(&self.home).display()
                )
                .help("`fedra invite` adds sites"));
            }
            None => Roster::named(invited, Presence::Missing),
        };
        if start.checkpoint.is_none() {
            job.check_fits(roster.members())?;
            job.shortage_of_turns(roster.members()).iter().for_each(|warning| tracing::warn!("{warning}"));
        }
        let invited = (job.plan.has_rate_by_population())
            .then(|| first_invited(&folder, start.checkpoint.as_ref(), &roster))
            .transpose()?;
        let (finished, spool) = (folder.store().get("finished")?.unwrap_or_default(), folder.state_path());
        let run_path = std::path::absolute(&folder.path).unwrap_or_default();
        *host.status.lock() =
            Status { run: run_path, job: job_hash, ..Status::starting(job.expected_rounds()) };
        let (mut recorder, record) = Recorder::open(folder, authority.clone(), job_hash, job)?;
        let mut left_out = std::collections::BTreeSet::new();
        if let Some(Checkpoint { progress, .. }) = &start.checkpoint {
            recorder.announced.resumed_after.extend(progress.ended.is_none().then_some(progress.round));
            let never_came = departures.reasons.keys().filter(|site| roster.find(site).is_none());
            left_out.extend(departures.standing.keys().chain(never_came).cloned());
        }

        let address = listener.local_addr().map_or(self.listen.clone(), |address| address.to_string());
        let (run, rounds_done) = (recorder.folder.path.display().to_string(), recorder.folder.rounds_done);
        let hold = (job.plan.patience.round_timeout / 4).clamp(MIN_HOLD, MAX_HOLD);
        let setup = Setup {
            authority,
            run: recorder.run,
            job: text,
            record,
            sites: invited.map_or(roster.members(), |invited| job.plan.population(invited)) as u32,
            hold,
            spool,
            hides_participants: job.plan.hides_participants(),
        };
        let server = Server::start(listener, setup, host.clone());
        let server = server.map_err(|cause| error!("cannot start the server: {cause}"))?;
        let (folder, watched) = (recorder.folder.path.clone(), host.clone());
        let status = move || watched.status.lock().clone();
        // The traffic would tell the size of a secret sample.
        let gauges = (!job.plan.hides_participants()).then(|| server.gauges());
        let gauges = move || gauges.as_ref().map_or(String::new(), |read| read());
        let _live =
            self.dashboard.map(|listener| Live::start(listener, folder, status, gauges)).transpose()?;
        tracing::info!(address, job = %job_hash, run, rounds_done, "serving");

        if let Some(checkpoint) = &start.checkpoint {
            server.set_latest(checkpoint.model.for_download(job.plan.download_bits()));
        }
        if job.plan.secure.is_none() {
            tracing::warn!("secure aggregation is off, so this coordinator sees each site's own update");
        }

        let directory = host.clone();
        let membership = Membership {
            run: name_run(recorder.run, job_hash),
            directory: Box::new(move |name| directory.key_of(name)),
            has_cryptography: true,
        };
        let mut coordinator = Coordinator::new(
            job.plan.clone(),
            roster,
            program,
            Start { membership: Some(membership), charged: recorder.charged, invited, ..start },
        );
        if !goes_on {
            coordinator.stop();
        }
        let mut attendance = Attendance::new(&coordinator, hold, finished, job.plan.is_fleet());
        attendance.resume(&mut coordinator, departures, left_out);
        Conductor {
            job,
            home: &self.home,
            coordinator,
            attendance,
            recorder,
            server,
            host,
            events,
            pace: None,
            versions: Vec::new(),
            stopwatch: Stopwatch::start(),
            linger: self.linger,
            interrupt: &self.interrupt,
            on_finish: self.on_finish,
        }
        .run(&mut self.on_round)
    }
}

/// The number of invited sites when the run was first served. Each site pays for a sample of so many, whenever it comes.
fn first_invited(folder: &RunFolder, last: Option<&Checkpoint>, roster: &Roster) -> Result<usize> {
    const INVITED: &str = "invited";
    // A run of an earlier Fedra has only its account to tell.
    let accounted = last.and_then(|last| Some(last.progress.spending.as_ref()?.population));
    let invited = folder.store().get(INVITED)?.or(accounted).unwrap_or(roster.members());
    folder.store().put(INVITED, &invited).map(|()| invited)
}

/// A restart waits for the sites that the run had, in their old order. Other members may join later.
fn resumed_roster(invited: &[String], taking_part: &[String]) -> Roster {
    let invited: std::collections::BTreeSet<_> = invited.iter().collect();
    Roster::named(taking_part.iter().filter(|name| invited.contains(name)).cloned(), Presence::Missing)
}
