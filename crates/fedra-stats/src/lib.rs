//! Studies: statistics that equal those of the pooled rows, from sums alone.
//!
//! This crate is internal to Fedra and makes no promise of stability; depend on `fedra` instead.

mod analysis;
mod cases;
mod consent;
mod describe;
mod distribution;
mod findings;
mod kaplan_meier;
mod matrix;
mod program;
mod regression;
mod results;
mod rows;
mod site;
mod study;
mod sums;

pub use consent::study_forms;
pub use findings::{
    Body, Coefficient, Curve, CurvePoint, Described, Description, Estimate, Finding, Findings, Fitted,
    Outcome, Pooled, Survival, Test,
};
pub use program::study_program;
pub use regression::design::Part;
pub use regression::predict::{Glm, Scored};
pub use results::inert;
pub use site::StudySite;
pub use study::Study;
