//! The owner's say. It is a file in the home, so that it outlasts restarts and reaches another process.

use std::io::ErrorKind;
use std::path::Path;

use fedra_core::{Error, Result, error};
use fedra_store::{files, keys};
use serde::Serialize;

use crate::home::SiteHome;

const FILE: &str = "participation";
/// What the coordinator is told.
pub const WITHDRAWN: &str = "its owner has withdrawn it";

/// Whether the owner lets a site or device take part. A running site obeys within a second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Participation {
    /// It works whenever it is eligible.
    Active,
    /// It drops its work, and waits without contacting the coordinator.
    Paused,
    /// It drops its work and leaves the run, and refuses to join until it is active again.
    Withdrawn,
}

impl Participation {
    /// The owner's choice for this home.
    pub fn read(home: impl AsRef<Path>) -> Result<Participation> {
        let path = home.as_ref().join(FILE);
        let text = match std::fs::read_to_string(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(Participation::Active),
            text => text.map_err(Error::cannot("read", &path))?,
        };
        let all = [Participation::Active, Participation::Paused, Participation::Withdrawn];
        all.into_iter()
            .find(|choice| choice.word() == text.trim())
            .ok_or_else(|| error!("{} is damaged", path.display()).help("pause, resume or withdraw again"))
    }

    /// Makes this the owner's choice for this home, until another is saved.
    pub fn save(self, home: impl AsRef<Path>) -> Result<()> {
        let home = home.as_ref();
        SiteHome::check_not_a_federation(home)?;
        keys::create_private_folder(home)?;
        files::write(&home.join(FILE), format!("{}\n", self.word()))
    }

    #[doc(hidden)]
    pub fn word(self) -> &'static str {
        match self {
            Participation::Active => "active",
            Participation::Paused => "paused",
            Participation::Withdrawn => "withdrawn",
        }
    }
}
