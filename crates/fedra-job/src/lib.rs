//! The job file, from its text to a plan.
//!
//! This crate is internal to Fedra and makes no promise of stability; depend on `fedra` instead.

mod fit;
mod guarantee;
mod job;
mod plan;
mod rules;
#[cfg(feature = "schemars")]
mod schema;
pub mod settings;
mod source;
#[cfg(feature = "data")]
mod specs;
mod values;

pub use guarantee::{Guarantee, rounded_up};
pub use job::{Job, name_run};
pub use rules::is_site_name;
#[cfg(feature = "schemars")]
pub use schema::schema;
pub use source::Source;
#[cfg(feature = "data")]
pub use specs::{table_spec, text_spec};
pub use values::{BatchSize, ClassWeight, Clip};
