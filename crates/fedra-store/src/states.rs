//! Files of what clients carry from round to round, one for each client and round, so memory holds none.

use std::fs;
use std::path::PathBuf;

use fedra_core::{Cause, Error, Rejection, Result, State};

use crate::model_file;

pub struct States {
    pub folder: PathBuf,
}

impl States {
    pub fn path(&self, client: u32, round: u32) -> PathBuf {
        self.folder.join(format!("{client}-{round}.safetensors"))
    }

    /// The state as of `round`, or with `None` the empty one.
    pub fn read(&self, client: u32, round: Option<u32>) -> Result<State> {
        round.map_or(Ok(State::new()), |round| Ok(model_file::read(&self.path(client, round))?.weights))
    }

    /// The path and contents of a new file.
    pub fn prepare(&self, client: u32, round: u32, state: &State) -> Result<(PathBuf, Vec<u8>)> {
        fs::create_dir_all(&self.folder).map_err(Error::cannot("create", &self.folder))?;
        Ok((self.path(client, round), model_file::to_bytes(state)))
    }
}

/// What the coordinator is told when a client's own storage fails. The error itself goes to `fault`.
pub fn storage_fault(fault: &std::sync::OnceLock<Error>) -> impl Fn(Error) -> Rejection {
    |error| {
        let _ = fault.set(error);
        Rejection::new(Cause::Failed, "it cannot store its state")
    }
}
