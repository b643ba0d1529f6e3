//! Errors by kind. A panic becomes one too.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fedra::ErrorKind;

/// Why Fedra could not do what was asked. The reason names the cause and what to try.
#[derive(Debug, uniffi::Error)]
pub enum FedraError {
    /// The job or the policy has a mistake.
    InvalidSettings { reason: String },
    /// The examples are malformed, or do not fit the job.
    InvalidData { reason: String },
    /// A file could not be read or written.
    Storage { reason: String },
    /// The coordinator could not be reached. Trying again may help.
    Connection { reason: String },
    /// The coordinator said no, as it does to a spent invitation or a revoked device.
    Refused { reason: String },
    /// This device declined the job, by its policy or its budget.
    Declined { reason: String },
    /// The run failed at the coordinator.
    RunFailed { reason: String },
    /// The device was cancelled.
    Cancelled { reason: String },
    /// Anything else, such as an exception in the app's own code.
    Other { reason: String },
}

impl std::fmt::Display for FedraError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        use FedraError::*;
        let (InvalidSettings { reason }
        | InvalidData { reason }
        | Storage { reason }
        | Connection { reason }
        | Refused { reason }
        | Declined { reason }
        | RunFailed { reason }
        | Cancelled { reason }
        | Other { reason }) = self;
        f.write_str(reason)
    }
}

impl std::error::Error for FedraError {}

impl From<fedra::Error> for FedraError {
    fn from(error: fedra::Error) -> FedraError {
        let reason = error.to_string();
        match error.kind() {
            ErrorKind::InvalidSettings => FedraError::InvalidSettings { reason },
            ErrorKind::InvalidData => FedraError::InvalidData { reason },
            ErrorKind::Storage => FedraError::Storage { reason },
            ErrorKind::Connection => FedraError::Connection { reason },
            ErrorKind::Refused => FedraError::Refused { reason },
            ErrorKind::Declined => FedraError::Declined { reason },
            ErrorKind::RunFailed => FedraError::RunFailed { reason },
            ErrorKind::Interrupted => {
                FedraError::Cancelled { reason: "this `Device` was cancelled; make a new one".into() }
            }
            _ => FedraError::Other { reason },
        }
    }
}

impl From<uniffi::UnexpectedUniFFICallbackError> for FedraError {
    fn from(error: uniffi::UnexpectedUniFFICallbackError) -> FedraError {
        FedraError::Other { reason: error.reason }
    }
}

pub fn guarded<T>(work: impl FnOnce() -> Result<T, fedra::Error>) -> Result<T, FedraError> {
    let outcome = catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let text =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        FedraError::Other { reason: format!("Fedra has a bug: {}", text.unwrap_or("it panicked")) }
    });
    Ok(outcome??)
}
