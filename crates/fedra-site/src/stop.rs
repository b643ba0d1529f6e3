//! Why a site stops short of a run's end.

use fedra_core::{Error, ErrorKind, Objection};

pub enum Stop {
    /// The coordinator is serving another run.
    Superseded,
    /// The run failed, for a reason that the coordinator gave.
    RunFailed(String),
    Declined(Objection),
    /// The job is its steward's to decide on.
    Held(Hold),
    Withdrawn,
    Error(Error),
}

#[derive(Clone, PartialEq)]
pub enum Hold {
    /// The policy has every job reviewed.
    Routine,
    /// The job could single people out, in these ways.
    Concerns(Vec<String>),
    /// The steward has said no, for this reason.
    Rejected(String),
}

impl Hold {
    pub fn objection(&self) -> Objection {
        let review = "`fedra review` shows the job, and `fedra approve` lets it run";
        let (reason, detail) = match self {
            Hold::Rejected(reason) => {
                return Objection::Policy(format!("its steward rejected the job: {reason}"));
            }
            Hold::Routine => ("the job needs its steward's approval", review.into()),
            Hold::Concerns(concerns) => (
                "under its policy, the job needs its steward's approval",
                concerns.iter().fold(review.to_owned() + ".", |text, concern| text + "\n  - " + concern),
            ),
        };
        Objection::Rule { reason: reason.into(), detail }
    }
}

impl From<Objection> for Stop {
    fn from(objection: Objection) -> Stop {
        Stop::Declined(objection)
    }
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
        Stop::Declined(objection) => objection.into_error(),
        Stop::Held(hold) => hold.objection().into_error(),
        Stop::Error(error) => error,
    }
}
