use std::sync::atomic::AtomicBool;

use fedra_core::*;
use fedra_privacy::{Digest, SigningKey};
use proptest::test_runner::{Config, RngSeed};

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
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

pub fn key_of(name: &str) -> SigningKey {
    SigningKey::from_seed(&Seed(0).derive("key", name, 0))
}

pub fn plan(choices: Choices) -> Plan {
    Plan::new(Choices { seed: Seed(1), rounds: 1, ..choices }, |_| Ok(())).unwrap()
}

pub fn secured() -> Choices {
    Choices { secure: Some(Secure { rule: Default::default(), min_clients: 3 }), ..Choices::default() }
}

pub fn client<'a>(guard: Guard<'a>, name: &str) -> Client<'a> {
    let (key, run, randomness) = (key_of(name).into(), Digest::default(), Randomness::SeededForSimulation);
    Client::new(guard, name.into(), Some(Identity { key, run, randomness, min_clients: 0, peers: None }))
}

/// What `client` sends if its learner gives this `answer`.
pub fn respond(client: &mut Client, instruction: &Instruction, answer: Result<Update, Rejection>) -> Reply {
    let context = ClientContext {
        model: Some(&model(&[0.5])),
        learner: Some(&mut Fixed(answer)),
        memory: &mut Forgetful,
        cancelled: &AtomicBool::new(false),
    };
    client.respond(instruction, context)
}

struct Fixed(Result<Update, Rejection>);

impl Learner for Fixed {
    fn answer(&mut self, _: &Turn) -> Result<Update, Rejection> {
        self.0.clone()
    }
}

struct Forgetful;

impl Memory for Forgetful {
    fn state(&mut self, _: &Task) -> Result<Weights, Rejection> {
        Ok(Weights::new())
    }

    fn propose(&mut self, _: u32, _: &Weights) -> Result<(), Rejection> {
        unreachable!("these clients keep no state")
    }

    fn charge(&mut self, _: &Task, _: &Account) -> Result<(), Rejection> {
        Err(Rejection::new(Cause::Spent, "it has no budget"))
    }

    fn claim_sum(&mut self, _: &Task, _: Digest) -> Result<bool, Rejection> {
        Ok(true)
    }
}
