//! The path that every computation takes: a question to the sites, the sum of their answers, and a step.
//!
//! Nothing here touches a file, a socket or a clock. This crate is internal to Fedra and makes no
//! promise of stability; depend on `fedra` instead.

#[cfg(target_endian = "big")]
compile_error!("Fedra stores and sends tensors as they lie in memory, which must be little-endian");

mod client;
mod coordinator;
mod counting;
mod error;
mod form;
mod guard;
mod inbox;
mod message;
pub mod metrics;
mod model;
mod numbers;
mod partial;
mod pipeline;
mod plan;
mod record;
mod seed;
mod sum;
mod update;
pub mod wire;

pub use client::{Client, ClientContext, Identity, Learner, Memory, Peers, Randomness, State, Turn};
pub use coordinator::{
    Action, Assessment, Availability, Calibration, Call, Checkpoint, Commit, Computation, Coordinator,
    Coverage, CrossValidation, DROWNED_BELOW, Ending, Failure, Fold, Hook, Intervals, Membership, Moments,
    Outcomes, PredictionGroup, Presence, Program, Progress, Question, Rejected, Roster, Round, RunState,
    ScoreBin, Scores, Start, Step,
};
pub use counting::{count, counted};
pub use error::{Error, ErrorKind, Result, closest};
pub use form::{Company, EXAMPLES, Form, Forms, PEOPLE, Role};
pub use guard::{
    Exposure, Findings, Group, Guard, Limits, Objection, ReleasedSet, SetRule, Sketch, TaskGuard, Topic,
};
pub use inbox::{Collected, Inbox, Refusal};
pub use message::{
    Answer, Cause, ClientId, Instruction, Purpose, Rejection, Reply, Task, Ticket, one_line, printable,
};
pub use model::{
    Blueprint, Dtype, Element, Flat, Layout, Model, ModelError, Tensor, TensorRole, TensorSpec, Weights,
    tensor_from_bytes,
};
pub use numbers::{Packed, Real, squared_distance};
pub use partial::Partial;
pub use pipeline::{NoisyMetrics, Pipeline, Summing, spare_buffers};
pub use plan::{
    Account, Choices, ClientState, Cohort, Compression, Condition, Fleet, Headcount, Mechanism, Needs,
    Patience, Plan, Privacy, Schedule, Secure, Spending, Weighing, Weighting, rules,
};
pub use record::{Chain, Event, Published};
pub use seed::{Seed, Stream};
pub use sum::{MAX_EXAMPLES, Shapes, compact};
pub use update::{DELTA, SHARED, Shape, Totals, Update, Values, WIDE_DELTA};
