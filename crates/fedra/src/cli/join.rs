//! `fedra join`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use fedra_core::{Company, Error, Result, counted, one_line, printable};
use fedra_job::{Job, rounded_up};
use fedra_models::named_features;
use fedra_report::{Disclosure, write_site_page};
use fedra_site::{Offered, Policy, Site, SiteRun};
use fedra_stats::Findings;
use fedra_store::{model_file, names};
use serde_json::json;

use super::log::LogOptions;
use super::{interrupt_flag, output};
use crate::builtin::BuiltinData;

#[derive(clap::Args)]
pub struct Options {
    /// The invitation, needed only the first time
    #[arg(env = "FEDRA_INVITATION", hide_env_values = true)]
    invitation: Option<String>,
    /// This site's home, for its key, policy and records
    #[arg(long, value_name = "DIR")]
    home: PathBuf,
    /// This site's data file, table file or IDX folder; repeat it with names to offer several tables
    #[arg(long, value_name = "[NAME=]FILE", required_unless_present = "dry_run")]
    data: Vec<PathBuf>,
    /// The folder for the final model; with --stay, for a folder for each run [default: under runs/]
    #[arg(long, value_name = "RUN", conflicts_with = "dry_run")]
    out: Option<PathBuf>,
    /// Accept only the job with this hash
    #[arg(long, value_name = "HASH")]
    job: Option<String>,
    /// Show the job, its hash and what would be sent, and take no part; a site with its own trainer needs no --data
    #[arg(long, conflicts_with = "stay")]
    dry_run: bool,
    /// Go on to later jobs; needs a policy.toml in the home
    #[arg(long)]
    stay: bool,
    /// The coordinator's address from now on, in place of the invitation's
    #[arg(long, value_parser = fedra_net::check_url)]
    url: Option<String>,
    /// How long to keep trying to reach the coordinator [default: 24h, or with --stay for ever]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    patience: Option<Duration>,
    #[command(flatten)]
    log: LogOptions,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(options: Options) -> Result<()> {
    let Options { invitation, home, data, out, job, dry_run, stay, url, patience, log, json } = options;
    log.start();
    let (data, is_external) = (
        (!data.is_empty()).then(|| named_tables(data)).transpose()?.map(BuiltinData::at),
        std::cell::Cell::new(false),
    );
    let mut site = match data {
        Some(data) if !dry_run => Site::new(home, data),
        data => Site::new(home, fedra_site::Rehearsal::new(data)),
    };
    let is_external = &is_external;
    site.interrupt = interrupt_flag()?;
    (site.invitation, site.out, site.url, site.only_job) =
        (invitation.filter(|text| !text.is_empty()), out, url, job);
    site.patience = patience.unwrap_or(if stay { Duration::MAX } else { site.patience });
    site.on_job = Box::new(move |offered, policy, company| {
        let disclosure = disclosure(&offered.job, policy, company);
        is_external.set(offered.job.is_external());
        if dry_run { print_job(offered, &disclosure, json) } else { announce(offered, &disclosure, &log) }
    });
    if dry_run {
        let next = match site.rehearse()? {
            true => ", and needs approval: see `fedra review`.",
            false => ". Pass its hash to --job to accept only this one.",
        };
        output::tell(match is_external.get() {
            true => format!(
                "The job suits this site's policy{next} Its model is the site's own, whose trainer and data were not checked."
            ),
            false => format!("The job suits this site's data and policy{next}"),
        });
        Ok(())
    } else if stay {
        site.stay(|run| print_run(&run, json))
    } else {
        print_run(&site.join()?, json)
    }
}

/// A path that exists is never taken apart, since a folder may be called `year=2024`.
fn named_tables(arguments: Vec<PathBuf>) -> Result<BTreeMap<String, PathBuf>> {
    let mut tables = BTreeMap::new();
    for argument in &arguments {
        let named = argument
            .to_str()
            .and_then(|text| text.split_once('='))
            .filter(|(name, _)| !argument.exists() && !name.contains(['/', '\\']));
        let (name, path) = named
            .map_or((String::new(), argument.clone()), |(name, path)| (name.to_lowercase(), path.into()));
        if tables.insert(name, path).is_some() {
            return Err(fedra_core::Error::new("--data gives two tables the same name, or none")
                .help("write each as --data NAME=FILE"));
        }
    }
    Ok(tables)
}

/// What `job` takes from a site with this policy.
pub fn disclosure(job: &Job, policy: &Policy, company: Company) -> Disclosure {
    let mut disclosure = Disclosure::of(
        job,
        named_features(job).as_deref(),
        job.planned_spending(company.sites).as_ref(),
        company,
    );
    if job.plan.shares_metrics() && !policy.shares_metrics() && !job.is_study() {
        disclosure
            .leaves
            .push("But this site's policy withholds its training metrics and its evaluations.".into());
    }
    disclosure
}

/// A job's text, with a mark before each line so that none can pass for one of Fedra's.
pub fn quoted(job: &str) -> String {
    Vec::from_iter(job.lines().map(|line| format!("| {}", one_line(line)).trim_end().to_owned())).join("\n")
}

fn print_job(offered: &Offered, disclosure: &Disclosure, json: bool) -> Result<()> {
    let Offered { text, hash, .. } = offered;
    if json {
        return output::print_json(&json!({ "job": text, "hash": hash, "disclosure": disclosure }));
    }
    output::print(format!("{}\n\n{disclosure}\n\nJob hash: {hash}", quoted(text)))
}

fn announce(offered: &Offered, disclosure: &Disclosure, log: &LogOptions) -> Result<()> {
    if log.is_json() {
        tracing::info!(job = %offered.hash, disclosure = disclosure.to_string(), "offered");
    } else {
        output::tell(format!("Job {}\n\n{disclosure}\n", offered.hash));
    }
    Ok(())
}

fn print_run(run: &SiteRun, json: bool) -> Result<()> {
    let job = Job::from_peer(
        &std::fs::read_to_string(run.folder.join(names::JOB)).map_err(Error::cannot("read", &run.folder))?,
    )?;
    if let Some(findings) = job.is_study().then(|| Findings::read(&run.folder)).transpose()?.flatten() {
        write_site_page(&job, &findings, &run.folder.join(names::REPORT))?;
        findings.failures().iter().for_each(output::warn);
        return if json {
            output::print_json(run)
        } else {
            super::study::print(&job, &findings, &run.folder)
        };
    }
    let (path, shared) = (model_file::to_use(&run.folder), run.folder.join(names::MODEL));
    let mut model = format!("The model is {}", path.display());
    if run.epsilon.is_some() && path != shared {
        model += &format!(
            "\nIt was trained on this site's rows without noise, so it is not protected: ε covers only {}",
            shared.display()
        );
    }
    if json {
        tracing::info!("{model}");
        return output::print_json(run);
    }
    let mut rows = vec![vec![String::new(), "all sites".into(), printable(&run.site)]];
    rows.push(vec![
        "held-out examples".into(),
        match run.test_examples {
            _ if run.metrics.is_empty() => "-".into(),
            people if job.plan.has_noisy_metrics() => format!("{people}, all with noise"),
            examples => examples.to_string(),
        },
        run.own_test_examples.to_string(),
    ]);
    for name in run.metrics.keys().chain(run.own_metrics.keys()).collect::<std::collections::BTreeSet<_>>() {
        rows.push(vec![
            name.clone(),
            output::metric(&run.metrics, name),
            output::metric(&run.own_metrics, name),
        ]);
    }
    let own = run.own_rounds.map(|rounds| format!(", of which {rounds} used this site's update"));
    let spent = run.epsilon.map(|epsilon| format!(" It cost this site ε = {}.", rounded_up(epsilon)));
    output::print(format!(
        "The federation finished after {}{}.{}\n{}{}\n\n{model}",
        counted(run.rounds, "round"),
        own.unwrap_or_default(),
        spent.unwrap_or_default(),
        output::table(&rows),
        output::certainty(&run.own_intervals, None).replace("The ", "Here the ")
    ))
}
