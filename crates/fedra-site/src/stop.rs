//! Why a site stops short of a run's end.

use fedra_core::{Error, ErrorKind, Objection};

pub enum Stop {
    /// The coordinator is serving another run.
    Superseded,
    /// The run failed, for a reason that the coordinator gave.
    RunFailed(String),
    Declined(Objection),
    Withdrawn,
    Error(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Stop {
        Stop::Error(error)
    }
}

pub fn explain(stop: Stop) -> Error {
    match stop {
        Stop::Superseded => Error::new("the coordinator has moved on to another run"),
        Stop::Withdrawn => Error::interrupted("the owner has withdrawn this site")
            .help("`fedra resume` lets it take part again"),
        Stop::RunFailed(reason) => Error::of(ErrorKind::RunFailed, format!("the run has failed: {reason}")),
        Stop::Declined(Objection::Policy(reason)) => {
            Error::of(ErrorKind::Declined, format!("this site declined the job: {reason}"))
        }
        Stop::Declined(Objection::Data(error)) | Stop::Error(error) => error,
    }
}
