//! The one error type: what is wrong, where, and what to try.

use std::fmt::{self, Display};
use std::path::Path;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why Fedra could not do what was asked. Its text names the cause, the place and what to try.
#[derive(Clone)]
pub struct Error {
    message: String,
    help: Option<String>,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Other,
    Interruption,
    #[cfg(feature = "coordinator")]
    Round,
}

impl Error {
    pub(crate) fn new(message: impl Display) -> Error {
        Error { message: message.to_string(), help: None, kind: Kind::Other }
    }

    /// For `map_err`: a failure to `verb` the file or folder at `path`.
    pub(crate) fn cannot<E: Display>(verb: &str, path: &Path) -> impl Fn(E) -> Error {
        move |cause| Error::new(format!("cannot {verb} {}: {cause}", path.display()))
    }

    pub(crate) fn interrupted(message: impl Display) -> Error {
        Error { kind: Kind::Interruption, ..Error::new(message) }
    }

    pub(crate) fn help(self, help: impl Display) -> Error {
        Error { help: Some(help.to_string()), ..self }
    }

    /// Whether the work was called off, rather than having failed.
    pub fn is_interruption(&self) -> bool {
        self.kind == Kind::Interruption
    }

    /// The failure of a round, in a run that had begun well.
    #[cfg(feature = "coordinator")]
    pub(crate) fn of_a_round(message: impl Display) -> Error {
        Error { kind: Kind::Round, ..Error::new(message) }
    }

    #[cfg(feature = "cli")]
    pub(crate) fn is_of_a_round(&self) -> bool {
        self.kind == Kind::Round
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.help.iter().try_for_each(|help| write!(f, "\n  help: {help}"))
    }
}

/// The same as `Display`, because that is what a `main` that returns an error prints.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

/// The candidate that `word` was most likely meant to be, if any is close.
pub(crate) fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let scored = candidates.into_iter().map(|candidate| (strsim::jaro_winkler(&word, candidate), candidate));
    scored
        .filter(|(score, _)| *score > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}
