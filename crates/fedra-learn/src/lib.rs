//! Training by gradient descent, and evaluating what it makes: both halves of each, and every algorithm.
//!
//! This crate is internal to Fedra and makes no promise of stability; depend on `fedra` instead.

mod algorithm;
mod clipped;
mod context;
mod descent;
pub mod dpsgd;
mod evaluation;
mod external;
mod frozen;
mod local;
mod optimizer;
mod participant;
mod personal;
mod program;
mod report;
mod rule;
mod schedule;
mod shared_noise;
mod stopping;
mod training;
mod validation;

pub use algorithm::{FedAvg, FedNova, FedProx, Scaffold, Variant};
pub use clipped::ClippedSum;
pub use context::{Context, JobTables};
pub use descent::GradientDescent;
pub use evaluation::{IN_EVALUATION, MAX_REFINEMENTS, Scoring, TrainersMetrics};
pub use external::{External, Trainer, TrainerError, external_forms};
pub use local::{Effort, LocalTraining};
pub use optimizer::Optimizer;
pub use participant::{Lesson, Participant, Trainee};
pub use personal::Personal;
pub use program::{Continuation, ExternalSetup, FirstModel, Hooks, training_program, with_folds};
pub use report::Report;
pub use rule::Rule;
pub use schedule::{Curve, RateSchedule};
pub use training::{EarlyStopping, EvaluationRules, PUBLISHED_MODEL, Training};
