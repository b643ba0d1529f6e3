//! The job file, from its text to a plan.
//!
//! This crate is internal to Fedra and makes no promise of stability; depend on `fedra` instead.

#[cfg(feature = "data")]
mod analyses;
mod fit;
mod guarantee;
mod job;
mod kinds;
mod plan;
#[cfg(feature = "data")]
mod reading;
mod rules;
#[cfg(feature = "schemars")]
mod schema;
pub mod settings;
mod source;
#[cfg(feature = "data")]
mod specs;
mod values;
mod versions;

#[cfg(feature = "data")]
pub use analyses::{Subject, study_spec, subjects};
pub use guarantee::{Guarantee, rounded_up};
pub use job::{Job, name_run};
pub use rules::is_site_name;
#[cfg(feature = "schemars")]
pub use schema::schema;
pub use source::Source;
#[cfg(feature = "data")]
pub use specs::{table_spec, text_spec};
pub use values::{BatchSize, ClassWeight, Clip, Folds};
pub use versions::FIRST_VERSION;
