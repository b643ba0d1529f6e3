//! A small federation with the job's own clipping and noise, whose clients the audit chooses.

use std::sync::atomic::AtomicBool;

use fedra_coordinator::trainees;
use fedra_core::{Checkpoint, ClientId, Error, Forms, Model, Program, Result, Roster};
use fedra_job::Job;
use fedra_job::settings::{Rule, Settings};
use fedra_learn::{FirstModel, GradientDescent, Optimizer, Trainee};
use rand::RngExt;

use crate::lab::{Terms, play};

const SMALL_DELTA: f64 = 1e-6;

#[derive(Clone)]
pub struct Rig<'a> {
    job: &'a Job,
    pub settings: Settings,
    /// Under record-level privacy, the batches in an epoch of its one site.
    pub batches: Option<u32>,
}

impl<'a> Rig<'a> {
    /// One round of every client, in which the model moves by exactly what is released.
    pub fn new(lab: &'a Terms, noise_multiplier: f64) -> Rig<'a> {
        let mut settings = lab.job.settings.clone();
        let Settings {
            model, training, aggregation, federation, secure_aggregation: secure, simulation, ..
        } = &mut settings;
        (simulation.dropout, simulation.fleet, simulation.attack) = (None, None, None);
        (simulation.cryptography, *federation) = (Some(false), Default::default());
        (model.personal, training.finetune_epochs) = Default::default();
        (training.rounds, training.clients_per_round, training.fraction) = (1, None, None);
        (aggregation.rule, aggregation.max_norm) = (Rule::Mean, None);
        (aggregation.optimizer, aggregation.learning_rate) = (Optimizer::Sgd, 1.0);
        // A site's own noise must protect it even from those who see its update alone.
        secure.enabled &= lab.job.plan.noises_the_sum() || lab.job.plan.shares_noise();
        secure.cohort = secure.cohort.filter(|_| lab.job.plan.shares_noise());
        if secure.enabled {
            // These were chosen for the job's cohort and model, and may not fit the rig's.
            (secure.neighbours, secure.threshold, settings.compression.bits) = (None, None, None);
        }
        if let Some((privacy, clip)) = settings.privacy.as_mut().zip(lab.first_clip) {
            (privacy.epsilon, privacy.noise_multiplier) = (None, Some(noise_multiplier));
            // The job's δ may be too large for the rig's many people, and a given noise does not depend on it.
            privacy.delta = privacy.delta.min(SMALL_DELTA);
            // Adapting the clip would take a cohort of the job's size.
            (privacy.clip, privacy.max_participations) = (fedra_job::Clip::Norm(clip), None);
            (privacy.correlated, privacy.min_separation, privacy.metrics) = (None, None, None);
        }
        Rig { job: lab.job, settings, batches: None }
    }

    /// The same rig with noise of its own.
    pub fn reseeded(&self, purpose: &str, index: usize) -> Rig<'a> {
        let mut rig = self.clone();
        rig.settings.seed = self.job.plan.seed.stream(purpose, "", index as u32).random();
        rig
    }

    /// Trains `model` with so many `clients`, and never scores it. Returns the last state, unless time allowed no round.
    pub fn run<'b>(
        &self,
        model: &Model,
        clients: usize,
        make: impl Fn(ClientId) -> Box<dyn Trainee + 'b> + Sync,
        stop: &AtomicBool,
    ) -> Result<Option<Checkpoint>> {
        // The audit plants its own people, and needs their batches to be the ones that it names.
        let job = &self.job.with_settings(self.settings.clone())?.counting_exactly();
        let model = Model::new(model.blueprint().clone(), model.values().clone()).map_err(Error::new)?;
        let first =
            FirstModel { training: job.training.clone(), model, batches: self.batches.into_iter().collect() };
        let descent = GradientDescent::new(job.training.clone(), None);
        let program =
            Program { setup: vec![Box::new(first)], round: vec![Box::new(descent)], configure: None };
        let forms = Forms { all: job.training.forms(&job.plan), ..Forms::default() };
        let population = trainees(job, Roster::numbered(clients), forms, |client, _| make(client));
        play(job, &population, program, stop, |_| {})
    }
}
