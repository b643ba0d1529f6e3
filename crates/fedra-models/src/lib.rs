//! The built-in models: where the data crate and the engine meet the round path.
//!
//! This crate is internal to Fedra and makes no promise of stability; depend on `fedra` instead.

mod boosters;
mod columns;
mod consent;
mod dataset;
mod examples;
mod explain;
mod exposure;
mod folds;
mod misfit;
mod people;
mod predictor;
mod private;
mod reuse;
mod scores;
mod setup;
mod shape;
mod subset;
mod survey;
mod text;
mod trainee;
mod trees;
mod untrained;

pub use columns::{columns_read, named_features};
pub use consent::builtin_forms;
pub use dataset::{Dataset, Passage, Share};
pub use examples::{Examples, Supply, data_error};
pub use explain::Reasons;
pub use exposure::{describe_share, exposure};
pub use folds::deal_folds;
pub use misfit::with_misfit;
pub use people::{People, Scrutiny, describe_flow};
pub use predictor::{Prediction, Predictions, Predictor, Wishes};
pub use private::{drowning, image_size};
pub use reuse::REUSED_ROWS;
pub use scores::{AUC_ERROR, Bins, Histogram, Scorer, TEST, Tally};
pub use setup::{builtin_program, first_model};
pub use shape::{Built, Input, ModelFactory};
pub use subset::Subset;
pub use text::{continue_lines, score_lines};
pub use trainee::{BuiltinTrainee, PersonGradients, train_round};
pub use trees::{builtin_trainee, grow_trees};
pub use untrained::{FIRST_LAYER, untrained_inputs};
