//! Training by gradient descent, and evaluating what it makes: both halves of each, and every algorithm.
//!
//! This crate is internal to Fedra and makes no promise of stability; depend on `fedra` instead.

mod algorithm;
mod clipped;
mod descent;
pub mod dpsgd;
mod evaluation;
mod external;
mod local;
mod optimizer;
mod participant;
mod personal;
mod program;
mod rule;
mod shared_noise;
mod training;
mod validation;

pub use algorithm::{FedAvg, FedNova, FedProx, Scaffold, Variant};
pub use clipped::ClippedSum;
pub use descent::GradientDescent;
pub use evaluation::{IN_EVALUATION, MAX_REFINEMENTS, Scoring, TrainersMetrics};
pub use external::{Context, External, JobTables, Report, Trainer, TrainerError, external_forms};
pub use local::{Effort, LocalTraining};
pub use optimizer::Optimizer;
pub use participant::{Lesson, Participant, Trainee};
pub use personal::Personal;
pub use program::{ExternalSetup, FirstModel, Hooks, training_program, with_folds};
pub use rule::Rule;
pub use training::{EarlyStopping, EvaluationRules, PUBLISHED_MODEL, Training};
