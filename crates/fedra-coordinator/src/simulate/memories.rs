//! What simulated clients remember between rounds.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::OnceLock;

use fedra_core::{Account, ClientId, Error, Memory, Purpose, Rejection, Result, State, Task};
use fedra_privacy::Digest;
use fedra_store::{States, storage_fault};
use parking_lot::Mutex;

pub struct Memories {
    files: States,
    /// For each client, the round whose state it has adopted. Checkpoints store this.
    pub adopted: BTreeMap<ClientId, u32>,
    proposed: Mutex<BTreeMap<ClientId, u32>>,
    unsynced: Vec<PathBuf>,
    /// Files that only the last stored checkpoint may still need.
    obsolete: Vec<PathBuf>,
    pub fault: OnceLock<Error>,
}

pub struct ClientMemory<'a>(pub &'a Memories, pub ClientId);

impl Memories {
    pub fn new(folder: PathBuf, adopted: BTreeMap<ClientId, u32>) -> Memories {
        let (proposed, unsynced, obsolete, fault) = Default::default();
        Memories { files: States { folder }, adopted, proposed, unsynced, obsolete, fault }
    }

    /// Adopts the proposals of a committed round's participants, who are in ascending order.
    pub fn adopt(&mut self, participants: &[ClientId]) {
        for (client, round) in std::mem::take(self.proposed.get_mut()) {
            let mut superseded = Some(round);
            if participants.binary_search(&client).is_ok() {
                self.unsynced.push(self.files.path(client, round));
                superseded = self.adopted.insert(client, round);
            }
            self.obsolete.extend(superseded.map(|round| self.files.path(client, round)));
        }
    }

    /// Makes the adopted states durable, lets `commit` store which they are, and deletes the rest.
    pub fn store(&mut self, commit: impl FnOnce(&BTreeMap<ClientId, u32>) -> Result<()>) -> Result<()> {
        self.obsolete.sort();
        for path in self.unsynced.drain(..).filter(|path| self.obsolete.binary_search(path).is_err()) {
            File::options()
                .write(true)
                .open(&path)
                .and_then(|file| file.sync_all())
                .map_err(Error::cannot("write", &path))?;
        }
        commit(&self.adopted)?;
        self.obsolete.drain(..).for_each(|path| _ = fs::remove_file(path));
        Ok(())
    }
}

impl Memory for ClientMemory<'_> {
    fn state(&mut self, task: &Task) -> Result<State, Rejection> {
        let &mut ClientMemory(all, client) = self;
        let proposed = (task.purpose == Purpose::Evaluate).then(|| all.proposed.lock().get(&client).copied());
        let round = proposed.flatten().or(all.adopted.get(&client).copied());
        all.files.read(client, round).map_err(storage_fault(&all.fault))
    }

    fn propose(&mut self, round: u32, state: &State) -> Result<(), Rejection> {
        let &mut ClientMemory(all, client) = self;
        all.proposed.lock().insert(client, round);
        (all.files.prepare(client, round, state))
            .and_then(|(path, bytes)| fs::write(&path, bytes).map_err(Error::cannot("write", &path)))
            .map_err(storage_fault(&all.fault))
    }

    /// A simulated client drops out before its upload or not at all, so no task is unmasked twice.
    fn claim_sum(&mut self, _: &Task, _: Digest) -> Result<bool, Rejection> {
        Ok(true)
    }

    /// The simulated coordinator keeps to the budget, and its clients have no life beyond the run.
    fn charge(&mut self, _: &Task, _: &Account) -> Result<(), Rejection> {
        Ok(())
    }
}
