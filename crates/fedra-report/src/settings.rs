//! The job as run, key by key.

use fedra_job::Job;
use fedra_job::settings::Settings;
use maud::{Markup, html};
use toml::{Table, Value};

use crate::page;
use crate::page::table;
use crate::run_data::RunData;
use crate::words::counted;

/// A job may declare thousands of columns and categories.
const MAX_KEYS: usize = 200;
const MAX_CHARS: usize = 300;

/// Each dotted key with its value. A path keeps only its last two parts, since the page may be sent anywhere.
pub fn flatten(job: &Job) -> Vec<(String, String)> {
    let mut settings = job.settings.clone();
    for path in settings.paths_mut() {
        *path = path.iter().skip(path.iter().count().saturating_sub(2)).collect();
    }
    flatten_whole(&settings)
}

/// The same with whole paths, for comparing and not for showing.
pub fn flatten_whole(settings: &Settings) -> Vec<(String, String)> {
    let mut keys = Vec::new();
    descend("", settings.to_table(), &mut keys);
    keys
}

fn descend(prefix: &str, table: Table, keys: &mut Vec<(String, String)>) {
    for (name, value) in table {
        match value {
            Value::Table(inner) => descend(&format!("{prefix}{name}."), inner, keys),
            Value::String(text) => keys.push((format!("{prefix}{name}"), text)),
            other => keys.push((format!("{prefix}{name}"), other.to_string())),
        }
    }
}

pub fn shortened(text: &str) -> String {
    format!("{text:.MAX_CHARS$}{}", if text.chars().nth(MAX_CHARS).is_some() { "…" } else { "" })
}

pub fn section(run: &RunData) -> Markup {
    let keys = flatten(&run.job);
    let rows = keys.iter().take(MAX_KEYS).map(|(key, value)| vec![shortened(key), shortened(value)]);
    let warnings = run.summary.as_ref().map_or(&[][..], |summary| &summary.warnings);
    let body = html! {
        // A simulation's warnings may quote a site's cells, which no coordinator would see.
        @if run.job.plan.is_simulated && !warnings.is_empty() {
            p { "The run gave " (counted(warnings.len(), "warning")) ", which summary.json lists." }
        } @else if !warnings.is_empty() {
            details { summary { (counted(warnings.len(), "warning")) } ul { @for warning in warnings { li { (shortened(warning)) } } } }
        }
        details.words {
            summary { "The job’s settings" }
            (table(std::iter::once(vec!["Key".into(), "Value".into()]).chain(rows)))
            @if keys.len() > MAX_KEYS { p.note { "job.toml has the rest." } }
        }
    };
    page::section("settings", "For the record", body)
}
