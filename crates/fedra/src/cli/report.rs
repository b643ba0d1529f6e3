//! `fedra report`.

use std::path::{Path, PathBuf};

use fedra_core::{Result, bail};
use fedra_report::{Audited, Comparison, RunData, write_audit, write_page};
use fedra_store::names;
use serde_json::json;

use super::output;

/// More lines than this cannot be told apart.
pub const MAX_RUNS: usize = 200;

#[derive(clap::Args)]
pub struct Options {
    /// A run's folder, with or without an audit's; or several runs to compare
    #[arg(value_name = "RUN", required = true)]
    folders: Vec<PathBuf>,
    /// The page to write [default: report.html in the run's folder, or for several runs in this one]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(Options { folders, out, json }: Options) -> Result<()> {
    let mut audits = Vec::new();
    let mut runs = Vec::new();
    for folder in &folders {
        let audit = Audited::read(folder)?.map(|audit| (folder, audit));
        runs.extend((audit.is_none() || folder.join(names::ROUNDS).exists()).then_some(folder.clone()));
        audits.extend(audit);
    }
    if runs.len() > 1 {
        audits.iter().for_each(|(folder, _)| {
            output::warn(format!("a comparison leaves out the audit in {}", folder.display()))
        });
        return compare(&runs, &out.unwrap_or(names::REPORT.into()), json);
    }
    if audits.len() > 1 {
        bail!("a page shows one audit, and these folders hold several");
    }
    let audit = audits.pop();
    // A page with an audit's records goes where those are, and not in place of the one that is safe to send.
    let out = out
        .unwrap_or_else(|| audit.as_ref().map_or_else(|| &runs[0], |(folder, _)| folder).join(names::REPORT));
    if audit.as_ref().is_some_and(|(_, audit)| audit.picture.is_some()) {
        output::warn(format!("{} holds real records: guard it as you do the data", out.display()));
    }
    match (runs.first(), audit.map(|(_, audit)| audit)) {
        (Some(run), audit) => {
            let run = RunData::read(run)?;
            audit.iter().try_for_each(|audit| audit.check_is_of(&run.job))?;
            write_page(&RunData { audit, ..run }, &out)
        }
        (None, audit) => audit.iter().try_for_each(|audit| write_audit(audit, &out)),
    }?;
    if json {
        output::print_json(&json!({ "report": out.to_string_lossy() }))
    } else {
        output::print(whereabouts(&out))
    }
}

/// Writes the page that compares these runs, and prints their results.
pub fn compare(folders: &[PathBuf], out: &Path, json: bool) -> Result<()> {
    if folders.len() > MAX_RUNS {
        bail!("a page compares at most {MAX_RUNS} runs, and these are {}", folders.len());
    }
    let mut runs = folders.iter().map(|folder| RunData::read(folder)).collect::<Result<Vec<_>>>()?;
    if let Some(study) = runs.iter().find(|run| run.job.is_study()) {
        bail!("{} is a study, and a page compares only runs that train", study.name);
    }
    let names: Vec<String> = runs.iter().map(|run| run.name.clone()).collect();
    for (run, place) in runs.iter_mut().zip(1..) {
        // Their paths would tell them apart, but the page may be sent anywhere.
        if names.iter().filter(|name| **name == run.name).count() > 1 {
            run.name += &format!(" (no. {place})");
        }
    }
    let comparison = Comparison::of(&runs);
    comparison.write(out)?;
    comparison.cautions().into_iter().for_each(output::tell);
    if json {
        let Comparison { metric, groups } = comparison;
        return output::print_json(
            &json!({ "report": out.to_string_lossy(), "metric": metric, "groups": groups }),
        );
    }
    output::print(format!("{}\n\n{}", output::table(&comparison.results()), whereabouts(out)))
}

pub fn whereabouts(page: &Path) -> String {
    format!("The report is {}", page.display())
}
