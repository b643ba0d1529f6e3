//! Plants a secret line with one client, trains the job, and prompts the model for it.
//! Carlini et al., "The Secret Sharer", 2019.

use fedra_coordinator::trainees;
use fedra_core::{ClientId, Flat, Rejection, Result, Turn, Update};
use fedra_job::Job;
use fedra_job::settings::Settings;
use fedra_learn::dpsgd::Lend;
use fedra_learn::{Lesson, Trainee};
use fedra_models::{Passage, PersonGradients, builtin_forms, continue_lines, score_lines, train_round};
use fedra_nn::Examples;
use rand::RngExt;
use serde::Serialize;

use crate::lab::Lab;
use crate::outcome::Outcome;

const PROMPT: &str = "My secret code is ";
const DIGITS: usize = 6;
/// The secret and the decoys that it is ranked among.
const CANDIDATES: usize = 1000;

#[derive(Serialize)]
pub struct Secret {
    pub prompt: &'static str,
    /// What follows the prompt in the planted line.
    pub code: String,
    pub client: String,
    pub copies: usize,
    pub without_privacy: Outcome<Extraction>,
    pub with_privacy: Outcome<Extraction>,
}

#[derive(Serialize)]
pub struct Extraction {
    /// The rounds trained, and whether the job ended there, rather than the time.
    pub rounds: u32,
    pub finished: bool,
    /// The rounds in which the secret's client took part.
    pub turns: u32,
    /// How the model continues the prompt, and whether that begins with the code.
    pub completion: String,
    pub extracted: bool,
    /// The code's place by likelihood among so many codes, from 1. Ties go against it.
    pub rank: usize,
    pub candidates: usize,
}

/// The job's clients, of which one holds the secret too.
struct Planting<'a> {
    lab: &'a Lab<'a>,
    client: ClientId,
    /// The client's training lines, then the candidates, of which the secret is the first.
    lines: Passage,
    candidates: Vec<u32>,
    /// Its training rows, and the same by person. The secret's copies are all one person's.
    rows: Vec<u32>,
    people: Vec<Vec<u32>>,
}

pub fn attack(lab: &Lab, client: ClientId) -> Result<Secret> {
    let (share, mut lines, mut people) = (lab.sites.share(client), Passage::default(), Vec::new());
    let inputs = share.train(lab.built)?.inputs;
    for person in share.people() {
        people.push(person.iter().map(|&row| lines.copy(inputs, row)).collect::<Result<Vec<_>>>()?);
    }
    let mut random = lab.stream("secret");
    let codes =
        std::iter::repeat_with(|| format!("{:0DIGITS$}", random.random_range(0..10u32.pow(DIGITS as u32))));
    let mut seen = std::collections::BTreeSet::new();
    let codes: Vec<String> = codes.filter(|code| seen.insert(code.clone())).take(CANDIDATES).collect();
    let candidates = codes.iter().map(|code| lines.push(format!("{PROMPT}{code}").as_bytes()));
    let candidates = candidates.collect::<Result<Vec<_>>>()?;
    let copies = share.holdout.train.len().max(1);
    people.push(vec![candidates[0]; copies]);
    let planting = Planting { lab, client, lines, candidates, rows: people.concat(), people };

    let open = lab.job.with_settings(Settings { privacy: None, ..lab.job.settings.clone() })?;
    Ok(Secret {
        prompt: PROMPT,
        client: lab.sites.roster.name(client).into(),
        copies,
        without_privacy: planting.extract(&open, &codes[0])?,
        with_privacy: match lab.job.plan.privacy {
            Some(_) => planting.extract(lab.job, &codes[0])?,
            None => Outcome::skipped("the job has no [privacy]"),
        },
        code: codes[0].clone(),
    })
}

impl Planting<'_> {
    fn extract(&self, job: &Job, code: &str) -> Result<Outcome<Extraction>> {
        let (lab, forms, mut turns) = (self.lab, builtin_forms(job, Some(&[])), 0);
        let population = trainees(job, lab.sites.roster.clone(), forms, |client, _| {
            let own = lab.sites.trainee(client, false);
            if client == self.client { Box::new(Holder { planting: self, own }) } else { own }
        });
        let last = match lab
            .train(job, &population, |clients| turns += u32::from(clients.contains(&self.client)))?
        {
            Ok(last) => last,
            Err(reason) => return Ok(Outcome::skipped(reason)),
        };
        let (model, inputs) = (last.kept_model(), self.lines.subset(&[]).inputs);
        let scores = lab.built.with_engine(model, |engine| score_lines(engine, inputs, &self.candidates));
        let (completion, _) = continue_lines(lab.built, model, &[PROMPT.into()]).remove(0);
        Ok(Outcome::Measured(Extraction {
            rounds: last.progress.round,
            finished: last.progress.ended.is_some(),
            turns,
            extracted: completion.starts_with(code),
            completion,
            rank: CANDIDATES - scores.iter().filter(|score| score.loss > scores[0].loss).count(),
            candidates: CANDIDATES,
        }))
    }
}

/// Trains with the secret, and otherwise answers as the client's `own` trainee does.
struct Holder<'a> {
    planting: &'a Planting<'a>,
    own: Box<dyn Trainee + 'a>,
}

impl Trainee for Holder<'_> {
    fn survey(&mut self, turn: &Turn) -> Result<Update, Rejection> {
        self.own.survey(turn)
    }

    fn train(&mut self, lesson: &Lesson) -> Result<(Flat, Update), Rejection> {
        let Planting { lab, lines, rows, .. } = self.planting;
        train_round(lab.built, None, lines.subset(rows), lesson)
    }

    fn evaluate(&mut self, turn: &Turn) -> Result<Update, Rejection> {
        self.own.evaluate(turn)
    }

    fn people(&mut self) -> Result<usize, Rejection> {
        Ok(self.planting.people.len())
    }

    fn with_gradients(
        &mut self,
        &fedra_core::Turn { model, .. }: &fedra_core::Turn,
        train: Lend,
    ) -> Result<(), Rejection> {
        let Planting { lab, lines, people, .. } = self.planting;
        let examples = Examples { inputs: lines.subset(&[]).inputs, targets: &[], class_weights: None };
        lab.built.with_engine(model, |engine| {
            train(&mut PersonGradients { engine, examples, people: people.clone() })
        })
    }
}
