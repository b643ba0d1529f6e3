//! The `fedra` command. It is public only so that the binary can call it.

mod audit;
mod check;
mod device;
mod export;
mod init;
mod join;
mod log;
mod operate;
mod output;
mod policy;
mod predict;
mod privacy;
mod report;
mod serve;
mod simulate;
mod steward;
mod study;
mod summary;
mod sweep;
mod verify;

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use clap::{Args, CommandFactory, Parser, Subcommand};
use fedra_core::{Result, error};
use fedra_job::Job;
use fedra_net::server::DashboardPort;
use fedra_site::Participation;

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
    #[command(after_help = example("init north.csv south.csv --label outcome > job.toml"))]
    Init(init::Options),
    /// Validate a job and its data, and say what would leave a site
    #[command(after_help = example("check job.toml --data north.csv"))]
    Check(check::Options),
    /// Run the whole federation on this machine
    #[command(after_help = example("simulate job.toml --baselines --set training.rounds=100"))]
    Simulate(simulate::Options),
    /// Simulate a job with several settings and seeds, and compare the runs
    #[command(
        after_help = example("sweep job.toml --set training.learning_rate=0.01,0.1 --seeds 3")
    )]
    Sweep(sweep::Options),
    /// Write one HTML page about a run, or one that compares several
    #[command(after_help = example("report runs/job-1 runs/job-2 --out comparison.html"))]
    Report(report::Options),
    /// Print a model's predictions for a file, as CSV
    #[command(after_help = example("predict runs/job-1 --data new.csv --keep id > predictions.csv"))]
    Predict(predict::PredictOptions),
    /// Print a model's metrics on a labelled file
    #[command(after_help = example("evaluate runs/job-1 --data labelled.csv"))]
    Evaluate(predict::EvaluateOptions),
    /// Write a model as ONNX, or trees as XGBoost's JSON
    #[command(after_help = example("export runs/job-1 --format onnx --out model.onnx"))]
    Export(export::Options),
    /// Print an invitation for each site, founding the federation on first use
    #[command(
        after_help = example("invite north south --home federation --url https://fl.example.org:7443")
    )]
    Invite(operate::InviteOptions),
    /// Coordinate a job for the federation's sites; the same command resumes it
    #[command(
        after_help = example("serve job.toml --home federation --out runs/first --listen 0.0.0.0:7443")
    )]
    Serve(serve::Options),
    /// Take part in the federation's job, and receive the final model
    #[command(after_help = example("join fedra1-... --home site --data patients.csv --out model"))]
    Join(join::Options),
    /// Print a strict policy for a site to start from
    #[command(after_help = example("policy --data patients.csv > site/policy.toml"))]
    Policy(policy::Options),
    /// List the jobs that wait for this site's approval, or show one
    #[command(after_help = example("review --home site"))]
    Review(steward::ReviewOptions),
    /// Let a job run at this site
    #[command(after_help = example("approve 5f0c...e1 --home site"))]
    Approve(steward::ApproveOptions),
    /// Keep a job from running at this site
    #[command(after_help = example("reject 5f0c...e1 --home site --reason 'not in the protocol'"))]
    Reject(steward::RejectOptions),
    /// Fetch the federation's latest model, without training
    #[command(after_help = example("fetch --home site --out latest"))]
    Fetch(device::FetchOptions),
    /// Stop this site's work until `resume`
    #[command(after_help = example("pause --home site"))]
    Pause(device::OwnerOptions),
    /// Let this site take part again, after `pause` or `withdraw`
    #[command(after_help = example("resume --home site"))]
    Resume(device::OwnerOptions),
    /// Take this site out of the run, and out of later ones until `resume`
    #[command(after_help = example("withdraw --home site"))]
    Withdraw(device::OwnerOptions),
    /// List the federation's sites and their fingerprints
    #[command(after_help = example("members --home federation"))]
    Members(operate::HomeOptions),
    /// Shut a site out, or cancel its invitation
    #[command(after_help = example("revoke north --home federation"))]
    Revoke(operate::RevokeOptions),
    /// Show what the coordinator is doing or, in a site's home, who the site is
    #[command(after_help = example("status --home federation"))]
    Status(operate::HomeOptions),
    /// Check a deployed run's signed record against its files
    #[command(after_help = example("verify runs/first --home site"))]
    Verify(verify::Options),
    /// Work out the epsilon of differential privacy from the noise, or the noise from epsilon
    #[command(
        after_help = example("privacy --sampling-rate 0.01 --noise-multiplier 1 --steps 1000 --delta 1e-5")
    )]
    Privacy(privacy::Options),
    /// Attack a simulation of the job, and show what its updates and its model give away
    #[command(after_help = example("audit job.toml --out audit"))]
    Audit(audit::Options),
    /// Print the job file's JSON Schema, for an editor
    #[command(after_help = example("schema > job.schema.json"))]
    Schema,
    /// Print the script that completes commands and flags in a shell
    #[command(after_help = "Example:\n  source <(fedra completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

fn example(arguments: &str) -> String {
    format!("Example:\n  fedra {arguments}")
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
        Job::read(&self.job, self.overrides.clone())
    }
}

#[derive(Args)]
struct DashboardOption {
    /// Show the report live, with /health and /metrics, at this loopback address [default: 127.0.0.1:7444]
    #[arg(long, value_name = "ADDR", num_args = 0..=1, default_missing_value = "127.0.0.1:7444")]
    dashboard: Option<SocketAddr>,
    /// Also answer under this host name, for a reverse proxy that passes it on
    #[arg(long, value_name = "NAME", requires = "dashboard")]
    dashboard_host: Vec<String>,
}

impl DashboardOption {
    /// Takes the port before the run starts, so that a mistake in it leaves nothing behind.
    fn bind(self, announce: impl FnOnce(String)) -> Result<Option<DashboardPort>> {
        let Some(address) = self.dashboard else { return Ok(None) };
        DashboardPort::bind(address, self.dashboard_host, announce).map(Some)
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
    if !matches!(cli.command, Command::Serve(_) | Command::Join(_)) {
        log::show_progress();
    }
    let outcome = match cli.command {
        Command::Init(options) => init::run(options),
        Command::Check(options) => check::run(options),
        Command::Simulate(options) => simulate::run(options),
        Command::Sweep(options) => sweep::run(options),
        Command::Report(options) => report::run(options),
        Command::Predict(options) => predict::predict(options),
        Command::Evaluate(options) => predict::evaluate(options),
        Command::Export(options) => export::run(options),
        Command::Invite(options) => operate::invite(options),
        Command::Serve(options) => serve::run(options),
        Command::Join(options) => join::run(options),
        Command::Policy(options) => policy::run(options),
        Command::Review(options) => steward::review(options),
        Command::Approve(options) => steward::approve(options),
        Command::Reject(options) => steward::reject(options),
        Command::Fetch(options) => device::fetch(options),
        Command::Pause(options) => device::choose(Participation::Paused, options),
        Command::Resume(options) => device::choose(Participation::Active, options),
        Command::Withdraw(options) => device::choose(Participation::Withdrawn, options),
        Command::Members(options) => operate::members(options),
        Command::Revoke(options) => operate::revoke(options),
        Command::Status(options) => operate::status(options),
        Command::Verify(options) => verify::run(options),
        Command::Privacy(options) => privacy::run(options),
        Command::Audit(options) => audit::run(options),
        Command::Schema => output::print_json(&fedra_job::schema()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "fedra", &mut script);
            output::print(String::from_utf8_lossy(&script).trim_end())
        }
    };
    let Err(error) = outcome else { return 0 };
    output::tell(output::indented(&if error.is_interruption() {
        format!("{error}")
    } else {
        format!("error: {error}")
    }));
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
    keeping_hangups_ignored(|| ctrlc::set_handler(handler))
        .map_err(|cause| error!("cannot watch for Ctrl-C: {cause}"))?;
    Ok(flag)
}

/// Under `nohup` a hangup is ignored, and the handler that `install` sets would undo that.
#[cfg(unix)]
#[allow(unsafe_code)]
fn keeping_hangups_ignored<T>(install: impl FnOnce() -> T) -> T {
    // SAFETY: ignoring a signal runs no code, and so cannot break an invariant.
    let ignore = || unsafe { libc::signal(libc::SIGHUP, libc::SIG_IGN) };
    let (before, installed) = (ignore(), install());
    if before == libc::SIG_IGN {
        ignore();
    }
    installed
}

#[cfg(not(unix))]
fn keeping_hangups_ignored<T>(install: impl FnOnce() -> T) -> T {
    install()
}
