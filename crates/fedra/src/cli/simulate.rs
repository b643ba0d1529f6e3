//! `fedra simulate`.

use std::path::PathBuf;

use fedra_core::coordinator::Ending;

use super::output::{self, Progress};
use super::{DashboardOption, JobOptions, interrupt_flag, summary};
use crate::error::Result;
use crate::job::Job;
use crate::run::Run;
use crate::simulate::Simulation;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    job: JobOptions,
    /// The run's folder [default: a new one under runs/]
    #[arg(long, value_name = "RUN")]
    out: Option<PathBuf>,
    #[command(flatten)]
    effort: Effort,
    /// Also train the pooled model and each site's own, to compare with
    #[arg(long)]
    baselines: bool,
    #[command(flatten)]
    dashboard: DashboardOption,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, clap::Args)]
pub struct Effort {
    /// Threads to use; the model is the same for any number [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    pub threads: Option<u16>,
    /// Finish what was interrupted
    #[arg(long)]
    pub resume: bool,
}

pub fn run(Options { job, out, effort, baselines, dashboard, json }: Options) -> Result<()> {
    let (job, interrupt) = (job.read()?.simulated(), interrupt_flag()?);
    let dashboard = dashboard.bind(|url| output::tell(format!("The dashboard is at {url}")))?;
    let run = simulate(&job, effort, |mut simulation| {
        (simulation.out, simulation.dashboard) = (out, dashboard);
        simulation.baselines(baselines).interrupt(interrupt)
    })?;
    if baselines && run.summary.metrics.is_empty() {
        output::warn("--baselines has nothing to compare, because no test rows were held out");
    }
    summary::print(&run, &job, json)
}

/// Runs the simulation that `adjust` makes, and shows its progress.
pub fn simulate(job: &Job, effort: Effort, adjust: impl FnOnce(Simulation) -> Simulation) -> Result<Run> {
    let mut progress = Progress::new(job);
    let simulation = Simulation::new(job.clone())
        .threads(effort.threads.unwrap_or(0).into())
        .resume(effort.resume)
        .on_warning(progress.warner())
        .on_round(move |round| progress.advance(round));
    let run = adjust(simulation).run()?;
    if !job.plan.evaluation.stop_at.is_empty() && run.summary.ended != Ending::Target {
        output::warn("the run ended without meeting `evaluation.stop_at`");
    }
    Ok(run)
}
