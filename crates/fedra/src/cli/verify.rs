//! `fedra verify`.

use std::path::PathBuf;

use fedra_core::{Result, bail, counted};
use fedra_site::SiteHome;
use fedra_store::{Verified, names};

use super::{operate, output};

#[derive(clap::Args)]
pub struct Options {
    /// A run's folder, from `serve` or `join`
    run: PathBuf,
    /// Other parties' folders of the same run, to look for a fork
    #[arg(value_name = "OTHER")]
    others: Vec<PathBuf>,
    /// A federation's or a site's home, to check who signed and what the site saw
    #[arg(long, value_name = "DIR")]
    home: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(Options { run, mut others, home, json }: Options) -> Result<()> {
    let record = Verified::read(&run)?;
    record.check_files(&run)?;
    if record.finished && run.join(names::RESULTS).exists() {
        fedra_stats::Findings::read(&run)?.iter().try_for_each(|findings| findings.check_tables(&run))?;
    }
    if let Some(home) = &home {
        if operate::federation_of(home)? != record.authority {
            bail!("the record is not signed by the federation of {}", home.display());
        }
        if SiteHome::is_at(home) {
            let journal = SiteHome::journal_path(home, record.run);
            if !journal.exists() {
                bail!("the site of {} never saw this run", home.display());
            }
            others.push(journal);
        }
    }
    others.iter().try_for_each(|other| record.compare(&Verified::read(other)?, other))?;
    if json {
        return output::print_json(&record);
    }
    let Verified { authority, job, rounds, finished, head, .. } = record;
    let rounds = counted(rounds, "round");
    let state = if finished { "a finished run" } else { "an unfinished run" };
    let advice = if home.is_some() {
        ""
    } else {
        "\nAnyone can sign a record: pass --home to check that this is your federation's."
    };
    let uncovered =
        Vec::from_iter([names::REPORT, names::SENT].into_iter().filter(|name| run.join(name).exists()));
    let uncovered = match uncovered.is_empty() {
        true => String::new(),
        false => format!("\nIt does not cover {}.", uncovered.join(" or ")),
    };
    output::print(format!(
        "The record holds: {state} of {rounds}.\n  federation {authority}\n  job        {job}\n  head       {head}{uncovered}{advice}"
    ))
}
