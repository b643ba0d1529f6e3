//! An audit's verdicts and its picture.

use std::collections::BTreeMap;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use fedra_core::{Result, error};
use fedra_job::Job;
use fedra_store::{files, names};
use maud::{Markup, html};
use serde::{Deserialize, Serialize};

use crate::keys::flatten_whole;
use crate::page;

/// How the name of an inversion begins.
pub const REBUILDING: &str = "Rebuilding records: ";

/// What one attack found, in a line.
#[derive(Clone, Serialize, Deserialize)]
pub struct Verdict {
    pub attack: String,
    pub found: String,
    /// Whether it was made on an update that the job does not expose.
    #[serde(default)]
    pub is_hypothetical: bool,
}

#[derive(Deserialize)]
pub struct Audited {
    verdicts: Vec<Verdict>,
    /// An audit by an earlier Fedra has none of these three.
    #[serde(default)]
    conclusion: Vec<String>,
    #[serde(default)]
    advice: Vec<String>,
    #[serde(default)]
    settings: BTreeMap<String, String>,
    #[serde(skip)]
    pub picture: Option<Vec<u8>>,
}

/// A job's keys, with only the name of each file, so that its folder may move.
pub fn audited_settings(job: &Job) -> BTreeMap<String, String> {
    let mut settings = job.settings.clone();
    settings.paths_mut().for_each(|path| *path = path.file_name().unwrap_or_default().into());
    BTreeMap::from_iter(flatten_whole(&settings))
}

impl Audited {
    pub fn read(folder: &Path) -> Result<Option<Audited>> {
        let audit: Option<Audited> = files::read_json(&folder.join(names::AUDIT))?;
        Ok(audit
            .map(|audit| Audited { picture: std::fs::read(folder.join(names::AUDIT_PICTURE)).ok(), ..audit }))
    }

    /// Fails unless the audit was of this `job`.
    pub fn check_is_of(&self, job: &Job) -> Result<()> {
        let (audited, run) = (&self.settings, audited_settings(job));
        // A deployment's job has these in another form, or not at all.
        let is_kept = |key: &&String| {
            job.plan.is_simulated
                || !["simulation.", "data.ignore", "model.initial"].iter().any(|it| key.starts_with(it))
        };
        let differing =
            audited.keys().chain(run.keys()).filter(is_kept).find(|&key| audited.get(key) != run.get(key));
        let Some(key) = differing.filter(|_| !audited.is_empty()) else { return Ok(()) };
        let error = error!(
            "the audit is of another job than the run: they differ in `{}`",
            fedra_core::printable(key)
        );
        Err(error.help("audit the run's own job.toml, or write a page for each"))
    }

    pub fn section(&self) -> Markup {
        let table = |is_hypothetical: bool| {
            let verdicts =
                self.verdicts.iter().filter(move |verdict| verdict.is_hypothetical == is_hypothetical);
            let rows = verdicts.map(|verdict| vec![verdict.attack.clone(), verdict.found.clone()]);
            html! { div.words { (page::table(std::iter::once(vec!["Attack".into(), "Found".into()]).chain(rows))) } }
        };
        let updates = Vec::from_iter(
            self.verdicts.iter().filter_map(|verdict| verdict.attack.strip_prefix(REBUILDING)),
        );
        let body = html! {
            @if self.settings.is_empty() {
                p.caution { "An earlier Fedra made this audit, and did not record its job. It may be of another job, and may attack updates that its job never exposes." }
            } @else {
                p.lead { (self.conclusion.join(" ")) }
            }
            p { "These attacks were made on a simulation. One that succeeds shows a leak. One that fails proves nothing." }
            @if !self.advice.is_empty() {
                h3 { "What to change" }
                ul #advice { @for item in &self.advice { li { (page::with_code(item)) } } }
                h3 { "Attacks on what this job exposes" }
            }
            (table(false))
            @if !updates.is_empty() {
                p.note {
                    "Likeness is 1 for an exact copy of a record. The true record is picked from among ten, so chance is one in ten. "
                    @if updates.contains(&"protected") { "“Protected” is one example’s update after the job’s clipping and noise." }
                }
            }
            @if self.verdicts.iter().any(|verdict| verdict.is_hypothetical) {
                h3 { "For comparison: updates on which this job’s verdict does not rest" }
                (table(true))
            }
            @if let Some(picture) = &self.picture {
                p.caution { "This picture holds real records. Guard this page as you do the data." }
                figure {
                    figcaption { "Originals above reconstructions, for these updates from the top: " (updates.join(", ")) }
                    img alt="Originals and their reconstructions" src={ "data:image/png;base64," (BASE64_STANDARD.encode(picture)) };
                }
            }
        };
        page::section("audit", "What an attacker gets", body)
    }
}

/// Writes the page of an audit that has no run beside it.
pub fn write_audit(audit: &Audited, path: &Path) -> Result<()> {
    page::save(page::page("Audit", html! { header { h1 { "Audit" } } (audit.section()) }), path)
}
