//! `report.html`: runs as one page that needs nothing else. The dashboard shows the same page while it grows.
//!
//! This crate is internal to Fedra and makes no promise of stability; depend on `fedra` instead.

mod audit;
mod chart;
mod coefficients;
mod comparison;
mod consent;
mod disclosure;
mod flow;
mod folds;
mod keys;
mod learning;
mod live;
mod model;
mod notes;
mod page;
mod participation;
mod privacy;
mod result;
mod run_data;
mod run_page;
mod settings;
mod sites;
mod status;
mod study;
mod summary;
mod trees;
mod words;
mod worth;

pub use audit::{Audited, REBUILDING, Verdict, audited_settings, write_audit};
pub use comparison::Comparison;
pub use consent::write_consent;
pub use disclosure::Disclosure;
pub use flow::RowsLeft;
pub use folds::fold_table;
pub use live::Live;
pub use notes::{Notes, Setback};
pub use run_data::RunData;
pub use run_page::write_page;
pub use status::{FAILED, SiteState, Status};
pub use study::{Exhibit, exhibits, write_site_page};
pub use summary::{
    Baseline, Baselines, LabelMix, MAX_CLIENTS, SiteScores, StoredOutcomes, Summary, scarce_class,
};
pub use words::{duration, figure};
