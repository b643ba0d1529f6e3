//! The page of one run.

use std::path::Path;

use fedra_core::Result;
use maud::{Markup, html};

use crate::page::{page, save};
use crate::run_data::RunData;
use crate::{coefficients, flow, learning, model, participation, privacy, result, settings, sites};

pub fn write_page(run: &RunData, path: &Path) -> Result<()> {
    save(page(&run.name, html! { (result::opening(run)) (details(run)) }), path)
}

pub fn details(run: &RunData) -> Markup {
    html! {
        (sites::baselines(run))
        (model::quality(run))
        (coefficients::section(run))
        (learning::of_one(run))
        (sites::differences(run))
        @if let Some(summary) = &run.summary { (flow::section(&summary.flow)) }
        (participation::section(run))
        (privacy::section(run))
        @if let Some(audit) = &run.audit { (audit.section()) }
        (settings::section(run))
    }
}
