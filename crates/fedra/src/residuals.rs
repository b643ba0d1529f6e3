//! Files of what error feedback still owes, one for each client and round, so memory holds none.

use std::fs;
use std::path::PathBuf;

use fedra_core::message::{Cause, Rejection};

use crate::error::{Error, Result};

/// Begins every file, and carries its format's version. Little-endian f32 values follow.
const MAGIC: &[u8] = b"fedra residual 1";

pub struct Residuals {
    pub folder: PathBuf,
}

impl Residuals {
    pub fn path(&self, client: u32, round: u32) -> PathBuf {
        self.folder.join(format!("{client}-{round}"))
    }

    pub fn read(&self, client: u32, round: u32) -> Result<Vec<f32>> {
        let path = self.path(client, round);
        let bytes = fs::read(&path).map_err(Error::cannot("read", &path))?;
        let values =
            bytes.strip_prefix(MAGIC).ok_or("it is not a residual").map_err(Error::cannot("read", &path))?;
        Ok(bytemuck::pod_collect_to_vec(values))
    }

    /// The path and contents of a new file.
    pub fn prepare(&self, client: u32, round: u32, values: &[f32]) -> Result<(PathBuf, Vec<u8>)> {
        fs::create_dir_all(&self.folder).map_err(Error::cannot("create", &self.folder))?;
        Ok((self.path(client, round), [MAGIC, bytemuck::cast_slice(values)].concat()))
    }
}

/// What the coordinator is told when a client's own storage fails. The error itself goes to `fault`.
pub fn storage_fault(fault: &std::sync::OnceLock<Error>) -> impl Fn(Error) -> Rejection {
    |error| {
        let _ = fault.set(error);
        Rejection::new(Cause::Failed, "it cannot store its state")
    }
}
