//! Who belongs to the federation, who can be reached, and who is drawn for a round.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use rand::seq::{SliceRandom, index};

use crate::message::ClientId;
use crate::seed::Stream;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Presence {
    /// It has been heard from lately.
    Present,
    /// It has gone quiet. A round of every client waits for it, since this may be a blip.
    Missing,
    /// It stayed missing past a deadline. Nothing waits for it until it returns.
    Absent,
    /// It was revoked, declined the job or never came, and counts for nothing.
    Gone,
}

/// The clients of a run. A simulated population costs no memory per client.
#[derive(Clone, Debug, Default)]
pub struct Roster {
    len: usize,
    /// Empty where clients are only numbered.
    names: Vec<String>,
    ids: HashMap<String, ClientId>,
    /// Every client that is not present.
    away: BTreeMap<ClientId, Presence>,
    /// Those of them that are gone.
    gone: usize,
}

impl Roster {
    /// Clients named `client-0`, `client-1` and so on, all present.
    pub fn numbered(len: usize) -> Roster {
        Roster { len, ..Roster::default() }
    }

    /// Named clients. Give the names sorted, so that a seed draws the same cohorts everywhere.
    pub fn named(names: impl IntoIterator<Item = String>, presence: Presence) -> Roster {
        let mut roster = Roster::default();
        for name in names {
            let client = roster.admit(&name);
            roster.set_presence(client, presence);
        }
        roster
    }

    /// The client of this name, added as present if it is new.
    pub(super) fn admit(&mut self, name: &str) -> ClientId {
        self.find(name).unwrap_or_else(|| {
            let client = self.len as ClientId;
            self.len += 1;
            self.names.push(name.to_owned());
            self.ids.insert(name.to_owned(), client);
            client
        })
    }

    pub fn find(&self, name: &str) -> Option<ClientId> {
        self.ids.get(name).copied()
    }

    pub fn name(&self, client: ClientId) -> Cow<'_, str> {
        self.names.get(client as usize).map_or_else(|| format!("client-{client}").into(), Cow::from)
    }

    pub fn presence(&self, client: ClientId) -> Presence {
        self.away.get(&client).copied().unwrap_or(Presence::Present)
    }

    pub(super) fn set_presence(&mut self, client: ClientId, presence: Presence) {
        let before = match presence {
            Presence::Present => self.away.remove(&client),
            _ => self.away.insert(client, presence),
        };
        self.gone =
            self.gone + usize::from(presence == Presence::Gone) - usize::from(before == Some(Presence::Gone));
    }

    /// Every client that was ever listed.
    pub fn clients(&self) -> impl Iterator<Item = ClientId> + use<> {
        0..self.len as ClientId
    }

    /// The number of clients that are not gone.
    pub fn members(&self) -> usize {
        self.len - self.gone
    }

    /// Whether a client that has had a turn is still one of them.
    pub fn is_member(&self, name: &str) -> bool {
        self.find(name).map_or(self.names.is_empty(), |client| self.presence(client) != Presence::Gone)
    }

    pub fn present(&self) -> usize {
        self.len - self.away.len()
    }

    pub fn with_presence(&self, presence: Presence) -> Vec<ClientId> {
        self.away.iter().filter(|(_, away)| **away == presence).map(|(&client, _)| client).collect()
    }

    pub(super) fn everyone(&self) -> Vec<ClientId> {
        self.clients().filter(|&client| self.presence(client) != Presence::Gone).collect()
    }

    /// Up to `count` of the clients that are free, each as likely as any other. It looks at few where many are.
    pub(super) fn sample_where(
        &self,
        count: usize,
        is_free: impl Fn(ClientId) -> bool,
        stream: &mut Stream,
    ) -> Vec<ClientId> {
        let mut looked_at = 2 * count;
        loop {
            let mut candidates = self.sample(looked_at, stream);
            let has_seen_all = candidates.len() == self.present();
            candidates.retain(|&client| is_free(client));
            if candidates.len() >= count || has_seen_all {
                candidates.shuffle(stream);
                candidates.truncate(count);
                return candidates;
            }
            looked_at *= 4;
        }
    }

    /// Up to `count` of the present clients, each as likely as any other.
    pub(super) fn sample(&self, count: usize, stream: &mut Stream) -> Vec<ClientId> {
        let mut ranks = index::sample(stream, self.present(), count.min(self.present())).into_vec();
        ranks.sort_unstable();
        // A rank among the present becomes an id by skipping those who are away before it.
        let mut away = self.away.keys().peekable();
        let mut skipped = 0;
        let ids = ranks.into_iter().map(|rank| {
            while away.next_if(|&&client| client as usize <= rank + skipped).is_some() {
                skipped += 1;
            }
            (rank + skipped) as ClientId
        });
        ids.collect()
    }
}
