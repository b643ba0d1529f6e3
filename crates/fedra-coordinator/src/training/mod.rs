//! A job that trains, as the simulator and the server run it: its program, its simulated clients and its report.

mod attack;
mod baselines;
mod clients;
mod external;
mod label_mix;
mod observed;
mod sites;
mod worker;

use std::sync::Arc;

pub use attack::Attack;
use clients::remote_trainees;
pub use clients::trainees;
use external::external_program;
use fedra_core::{Result, Roster, Weights, bail, error};
use fedra_job::Job;
use fedra_learn::{External, Hooks, Trainer, Training, external_forms};
use fedra_models::{ModelFactory, builtin_program};
use fedra_stats::{Study, study_program};
use observed::Observed;
pub use sites::{Sites, deal};
pub use worker::Worker;

use crate::run::{Earlier, Run};
use crate::serve::Service;
use crate::simulate::{Executor, Simulator, resumable};
use crate::study::simulate_study;

const MAX_THREADS: usize = 1024;

pub struct Simulation<'a> {
    pub simulator: Simulator<'a>,
    /// Zero is one for each core.
    pub threads: usize,
    pub baselines: bool,
    /// An external model's first weights, in place of the job's `model.initial`.
    pub initial: Option<Weights>,
    /// The folder of a finished run to go on from.
    pub extend: Option<std::path::PathBuf>,
    pub hooks: Hooks,
    /// An external model's number of clients, and where they train.
    pub clients: Option<(usize, Trainers<'a>)>,
}

pub enum Trainers<'a> {
    /// On the simulator's threads. The function gets a client's index.
    Here(Box<dyn Fn(usize) -> Box<dyn Trainer + 'a> + Send + Sync + 'a>),
    Elsewhere(Box<dyn Executor>),
}

impl<'a> Simulation<'a> {
    pub fn new(job: &Job) -> Simulation<'a> {
        let (threads, baselines, initial, hooks, clients) = Default::default();
        Simulation {
            simulator: Simulator::new(job),
            threads,
            baselines,
            initial,
            hooks,
            clients,
            extend: None,
        }
    }

    pub fn run(mut self) -> Result<Run> {
        if self.threads > MAX_THREADS {
            bail!("{} threads are more than the limit of {MAX_THREADS}", self.threads);
        }
        let (earlier, job) = Earlier::open(self.extend.take(), &self.simulator.job.with_hooks(&self.hooks)?)?;
        self.initial = first_weights(&job, earlier.as_ref(), self.initial);
        (self.simulator.job, self.simulator.earlier) = (job.clone(), earlier);
        let pool = rayon::ThreadPoolBuilder::new().num_threads(self.threads).build();
        let pool = pool.map_err(|cause| error!("cannot start threads: {cause}"))?;
        pool.install(|| match () {
            _ if job.is_study() => self.run_study(),
            _ if job.is_external() => self.run_external(&job),
            _ => self.run_builtin(&job),
        })
    }

    fn run_study(self) -> Result<Run> {
        check_study(
            &self.simulator.job,
            self.baselines || self.clients.is_some() || self.initial.is_some(),
            &self.hooks,
        )?;
        simulate_study(self.simulator).and_then(|run| write_report(&run).map(|()| run))
    }

    fn run_builtin(self, job: &Job) -> Result<Run> {
        if self.clients.is_some() || self.initial.is_some() {
            let error = job.error("model.kind", "is a built-in model, so it takes no trainers or weights");
            return Err(error.help("set it to \"external\""));
        }
        let (sites, identity) = rayon::join(|| Sites::load(job), || job.identity());
        let (mut sites, mut simulator) = (sites?, self.simulator);
        let identity = identity? + &sites.indirect_inputs()?;
        // Whatever is wrong with the job is found before it gets a folder.
        sites.program(Hooks::default())?;
        let (mut folder, start) = simulator.open_folder(&identity, sites.roster.members())?;
        if simulator.job.plan.counts_exactly {
            sites = Sites::load(&simulator.job)?;
        }
        let (job, program) = (&sites.factory.job, sites.program(self.hooks)?);
        sites.warnings().iter().for_each(|warning| simulator.warn(&mut folder, warning));
        folder.note(|notes| (notes.features, notes.site_accounts) = (sites.features(), sites.accounts()));
        let observed = Observed::read(&folder)?;
        let population = if self.baselines && job.training.personal.is_on() {
            observed.watch(&sites)
        } else {
            sites.population()
        };
        let (last, saved) =
            (simulator.drive(&population, program, &mut folder, start), observed.save(&folder));
        let (mut last, ()) = (last?, saved?);
        let spellings = sites.spellings(&last.model);
        folder.note(|notes| notes.spellings = spellings);
        if job.plan.privacy.is_some() {
            last.progress.train_examples = sites.train_rows();
        }
        last.progress.flow = sites.flow();
        for warning in sites.datasets.iter().flat_map(|dataset| dataset.encoding_warnings()) {
            simulator.warn(&mut folder, warning);
        }
        label_mix::write(&sites, &last.model, &folder.path)?;
        let baselines =
            self.baselines.then(|| baselines::measure(&sites, &last, &observed, &simulator.interrupt));
        let run =
            folder.finish(job, &last, baselines.transpose().map_err(|error| resumable(error, &folder))?)?;
        write_report(&run).map(|()| run)
    }

    fn run_external(self, job: &Job) -> Result<Run> {
        let Some((clients @ 1.., trainers)) = self.clients else {
            let error =
                job.error("model.kind", "is external, so the job needs clients with their own trainer");
            return Err(error.help(
                "run it from a program that gives it clients: `fedra.simulate` in Python, or `Simulation::trainers` \
                 in Rust",
            ));
        };
        if self.baselines {
            bail!("baselines need a built-in model, since Fedra cannot pool a trainer's data",);
        }
        let (mut simulator, (program, inputs)) =
            (self.simulator, external_program(job, self.initial, self.hooks)?);
        if job.settings.federation.sites.is_some() {
            return Err(job
                .error("federation.sites", "has no effect on a simulation's own trainers")
                .help("remove it"));
        }
        if !job.settings.sites.is_empty() {
            let names =
                Vec::from_iter((0..clients as u32).map(|client| Roster::default().name(client).into_owned()));
            job.check_sites(names.iter().map(String::as_str))?;
        }
        let identity = format!("{}clients = {clients}\n{inputs}", job.identity()?);
        let (mut folder, start) = simulator.open_folder(&identity, clients)?;
        let mut job = job.clone();
        job.run = folder.run_id()?;
        let job = &job;
        let replayed = Training { personal: Default::default(), ..Training::clone(&job.training) };
        let population = match trainers {
            Trainers::Elsewhere(executor) => remote_trainees(job, &replayed, clients, executor)?,
            Trainers::Here(ref make) => {
                let trainee =
                    move |client, _| Box::new(External { job, trainer: make(client as usize) }) as _;
                trainees(job, Roster::numbered(clients), external_forms(&job.training, &job.plan), trainee)
            }
        };
        let last = simulator.drive(&population, program, &mut folder, start)?;
        let run = folder.finish(job, &last, None)?;
        write_report(&run).map(|()| run)
    }
}

/// Runs the `service`'s job with real sites. An external model may start from `initial`.
pub fn serve_job(mut service: Service, initial: Option<Weights>, hooks: Hooks) -> Result<Run> {
    let (earlier, job) = Earlier::open(service.extend.take(), &service.job.with_hooks(&hooks)?)?;
    let initial = first_weights(&job, earlier.as_ref(), initial);
    let (program, inputs) = match initial {
        _ if let Some(study) = Study::of(&job) => check_study(&job, initial.is_some(), &hooks)
            .map(|()| (study_program(&study.into()), String::new()))?,
        _ if job.is_external() => external_program(&job, initial, hooks)?,
        Some(_) => return Err(job.error("model.kind", "is a built-in model, so it takes no weights")),
        None => {
            (builtin_program(&Arc::new(ModelFactory::new(job.clone())), None, None, hooks)?, String::new())
        }
    };
    Service { job, on_finish: write_report, ..service }.run_after(earlier, program, &inputs)
}

/// An extension starts from the earlier run's last weights, whatever that began with.
fn first_weights(job: &Job, earlier: Option<&Earlier>, given: Option<Weights>) -> Option<Weights> {
    earlier
        .filter(|_| job.is_external() && job.settings.model.initial.is_none())
        .map(Earlier::weights)
        .or(given)
}

/// Refuses what only a job that trains can use.
fn check_study(job: &Job, has_more: bool, Hooks { configure, evaluate, aggregate }: &Hooks) -> Result<()> {
    if has_more || configure.is_some() || evaluate.is_some() || aggregate.is_some() {
        let problem =
            "makes the job a study, which takes no baselines, trainers, weights or hooks of training";
        return Err(job.error("analysis", problem).help("its results are those of the pooled rows already"));
    }
    Ok(())
}

fn write_report(run: &Run) -> Result<()> {
    crate::run::write_report(&run.folder)
        .map_err(|error| error.help("the run itself is finished and stored; `fedra report` writes its page"))
}
