use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use fedra_core::algorithm::{Algorithm, Optimizer, Rule};
use fedra_core::client::{Client, Identity, Memory, Randomness};
use fedra_core::coordinator::{Membership, Preparation, Recipe, Scores};
use fedra_core::form::Form;
use fedra_core::message::{Answer, Rejection, Reply, Task, Ticket};
use fedra_core::metrics;
use fedra_core::model::{Model, Role, Tensor, Weights};
use fedra_core::plan::*;
use fedra_core::seed::Seed;
use fedra_core::sum::Totals;
use fedra_core::update::{DELTA, Update, Values};
use fedra_privacy::{Digest, SigningKey};
use proptest::test_runner::{Config, RngSeed};

pub const TIMEOUT: Duration = Duration::from_secs(60);
pub const MEAN: Aggregation = Aggregation {
    rule: Rule::Mean,
    max_norm: None,
    weighting: Weighting::Examples,
    max_examples: None,
    optimizer: Optimizer::Sgd,
    learning_rate: 1.0,
};

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub fn plan(rounds: u32) -> Plan {
    Plan {
        seed: Seed(1),
        rounds,
        cohort: Cohort::Everyone,
        fleet: Default::default(),
        is_diverse: false,
        personal: Default::default(),
        local: LocalTraining {
            algorithm: Algorithm::FedAvg,
            effort: Effort::Epochs(1),
            batch_size: None,
            learning_rate: 0.1,
            learning_rate_decay: 1.0,
            momentum: 0.0,
            weight_decay: 0.0,
        },
        aggregation: MEAN,
        evaluation: Evaluation {
            every: 1,
            clients: 1000,
            per_site: false,
            stop_at: Default::default(),
            early_stopping: None,
        },
        patience: Patience { min_clients: None, min_reports: None, round_timeout: TIMEOUT },
        secure: None,
        privacy: None,
        is_simulated: false,
        compression: Compression::default(),
    }
}

pub fn secured(plan: Plan) -> Plan {
    Plan { secure: Some(Secure { rule: Default::default(), min_clients: 3 }), ..plan }
}

pub fn key_of(name: &str) -> SigningKey {
    SigningKey::from_seed(&Seed(0).derive("key", name, 0))
}

pub fn client<'a>(plan: &'a Plan, name: &str) -> Client<'a> {
    let (key, run) = (key_of(name).into(), Digest::default());
    Client::new(
        plan,
        name.into(),
        Some(Identity { key, run, randomness: Randomness::SeededForSimulation, min_clients: 0, peers: None }),
    )
}

pub fn membership() -> Option<Membership> {
    Some(Membership {
        run: Digest::default(),
        directory: Box::new(|name| Some(key_of(name).public())),
        has_cryptography: true,
    })
}

/// The survivors for which a client has unmasked each task, and the releases that it was charged for.
#[derive(Default)]
pub struct Claims(HashMap<(i32, u32), Digest>, pub Vec<u32>);

impl Memory for Claims {
    fn state(&mut self, _: &Task) -> Result<Weights, Rejection> {
        Ok(Weights::new())
    }

    fn propose(&mut self, _: u32, _: &Weights) -> Result<(), Rejection> {
        unreachable!("these clients keep no state")
    }

    fn charge(&mut self, task: &Task, _: &fedra_core::privacy::Account) -> Result<(), Rejection> {
        self.1.push(task.release);
        Ok(())
    }

    fn claim_sum(&mut self, task: &Task, survivors: Digest) -> Result<bool, Rejection> {
        Ok(*self.0.entry((task.purpose.into(), task.round)).or_insert(survivors) == survivors)
    }
}

pub fn model(values: &[f32]) -> Model {
    let weights = Weights::from([("w".into(), Tensor::new(&[values.len()], values))]);
    Model::from_weights(&weights, |_| Role::Parameter).unwrap()
}

pub fn delta(examples: usize, values: &[f32]) -> Update {
    Update::new(examples).with(DELTA, Values::Floats(values.to_vec()))
}

pub fn reply(ticket: Ticket, update: Update) -> Reply {
    Reply { ticket, answer: Answer::Update(update) }
}

/// Starts from a given model, and has the clients evaluate if `evaluates`.
pub struct Given {
    pub model: Arc<Model>,
    pub evaluates: bool,
}

impl Recipe for Given {
    fn prepare(&mut self, _: Option<&Totals>) -> Result<Preparation, String> {
        Ok(Preparation::Begin {
            model: (*self.model).clone(),
            train_examples: 0,
            batches: Default::default(),
            warnings: vec![],
        })
    }

    fn evaluation_form(&mut self, _: &Model) -> Result<Option<Form>, String> {
        Ok(self.evaluates.then(|| Form::default().with_metrics()))
    }

    fn read_scores(&self, totals: &Totals) -> Scores {
        Scores { metrics: metrics::read(totals), examples: totals.examples, ..Scores::default() }
    }
}
