//! A small federation with the job's own clipping and noise, whose clients the audit chooses.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use fedra_core::algorithm::Optimizer;
use fedra_core::client::Learner;
use fedra_core::coordinator::{Checkpoint, Preparation, Recipe, Roster, Scores};
use fedra_core::form::Form;
use fedra_core::message::ClientId;
use fedra_core::model::Model;
use fedra_core::plan::{Cohort, Plan};
use fedra_core::privacy::{Mechanism, Privacy};
use fedra_core::seed::Seed;
use fedra_core::sum::Totals;
use rand::RngExt;

use super::lab::{Lab, play};
use crate::error::Result;
use crate::job::Job;
use crate::simulate::Population;

/// Makes the learner of each client.
pub type Cast<'a> = dyn Fn(ClientId) -> Box<dyn Learner + 'a> + Sync + 'a;

#[derive(Clone)]
pub struct Rig {
    job: Job,
    /// Under record-level privacy, the batches in an epoch of its one site.
    pub batches: Option<u32>,
}

impl Rig {
    /// One round of every client, in which the model moves by exactly what is released.
    pub fn new(lab: &Lab, privacy: &Privacy, noise_multiplier: f64) -> Rig {
        let mut rig = Rig { job: lab.job.clone(), batches: None };
        let simulation = &mut rig.job.settings.simulation;
        (simulation.dropout, simulation.fleet, simulation.attack) = (None, None, None);
        rig.job.settings.simulation.cryptography = Some(false);
        let plan = rig.plan();
        plan.privacy = Some(Privacy {
            epsilon: None,
            noise_multiplier: Some(noise_multiplier),
            // Adapting the clip would take a cohort of the job's size.
            clip: lab.first_clip,
            max_participations: None,
            accounts: Arc::default(),
            ..privacy.clone()
        });
        (plan.fleet, plan.personal) = Default::default();
        (plan.aggregation.rule, plan.aggregation.max_norm) = (fedra_core::algorithm::Rule::Mean, None);
        (plan.rounds, plan.cohort) = (1, Cohort::Everyone);
        (plan.aggregation.optimizer, plan.aggregation.learning_rate) = (Optimizer::Sgd, 1.0);
        (plan.patience.min_clients, plan.patience.min_reports) = (None, None);
        (plan.evaluation.stop_at, plan.evaluation.early_stopping) = Default::default();
        // A site's own noise must protect it even from those who see its update alone.
        plan.secure.take_if(|_| matches!(privacy.mechanism, Mechanism::Local | Mechanism::Record));
        if let Some(secure) = &mut plan.secure {
            // These were chosen for the job's cohort and model, and may not fit the rig's.
            (secure.rule.neighbours, secure.rule.threshold, plan.compression.bits) = (None, None, None);
        }
        rig
    }

    pub fn plan(&mut self) -> &mut Plan {
        Arc::make_mut(&mut self.job.plan)
    }

    /// The same rig with noise of its own.
    pub fn reseeded(&self, purpose: &str, index: usize) -> Rig {
        let mut rig = self.clone();
        rig.plan().seed = Seed(self.job.plan.seed.stream(purpose, "", index as u32).random());
        rig
    }

    /// Trains `model` with so many `clients`. Returns the last state, unless time allowed no round.
    pub fn run(
        &self,
        model: &Model,
        clients: usize,
        cast: &Cast,
        stop: &AtomicBool,
    ) -> Result<Option<Checkpoint>> {
        let model = Model::new(model.blueprint().clone(), model.values().clone()).ok();
        let recipe = Box::new(Given { model, batches: self.batches.into_iter().collect() });
        let (population, mut last) = (Chosen { roster: Roster::numbered(clients), cast }, None);
        play((&self.job, &population), recipe, stop, |commit| last = Some(commit.checkpoint))?;
        Ok(last.filter(|last| last.progress.round > 0))
    }
}

struct Chosen<'a, 'b> {
    roster: Roster,
    cast: &'a Cast<'b>,
}

impl Population for Chosen<'_, '_> {
    fn roster(&self) -> &Roster {
        &self.roster
    }

    fn learner(&self, client: ClientId) -> Box<dyn Learner + '_> {
        (self.cast)(client)
    }
}

/// Begins from a given model, and never scores it.
struct Given {
    model: Option<Model>,
    batches: BTreeSet<u32>,
}

impl Recipe for Given {
    fn prepare(&mut self, _: Option<&Totals>) -> Result<Preparation, String> {
        let model = self.model.take().ok_or("the run has begun already")?;
        Ok(Preparation::Begin {
            model,
            train_examples: 0,
            batches: self.batches.clone(),
            warnings: Vec::new(),
        })
    }

    fn evaluation_form(&mut self, _: &Model) -> Result<Option<Form>, String> {
        Ok(None)
    }

    fn read_scores(&self, _: &Totals) -> Scores {
        Scores::default()
    }
}
