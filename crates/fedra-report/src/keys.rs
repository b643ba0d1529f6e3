//! A job's settings as dotted keys, to show and to compare.

use fedra_job::Job;
use fedra_job::settings::Settings;
use toml::{Table, Value};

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
            Value::Float(number) if number.abs() >= 1e9 => {
                keys.push((format!("{prefix}{name}"), format!("{number:e}")))
            }
            other => keys.push((format!("{prefix}{name}"), other.to_string())),
        }
    }
}

pub fn shortened(text: &str) -> String {
    format!("{text:.MAX_CHARS$}{}", if text.chars().nth(MAX_CHARS).is_some() { "…" } else { "" })
}
