//! The page of a study: what a paper needs of each analysis.

mod digits;
mod figures;
mod methods;
mod tables;

use std::path::Path;

use fedra_core::Result;
use fedra_job::Job;
use fedra_job::settings::Analysis;
use fedra_stats::{Body, Findings, Outcome};
use maud::{Markup, html};
pub use tables::{Exhibit, exhibits};

use crate::flow::{self, RowsLeft};
use crate::page::{self, page, save, with_code};
use crate::words::{capitalised, counted};

/// The page in a site's own folder, which knows nothing of the run but its results.
pub fn write_site_page(job: &Job, findings: &Findings, path: &Path) -> Result<()> {
    let main = html! { (opening("Results", job, Some(findings), None)) (sections(job, findings)) };
    save(page("Results", main), path)
}

pub fn opening(name: &str, job: &Job, findings: Option<&Findings>, failure: Option<&str>) -> Markup {
    let analyses = |count: usize| if count == 1 { "1 analysis".into() } else { format!("{count} analyses") };
    html! {
        header {
            p.kind { @if job.plan.is_simulated { "A study, simulated on one machine" } @else { "A study" } }
            h1 { (name) }
            @if let Some(findings) = findings {
                p.lead {
                    (analyses(findings.analyses.len())) " of " (counted(findings.flow.last().copied().unwrap_or(0), "row"))
                    " at " (counted(findings.sites().len(), "site")) "."
                }
                @for failure in findings.failures() { p.caution { (with_code(&capitalised(&failure))) "." } }
            } @else if let Some(failure) = failure {
                p.caution { "The study stopped without results: " (failure) }
            } @else {
                p.lead { "The study has no results yet. It has " (analyses(job.settings.analysis.len())) "." }
            }
        }
    }
}

pub fn sections(job: &Job, findings: &Findings) -> Markup {
    let flow = RowsLeft::of(job, &findings.flow);
    html! {
        (page::section("flow", "Which rows were used", html! {
            @if flow.len() > 1 { (page::table(RowsLeft::table(&flow))) }
            (flow::of_analyses(findings))
        }))
        @for (outcome, keys) in findings.analyses.iter().zip(&job.settings.analysis) { (analysis(outcome, keys)) }
        (page::section("methods", "Methods", html! { p { (methods::paragraph(job, findings)) } }))
    }
}

fn analysis(Outcome { name, result }: &Outcome, keys: &Analysis) -> Markup {
    let Ok(finding) = result else { return html! {} };
    let body = html! {
        @if let Some(formula) = &keys.formula { p { code { (formula) } } }
        @for Exhibit { caption, rows } in exhibits(finding, keys) { (paper_table(&caption, &rows)) }
        @for note in &finding.notes { p.caution { (with_code(note)) } }
        @match &finding.body {
            Body::Description(_) => {}
            Body::Regression(fit) => (figures::forests(name, fit)),
            Body::Survival(survival) => (figures::curves(name, &time_axis(keys), survival)),
        }
    };
    page::section(&format!("analysis-{name}"), name, body)
}

/// A plain table with its caption inside, so that a word processor takes both.
fn paper_table(caption: &str, rows: &[Vec<String>]) -> Markup {
    html! {
        div.scroll { table.paper {
            caption { (caption) }
            thead { tr { @for heading in rows.iter().take(1).flatten() { th scope="col" { (heading) } } } }
            tbody { @for row in rows.iter().skip(1) { tr {
                // Spaces that do not break keep a level's indent wherever the table is pasted.
                th scope="row" { @for label in row.iter().take(1) { (label.replacen("  ", "\u{a0}\u{a0}\u{a0}", usize::from(label.starts_with("  ")))) } }
                @for cell in row.iter().skip(1) { td { (cell) } }
            } } }
        } }
    }
}

/// Only the column's name can tell the unit.
fn time_axis(keys: &Analysis) -> String {
    let times = keys.formula.as_deref().and_then(|text| fedra_data::Formula::parse(text).ok()?.times);
    times.map_or("Time".into(), |(_, stop)| format!("Time ({stop})"))
}
