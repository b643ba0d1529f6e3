//! What came of one attack.

use serde::Serialize;

#[derive(Serialize)]
#[serde(untagged)]
pub enum Outcome<T> {
    Measured(T),
    Skipped { skipped: String },
}

impl<T> Outcome<T> {
    pub(crate) fn skipped(reason: impl ToString) -> Outcome<T> {
        Outcome::Skipped { skipped: reason.to_string() }
    }

    pub fn measured(&self) -> Option<&T> {
        match self {
            Outcome::Measured(result) => Some(result),
            Outcome::Skipped { .. } => None,
        }
    }
}
