//! A job as Python gives it: a file, or a dictionary.

use std::path::Path;

use fedra_core::{Error, ErrorKind, Result};
use fedra_job::{Job, Source};

/// Reads a job from its file, or else from its `toml`. One with no `[data]`, analysis or kind of model is external.
pub fn read_job(path: Option<&Path>, toml: &str, buffers: Vec<String>) -> Result<Job> {
    let given = || Ok(Source { name: Source::GENERATED.into(), text: toml.into(), overrides: Vec::new() });
    let mut source = path.map_or_else(given, |path| Source::read(path, Vec::new()))?;
    let tables: toml::Table = source.parse()?;
    let model = |key: &str| tables.get("model").and_then(|model| model.get(key));
    if !tables.contains_key("data") && !tables.contains_key("analysis") && model("kind").is_none() {
        source.overrides.push("model.kind=external".into());
    }
    if !buffers.is_empty() {
        if model("buffers").is_some() {
            return Err(source.error("model.buffers", "is set, and `buffers` were given too"));
        }
        source.overrides.push(format!("model.buffers={}", toml::Value::from(buffers)));
    }
    Job::new(source, path.and_then(Path::parent).unwrap_or(Path::new("")))
}

/// A JSON object as TOML.
pub fn toml_of(json: &str) -> Result<String> {
    let table = serde_json::from_str::<toml::Table>(json);
    table.map(|table| table.to_string()).map_err(|cause| {
        Error::of(ErrorKind::InvalidSettings, format!("a job can hold only what TOML can: {cause}"))
    })
}

/// The rows of each client, as the simulator would deal out rows with these `strata` and `people` for the job in `json`.
#[pyo3::pyfunction]
pub fn partition(json: &str, strata: Vec<u32>, people: Option<Vec<u32>>) -> pyo3::PyResult<Vec<Vec<u32>>> {
    let dealt = toml_of(json).and_then(|toml| read_job(None, &toml, Vec::new())).and_then(|job| {
        let how = job.settings.simulation.partition.as_ref().expect("the caller gives one");
        fedra_coordinator::deal(&job, how, &strata, people.as_deref(), |_| Vec::new())
    });
    let dealt = dealt.map_err(crate::error)?;
    Ok((0..dealt.clients()).map(|client| dealt.rows(client).into_owned()).collect())
}
