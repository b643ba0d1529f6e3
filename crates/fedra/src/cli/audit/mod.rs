//! `fedra audit`.

mod conclusion;
mod exhibits;
mod findings;
mod secret;

use std::path::{Path, PathBuf};
use std::time::Duration;

use fedra_audit::Audit;
use fedra_core::{Error, Result, bail, error};
use fedra_report::{Audited, write_audit};
use fedra_store::{files, names};

use super::{JobOptions, interrupt_flag, output};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    job: JobOptions,
    /// The audit's folder, which will hold real records [default: a new one under runs/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The most time for each attack, and for training the job
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(options: Options) -> Result<()> {
    let job = options.job.read()?;
    options.out.as_deref().map_or(Ok(()), check_vacant)?;
    let limit = Duration::from_secs(options.seconds.into());
    if job.is_external() && job.plan.privacy.is_some() {
        if options.out.is_some() {
            bail!("--out has no effect on an external model, whose audit only prints a test of its ε");
        }
        let canaries = Audit::of_noise(&job, limit, &*interrupt_flag()?)?;
        match options.json {
            true => output::print_json(&serde_json::json!({ "canaries": canaries })),
            false => output::print(
                findings::of_canaries(&canaries)
                    + "\n\nThis tests Fedra's clipping and noise. It does not run your trainer.",
            ),
        }?;
        return canaries.measured().map_or(Ok(()), |canaries| canaries.check());
    }
    let mut audit = Audit::of(&job, limit, &*interrupt_flag()?, |stage| output::tell(stage))?;
    audit.verdicts = findings::verdicts(&audit, &job);
    (audit.conclusion, audit.advice) = (conclusion::of(&audit, &job), conclusion::advice(&audit, &job));
    audit.warnings.iter().for_each(output::warn);

    let folder = match options.out {
        Some(folder) => folder,
        None => files::fresh_run_folder(&format!("{}-audit", job.short_name()))?,
    };
    check_vacant(&folder)?;
    std::fs::create_dir_all(&folder).map_err(Error::cannot("create", &folder))?;
    let exhibits = exhibits::write(&audit, &folder)?;
    files::write_json(&folder.join(names::AUDIT), &audit)?;
    // A run's own page is safe to send, and this one may hold records.
    let page = folder.join(if folder.join(names::ROUNDS).exists() { "audit.html" } else { names::REPORT });
    Audited::read(&folder)?.iter().try_for_each(|audited| write_audit(audited, &page))?;
    if let Some(path) = &exhibits {
        output::warn(format!("{} holds real records: guard it as you do the data", path.display()));
    }
    if options.json {
        output::print_json(&audit)?;
    } else {
        output::print(findings::describe(
            &audit,
            &job,
            exhibits.as_deref(),
            &folder.join(names::AUDIT),
            &page,
        ))?;
    }
    audit.claims().try_for_each(|canaries| canaries.check())
}

fn check_vacant(folder: &Path) -> Result<()> {
    if folder.is_file() {
        bail!("--out {} is a file, not a folder", folder.display());
    }
    let names = [names::AUDIT, names::AUDIT_PICTURE, names::AUDIT_TABLE];
    let Some(name) = names.iter().find(|name| folder.join(name).exists()) else { return Ok(()) };
    let error = error!("an audit in {} would overwrite its {name}", folder.display());
    Err(error.help("choose another --out, or delete that folder"))
}
