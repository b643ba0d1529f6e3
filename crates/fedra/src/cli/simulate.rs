//! `fedra simulate`.

use std::path::PathBuf;

use super::output::{self, Progress};
use super::{JobOptions, interrupt_flag, summary};
use crate::error::Result;
use crate::simulate::Simulation;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    job: JobOptions,
    /// The run's folder [default: a new one under runs/]
    #[arg(long, value_name = "RUN")]
    out: Option<PathBuf>,
    /// Threads to use; the model is the same for any number [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    threads: Option<u16>,
    /// Also train the pooled model and each site's own, to compare with
    #[arg(long)]
    baselines: bool,
    /// Finish an interrupted run
    #[arg(long)]
    resume: bool,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(options: Options) -> Result<()> {
    let job = options.job.read()?.simulated();
    let mut progress = Progress::new(&job);
    let mut simulation = Simulation::new(job.clone())
        .threads(options.threads.unwrap_or(0).into())
        .baselines(options.baselines)
        .resume(options.resume)
        .interrupt(interrupt_flag()?)
        .on_warning(progress.warner())
        .on_round(|round| progress.advance(round));
    if let Some(out) = options.out {
        simulation = simulation.out(out);
    }
    let run = simulation.run();
    drop(progress);
    let run = run?;
    if !job.plan.evaluation.stop_at.is_empty() && run.summary.ended != fedra_core::coordinator::Ending::Target
    {
        output::warn("the run ended without meeting `evaluation.stop_at`");
    }
    if options.baselines && run.summary.metrics.is_empty() {
        output::warn("--baselines has nothing to compare, because no test rows were held out");
    }
    summary::print(&run, &job, options.json)
}
