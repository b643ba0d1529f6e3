//! The frame that every page shares.

use std::io::Read;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use fedra_core::{Result, error};
use fedra_privacy::Digest;
use fedra_store::files;
use maud::{DOCTYPE, Markup, PreEscaped, html};

const SCRIPT: &str =
    concat!(include_str!("assets/chart.js/chart.umd.min.js"), include_str!("assets/report.js"));
const STYLE: &str = include_str!("assets/report.css");
/// Near the start of every page, so that only such a page is ever replaced.
const MARK: &str = r#"<meta name="generator" content="Fedra">"#;

pub fn save(page: Markup, path: &Path) -> Result<()> {
    let mut start = Vec::new();
    let _ = std::fs::File::open(path).and_then(|file| file.take(256).read_to_end(&mut start));
    if !start.is_empty() && !String::from_utf8_lossy(&start).contains(MARK) {
        let error = error!("{} exists, and is not one of Fedra's reports", path.display());
        return Err(error.help("choose another --out"));
    }
    files::write(path, page.into_string())
}

pub fn page(title: &str, main: Markup) -> Markup {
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
pub fn section(id: &str, title: &str, body: Markup) -> Markup {
    html! { @if !body.0.is_empty() { section #(id) { h2 { (title) } (body) } } }
}

/// A message whose keys are in backticks.
pub fn with_code(text: &str) -> Markup {
    html! { @for (place, part) in text.split('`').enumerate() { @if place % 2 == 1 { code { (part) } } @else { (part) } } }
}

/// A table whose first row and first column are its headings.
pub fn table(rows: impl IntoIterator<Item = Vec<String>>) -> Markup {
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
