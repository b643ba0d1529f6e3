//! The `fedra` command. It is public only so that the binary can call it.

mod check;
mod init;
mod output;
mod predict;
mod simulate;
mod summary;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use clap::{Args, Parser, Subcommand};

use crate::error::{Error, Result};
use crate::job::Job;

/// The exit code of a process that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

#[derive(Parser)]
#[command(
    name = "fedra",
    version,
    about = "Train one model across many sites, while their data stays where it is"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Print a job that runs on these files, one site each
    #[command(after_help = "Example:\n  fedra init north.csv south.csv --label outcome > job.toml")]
    Init(init::Options),
    /// Validate a job and its data, and say what would leave a site
    #[command(after_help = "Example:\n  fedra check job.toml --data north.csv")]
    Check(check::Options),
    /// Run the whole federation on this machine
    #[command(after_help = "Example:\n  fedra simulate job.toml --baselines --set training.rounds=100")]
    Simulate(simulate::Options),
    /// Print a model's predictions for a file, as CSV
    #[command(after_help = "Example:\n  fedra predict runs/job-1 --data new.csv --keep id > predictions.csv")]
    Predict(predict::PredictOptions),
    /// Print a model's metrics on a labelled file
    #[command(after_help = "Example:\n  fedra evaluate runs/job-1 --data labelled.csv")]
    Evaluate(predict::EvaluateOptions),
}

#[derive(Args)]
struct JobOptions {
    /// The job file
    job: PathBuf,
    /// Override a key of the job; an empty value removes it
    #[arg(long = "set", value_name = "TABLE.KEY=VALUE")]
    overrides: Vec<String>,
}

impl JobOptions {
    fn read(&self) -> Result<Job> {
        Job::read_with(&self.job, &self.overrides)
    }
}

/// Runs the command line `arguments`, the program's name first, and returns the exit code.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let cli = match Cli::try_parse_from(arguments) {
        Ok(cli) => cli,
        Err(usage) => {
            let _ = usage.print();
            return usage.exit_code() as u8;
        }
    };
    let outcome = match cli.command {
        Command::Init(options) => init::run(options),
        Command::Check(options) => check::run(options),
        Command::Simulate(options) => simulate::run(options),
        Command::Predict(options) => predict::predict(options),
        Command::Evaluate(options) => predict::evaluate(options),
    };
    let Err(error) = outcome else { return 0 };
    output::tell(if error.is_interruption() { format!("{error}") } else { format!("error: {error}") });
    if error.is_interruption() { INTERRUPTED } else { 1 }
}

/// A flag that Ctrl-C or a request to terminate sets. A second one ends the process at once.
fn interrupt_flag() -> Result<Arc<AtomicBool>> {
    let flag = Arc::new(AtomicBool::new(false));
    let shared = flag.clone();
    let handler = move || {
        if shared.swap(true, Ordering::Relaxed) {
            std::process::exit(INTERRUPTED.into());
        }
    };
    ctrlc::set_handler(handler).map_err(|cause| Error::new(format!("cannot watch for Ctrl-C: {cause}")))?;
    Ok(flag)
}
