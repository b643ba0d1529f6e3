//! `fedra sweep`: a simulation for each combination of settings and seeds, and a page that compares them.

use std::path::PathBuf;

use fedra_core::{Error, ErrorKind, Result, bail, error};
use fedra_job::Job;
use fedra_store::{files, names};

use super::report::{MAX_RUNS, compare};
use super::simulate::{Effort, simulate};
use super::{interrupt_flag, output};

#[derive(clap::Args)]
pub struct Options {
    /// The job file
    job: PathBuf,
    /// Override a key of the job, with a run for each of the values
    #[arg(long = "set", value_name = "TABLE.KEY=VALUE,...")]
    overrides: Vec<String>,
    /// Run each combination with this many seeds, counting up from the job's
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    seeds: u16,
    /// The folder for the runs and their report [default: a new one under runs/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    effort: Effort,
    /// Print the comparison as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(Options { job: path, overrides, seeds, out, effort, json }: Options) -> Result<()> {
    let choices: Vec<Vec<String>> = overrides.iter().map(|assignment| alternatives(assignment)).collect();
    let count = choices.iter().fold(usize::from(seeds), |count, values| count.saturating_mul(values.len()));
    if !(2..=MAX_RUNS).contains(&count) {
        let error = error!("a sweep has from 2 to {MAX_RUNS} runs, and this has {count}");
        return Err(error.help("list values as in --set training.learning_rate=0.01,0.1, or pass --seeds"));
    }
    if effort.resume && out.is_none() {
        return Err(Error::new("--resume needs the sweep's folder").help("name it with --out"));
    }
    // Every job is read first, so that a mistake in the last costs no time.
    let mut jobs = Vec::new();
    for combination in combinations(&choices) {
        let first_seed = Job::read(&path, combination.clone())?.settings.seed;
        for seed in (0..seeds).map(|later| first_seed + u64::from(later)) {
            let assignments = [&combination[..], &[format!("seed={seed}")]].concat();
            jobs.push((Job::read(&path, assignments.clone())?, assignments.join(" ")));
        }
    }
    if jobs[0].0.is_study() {
        return Err(error!("a sweep compares runs that train, and this job is a study")
            .help("give each variant its own [[analysis]]"));
    }
    let out =
        out.map_or_else(|| files::fresh_run_folder(&format!("{}-sweep", jobs[0].0.short_name())), Ok)?;
    if !effort.resume && files::children(&out).is_ok_and(|children| !children.is_empty()) {
        let error = error!("{} is not empty", out.display());
        return Err(error.help("choose another --out, or pass --resume to finish the sweep that is there"));
    }

    let (interrupt, mut folders, mut failures) = (interrupt_flag()?, Vec::new(), 0);
    for ((job, settings), number) in jobs.into_iter().zip(1..) {
        output::tell(format!("run {number} of {count}: {settings}"));
        let folder = out.join(format!("run-{number:0width$}", width = count.to_string().len()));
        let effort = Effort { resume: effort.resume && folder.exists(), ..effort };
        let mut simulation = effort.simulation(&job);
        (simulation.simulator.out, simulation.simulator.interrupt) =
            (Some(folder.clone()), interrupt.clone());
        match simulate(simulation) {
            Ok(_) => {}
            Err(error) if error.is_interruption() => {
                return Err(
                    error.help(format!("the same command with --resume --out {} goes on", out.display()))
                );
            }
            // A rate that diverges is a result. A file that is missing, or another job's run, would be so each time.
            Err(error) if error.kind() == ErrorKind::RunFailed => {
                output::warn(format!("run {number} failed: {error}"));
                failures += 1;
            }
            Err(error) => return Err(error),
        }
        folders.push(folder);
    }
    if failures == count {
        bail!("every run of the sweep failed");
    }
    compare(&folders, &out.join(names::REPORT), json)
}

/// One assignment for each value. Commas inside brackets, braces and quotes belong to the value.
fn alternatives(assignment: &str) -> Vec<String> {
    let Some((key, values)) = assignment.split_once('=') else { return vec![assignment.into()] };
    let (mut depth, mut quote, mut is_escaped) = (0, None, false);
    let separates = |letter: char| {
        match (quote, letter) {
            _ if std::mem::take(&mut is_escaped) => {}
            (Some('"'), '\\') => is_escaped = true,
            (Some(opening), _) => quote = quote.filter(|_| letter != opening),
            (None, '"' | '\'') => quote = Some(letter),
            (None, '[' | '{') => depth += 1,
            (None, ']' | '}') => depth -= 1,
            (None, _) => return letter == ',' && depth == 0,
        }
        false
    };
    values.split(separates).map(|value| format!("{key}={value}")).collect()
}

fn combinations(choices: &[Vec<String>]) -> Vec<Vec<String>> {
    choices.iter().fold(vec![Vec::new()], |so_far, values| {
        let longer = so_far
            .iter()
            .flat_map(|start| values.iter().map(|value| [&start[..], std::slice::from_ref(value)].concat()));
        longer.collect()
    })
}
