//! The page of one run.

use std::path::Path;

use fedra_core::Result;
use maud::{Markup, html};

use crate::page::{page, save};
use crate::run_data::RunData;
use crate::{
    coefficients, flow, folds, learning, model, participation, privacy, result, settings, sites, study,
};

pub fn write_page(run: &RunData, path: &Path) -> Result<()> {
    save(page(&run.name, html! { (opening(run)) (details(run)) }), path)
}

pub fn opening(run: &RunData) -> Markup {
    if !run.job.is_study() {
        return result::opening(run);
    }
    let failure = run.notes.failure.as_ref().map(|failure| &*failure.reason);
    study::opening(&run.name, &run.job, run.findings.as_ref(), failure)
}

pub fn details(run: &RunData) -> Markup {
    if run.job.is_study() {
        let findings = run.findings.iter().map(|findings| study::sections(&run.job, findings));
        return html! { @for sections in findings { (sections) } (privacy::section(run)) (settings::section(run)) };
    }
    html! {
        (sites::baselines(run))
        (model::quality(run))
        (folds::section(run))
        (coefficients::section(run))
        (crate::trees::section(run))
        (learning::of_one(run))
        (sites::differences(run))
        @if let Some(summary) = &run.summary { (flow::section(&summary.flow)) }
        (participation::section(run))
        (privacy::section(run))
        @if let Some(audit) = &run.audit { (audit.section()) }
        (settings::section(run))
    }
}
