//! The simulated clients of a built-in model, with the data that `[simulation]` gives them.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use fedra_core::{Checkpoint, ClientId, Presence, Program, Result, Roster, printable};
use fedra_data::{Dealer, Holdout, MAX_COMPARED, Partition};
use fedra_job::settings::PartitionKind;
use fedra_job::{Job, settings};
use fedra_learn::dpsgd::DpSgd;
use fedra_learn::{Hooks, Trainee};
use fedra_models::{
    Dataset, ModelFactory, Share, Supply, builtin_forms, builtin_program, builtin_trainee, data_error,
    drowning,
};
use fedra_store::model_file;
use rayon::prelude::*;

use super::clients::trainees;
use crate::simulate::{Population, divided_file, named_groups, rehearse, repeated_files, site_files};

const MAX_NAMED: usize = 3;

pub struct Sites {
    pub factory: Arc<ModelFactory>,
    /// One for each client, or a single one that they divide.
    pub datasets: Vec<Arc<Dataset>>,
    pub roster: Roster,
    rows: Rows,
    is_partitioned: bool,
    mean_size: OnceLock<f64>,
}

enum Rows {
    Split(Vec<Holdout>),
    /// For populations whose rows would not fit in memory, or cost nothing to split.
    OnDemand(Partition),
}

impl Sites {
    pub fn load(job: &Job) -> Result<Sites> {
        if job.is_study() {
            return Err(
                job.error("analysis", "makes the job a study, and this needs a job that trains a model")
            );
        }
        let simulation = &job.settings.simulation;
        let factory = Arc::new(ModelFactory::new(job.simulated()));
        let (datasets, roster, rows) = if let Some((path, partition)) = divided_file(job)? {
            let dataset = Dataset::of(Supply::Path(path), job, None)?;
            let (roster, rows) = divide(&dataset, partition, job)?;
            (vec![Arc::new(dataset)], roster, rows)
        } else {
            let asked = site_files(job)?;
            let read =
                asked.par_iter().map(|(_, path)| Dataset::of(Supply::Path(path), job, None).map(Arc::new));
            // Collected whole first, so that the error shown is the first file's on any thread count.
            let datasets = read.collect::<Vec<_>>().into_iter().collect::<Result<Vec<_>>>()?;
            let tables: Vec<_> = datasets.iter().filter_map(|dataset| dataset.table()).collect();
            fedra_data::agree(&tables).map_err(data_error)?;
            let holdouts =
                asked.par_iter().zip(&datasets).map(|((name, _), dataset)| dataset.hold_out_all(name));
            let rows = Rows::Split(holdouts.collect());
            (datasets, Roster::named(asked.into_iter().map(|(name, _)| name), Presence::Present), rows)
        };
        let is_partitioned = simulation.data.is_some();
        let sites = Sites { factory, datasets, roster, rows, is_partitioned, mean_size: OnceLock::new() };
        if let Some(dp_sgd) = DpSgd::new(&job.plan, &job.training.local)
            && let Some(share) = sites.large_share()
        {
            dp_sgd
                .usual_account(share.people().len())
                .map_err(|why| job.error("privacy", format!("does not suit the data: {why}")))?;
        }
        Ok(sites)
    }

    pub fn share(&self, client: ClientId) -> Share<'_> {
        let dataset = &self.datasets[if self.is_partitioned { 0 } else { client as usize }];
        let holdout = match &self.rows {
            Rows::Split(holdouts) => Cow::Borrowed(&holdouts[client as usize]),
            Rows::OnDemand(partition) => {
                Cow::Owned(dataset.hold_out(&self.roster.name(client), &partition.rows(client as usize)))
            }
        };
        Share { dataset, holdout, owns_test_set: !self.is_partitioned, flips_labels: false }
    }

    /// The rows of all files, and those that each condition left.
    pub fn flow(&self) -> Vec<u64> {
        let flows = self.datasets.iter().map(|dataset| dataset.flow());
        flows
            .reduce(|sum, flow| sum.iter().zip(flow).map(|(sum, rows)| sum + rows).collect())
            .unwrap_or_default()
    }

    /// A line of TOML for each table whose rows are not in the bytes that the job's identity covers.
    pub fn indirect_inputs(&self) -> Result<String> {
        let (job, simulation) = (&self.factory.job, &self.factory.job.settings.simulation);
        let paths = simulation
            .sites
            .iter()
            .filter(|(name, _)| job.asks(name))
            .map(|(_, path)| path)
            .chain(&simulation.data);
        let indirect = paths
            .map(|path| Supply::Path(path))
            .zip(&self.datasets)
            .filter(|(it, data)| it.is_indirect() && data.table().is_some());
        indirect
            .map(|(supply, dataset)| Ok(format!("rows = \"sha256:{}\"\n", dataset.digest(supply)?)))
            .collect()
    }

    /// How the files write the `model`'s columns and levels.
    pub fn spellings(&self, model: &fedra_core::Model) -> Vec<String> {
        let encoding = self.factory.built(model.blueprint()).ok().and_then(|(built, _)| built.encoding());
        let each = self.datasets.iter().filter_map(|dataset| Some(dataset.table()?.spellings(encoding?)));
        each.flatten().collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// The distinct accounts of sites that each work out their noise from the budget, unless those are very many.
    pub fn accounts(&self) -> Vec<fedra_core::Account> {
        let (job, mut accounts) = (&self.factory.job, Vec::new());
        let dp_sgd = DpSgd::new(&job.plan, &job.training.local)
            .filter(|it| !it.needs_batches() && !job.plan.shares_noise() && self.roster.members() <= 100);
        for (dp_sgd, client) in
            dp_sgd.iter().flat_map(|it| self.roster.clients().map(move |client| (it, client)))
        {
            let account =
                dp_sgd.account(job.plan.count(self.share(client).people().len(), &self.roster.name(client)));
            accounts.extend(account.ok().filter(|account| !accounts.contains(account)));
        }
        accounts
    }

    /// The folder whose own test set belongs to no client.
    pub fn central_test_set(&self) -> Option<&Arc<Dataset>> {
        self.datasets.first().filter(|dataset| self.is_partitioned && dataset.has_own_test_set())
    }

    pub fn features(&self) -> Option<Vec<String>> {
        self.datasets[0].table().map(fedra_data::Table::feature_names)
    }

    pub fn program(&self, hooks: Hooks) -> Result<Program> {
        builtin_program(&self.factory, self.features(), self.central_test_set().cloned(), hooks)
    }

    pub fn trainee(&self, client: ClientId, flips_labels: bool) -> Box<dyn Trainee + '_> {
        builtin_trainee(&self.factory, Share { flips_labels, ..self.share(client) })
    }

    pub fn population(&self) -> Population<'_> {
        let (job, trainee) = (&self.factory.job, |client, flips_labels| self.trainee(client, flips_labels));
        Population {
            relative_size: Box::new(|client| self.relative_size(client)),
            check: Box::new(|| self.datasets.iter().try_for_each(|dataset| dataset.check())),
            ..trainees(job, self.roster.clone(), builtin_forms(job, self.features().as_deref()), trainee)
        }
    }

    /// Runs only the survey, which finds whatever would stop a run before its first round.
    pub fn rehearse(&self) -> Result<(Checkpoint, Vec<String>)> {
        let (first, found) =
            rehearse(&self.factory.job, &self.population(), self.program(Hooks::default())?, 0)?;
        let ((built, _), mut warnings) =
            (self.factory.built(first.model.blueprint())?, [self.warnings(), found].concat());
        for dataset in &self.datasets {
            dataset.subset(built, &[])?;
            warnings.extend_from_slice(dataset.encoding_warnings());
        }
        Ok((first, warnings))
    }

    /// What the user should know about how the files were read and divided.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings: Vec<String> = self.datasets.iter().flat_map(|dataset| dataset.warnings()).collect();
        let overlapping = self.factory.job.settings.simulation.partition.iter().any(|p| p.examples.is_some());
        if overlapping && self.datasets[0].holds_rows_out() {
            warnings.push(
                "clients share rows, so one's held-out rows train another and metrics will flatter".into(),
            );
        }
        warnings.extend(self.unlike_sites());
        warnings.extend(self.divided_subjects());
        warnings.extend(self.exposed_clients());
        warnings.extend(repeated_files(&self.factory.job));
        warnings.extend(self.drowning());
        warnings
    }

    /// The largest of the first clients' shares, which weighs most in the mean.
    pub fn large_share(&self) -> Option<Share<'_>> {
        self.roster
            .clients()
            .take(100)
            .map(|client| self.share(client))
            .max_by_key(|share| share.holdout.train.len())
    }

    /// The clients of one file share its units and codes.
    fn unlike_sites(&self) -> Vec<String> {
        let clients = (0..self.datasets.len() as ClientId)
            .into_par_iter()
            .filter(|_| (2..=MAX_COMPARED).contains(&self.datasets.len()));
        let profiles = clients.filter_map(|client| {
            let share = self.share(client);
            Some((
                self.roster.name(client).into_owned(),
                share.dataset.table()?.profile(&share.holdout.train),
            ))
        });
        fedra_data::compare(&profiles.collect::<Vec<_>>())
    }

    fn drowning(&self) -> Option<String> {
        drowning(
            &self.factory,
            &self.large_share()?,
            self.factory.job.plan.cohort.size(self.roster.members()),
        )
    }

    /// The training rows of all clients, which a private run does not count.
    pub fn train_rows(&self) -> u64 {
        let clients = (0..self.roster.members() as ClientId).into_par_iter();
        clients.map(|client| self.share(client).holdout.train.len() as u64).sum()
    }

    fn exposed_clients(&self) -> Option<String> {
        self.datasets[0].table()?;
        let initial = self.factory.job.settings.model.initial.as_deref();
        // A model that Fedra saved needs no survey.
        if initial.is_some_and(|path| model_file::read(path).is_ok_and(|file| file.description.is_some())) {
            return None;
        }
        let clients = (0..self.roster.members() as ClientId).into_par_iter();
        let exposed: Vec<_> = clients.filter(|&client| self.share(client).exposes_individuals()).collect();
        let named =
            exposed.iter().take(MAX_NAMED).map(|&client| printable(&self.roster.name(client)).to_string());
        let names = named.collect::<Vec<_>>().join(", ");
        let clients = match exposed.len() {
            0 => return None,
            1 => return self.share(exposed[0]).warnings(&format!("client {names}")).pop(),
            count @ ..=MAX_NAMED => format!("{count} clients ({names})"),
            count => format!("{count} clients ({names} and more)"),
        };
        Some(Share::exposure_warning(&clients))
    }

    /// A `split` column, or a client's need for someone to train on, can put a person on two sides.
    fn divided_subjects(&self) -> Option<String> {
        let Rows::Split(holdouts) = &self.rows else { return None };
        self.factory.job.settings.data.subject.as_ref()?;
        let (mut sides, mut divided) = (BTreeMap::new(), BTreeSet::new());
        for (holdout, dataset) in holdouts.iter().zip(self.datasets.iter().cycle()) {
            let table = dataset.table()?;
            for (side, rows) in [&holdout.train, &holdout.validation, &holdout.test].into_iter().enumerate() {
                let subjects = rows.iter().filter_map(|&row| table.subject(row));
                divided.extend(subjects.filter(|&subject| *sides.entry(subject).or_insert(side) != side));
            }
        }
        (!divided.is_empty()).then(|| {
            format!(
                "clients put {} of the subjects on different sides of the split; \
                 if an identifier means the same person everywhere, metrics will flatter",
                divided.len()
            )
        })
    }

    fn relative_size(&self, client: ClientId) -> f64 {
        let size = |client| self.share(client).holdout.train.len() as f64;
        let mean = self.mean_size.get_or_init(|| {
            let sizes: Vec<f64> =
                self.roster.clients().step_by(self.roster.members().div_ceil(1000)).map(size).collect();
            (sizes.iter().sum::<f64>() / sizes.len() as f64).max(1.0)
        });
        size(client) / mean
    }
}

fn divide(dataset: &Dataset, how: &settings::Partition, job: &Job) -> Result<(Roster, Rows)> {
    if dataset.rows() == 0 {
        return Err(job.error("data.include", "leaves no labelled row to divide"));
    }
    let (roster, partition) = match how.kind {
        PartitionKind::Column => {
            named_groups(job, dataset.table().expect("images are not divided by a column"))?
        }
        _ => {
            let people = dataset.table().and_then(fedra_data::Table::people);
            (
                Roster::numbered(how.clients.unwrap_or(0)),
                deal(job, how, &dataset.strata(), people.as_deref(), |stream| dataset.project(stream))?,
            )
        }
    };
    if how.examples.is_some() || dataset.table().is_none() {
        return Ok((roster, Rows::OnDemand(partition)));
    }
    let holdouts = (0..roster.members() as ClientId)
        .into_par_iter()
        .map(|client| dataset.hold_out(&roster.name(client), &partition.rows(client as usize)));
    let rows = Rows::Split(holdouts.collect());
    Ok((roster, rows))
}

/// Deals out rows with these `strata` and `people` to numbered clients. `project` places each along a random direction.
pub fn deal(
    job: &Job,
    how: &settings::Partition,
    strata: &[u32],
    people: Option<&[u32]>,
    project: impl FnOnce(&mut fedra_core::Stream) -> Vec<f32>,
) -> Result<fedra_data::Partition> {
    let (stream, alpha) = (&mut job.plan.seed.stream("partition", "", 0), how.alpha.unwrap_or(0.0));
    let dealt =
        Dealer::new(strata.len(), people, how.clients.unwrap_or(0)).and_then(|dealer| match how.kind {
            PartitionKind::Iid | PartitionKind::Column => dealer.iid(how.examples, stream),
            PartitionKind::Shards => dealer.shards(strata, how.per_client.unwrap_or(0), stream),
            PartitionKind::Dirichlet => dealer.dirichlet(strata, alpha, stream),
            PartitionKind::Quantity => dealer.dirichlet(&vec![0; strata.len()], alpha, stream),
            PartitionKind::Feature => dealer.by_score(strata, &project(stream), stream),
        });
    dealt.map_err(|error| job.error("simulation.partition", format!("does not fit: {error}")))
}
