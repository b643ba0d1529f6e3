use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use fedra_core::{
    Account, Answer, Choices, Client, Coordinator, DELTA, Forms, Guard, Identity, Limits, Membership, Memory,
    Model, Patience, Plan, Randomness, Rejection, Reply, Roster, Secure, Seed, Start, Task, Tensor,
    TensorRole, Ticket, Update, Values, Weights,
};
use fedra_learn::{
    Effort, EvaluationRules, FirstModel, LocalTraining, Optimizer, Participant, Rule, Trainee, Training,
    external_forms, training_program,
};
use fedra_privacy::{Digest, SigningKey};

pub const TIMEOUT: Duration = Duration::from_secs(60);

pub fn choices(rounds: u32) -> Choices {
    Choices {
        seed: Seed(1),
        rounds,
        patience: Patience { round_timeout: TIMEOUT, ..Patience::default() },
        ..Choices::default()
    }
}

/// A job of federated averaging on a user's own model.
pub struct Setup {
    pub plan: Arc<Plan>,
    pub training: Arc<Training>,
    pub forms: Forms,
}

pub fn setup(choices: Choices) -> Setup {
    setup_with(choices, Optimizer::Sgd)
}

pub fn setup_with(choices: Choices, optimizer: Optimizer) -> Setup {
    let training = Training {
        local: LocalTraining {
            effort: Effort::Epochs(1),
            batch_size: None,
            learning_rate: 0.1,
            learning_rate_decay: 1.0,
            schedule: Default::default(),
            momentum: 0.0,
            weight_decay: 0.0,
        },
        variant: Arc::new(fedra_learn::FedAvg),
        rule: Rule::Mean,
        has_custom_rule: false,
        has_warned_of_frozen: Default::default(),
        optimizer,
        server_learning_rate: 1.0,
        evaluation: EvaluationRules {
            every: 1,
            clients: 1000,
            per_site: false,
            stop_at: Default::default(),
            early_stopping: None,
            direction: Default::default(),
        },
        personal: Default::default(),
        is_external: true,
    };
    let plan = training.plan(choices).unwrap();
    Setup { forms: external_forms(&training, &plan), plan: plan.into(), training: training.into() }
}

impl Setup {
    /// Starts from `model`, and has the clients evaluate if `evaluates`.
    pub fn coordinator(&self, roster: Roster, model: Model, evaluates: bool, start: Start) -> Coordinator {
        let first = FirstModel { training: self.training.clone(), model, batches: Default::default() };
        let mut program = training_program(
            &self.training,
            &self.plan,
            first,
            fedra_learn::TrainersMetrics,
            Default::default(),
        );
        program.round.truncate(1 + usize::from(evaluates));
        Coordinator::new(self.plan.clone(), roster, program, Start { membership: membership(), ..start })
    }

    pub fn client(&self, name: &str) -> Client<'_> {
        let (key, run, randomness) =
            (key_of(name).into(), Digest::default(), Randomness::SeededForSimulation);
        let guard = Guard { plan: &self.plan, forms: &self.forms, limits: Limits::default() };
        Client::new(guard, name.into(), Some(Identity { key, run, randomness, min_clients: 0, peers: None }))
    }

    pub fn learner(&self, trainee: impl Trainee + 'static) -> Participant<'_> {
        Participant { training: &self.training, trainee: Box::new(trainee) }
    }
}

pub fn secured(choices: Choices) -> Choices {
    Choices { secure: Some(Secure { rule: Default::default(), min_clients: 3 }), ..choices }
}

pub fn key_of(name: &str) -> SigningKey {
    SigningKey::from_seed(&Seed(0).derive("key", name, 0))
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

    fn charge(&mut self, task: &Task, _: &Account) -> Result<(), Rejection> {
        self.1.push(task.release);
        Ok(())
    }

    fn claim_sum(&mut self, task: &Task, survivors: Digest) -> Result<bool, Rejection> {
        Ok(*self.0.entry((task.purpose.into(), task.round)).or_insert(survivors) == survivors)
    }
}

pub fn model(values: &[f32]) -> Model {
    let weights = Weights::from([("w".into(), Tensor::new(&[values.len()], values))]);
    Model::from_weights(&weights, |_| TensorRole::Parameter).unwrap()
}

pub fn delta(examples: usize, values: &[f32]) -> Update {
    Update::new(examples).with(DELTA, Values::Floats(values.to_vec()))
}

pub fn reply(ticket: Ticket, update: Update) -> Reply {
    Reply { ticket, answer: Answer::Update(update) }
}
