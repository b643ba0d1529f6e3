//! `fedra check`.

use std::path::PathBuf;

use fedra_coordinator::{Sites, StudySites};
use fedra_core::{Company, Objection, Result, Spending, error};
use fedra_job::Job;
use fedra_report::{Disclosure, RowsLeft, write_consent};
use fedra_site::{Policy, Size};
use serde_json::json;

use super::privacy::NoiseChoices;
use super::{JobOptions, output};

/// The most sites that get a line.
const MAX_SITES: usize = 12;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    job: JobOptions,
    /// Check this file, as one site's, in place of those under [simulation]
    #[arg(long, value_name = "FILE")]
    data: Option<PathBuf>,
    /// Also write what would leave a site as one printable page, with the job's hash
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Default, serde::Serialize)]
struct Findings {
    clients: usize,
    parameters: Option<usize>,
    sites: Vec<SiteRows>,
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    flow: Vec<RowsLeft>,
    #[serde(skip)]
    features: Option<Vec<String>>,
    #[serde(skip)]
    spending: Option<Spending>,
    #[serde(skip_serializing_if = "Option::is_none")]
    noise: Option<NoiseChoices>,
}

#[derive(serde::Serialize)]
struct SiteRows {
    name: String,
    #[serde(flatten)]
    rows: Rows,
}

#[derive(serde::Serialize)]
#[serde(untagged)]
enum Rows {
    Split { train: usize, validation: usize, test: usize },
    Study { rows: usize },
}

pub fn run(options: Options) -> Result<()> {
    let job = options.job.read()?;
    let is_one_site = options.data.is_some();
    check_size(&job, Size::default())?;
    let findings = match options.data {
        Some(_) if job.is_external() => {
            return Err(job.error("model.kind", "is external, so only its trainer can read --data"));
        }
        Some(file) if job.is_study() => inspect_study(&at_one_site(&job, file), false)?,
        // One site may lack a class that others have, so a survey of it alone would prove nothing.
        Some(file) => inspect(&Sites::load(&at_one_site(&job, file))?, false)?,
        None if job.settings.simulation.data.is_none() && job.settings.simulation.sites.is_empty() => {
            Findings::default()
        }
        None if job.is_study() => inspect_study(&job, true)?,
        None => inspect(&Sites::load(&job)?, true)?,
    };
    findings.warnings.iter().for_each(output::warn);
    // A deployment may start with fewer clients than the rehearsal had, and then draws each more often.
    let spending = match &findings.spending {
        Some(rehearsed) if job.plan.has_rate_by_population() => {
            job.planned_spending(Some(rehearsed.population))
        }
        rehearsed => rehearsed.clone().or_else(|| job.planned_spending(None)),
    };
    let company =
        Company { sites: Some(findings.clients).filter(|&sites| sites > 0 && !is_one_site), min_clients: 0 };
    let disclosure = Disclosure::of(&job, findings.features.as_deref(), spending.as_ref(), company);
    if let Some(page) = &options.out {
        write_consent(&job, &disclosure, page)?;
        output::tell(format!("The consent page is {}", page.display()));
    }
    if options.json {
        return output::print_json(&json!({ "valid": true, "data": findings, "disclosure": disclosure }));
    }
    output::print(format!("{}\n\n{disclosure}", findings.describe()))
}

/// Fails where a site without a policy would decline the job as too much work, on this machine.
fn check_size(job: &Job, size: Size) -> Result<()> {
    Policy::default().check_size(job, size).map_err(|objection| match objection {
        Objection::Rule { reason, detail } | Objection::Size { reason, detail } => {
            error!("a site like this machine would decline: {reason}").help(detail)
        }
        other => other.into_error(),
    })
}

fn at_one_site(job: &Job, file: PathBuf) -> Job {
    let mut job = job.clone();
    // The partition stays, since its `by` columns are not features.
    (job.settings.simulation.data, job.settings.federation.sites) = (None, None);
    job.settings.simulation.sites = [(file.display().to_string(), file)].into();
    job
}

fn inspect_study(job: &Job, is_whole_federation: bool) -> Result<Findings> {
    let study = StudySites::load(&job.simulated())?;
    let sites = study.sites.iter().take(MAX_SITES);
    let sites = sites.map(|site| SiteRows {
        name: site.name().into(),
        rows: Rows::Study { rows: site.frame.table.rows() },
    });
    Ok(Findings {
        clients: study.sites.len(),
        sites: sites.collect(),
        warnings: if is_whole_federation { study.rehearse()? } else { study.warnings.clone() },
        flow: Some(RowsLeft::of(job, &study.flow())).filter(|flow| flow.len() > 1).unwrap_or_default(),
        ..Findings::default()
    })
}

fn inspect(sites: &Sites, is_whole_federation: bool) -> Result<Findings> {
    sites.large_share().iter().try_for_each(|share| {
        check_size(&sites.factory.job, crate::builtin::size_of(&sites.factory, share))
    })?;
    let roster = &sites.roster;
    let rows = roster.clients().take(MAX_SITES).map(|client| {
        let share = sites.share(client);
        let (train, validation) = (share.holdout.train.len(), share.holdout.validation.len());
        SiteRows {
            name: roster.name(client).into(),
            rows: Rows::Split { train, validation, test: share.test_rows() },
        }
    });
    let mut findings = Findings {
        clients: roster.members(),
        parameters: None,
        spending: None,
        noise: None,
        sites: rows.collect(),
        warnings: Vec::new(),
        flow: RowsLeft::of(&sites.factory.job, &sites.flow()),
        features: sites.features(),
    };
    if is_whole_federation {
        let (first, warnings) = sites.rehearse()?;
        (findings.parameters, findings.warnings) =
            (Some(first.model.layout().narrow_len()).filter(|_| !sites.factory.job.has_trees()), warnings);
        findings.spending = first.progress.spending;
        findings.noise = NoiseChoices::of(&sites.factory.job, roster.members(), || {
            roster.clients().map(|it| sites.share(it).people().len()).sum()
        });
    } else {
        sites.program(Default::default())?;
        findings.warnings = sites.warnings();
    }
    Ok(findings)
}

impl Findings {
    fn describe(&self) -> String {
        if self.sites.is_empty() {
            return "The job is valid. It names no data, so none was checked.".into();
        }
        let heading: &[&str] = match self.sites[0].rows {
            Rows::Split { .. } => &["rows", "train", "validation", "test"],
            Rows::Study { .. } => &["site", "rows"],
        };
        let mut rows = vec![heading.iter().map(|&it| it.to_owned()).collect()];
        for SiteRows { name, rows: own } in &self.sites {
            let counts = match *own {
                Rows::Split { train, validation, test } => vec![train, validation, test],
                Rows::Study { rows } => vec![rows],
            };
            rows.push(Vec::from_iter([name.clone()].into_iter().chain(counts.iter().map(usize::to_string))));
        }
        let more = self.clients - self.sites.len();
        rows.extend((more > 0).then(|| vec![format!("({more} more)")]));
        let size =
            self.parameters.map(|count| format!(" The model has {count} parameters.")).unwrap_or_default();
        let flow = super::summary::flow(&self.flow).map_or(String::new(), |flow| format!("\n\n{flow}"));
        let noise = self.noise.as_ref().map_or(String::new(), |noise| format!("\n\n{noise}"));
        format!("The job and its data are valid.{size}\n{}{flow}{noise}", output::table(&rows))
    }
}
