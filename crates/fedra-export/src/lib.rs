//! A finished run's predictions, and its model in other programs' formats.
//!
//! This crate is internal to Fedra and makes no promise of stability; depend on `fedra` instead.

mod onnx;
mod saved;
mod xgboost;

pub use onnx::onnx;
pub use saved::{Column, Predicted, Saved, study_in};
pub use xgboost::xgboost;
