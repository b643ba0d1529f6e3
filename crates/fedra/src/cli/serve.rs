//! `fedra serve`.

use std::path::PathBuf;
use std::time::Duration;

use fedra_coordinator::{DEFAULT_ADDRESS, Service, serve_job};
use fedra_core::Result;

use super::log::LogOptions;
use super::{DashboardOption, JobOptions, interrupt_flag, summary};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    job: JobOptions,
    /// The federation's home
    #[arg(long, value_name = "DIR")]
    home: PathBuf,
    /// The run's folder [default: this job's unfinished run under runs/, or a new one]
    #[arg(long, value_name = "RUN")]
    out: Option<PathBuf>,
    /// Go on from this finished run, up to the job's rounds
    #[arg(long, value_name = "RUN")]
    extend: Option<PathBuf>,
    /// The address and port at which sites connect
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADDRESS)]
    listen: String,
    #[command(flatten)]
    dashboard: DashboardOption,
    /// Go on offering the final model for this long, to devices that are away
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = humantime::parse_duration)]
    linger: Duration,
    #[command(flatten)]
    log: LogOptions,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(Options { job, home, out, extend, listen, dashboard, linger, log, json }: Options) -> Result<()> {
    let job = job.read()?;
    log.start();
    let dashboard = dashboard.bind(|url| tracing::info!(url, "dashboard"))?;
    let interrupt = interrupt_flag()?;
    let service =
        Service { out, extend, listen, dashboard, linger, interrupt, ..Service::new(job.clone(), home) };
    let run = serve_job(service, None, Default::default())?;
    summary::print(&run, &job, json)
}
