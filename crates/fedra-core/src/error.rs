//! The one error type: what is wrong, where, and what to try.

use std::fmt::{self, Display};
use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::sync::Arc;

pub type Result<T, E = Error> = std::result::Result<T, E>;
/// An [`Error`] with this formatted message.
#[macro_export]
macro_rules! error {
    ($($message:tt)*) => { $crate::Error::new(format_args!($($message)*)) };
}

/// Returns an [`Error`] with this formatted message.
#[macro_export]
macro_rules! bail {
    ($($message:tt)*) => { return Err($crate::error!($($message)*).into()) };
}

type Source = dyn std::error::Error + Send + Sync;

/// Why Fedra could not do what was asked. Its text names the cause, the place and what to try.
#[derive(Clone)]
pub struct Error {
    message: String,
    help: Option<String>,
    kind: ErrorKind,
    /// What a peer may be told of it. The message itself may quote data.
    public: Option<Box<str>>,
    /// Only ever read, so it cannot be left half changed by a panic.
    source: Option<Arc<AssertUnwindSafe<Box<Source>>>>,
}

/// What kind of thing went wrong, for a program that acts on an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// A job or a policy has a mistake.
    InvalidSettings,
    /// The data is malformed, or does not fit the job.
    InvalidData,
    /// A file could not be read or written.
    Storage,
    /// The coordinator could not be reached, or its port could not be opened. Trying again may help.
    Connection,
    /// The coordinator said no, as it does to a spent invitation or a revoked site.
    Refused,
    /// This site declined the job, by its policy or its budget.
    Declined,
    /// The run began, and a round failed. The rounds before it are kept.
    RunFailed,
    /// The work was called off.
    Interrupted,
    /// Anything else. A later version may give such an error a kind of its own.
    Other,
}

impl Error {
    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the work was called off, rather than having failed.
    pub fn is_interruption(&self) -> bool {
        self.kind == ErrorKind::Interrupted
    }
}

/// For Fedra's own crates.
#[doc(hidden)]
impl Error {
    pub fn new(message: impl Display) -> Error {
        Error::of(ErrorKind::Other, message)
    }

    pub fn of(kind: ErrorKind, message: impl Display) -> Error {
        Error { message: message.to_string(), help: None, kind, public: None, source: None }
    }

    pub fn invalid_data(message: impl Display) -> Error {
        Error::of(ErrorKind::InvalidData, message)
    }

    pub fn interrupted(message: impl Display) -> Error {
        Error::of(ErrorKind::Interrupted, message)
    }

    /// For `map_err`: a failure to `verb` the file or folder at `path`.
    pub fn cannot<E: Display + Into<Box<Source>>>(verb: &str, path: &Path) -> impl Fn(E) -> Error {
        move |cause| {
            Error::of(ErrorKind::Storage, format!("cannot {verb} {}: {cause}", path.display())).because(cause)
        }
    }

    pub fn because(self, source: impl Into<Box<Source>>) -> Error {
        Error { source: Some(Arc::new(AssertUnwindSafe(source.into()))), ..self }
    }

    pub fn publicly(self, text: String) -> Error {
        Error { public: Some(text.into()), ..self }
    }

    /// What the coordinator is told of an error in a site's data.
    pub fn to_send(&self) -> String {
        self.public
            .as_deref()
            .map_or("its data does not fit the job; its own log says why".into(), crate::printable)
    }

    pub fn help(self, help: impl Display) -> Error {
        Error { help: Some(help.to_string()), ..self }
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

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&*self.source.as_ref()?.0)
    }
}

/// The candidate that `word` was most likely meant to be, if any is close.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let scored = candidates.into_iter().map(|candidate| (strsim::jaro_winkler(&word, candidate), candidate));
    scored
        .filter(|(score, _)| *score > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}
