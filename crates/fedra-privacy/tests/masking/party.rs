use std::collections::BTreeMap;
use std::sync::Arc;

use fedra_privacy::masking::*;
use fedra_privacy::{Digest, SecretRng, SigningKey};
use rand::SeedableRng;

pub const TASK: Digest = Digest([7; 32]);

enum State {
    Idle,
    Advertised(Advertised),
    Shared(Shared),
    Masked(Masked),
    Confirmed(Confirmed),
}

/// A member with an input, which keeps its last upload for the test to read.
pub struct Party {
    pub identity: Arc<SigningKey>,
    pub task: Digest,
    pub minimum: usize,
    pub input: Vec<u32>,
    pub upload: Vec<u32>,
    rule: GraphRule,
    rng: SecretRng,
    state: State,
}

impl Party {
    pub fn answer(&mut self, prompt: Prompt) -> Result<Vec<u8>, Abort> {
        let (state, message) = match (std::mem::replace(&mut self.state, State::Idle), prompt) {
            (_, Prompt::Advertise(seating)) => Advertised::new(
                self.identity.clone(),
                &self.task,
                &self.rule,
                self.minimum,
                seating,
                &mut self.rng,
            )
            .map(|(next, message)| (State::Advertised(next), message))?,
            (State::Advertised(member), Prompt::Share(adverts)) => {
                member.share(&adverts, &mut self.rng).map(|(next, message)| (State::Shared(next), message))?
            }
            (State::Shared(member), Prompt::Upload(sealed)) => {
                let (next, masks) = member.masks(&sealed)?;
                self.upload = self.input.clone();
                masks.apply("input", &mut self.upload);
                (State::Masked(next), Vec::new())
            }
            (State::Masked(member), Prompt::Confirm(list)) => {
                member.confirm(list).map(|(next, message)| (State::Confirmed(next), message))?
            }
            (State::Confirmed(member), Prompt::Unmask(signatures)) => {
                (State::Idle, member.unmask(&signatures)?)
            }
            _ => panic!("the types allow no other order"),
        };
        self.state = state;
        Ok(message)
    }
}

pub struct Cohort {
    pub parties: Vec<Party>,
    pub aggregator: Aggregator,
}

impl Cohort {
    pub fn new(size: u32, rule: GraphRule, seed: u64, input: impl Fn(u32) -> Vec<u32>) -> Cohort {
        let party = |position: u32| Party {
            identity: SigningKey::from_seed(&[position as u8; 32]).into(),
            task: TASK,
            minimum: 2,
            input: input(position),
            upload: Vec::new(),
            rule,
            rng: SecretRng::seed_from_u64(seed << 16 | u64::from(position)),
            state: State::Idle,
        };
        let parties: Vec<Party> = (0..size).map(party).collect();
        let peers = (0..).zip(&parties).map(|(position, party)| Peer {
            position,
            name: format!("p{position}"),
            key: party.identity.public(),
        });
        Cohort {
            aggregator: Aggregator::new(&TASK, seed, rule.graph(size).unwrap(), 2, peers.collect()),
            parties,
        }
    }

    pub fn of(size: u32) -> Cohort {
        Cohort::new(size, GraphRule::default(), 1, |position| vec![position; 4])
    }

    /// The answers of those who are asked and `stay`.
    pub fn answers(&mut self, stays: impl Fn(Position) -> bool) -> BTreeMap<Position, Vec<u8>> {
        let asked = self.aggregator.asked().into_iter().filter(|&position| stays(position));
        let answers = asked.map(|position| {
            let message =
                self.parties[position as usize].answer(self.aggregator.prompt(position).unwrap()).unwrap();
            assert!(self.aggregator.is_genuine(position, &message));
            (position, message)
        });
        answers.collect()
    }

    /// Plays honestly until `step` is due.
    pub fn until(mut self, step: Step) -> Cohort {
        while self.aggregator.step() != Some(step) {
            let answers = self.answers(|_| true);
            self.aggregator.advance(answers).unwrap();
        }
        self
    }

    /// Plays to the end. Returns who uploaded, and the unmasked sum.
    pub fn sum(
        &mut self,
        stays: impl Fn(Position, Step) -> bool,
    ) -> Result<(Vec<Position>, Vec<u32>), Abort> {
        let mut survivors = Vec::new();
        while let Some(step) = self.aggregator.step() {
            let answers = self.answers(|position| stays(position, step));
            if step == Step::Upload {
                survivors = answers.keys().copied().collect();
            }
            self.aggregator.advance(answers)?;
        }
        let mut sum = add(survivors.iter().map(|&position| &self.parties[position as usize].upload));
        self.aggregator.unmasking()?.apply_in_parallel("input", &mut sum);
        Ok((survivors, sum))
    }
}

pub fn add<'a>(vectors: impl Iterator<Item = &'a Vec<u32>>) -> Vec<u32> {
    vectors
        .cloned()
        .reduce(|sum, more| sum.iter().zip(more).map(|(a, b)| a.wrapping_add(b)).collect())
        .unwrap()
}
