//! Running a job: on this machine, or for real sites.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use fedra_coordinator::{Run, Service, Trainers, serve_job};
use fedra_core::{Result, Round, Weights};
use fedra_learn::Trainer;

use crate::job::Job;

/// A job to run on this machine, with every client simulated.
#[must_use]
pub struct Simulation<'a>(fedra_coordinator::Simulation<'a>);

impl<'a> Simulation<'a> {
    /// A simulation of `job`, on every core, into a new folder under `runs/`.
    pub fn new(job: Job) -> Simulation<'a> {
        Simulation(fedra_coordinator::Simulation::new(&job.0))
    }

    /// The run's folder. A run that is already there is never overwritten.
    pub fn out(mut self, folder: impl Into<PathBuf>) -> Self {
        self.0.simulator.out = Some(folder.into());
        self
    }

    /// The number of threads; 0 is one for each core. It never changes the result.
    pub fn threads(mut self, threads: usize) -> Self {
        self.0.threads = threads;
        self
    }

    /// Also trains the pooled model and each site's own, for [`Summary::baselines`](crate::Summary).
    pub fn baselines(mut self, baselines: bool) -> Self {
        self.0.baselines = baselines;
        self
    }

    /// Finishes the interrupted run in the folder, or else this job's latest under `runs/`.
    pub fn resume(mut self, resume: bool) -> Self {
        self.0.simulator.resume = resume;
        self
    }

    /// The weights that an external model starts from, in place of the job's `model.initial`.
    pub fn initial(mut self, weights: Weights) -> Self {
        self.0.initial = Some(weights);
        self
    }

    /// Goes on from the finished run in this folder, up to the job's `rounds`. That run stays as it is.
    pub fn extend(mut self, run: impl Into<PathBuf>) -> Self {
        self.0.extend = Some(run.into());
        self
    }

    /// The clients of an external model. `make` gets a client's index each time that its turn comes.
    ///
    /// ```
    /// use fedra::{Context, Job, Report, Simulation, Tensor, Trainer, TrainerError, Weights};
    ///
    /// /// Fits the mean of the numbers that it holds.
    /// struct Mean(Vec<f32>);
    ///
    /// impl Trainer for Mean {
    ///     fn fit(&mut self, weights: &mut Weights, _: &Context) -> Result<Report, TrainerError> {
    ///         let mean = self.0.iter().sum::<f32>() / self.0.len() as f32;
    ///         weights.insert("mean".into(), Tensor::new(&[], &[mean]));
    ///         Ok(Report::new(self.0.len()))
    ///     }
    /// }
    ///
    /// let job: Job = "model.kind = 'external'\ntraining.rounds = 1".parse()?;
    /// let held = [vec![1.0, 2.0, 3.0], vec![10.0]];
    /// # let folder = tempfile::tempdir()?;
    /// # let out = folder.path().join("run");
    /// let run = Simulation::new(job)
    ///     .initial(Weights::from([("mean".into(), Tensor::new(&[], &[0f32]))]))
    ///     .trainers(held.len(), |client| Mean(held[client].clone()))
    ///     .out(out)
    ///     .run()?;
    /// assert_eq!(run.weights()["mean"].values::<f32>(), Some(&[4.0][..]));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn trainers<T: Trainer + 'a>(
        mut self,
        clients: usize,
        make: impl Fn(usize) -> T + Send + Sync + 'a,
    ) -> Self {
        self.0.clients = Some((clients, Trainers::Here(Box::new(move |client| Box::new(make(client))))));
        self
    }

    /// Setting this flag ends the run with an [interruption](crate::Error::is_interruption), ready to resume.
    pub fn interrupt(mut self, flag: Arc<AtomicBool>) -> Self {
        self.0.simulator.interrupt = flag;
        self
    }

    /// Called after each round.
    pub fn on_round(mut self, mut callback: impl FnMut(&Round) + Send + 'a) -> Self {
        self.0.simulator.on_round = Box::new(move |round, _| {
            callback(round);
            fedra_coordinator::Response::GoOn
        });
        self
    }

    /// Called with each warning as it arises. The summary keeps them too.
    pub fn on_warning(mut self, callback: impl FnMut(&str) + Send + 'a) -> Self {
        self.0.simulator.on_warning = Box::new(callback);
        self
    }

    /// Runs the job to its end.
    pub fn run(self) -> Result<Run> {
        self.0.run()
    }
}

/// The coordinator of a job for real sites, as `fedra serve` runs it. It logs through [`tracing`].
#[must_use]
pub struct Server<'a> {
    service: Service<'a>,
    initial: Option<Weights>,
}

impl<'a> Server<'a> {
    /// Serves `job` to the federation that `fedra invite` founded in `home`.
    pub fn new(job: Job, home: impl Into<PathBuf>) -> Server<'a> {
        Server { service: Service::new(job.0, home.into()), initial: None }
    }

    /// Goes on from the finished run in this folder, up to the job's `rounds`. That run stays as it is.
    pub fn extend(mut self, run: impl Into<PathBuf>) -> Self {
        self.service.extend = Some(run.into());
        self
    }

    /// The address and port at which sites connect; by default `0.0.0.0:7443`.
    pub fn listen(mut self, address: impl Into<String>) -> Self {
        self.service.listen = address.into();
        self
    }

    /// The run's folder; by default this job's unfinished run under `runs/`, or a new one.
    pub fn out(mut self, folder: impl Into<PathBuf>) -> Self {
        self.service.out = Some(folder.into());
        self
    }

    /// The weights that an external model starts from, in place of the job's `model.initial`.
    pub fn initial(mut self, weights: Weights) -> Self {
        self.initial = Some(weights);
        self
    }

    /// Setting this flag ends the run with an [interruption](crate::Error::is_interruption), ready to resume.
    pub fn interrupt(mut self, flag: Arc<AtomicBool>) -> Self {
        self.service.interrupt = flag;
        self
    }

    /// Called after each round.
    pub fn on_round(mut self, mut callback: impl FnMut(&Round) + Send + 'a) -> Self {
        self.service.on_round = Box::new(move |round, _| {
            callback(round);
            fedra_coordinator::Response::GoOn
        });
        self
    }

    /// Runs the job from wherever it stands, and returns once the sites have the final model.
    pub fn run(self) -> Result<Run> {
        serve_job(self.service, self.initial, Default::default())
    }
}
