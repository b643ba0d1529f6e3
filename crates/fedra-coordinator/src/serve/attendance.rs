//! Which sites are there. A site's polls are its heartbeat, so a slow one is told from a dead one.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use fedra_core::{ClientId, Coordinator, Presence};
use fedra_net::server::SiteEvent;
use fedra_report::{SiteState, Status};

use super::departures::{Departure, Departures};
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
    pub departures: Departures,
    silence_limit: Duration,
    /// Devices come and go all the time, so that is not logged, and they get longer between two polls.
    is_fleet: bool,
}

#[derive(Default)]
struct Heartbeat {
    /// By the coordinator's stopwatch.
    last: Duration,
    open_polls: u32,
    has_hung_up: bool,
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
        let (heartbeats, departures) = Default::default();
        Attendance { clients, finished, heartbeats, departures, silence_limit: hold + GRACE, is_fleet }
    }

    /// Takes over the `departures` of an earlier life. Those who were `left_out` of its rounds are not waited for.
    pub fn resume(
        &mut self,
        coordinator: &mut Coordinator,
        departures: Departures,
        left_out: BTreeSet<String>,
    ) {
        self.departures = departures;
        for site in left_out {
            let client = self.list(coordinator, &site);
            coordinator.set_presence(client, Presence::Gone);
        }
    }

    /// Notes why the run begins without the sites that have said nothing.
    pub fn note_latecomers(&mut self, coordinator: &Coordinator) {
        let roster = coordinator.roster();
        for site in roster
            .with_presence(Presence::Gone)
            .into_iter()
            .filter(|_| !self.is_fleet)
            .map(|it| roster.name(it))
        {
            if !self.departures.reasons.contains_key(&*site) {
                self.departures.explain(&site, "it had not connected when the run began".into());
            }
        }
    }

    pub fn note(&mut self, coordinator: &mut Coordinator, site: &str, event: SiteEvent, now: Duration) {
        if self.departures.is_revoked(site) {
            return;
        }
        let client = self.list(coordinator, site);
        let was_present = coordinator.roster().presence(client) == Presence::Present;
        let heartbeat = self.heartbeats.entry(client).or_default();
        (heartbeat.last, heartbeat.has_hung_up) = (now, false);
        match event {
            SiteEvent::Polling(_) => {
                heartbeat.open_polls += 1;
                if !was_present {
                    if !self.is_fleet {
                        tracing::info!(site, "connected");
                    }
                    self.departures.end(site);
                    coordinator.set_presence(client, Presence::Present);
                }
            }
            SiteEvent::PollEnded { hung_up } => {
                heartbeat.open_polls = heartbeat.open_polls.saturating_sub(1);
                heartbeat.has_hung_up = hung_up && heartbeat.open_polls == 0;
                if heartbeat.has_hung_up && was_present && !would_be_dropped(coordinator, client) {
                    self.lose(coordinator, client, "it hung up");
                }
            }
            SiteEvent::Deferred => coordinator.set_presence(client, Presence::Missing),
            SiteEvent::Asked { .. } | SiteEvent::Answered => {}
            SiteEvent::Declined(reason) => {
                if self.departures.note(site, Departure::Declined(reason.clone())) {
                    tracing::warn!(site, reason, "declined the job");
                }
                Attendance::leave_out(coordinator, client);
            }
            SiteEvent::Waiting => {
                if self.departures.note(site, Departure::Waiting) {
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
    pub fn notice_silences(&mut self, coordinator: &mut Coordinator, now: Duration) {
        for (&client, heartbeat) in &self.heartbeats {
            if coordinator.roster().presence(client) != Presence::Present {
                continue;
            }
            // A middlebox may cut the poll of a site that is still at work. Hanging up is also how a device drops out.
            let limit = match heartbeat.open_polls {
                1.. => self.silence_limit,
                0 if self.is_fleet && heartbeat.has_hung_up => LONGEST_GAP,
                0 if self.is_fleet || would_be_dropped(coordinator, client) => GRACE,
                0 => LONGEST_GAP,
            };
            if now.saturating_sub(heartbeat.last) > limit {
                self.lose(
                    coordinator,
                    client,
                    if heartbeat.has_hung_up { "it hung up" } else { "its heartbeat stopped" },
                );
            }
        }
    }

    /// Takes in invitations and revocations that were made during the run.
    pub fn update_members(&mut self, coordinator: &mut Coordinator, members: &[Member]) {
        for member @ Member { name, standing, .. } in members {
            if member.is_welcome() {
                let client = self.list(coordinator, name);
                if self.departures.is_revoked(name) {
                    self.departures.end(name);
                    Attendance::leave_out(coordinator, client);
                }
            } else if *standing == Standing::Revoked
                && let Some(&client) = self.clients.get(name)
                && self.departures.note(name, Departure::Revoked)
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

    /// Before the start a site is still waited for, so that the study does not quietly shrink.
    fn leave_out(coordinator: &mut Coordinator, client: ClientId) {
        coordinator
            .set_presence(client, if coordinator.is_starting() { Presence::Missing } else { Presence::Gone });
    }

    pub fn describe(&self, coordinator: &Coordinator, is_secret: bool, status: &mut Status) {
        let sites = self.clients.iter().filter(|(name, _)| !self.departures.is_revoked(name)).map(
            |(name, &client)| {
                let state = match coordinator.roster().presence(client) {
                    _ if self.finished.contains(name) => SiteState::Finished,

                    Presence::Present
                        if !is_secret && coordinator.calls().any(|call| call.inbox.awaits(client)) =>
                    {
                        SiteState::Working
                    }
                    Presence::Present => SiteState::Idle,
                    _ => self.departures.state(name),
                };
                (name.clone(), state)
            },
        );
        (status.sites, status.declined) = (sites.collect(), self.departures.declined());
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

/// Whether a call awaits `client`, and would close without it if it were missing.
fn would_be_dropped(coordinator: &Coordinator, client: ClientId) -> bool {
    coordinator.calls().any(|call| !call.of_everyone && call.inbox.awaits(client))
}
