//! Which sites are there. A site's polls are its heartbeat, so a slow one is told from a dead one.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fedra_core::{ClientId, Coordinator, Presence};
use fedra_net::server::SiteEvent;
use fedra_report::{SiteState, Status};

use crate::federation::{Member, Standing};

/// How late a heartbeat may be, beyond the time for which a poll is held.
const GRACE: Duration = Duration::from_secs(10);
/// How long a site may have no poll open. A live one opens the next as soon as the last is answered.
const LONGEST_GAP: Duration = Duration::from_secs(2);

pub struct Attendance {
    /// Each site's place in the roster. The server's threads share it, so it is replaced, not changed.
    pub clients: Arc<HashMap<String, ClientId>>,
    /// The sites that have the final model.
    pub finished: BTreeSet<String>,
    heartbeats: HashMap<ClientId, Heartbeat>,
    declined: BTreeMap<String, String>,
    /// The sites whose stewards have yet to decide.
    waiting: BTreeSet<String>,
    revoked: BTreeSet<String>,
    silence_limit: Duration,
    /// Devices come and go all the time, so that is not logged, and they get longer between two polls.
    is_fleet: bool,
}

struct Heartbeat {
    last: Instant,
    open_polls: u32,
}

impl Attendance {
    pub fn new(
        coordinator: &Coordinator,
        hold: Duration,
        finished: BTreeSet<String>,
        is_fleet: bool,
    ) -> Attendance {
        let roster = coordinator.roster();
        let clients =
            Arc::new(roster.clients().map(|client| (roster.name(client).into_owned(), client)).collect());
        let (heartbeats, declined, waiting, revoked) = Default::default();
        Attendance {
            clients,
            finished,
            heartbeats,
            declined,
            waiting,
            revoked,
            silence_limit: hold + GRACE,
            is_fleet,
        }
    }

    pub fn note(&mut self, coordinator: &mut Coordinator, site: &str, event: SiteEvent) {
        if self.revoked.contains(site) {
            return;
        }
        let client = self.list(coordinator, site);
        let was_present = coordinator.roster().presence(client) == Presence::Present;
        let heartbeat =
            self.heartbeats.entry(client).or_insert(Heartbeat { last: Instant::now(), open_polls: 0 });
        heartbeat.last = Instant::now();
        match event {
            SiteEvent::Polling(_) => {
                heartbeat.open_polls += 1;
                if !was_present {
                    if !self.is_fleet {
                        tracing::info!(site, "connected");
                    }
                    self.declined.remove(site);
                    self.waiting.remove(site);
                    coordinator.set_presence(client, Presence::Present);
                }
            }
            SiteEvent::PollEnded { hung_up } => {
                heartbeat.open_polls = heartbeat.open_polls.saturating_sub(1);
                if hung_up && heartbeat.open_polls == 0 && was_present {
                    self.lose(coordinator, client, "it hung up");
                }
            }
            SiteEvent::Deferred => coordinator.set_presence(client, Presence::Missing),
            SiteEvent::Answered => {}
            SiteEvent::Declined(reason) => {
                self.waiting.remove(site);
                if self.declined.insert(site.to_owned(), reason.clone()).as_ref() != Some(&reason) {
                    tracing::warn!(site, reason, "declined the job");
                }
                Attendance::leave_out(coordinator, client);
            }
            SiteEvent::Waiting => {
                self.declined.remove(site);
                if self.waiting.insert(site.to_owned()) {
                    tracing::info!(site, "is waiting for approval by its steward");
                }
                Attendance::leave_out(coordinator, client);
            }
            SiteEvent::Finished if coordinator.is_over() => {
                if !self.is_fleet {
                    tracing::info!(site, "has the final model");
                }
                self.finished.insert(site.to_owned());
            }
            SiteEvent::Finished => {}
        }
    }

    /// Marks as missing the sites whose heartbeat has stopped.
    pub fn notice_silences(&mut self, coordinator: &mut Coordinator) {
        for (&client, heartbeat) in &self.heartbeats {
            let limit = match heartbeat.open_polls {
                0 if self.is_fleet => GRACE,
                0 => LONGEST_GAP,
                _ => self.silence_limit,
            };
            if heartbeat.last.elapsed() > limit && coordinator.roster().presence(client) == Presence::Present
            {
                self.lose(coordinator, client, "its heartbeat stopped");
            }
        }
    }

    /// Takes in invitations and revocations that were made during the run.
    pub fn update_members(&mut self, coordinator: &mut Coordinator, members: &[Member]) {
        for member @ Member { name, standing, .. } in members {
            if member.is_welcome() {
                let client = self.list(coordinator, name);
                if self.revoked.remove(name) && coordinator.is_starting() {
                    coordinator.set_presence(client, Presence::Missing);
                }
            } else if *standing == Standing::Revoked
                && let Some(&client) = self.clients.get(name)
                && self.revoked.insert(name.clone())
            {
                tracing::warn!(site = name, "revoked");
                coordinator.set_presence(client, Presence::Gone);
            }
        }
    }

    /// The sites that count in the run, in the roster's order.
    pub fn taking_part(coordinator: &Coordinator) -> Vec<String> {
        let roster = coordinator.roster();
        let clients = roster.clients().filter(|&client| roster.presence(client) != Presence::Gone);
        clients.map(|client| roster.name(client).into_owned()).collect()
    }

    /// Why a site is not here.
    pub fn absence(&self, site: &str) -> SiteState {
        match () {
            _ if self.declined.contains_key(site) => SiteState::Declined,
            _ if self.waiting.contains(site) => SiteState::Waiting,
            _ => SiteState::Missing,
        }
    }

    /// Before the start a site is still waited for, so that the study does not quietly shrink.
    fn leave_out(coordinator: &mut Coordinator, client: ClientId) {
        coordinator
            .set_presence(client, if coordinator.is_starting() { Presence::Missing } else { Presence::Gone });
    }

    pub fn describe(&self, coordinator: &Coordinator, is_secret: bool, status: &mut Status) {
        let sites =
            self.clients.iter().filter(|(name, _)| !self.revoked.contains(*name)).map(|(name, &client)| {
                let state = match coordinator.roster().presence(client) {
                    _ if self.finished.contains(name) => SiteState::Finished,

                    Presence::Present
                        if !is_secret && coordinator.calls().any(|call| call.inbox.awaits(client)) =>
                    {
                        SiteState::Working
                    }
                    Presence::Present => SiteState::Idle,
                    _ => self.absence(name),
                };
                (name.clone(), state)
            });
        (status.sites, status.declined) = (sites.collect(), self.declined.clone());
    }

    fn list(&mut self, coordinator: &mut Coordinator, site: &str) -> ClientId {
        self.clients.get(site).copied().unwrap_or_else(|| {
            let client = coordinator
                .meet(site, if coordinator.is_starting() { Presence::Missing } else { Presence::Gone });
            Arc::make_mut(&mut self.clients).insert(site.to_owned(), client);
            client
        })
    }

    fn lose(&self, coordinator: &mut Coordinator, client: ClientId, reason: &str) {
        if !coordinator.is_over() && !self.is_fleet {
            tracing::warn!(site = &*coordinator.roster().name(client), reason, "disconnected");
        }
        coordinator.set_presence(client, Presence::Missing);
    }
}
