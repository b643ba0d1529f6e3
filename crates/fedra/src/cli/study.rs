//! A study's results, for a person to read.

use std::path::Path;

use fedra_core::{Error, ErrorKind, Result, one_line};
use fedra_job::Job;
use fedra_report::{Exhibit, RowsLeft, exhibits};
use fedra_stats::Findings;
use fedra_store::names;

use super::output;

/// Prints the tables of the study in `folder`.
pub fn print(job: &Job, findings: &Findings, folder: &Path) -> Result<()> {
    let flow = super::summary::flow(&RowsLeft::of(job, &findings.flow)).filter(|_| findings.flow.len() > 1);
    let done = findings.analyses.iter().zip(&job.settings.analysis);
    let analyses = done.filter_map(|(outcome, keys)| {
        let finding = outcome.result.as_ref().ok()?;
        let heading =
            keys.formula.iter().fold(keys.name.clone(), |name, formula| format!("{name}: {formula}"));
        let tables = exhibits(finding, keys).into_iter();
        let tables = tables
            .map(|Exhibit { caption, rows }| format!("{}\n{}", one_line(&caption), output::table(&rows)));
        let notes = finding.notes.iter().map(|note| format!("Note: {}", one_line(note)));
        Some(Vec::from_iter([one_line(&heading)].into_iter().chain(tables).chain(notes)).join("\n"))
    });
    let (results, report) =
        (folder.join(names::RESULTS), super::report::whereabouts(&folder.join(names::REPORT)));
    let files = format!("The tables are in {}\n{report}", results.display());
    output::print(Vec::from_iter(flow.into_iter().chain(analyses).chain([files])).join("\n\n"))
}

/// Fails if an analysis has no result, so that a script notices. The others' are stored by then.
pub fn check_complete(findings: &Findings) -> Result<()> {
    let failed = Vec::from_iter(
        findings.analyses.iter().filter(|it| it.result.is_err()).map(|it| format!("`{}`", it.name)),
    );
    if failed.is_empty() {
        return Ok(());
    }
    let problem = format!("the study has no result for {}", one_line(&failed.join(", ")));
    Err(Error::of(ErrorKind::RunFailed, problem)
        .help("the warnings above and the report say why; the other results stand"))
}
