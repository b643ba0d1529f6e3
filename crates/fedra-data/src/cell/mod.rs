//! What the text of one cell means.

pub mod date;
pub mod number;
pub mod text;
pub mod truth;
pub mod unit;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// No value at all, which agrees with every other kind.
    Empty,
    Number,
    Date,
    Category,
}

impl Kind {
    pub fn plural(self) -> &'static str {
        match self {
            Self::Empty => "nothing",
            Self::Number => "numbers",
            Self::Date => "dates",
            Self::Category => "text",
        }
    }
}
