//! Drives the coordinator on the real clock, with the server carrying its messages.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use fedra_core::metrics::rounded;
use fedra_core::{Action, Checkpoint, Commit, Coordinator, Error, Failure, Presence, Result, Round};
use fedra_job::{FIRST_VERSION, Job};
use fedra_net::server::{Board, Pace, Server, SiteEvent};
use fedra_report::{FAILED, SiteState};
use fedra_store::{clock, names};

use super::attendance::Attendance;
use super::host::FederationHost;
use super::pace;
use super::recorder::Recorder;
use super::stopwatch::Stopwatch;
use crate::run::identity::HANDED_OUT;
use crate::run::{self, OnRound, Run};

/// How often revocations, silences and Ctrl-C are noticed, and the status is written.
const TICK: Duration = Duration::from_millis(200);
/// How long a finished run waits for a site that is not connected. It exceeds a site's longest backoff.
const PARTING_GRACE: Duration = Duration::from_secs(30);
/// How long a failed run stays up, so that the sites hear why.
const FAILURE_GRACE: Duration = Duration::from_secs(2);

/// A tick that is later than this shows that the coordinator itself was held up.
const LATEST_TICK: Duration = Duration::from_millis(300);
const MAX_NAMED: usize = 20;
pub const DEPARTURES: &str = "departures";

pub struct Conductor<'a> {
    pub job: &'a Job,
    pub home: &'a Path,
    pub coordinator: Coordinator,
    pub attendance: Attendance,
    pub recorder: Recorder,
    pub server: Server,
    pub host: Arc<FederationHost>,
    pub events: Receiver<(Arc<str>, SiteEvent)>,
    pub pace: Option<Pace>,
    pub stopwatch: Stopwatch,
    /// The versions that sites have told since the last tick.
    pub versions: Vec<(Arc<str>, String)>,
    /// The least time for which a finished run offers its model.
    pub linger: Duration,
    pub interrupt: &'a AtomicBool,
    pub on_finish: fn(&Run) -> Result<()>,
}

/// Where the round under way began.
struct Mark {
    time: Instant,
    traffic: (u64, u64),
}

impl Conductor<'_> {
    pub fn run(mut self, on_round: &mut OnRound) -> Result<Run> {
        let mut next_tick = Instant::now();
        let mut mark = Mark { time: next_tick, traffic: (0, 0) };
        loop {
            if self.coordinator.is_starting() {
                mark.time = Instant::now();
            }
            while let Some(action) = self.poll() {
                match action {
                    Action::Ask => self.server.publish(self.board()),
                    Action::Charge { release, round, is_of_metrics } => {
                        self.recorder.charge(release, round, is_of_metrics)?
                    }
                    Action::Warn(warning) => {
                        tracing::warn!("{warning}");
                        self.recorder.folder.note_warning(&warning);
                    }
                    Action::Commit(commit) => {
                        let model = commit.checkpoint.model.clone();
                        if let Some(round) = self.commit(*commit, &mut mark)?
                            && !self
                                .recorder
                                .folder
                                .tell(self.job, &round, &model, on_round)
                                .map_err(resumable)?
                        {
                            self.coordinator.stop();
                        }
                    }
                    Action::Finish(last) => return self.finish(*last),
                    Action::Fail(failure) => return Err(self.fail(failure)),
                }
            }
            let now = self.now();
            let deadline = self
                .coordinator
                .deadline()
                .map_or(next_tick, |deadline| Instant::now() + deadline.saturating_sub(now).min(TICK));
            self.listen(deadline.min(next_tick));
            if Instant::now() >= next_tick {
                self.tick(&self.phase())?;
                next_tick = Instant::now() + self.tick_interval();
            }
        }
    }

    fn now(&mut self) -> Duration {
        self.stopwatch.read(self.tick_interval() + LATEST_TICK)
    }

    fn poll(&mut self) -> Option<Action> {
        let (now, was_starting) = (self.now(), self.coordinator.is_starting());
        let action = self.coordinator.poll(now);
        if was_starting && !self.coordinator.is_starting() {
            self.attendance.note_latecomers(&self.coordinator);
        }
        action
    }

    fn store_versions(&mut self) -> Result<()> {
        self.host.note_versions(&std::mem::take(&mut self.versions))
    }

    fn store_departures(&mut self) -> Result<()> {
        let (departures, folder) = (&mut self.attendance.departures, &mut self.recorder.folder);
        if !std::mem::take(&mut departures.has_changed) {
            return Ok(());
        }
        folder.note(|notes| notes.absences.clone_from(&departures.reasons));
        folder.store().put(DEPARTURES, departures).map_err(resumable)
    }

    fn extend_record(&self, entry: Option<String>) -> Result<()> {
        let extended = entry.iter().try_for_each(|line| self.server.extend_record(line));
        extended.map_err(Error::cannot("write", &self.recorder.folder.state_path())).map_err(resumable)
    }

    /// A tick looks at every site, so a large fleet gets fewer.
    fn tick_interval(&self) -> Duration {
        TICK * (self.attendance.clients.len() as u32 / 2000).clamp(1, 5)
    }

    /// Waits for news of a site, then takes in all there is.
    fn listen(&mut self, until: Instant) {
        let first = self.events.recv_timeout(until.saturating_duration_since(Instant::now())).ok();
        let now = self.now();
        for (site, mut event) in first.into_iter().chain(self.events.try_iter()) {
            if let SiteEvent::Asked { version } = &event {
                self.versions.push((site.clone(), version.clone().unwrap_or(FIRST_VERSION.into())));
                let Some(lack) = version.is_none().then(|| self.job.beyond_first_version()).flatten() else {
                    continue;
                };
                event = SiteEvent::Declined(format!(
                    "its Fedra {FIRST_VERSION} lacks {lack}, so this site must upgrade"
                ));
            }
            if !self.job.asks(&site) {
                continue;
            }
            if let SiteEvent::Polling(announcement) = &event {
                self.recorder.announced.note(&site, announcement);
            }
            self.attendance.note(&mut self.coordinator, &site, event, now);
        }
    }

    fn tick(&mut self, phase: &str) -> Result<()> {
        self.store_versions()?;
        self.store_departures()?;
        if self.interrupt.load(Ordering::Relaxed) {
            let error =
                Error::interrupted(format!("stopped after round {}", self.recorder.folder.rounds_done));
            return Err(error.help("the same command resumes the run, and the sites wait for it"));
        }
        if let Some(mut members) = self.host.refresh()? {
            members.retain(|member| self.job.asks(&member.name));
            self.attendance.update_members(&mut self.coordinator, &members);
            if !self.job.plan.has_rate_by_population() {
                self.server.set_sites(members.iter().filter(|member| member.is_welcome()).count() as u32);
            }
        }
        let now = self.now();
        self.attendance.notice_silences(&mut self.coordinator, now);
        self.report(phase);
        Ok(())
    }

    fn report(&self, phase: &str) {
        let before = self.host.status.lock().clone();
        let (mut status, folder) = (before.clone(), &self.recorder.folder);
        (status.rounds_done, status.phase) = (folder.rounds_done, phase.to_owned());
        if (status.rounds_done, &status.phase) != (before.rounds_done, &before.phase)
            && !self.job.plan.hides_participants()
        {
            status.since = clock::now();
        }
        status.metrics = folder.latest_metrics.clone();
        self.attendance.describe(&self.coordinator, self.job.plan.hides_participants(), &mut status);
        if status != before {
            if self.coordinator.is_starting() && status.phase != before.phase {
                tracing::info!("{phase}");
            }
            status.leave_in(self.home);
            *self.host.status.lock() = status;
        }
    }

    fn phase(&self) -> String {
        let roster = self.coordinator.roster();
        match self.coordinator.call() {
            Some(call) => call.to_string(),
            None if self.coordinator.is_starting() => {
                let away: Vec<_> = roster
                    .with_presence(Presence::Missing)
                    .into_iter()
                    .map(|client| roster.name(client))
                    .collect();
                let (present, needed) = (roster.present(), self.coordinator.clients_to_start());
                let mut phase = format!("waiting for sites: {present} of {needed} are here");
                let states = [
                    ("missing", SiteState::Missing),
                    ("waiting for approval at", SiteState::Waiting),
                    ("declined by", SiteState::Declined),
                ];
                for (state, absence) in states {
                    let sites: Vec<_> = away
                        .iter()
                        .map(|site| &**site)
                        .filter(|site| self.attendance.departures.state(site) == absence)
                        .collect();
                    if !sites.is_empty() {
                        let more = if sites.len() > 5 { " and more" } else { "" };
                        phase += &format!("; {state} {}{more}", sites[..sites.len().min(5)].join(", "));
                    }
                }
                phase
            }
            None if self.coordinator.is_backing_off() => "waiting to try the round again".into(),
            None if self.coordinator.calls().next().is_some() => "training".into(),
            None => "waiting for enough sites to draw a cohort".into(),
        }
    }

    fn board(&self) -> Board {
        Board {
            clients: self.attendance.clients.clone(),
            calls: self.coordinator.calls().cloned().collect(),
            pace: self.pace,
            ..Board::default()
        }
    }

    fn commit(&mut self, mut commit: Commit, mark: &mut Mark) -> Result<Option<Round>> {
        self.store_departures()?;
        let (time, traffic) = (Instant::now(), self.server.traffic());
        if let Some(round) = &mut commit.round {
            if !round.secret {
                round.seconds = (time - mark.time).as_secs_f64();
                (round.bytes_up, round.bytes_down) = (traffic.0 - mark.traffic.0, traffic.1 - mark.traffic.1);
            }
            mark.traffic = traffic;
        }
        self.pace = pace::of(&self.job.plan, self.coordinator.roster().members(), time - mark.time);
        mark.time = time;
        let (round, sites) = (commit.round.clone(), Attendance::taking_part(&self.coordinator));
        let model = commit.published.clone();
        let entry = self.recorder.commit(commit, self.coordinator.roster(), &sites).map_err(resumable)?;
        self.server.set_latest(model);
        self.extend_record(entry)?;
        // The time of each line would tell how long its round took, and so the size of a secret sample.
        if let Some(round) = round.as_ref().filter(|round| !round.secret) {
            let (metric, value) =
                round.metrics.as_ref().and_then(|metrics| self.job.headline(metrics)).unzip();
            let (seconds, value) = (rounded(round.seconds), value.map(rounded));
            tracing::info!(
                round = round.round,
                reported = round.reported,
                seconds,
                metric,
                value,
                "committed"
            );
        }
        Ok(round)
    }

    /// Writes the results, and stays until each site has fetched the model or had its chance to.
    fn finish(&mut self, last: Checkpoint) -> Result<Run> {
        self.server.publish(Board::default());
        let (run, entry) = self.recorder.finish(self.job, &last)?;
        (self.on_finish)(&run)?;
        let path = run.folder.join(names::MODEL);
        let file = std::fs::read(&path).map_err(Error::cannot("read", &path))?;
        self.extend_record(entry)?;
        self.server.publish(Board { model_file: Some(file.into()), ..Board::default() });

        let longest_away = self.pace.map_or(Duration::ZERO, |pace| pace.wait * 2);
        let (began, timeout) = (Instant::now(), self.job.plan.patience.round_timeout);
        loop {
            let (roster, finished) = (self.coordinator.roster(), &self.attendance.finished);
            let lacking = Attendance::taking_part(&self.coordinator)
                .into_iter()
                .filter(|name| !finished.contains(name));
            let lacking: Vec<String> = lacking.collect();
            let is_worth_waiting_for = |name: &String| match roster.presence(self.attendance.clients[name]) {
                Presence::Present => began.elapsed() < timeout.max(PARTING_GRACE),
                Presence::Missing => began.elapsed() < timeout.min(PARTING_GRACE + longest_away),
                Presence::Absent | Presence::Gone => false,
            };
            if began.elapsed() >= self.linger && !lacking.iter().any(is_worth_waiting_for) {
                self.recorder.folder.store().put(HANDED_OUT, &lacking.is_empty())?;
                if lacking.len() > MAX_NAMED {
                    tracing::warn!(
                        sites = lacking.len(),
                        "lack the final model; the same command offers it again"
                    );
                }
                for site in lacking.iter().filter(|_| lacking.len() <= MAX_NAMED) {
                    tracing::warn!(site, "lacks the final model; the same command offers it again");
                }
                break;
            }
            let finished_before = finished.len();
            // A fleet's farewells are taken in together, since each pass looks at every site.
            let until = Instant::now() + self.tick_interval();
            self.listen(until);
            while self.job.plan.is_fleet() && Instant::now() < until {
                self.listen(until);
            }
            if self.attendance.finished.len() > finished_before {
                self.recorder.folder.store().put("finished", &self.attendance.finished)?;
            }
            self.tick("handing out the final model")?;
        }
        self.store_versions()?;
        self.report("finished");
        Ok(run)
    }

    fn fail(&mut self, failure: Failure) -> Error {
        self.server.publish(Board { failure: Some(failure.to_string()), ..Board::default() });
        self.report(&format!("{FAILED}{failure}"));
        let _ = self.store_departures();
        self.recorder.folder.note_failure(&failure);
        let _ = run::write_report(&self.recorder.folder.path);
        std::thread::sleep(FAILURE_GRACE);
        run::explain(failure, self.job)
    }
}

fn resumable(error: Error) -> Error {
    error.help("every committed round is kept; the same command resumes the run")
}
