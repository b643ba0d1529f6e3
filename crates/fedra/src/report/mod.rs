//! `report.html`: runs as one page that needs nothing else. The dashboard shows the same page while it grows.

mod audit;
mod chart;
#[cfg(feature = "cli")]
mod comparison;
mod evidence;
mod learning;
mod live;
mod model;
mod participation;
mod privacy;
mod result;
mod settings;
mod sites;
mod words;

use std::io::Read;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use fedra_privacy::Digest;
use maud::{DOCTYPE, Markup, PreEscaped, html};

#[cfg(feature = "cli")]
pub use audit::{Audited, Verdict};
#[cfg(feature = "cli")]
pub use comparison::Comparison;
pub use evidence::Evidence;
pub use live::Live;

use crate::error::{Error, Result};
use crate::files;

const SCRIPT: &str =
    concat!(include_str!("assets/chart.js/chart.umd.min.js"), include_str!("assets/report.js"));
const STYLE: &str = include_str!("assets/report.css");
/// Near the start of every page, so that only such a page is ever replaced.
const MARK: &str = r#"<meta name="generator" content="Fedra">"#;

/// Writes the page of one run.
pub fn write(run: &Evidence, path: &Path) -> Result<()> {
    save(page(&run.name, sections(run)), path)
}

/// Writes the page of an audit that has no run beside it.
#[cfg(feature = "cli")]
pub fn write_audit(audit: &Audited, path: &Path) -> Result<()> {
    save(page("Audit", html! { header { h1 { "Audit" } } (audit.section()) }), path)
}

fn save(page: Markup, path: &Path) -> Result<()> {
    let mut start = Vec::new();
    let _ = std::fs::File::open(path).and_then(|file| file.take(256).read_to_end(&mut start));
    if !start.is_empty() && !String::from_utf8_lossy(&start).contains(MARK) {
        let error = Error::new(format!("{} exists, and is not one of Fedra's reports", path.display()));
        return Err(error.help("choose another --out"));
    }
    files::write(path, page.into_string())
}

fn sections(run: &Evidence) -> Markup {
    html! { (result::opening(run)) (details(run)) }
}

/// Everything below the opening.
fn details(run: &Evidence) -> Markup {
    html! {
        (learning::of_one(run))
        (sites::baselines(run))
        (model::quality(run))
        (model::coefficients(run))
        (sites::differences(run))
        (participation::section(run))
        (privacy::section(run))
        @if let Some(audit) = &run.audit { (audit.section()) }
        (settings::section(run))
    }
}

fn page(title: &str, main: Markup) -> Markup {
    // Whatever a name or a reason holds, the browser runs only this script and fetches nothing from elsewhere.
    let policy = format!(
        "default-src 'none'; script-src 'sha256-{}'; style-src 'unsafe-inline'; img-src data:; connect-src 'self'",
        BASE64_STANDARD.encode(Digest::of([SCRIPT.as_bytes()]).0)
    );
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                (PreEscaped(MARK))
                meta http-equiv="Content-Security-Policy" content=(policy);
                meta name="viewport" content="width=device-width, initial-scale=1";
                link rel="icon" href="data:,";
                title { (title) " · Fedra" }
                style { (PreEscaped(STYLE)) }
            }
            body {
                noscript { "The charts need JavaScript. The text and the tables do not." }
                main { (main) }
                footer { "Made by Fedra " (env!("CARGO_PKG_VERSION")) ". Charts by Chart.js, under the MIT licence." }
                script { (PreEscaped(SCRIPT)) }
            }
        }
    }
}

/// A titled part of the page, unless it has nothing to show.
fn section(id: &str, title: &str, body: Markup) -> Markup {
    html! { @if !body.0.is_empty() { section #(id) { h2 { (title) } (body) } } }
}

/// A message whose keys are in backticks.
fn with_code(text: &str) -> Markup {
    html! { @for (place, part) in text.split('`').enumerate() { @if place % 2 == 1 { code { (part) } } @else { (part) } } }
}

/// A table whose first row and first column are its headings.
fn table(rows: impl IntoIterator<Item = Vec<String>>) -> Markup {
    let mut rows = rows.into_iter();
    html! {
        div.scroll { table {
            thead { tr { @for heading in rows.next().unwrap_or_default() { th scope="col" { (heading) } } } }
            tbody { @for row in rows { tr {
                th scope="row" { (row[0]) }
                @for cell in &row[1..] { td { (cell) } }
            } } }
        } }
    }
}
