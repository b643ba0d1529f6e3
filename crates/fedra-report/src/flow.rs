//! How many rows each of a job's conditions left.

use fedra_job::Job;
use maud::{Markup, html};
use serde::{Deserialize, Serialize};

use crate::page;
use crate::words::count;

/// The rows of all sites that meet one of the job's conditions, and all before it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RowsLeft {
    /// The condition, or "all rows" for the count before any.
    pub condition: String,
    /// The rows that are left.
    pub rows: u64,
}

/// For Fedra's own crates.
#[doc(hidden)]
impl RowsLeft {
    pub fn of(job: &Job, counts: &[u64]) -> Vec<RowsLeft> {
        let conditions =
            std::iter::once("all rows").chain(job.settings.data.include.0.iter().map(String::as_str));
        conditions
            .zip(counts)
            .map(|(condition, &rows)| RowsLeft { condition: condition.into(), rows })
            .collect()
    }

    pub fn table(flow: &[RowsLeft]) -> Vec<Vec<String>> {
        let before = std::iter::once(None).chain(flow.iter().map(Some));
        let rows = flow.iter().zip(before).map(|(step, before)| {
            let removed = before.map_or(String::new(), |before| count(before.rows.saturating_sub(step.rows)));
            vec![step.condition.clone(), removed, count(step.rows)]
        });
        std::iter::once(["Condition", "Removed", "Left"].map(String::from).to_vec()).chain(rows).collect()
    }
}

pub fn section(flow: &[RowsLeft]) -> Markup {
    page::section(
        "flow",
        "Which rows were used",
        html! { @if !flow.is_empty() { (page::table(RowsLeft::table(flow))) } },
    )
}

/// The rows that each of a study's analyses used, and those that it dropped.
pub fn of_analyses(findings: &fedra_stats::Findings) -> Markup {
    let header = ["Analysis", "Dropped for a missing value", "Analysed", "Events"].map(String::from).to_vec();
    let rows = findings.analyses.iter().filter_map(|outcome| {
        let finding = outcome.result.as_ref().ok()?;
        let events = finding.events.map_or(String::new(), count);
        Some(vec![outcome.name.clone(), count(finding.rows_incomplete), count(finding.rows), events])
    });
    page::table(std::iter::once(header).chain(rows))
}
