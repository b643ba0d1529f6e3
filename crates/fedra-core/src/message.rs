//! What the coordinator and a client say to each other.

use std::sync::Arc;

use fedra_privacy::masking::Prompt;

use crate::update::Update;

/// A client's place in the coordinator's roster.
pub type ClientId = u32;

/// Names one request for answers. No two are alike in a run, even across restarts, so a late or
/// replayed reply can never pass for a current one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
#[repr(i32)]
pub enum Purpose {
    /// To agree on the features, before there is a model.
    Survey = 1,
    Train = 2,
    Evaluate = 3,
    /// To learn the range of the deltas, before the first secure sum of them.
    Calibrate = 4,
    /// To take one step of any other computation, whose question is published as the model.
    Compute = 5,
}

impl Purpose {
    pub fn trains(self) -> bool {
        matches!(self, Purpose::Train | Purpose::Calibrate)
    }
}

impl std::fmt::Display for Purpose {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Purpose::Survey => "survey",
            Purpose::Train => "training",
            Purpose::Evaluate => "evaluation",
            Purpose::Calibrate => "calibration",
            Purpose::Compute => "computation",
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Task {
    pub purpose: Purpose,
    /// The round, from 1; for a survey, its step.
    pub round: u32,
    /// The failed attempts at this task so far.
    pub attempt: u32,
    /// Names the model to work on, so that a client fetches each once. Zero for a survey.
    pub model_version: u64,
    pub cohort_size: u32,
    /// What the computation tells its learners beside the model. It is opaque here.
    pub brief: String,
    /// In a secure sum of deltas, the magnitude up to which weighted values are represented.
    pub range: f64,
    /// TOML that a trainer gets on top of the job's `[config]`.
    pub config: String,
    /// In a secure sum, the lanes of the metrics that every client must send, as zero if it has none.
    pub metrics: Vec<String>,
    /// Under privacy, the clipping norm. A client heeds it only if the job's is adaptive.
    pub clip: f64,
    /// Under privacy, this attempt's number in the coordinator's ledger.
    pub release: u32,
}

impl Task {
    /// The clipping norms that a job or a task may have.
    pub const CLIPS: std::ops::RangeInclusive<f64> = 1e-9..=1e6;
}

/// What the coordinator wants from one client now.
#[derive(Clone, Debug, PartialEq)]
pub struct Instruction {
    pub ticket: Ticket,

    pub task: Arc<Task>,
    /// The step, if the task is a secure sum.
    pub prompt: Option<Prompt>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Reply {
    pub ticket: Ticket,

    pub answer: Answer,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Update(Update),
    Declined(Rejection),
}

/// Why a client's update is not in the sum.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
pub struct Rejection {
    pub cause: Cause,
    /// The reason, safe to print.
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
#[repr(i32)]
pub enum Cause {
    /// The update does not fit the task.
    Invalid = 1,
    /// Training produced numbers that are not finite, or nearly so.
    Diverged = 2,
    /// The trainer failed. Its message may quote data, so a site does not pass it on.
    Failed = 3,
    Cancelled = 4,
    Refused = 5,
    /// The client no longer has its keys for this secure sum.
    Restarted = 6,
    /// The client has helped to unmask this task for other survivors.
    Spent = 7,
}

impl Rejection {
    /// A rejection whose reason may be anybody's text.
    pub fn new(cause: Cause, reason: impl AsRef<str>) -> Rejection {
        Rejection { cause, reason: printable(reason.as_ref()) }
    }

    pub fn refused(reason: impl AsRef<str>) -> Rejection {
        Rejection::new(Cause::Refused, reason)
    }

    pub fn invalid(reason: impl AsRef<str>) -> Rejection {
        Rejection::new(Cause::Invalid, reason)
    }
}

/// A peer's text, cut short and cleared of anything that could steer a terminal or forge a log line.
pub fn printable(text: &str) -> String {
    const MAX_CHARS: usize = 600;
    one_line(&format!("{text:.MAX_CHARS$}"))
}

/// `text` with a space for each character that could steer a terminal, end the line or reorder it.
pub fn one_line(text: &str) -> String {
    text.replace(
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'),
        " ",
    )
}
