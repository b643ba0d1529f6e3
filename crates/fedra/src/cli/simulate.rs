//! `fedra simulate`.

use std::path::PathBuf;

use fedra_coordinator::{Run, Simulation};
use fedra_core::{Ending, Result};
use fedra_job::Job;

use super::output::{self, Progress};
use super::{DashboardOption, JobOptions, interrupt_flag, summary};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    job: JobOptions,
    /// The run's folder [default: a new one under runs/]
    #[arg(long, value_name = "RUN")]
    out: Option<PathBuf>,
    /// Go on from this finished run, up to the job's rounds
    #[arg(long, value_name = "RUN")]
    extend: Option<PathBuf>,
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

pub fn run(Options { job, out, extend, effort, baselines, dashboard, json }: Options) -> Result<()> {
    let (job, interrupt) = (job.read()?.simulated(), interrupt_flag()?);
    let dashboard = dashboard.bind(|url| output::tell(format!("The dashboard is at {url}")))?;
    let mut simulation = Simulation { baselines, extend, ..effort.simulation(&job) };
    let simulator = &mut simulation.simulator;
    (simulator.out, simulator.dashboard, simulator.interrupt) = (out, dashboard, interrupt);
    let run = simulate(simulation)?;
    if baselines && run.summary.metrics.is_empty() {
        output::warn("--baselines has nothing to compare, because no test rows were held out");
    }
    summary::print(&run, &job, json)
}

impl Effort {
    pub fn simulation(self, job: &Job) -> Simulation<'static> {
        let mut simulation = Simulation::new(job);
        (simulation.threads, simulation.simulator.resume) = (self.threads.unwrap_or(0).into(), self.resume);
        simulation
    }
}

/// Runs the simulation, and shows its progress.
pub fn simulate(mut simulation: Simulation) -> Result<Run> {
    let (mut progress, training) =
        (Progress::new(&simulation.simulator.job), simulation.simulator.job.training.clone());
    simulation.simulator.on_warning = Box::new(progress.warner());
    simulation.simulator.on_round = Box::new(move |round, _| {
        progress.advance(round);
        fedra_coordinator::Response::GoOn
    });
    let run = simulation.run()?;
    if !training.evaluation.stop_at.is_empty() && run.summary.ended != Ending::Target {
        output::warn("the run ended without meeting `evaluation.stop_at`");
    }
    Ok(run)
}
