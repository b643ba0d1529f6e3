//! A study, as the simulator runs it: its sites with the data that `[simulation]` gives them.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use fedra_core::{Presence, Result, Roster};
use fedra_data::{Dealer, Frame, Partition};
use fedra_job::Job;
use fedra_job::settings::{self, PartitionKind};
use fedra_models::{Supply, data_error};
use fedra_privacy::Digest;
use fedra_stats::{Study, StudySite, study_forms, study_program};
use rayon::prelude::*;

use crate::run::Run;
use crate::simulate::{Population, Simulator, divided_file, named_groups, repeated_files, site_files};

/// So many values outside the agreed levels are named.
const MAX_STRAYS: usize = 5;

pub struct StudySites {
    pub study: Arc<Study>,
    pub roster: Roster,
    pub sites: Vec<StudySite>,
    /// What the user should know about how the files were read.
    pub warnings: Vec<String>,
    /// A line of TOML for each table whose rows are not in the bytes that the job's identity covers.
    indirect_inputs: String,
}

impl StudySites {
    /// `job` must be a study.
    pub fn load(job: &Job) -> Result<StudySites> {
        let (study, divided) = (Arc::new(Study::of(job).expect("the job is a study")), divided_file(job)?);
        let files = match divided {
            Some((path, _)) => vec![(String::new(), path.clone())],
            None => site_files(job)?,
        };
        let read =
            |(_, path): &(String, PathBuf)| Frame::read(&path.as_path(), &study.spec).map_err(data_error);
        // Collected whole first, so that the error shown is the first file's on any thread count.
        let frames =
            files.par_iter().map(read).collect::<Vec<_>>().into_iter().collect::<Result<Vec<_>>>()?;
        Frame::agree(&frames).map_err(data_error)?;
        let warnings =
            frames.iter().flat_map(|frame| frame.table.warnings()).cloned().chain(repeated_files(job));
        let indirect = files.iter().zip(&frames).filter(|((_, path), _)| Supply::Path(path).is_indirect());
        let indirect =
            indirect.map(|(_, frame)| format!("rows = \"sha256:{}\"\n", Digest::of(frame.table.contents())));
        let (warnings, indirect_inputs) = (warnings.collect(), indirect.collect());
        let (roster, sites) = match divided {
            Some((_, partition)) => divide(&study, &frames[0], partition)?,
            None => {
                let sites =
                    files.iter().zip(frames).map(|((name, _), frame)| StudySite::new(&study, name, frame));
                (
                    Roster::named(files.iter().map(|(name, _)| name.clone()), Presence::Present),
                    sites.collect(),
                )
            }
        };
        Ok(StudySites { study, roster, sites, warnings, indirect_inputs })
    }

    pub fn population(&self) -> Population<'_> {
        let learner = |client, _| Box::new(&self.sites[client as usize]) as _;
        Population {
            check: Box::new(|| self.sites.iter().try_for_each(StudySite::check)),
            ..Population::new(self.roster.clone(), study_forms(&self.study), learner)
        }
    }

    /// The rows of all files, and those that each condition left.
    pub fn flow(&self) -> Vec<u64> {
        let flows = self.sites.iter().map(|site| site.flow().to_vec());
        flows
            .reduce(|sum, flow| sum.iter().zip(flow).map(|(sum, rows)| sum + rows).collect())
            .unwrap_or_default()
    }

    /// Runs the study as far as its counts, which finds most of what would leave an analysis without a result.
    pub fn rehearse(&self) -> Result<Vec<String>> {
        let (job, population) = (&self.study.job, self.population());
        let (counted, mut warnings) =
            crate::simulate::rehearse(job, &population, study_program(&self.study), 1)?;
        warnings.extend(self.study.failures_so_far(&counted.progress).into_iter().chain(self.strays()));
        Ok([self.warnings.clone(), warnings].concat())
    }

    /// Where values lie outside the agreed levels, which no coordinator would be told.
    fn strays(&self) -> impl Iterator<Item = String> {
        BTreeSet::from_iter(self.sites.iter().flat_map(StudySite::strays)).into_iter().take(MAX_STRAYS)
    }
}

pub(crate) fn simulate_study(mut simulator: Simulator) -> Result<Run> {
    let job = &simulator.job.clone();
    let (sites, identity) = rayon::join(|| StudySites::load(job), || job.identity());
    let sites = sites?;
    let (mut folder, start) =
        simulator.open_folder(&(identity? + &sites.indirect_inputs), sites.sites.len())?;
    sites.warnings.iter().for_each(|warning| simulator.warn(&mut folder, warning));
    let last = simulator.drive(&sites.population(), study_program(&sites.study), &mut folder, start)?;
    sites.strays().for_each(|warning| simulator.warn(&mut folder, &warning));
    folder.finish(job, &last, None)
}

/// The sites that one file's rows are dealt to. The first also counts the rows that the job's conditions left out.
fn divide(study: &Arc<Study>, frame: &Frame, how: &settings::Partition) -> Result<(Roster, Vec<StudySite>)> {
    let (job, table, clients) = (&study.job, &frame.table, how.clients.unwrap_or(0));
    let stream = &mut job.plan.seed.stream("partition", "", 0);
    if table.rows() == 0 {
        return Err(job.error("data.include", "leaves no row to divide"));
    }
    let dealer = || Dealer::new(table.rows(), table.people().as_deref(), clients);
    let (roster, partition) = match how.kind {
        PartitionKind::Column => {
            named_groups(job, table).map(|(roster, it)| (roster, Ok::<Partition, _>(it)))?
        }
        PartitionKind::Iid => (Roster::numbered(clients), dealer().and_then(|it| it.iid(None, stream))),
        _ => {
            let (alike, alpha) = (vec![0; table.rows()], how.alpha.unwrap_or(0.0));
            (Roster::numbered(clients), dealer().and_then(|it| it.dirichlet(&alike, alpha, stream)))
        }
    };
    let partition =
        partition.map_err(|error| job.error("simulation.partition", format!("does not fit: {error}")))?;
    job.check_fits(roster.members())?;
    let left_out =
        Vec::from_iter(StudySite::flow_of(frame).into_iter().map(|rows| rows - table.rows() as u64));
    let sites = roster.clients().map(|client| {
        let rows = partition.rows(client as usize);
        let flow = left_out.iter().map(|left_out| rows.len() as u64 + left_out * u64::from(client == 0));
        StudySite::with_flow(study, &roster.name(client), frame.of_rows(&rows), flow.collect())
    });
    let sites = sites.collect();
    Ok((roster, sites))
}
