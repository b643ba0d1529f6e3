//! A study at a real site.

use std::path::Path;
use std::sync::Arc;

use fedra_core::{Blueprint, Learner, Objection, Rejection, Result, Scores, Turn, Update, bail};
use fedra_data::Frame;
use fedra_job::Job;
use fedra_models::{Scrutiny, Supply, data_error, with_misfit};
use fedra_privacy::Digest;
use fedra_site::{Holding, Policy, SiteLearner, Size, Work};
use fedra_stats::{Findings, Study, StudySite, study_forms};

/// Reads the file at `path` for a study that is `offered`. The `job` is the same with the policy's `subject`.
pub fn study_work<'a>(
    offered: &Job,
    job: &Job,
    path: &Path,
    policy: &Policy,
    scrutiny: Scrutiny,
) -> Result<Work<'a>, Objection> {
    let (study, supply) =
        (Arc::new(Study::at_site(offered, job).expect("the job is a study")), Supply::Path(path));
    let frame = Frame::read(&path, &study.spec)
        .map_err(|error| Objection::Data(with_misfit(data_error(error), job)))?;
    let site = StudySite::new(&study, scrutiny.site, frame);
    let table = &site.frame.table;
    policy.check_rows(table.rows())?;
    table.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
    let mut exposure = site.exposure(scrutiny).map_err(Objection::Data)?;
    // A job's own `subject` could make a large site seem small.
    exposure.site_people = table.file_people.filter(|_| policy.subject.is_some()).unwrap_or(table.file_rows);
    let digest = if supply.is_indirect() {
        Digest::of(table.contents())
    } else {
        supply.digest().map_err(Objection::Data)?
    };
    // Each analysis may hold its own copy of its columns, at twice the width of a network's inputs.
    let inputs = 2
        * (study.spec.uses.len()
            + fedra_job::subjects(&job.settings).iter().map(|it| it.uses().len()).sum::<usize>());
    let size = Size { parameters: 0, rows: table.rows() as u64, inputs: inputs as u64 };
    let holding =
        Holding { exposure, size, digest: Some(digest), notes: site.describe(), ..Holding::default() };
    Ok(Work { forms: study_forms(&study), learner: Box::new(Analyst { site, job: job.clone() }), holding })
}

struct Analyst {
    site: StudySite,
    job: Job,
}

impl Learner for Analyst {
    fn answer(&mut self, turn: &Turn) -> Result<Update, Rejection> {
        (&self.site).answer(turn)
    }
}

impl SiteLearner for Analyst {
    fn admit(&self, blueprint: &Blueprint) -> Result<()> {
        if blueprint.layout.tensors().next().is_some() {
            bail!("a study's questions have no tensors");
        }
        Ok(())
    }

    fn check(&self) -> Result<()> {
        self.site.check()
    }

    fn conclude(&mut self, folder: &Path, _: &Turn) -> Result<Scores> {
        // The analyses' names become those of files, so they must be the job's own.
        let names = self.job.settings.analysis.iter().map(|analysis| &analysis.name);
        match Findings::read(folder)?.filter(|findings| findings.analyses.iter().map(|it| &it.name).eq(names))
        {
            Some(findings) => findings.write_tables(folder).map(|()| Scores::default()),
            None => bail!("the coordinator's results are not those of this study"),
        }
    }
}
