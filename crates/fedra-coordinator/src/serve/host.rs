//! The federation as the server's threads see it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::Sender;

use fedra_core::Result;
use fedra_net::Token;
use fedra_net::server::{Denial, Host, SiteEvent};
use fedra_privacy::PublicKey;
use fedra_report::Status;
use parking_lot::{Mutex, RwLock};

use crate::federation::{Federation, Member, Standing};

pub struct FederationHost {
    federation: Mutex<Federation>,
    members: RwLock<HashMap<PublicKey, Arc<str>>>,
    keys: RwLock<HashMap<Arc<str>, PublicKey>>,
    events: Sender<(Arc<str>, SiteEvent)>,
    seen_changes: Mutex<Option<i64>>,
    pub status: Mutex<Status>,
}

impl FederationHost {
    pub fn new(federation: Federation, events: Sender<(Arc<str>, SiteEvent)>) -> FederationHost {
        let (members, keys, seen_changes, status) = Default::default();
        FederationHost { federation: Mutex::new(federation), members, keys, events, seen_changes, status }
    }

    /// Takes in what `invite` and `revoke` have done. Returns the members the first time, and when they change.
    pub fn refresh(&self) -> Result<Option<Vec<Member>>> {
        let federation = self.federation.lock();
        let changes = Some(federation.outside_changes()?);
        if std::mem::replace(&mut *self.seen_changes.lock(), changes) == changes {
            return Ok(None);
        }
        let members = federation.members()?;
        let enrolled = members.iter().filter(|member| member.standing == Standing::Enrolled);
        *self.members.write() =
            enrolled.filter_map(|member| Some((member.fingerprint?, (*member.name).into()))).collect();
        *self.keys.write() = self.members.read().iter().map(|(&key, name)| (name.clone(), key)).collect();
        Ok(Some(members))
    }

    pub fn note_versions(&self, versions: &[(Arc<str>, String)]) -> Result<()> {
        if versions.is_empty() { Ok(()) } else { self.federation.lock().note_versions(versions) }
    }

    pub fn key_of(&self, name: &str) -> Option<PublicKey> {
        self.keys.read().get(name).copied()
    }
}

impl Host for FederationHost {
    fn member(&self, key: &PublicKey) -> Option<Arc<str>> {
        self.members.read().get(key).cloned()
    }

    fn enrol(&self, key: PublicKey, token: Option<Token>) -> Result<String, Denial> {
        // Held to the end, so that a refresh cannot come between the database and the table here.
        let federation = self.federation.lock();
        let name = federation.enrol(key, token)?;
        self.keys.write().insert((*name).into(), key);
        if self.members.write().insert(key, (*name).into()).is_none() {
            tracing::info!(site = name, fingerprint = %key, "enrolled");
        }
        Ok(name)
    }

    fn note(&self, site: Arc<str>, event: SiteEvent) {
        // The coordinator is gone only while the server shuts down.
        let _ = self.events.send((site, event));
    }
}
