//! Attacks on a simulation of the user's own job, to show what it gives away.

mod canaries;
mod inversion;
mod lab;
mod lineup;
mod membership;
mod planted;
mod protected;
mod reconstruct;
mod records;
mod rig;
mod secret;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use serde::Serialize;

pub use canaries::Canaries;
pub use inversion::{Inversion, Target};
use lab::Lab;
pub use lineup::{CANDIDATES, Exhibit};
pub use membership::Membership;
pub use secret::{Extraction, Secret};

use crate::builtin::Input;
use crate::error::{Error, Result};
use crate::job::Job;
use crate::simulate::{self, Sites};

/// The version of `audit.json`.
const FORMAT: u32 = 1;
/// Several updates are in memory at once.
const MAX_PARAMETERS: usize = 50_000_000;

/// What the attacks found. Only the inversions' exhibits hold records, and they are not serialised.
#[derive(Serialize)]
pub struct Audit {
    format: u32,
    pub inversion: Vec<Attack>,
    pub membership: Outcome<Membership>,
    /// For text only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<Outcome<Secret>>,
    pub canaries: Outcome<Canaries>,
    pub warnings: Vec<String>,
    /// The findings in words, which the command fills in.
    pub verdicts: Vec<crate::report::Verdict>,
    /// What the exhibits' values mean.
    #[serde(skip)]
    pub input: Input,
}

#[derive(Serialize)]
pub struct Attack {
    pub target: Target,
    #[serde(flatten)]
    pub outcome: Outcome<Inversion>,
}

/// An attack's result, or why it could not be made.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Outcome<T> {
    Measured(T),
    Skipped { skipped: String },
}

impl<T> Outcome<T> {
    fn skipped(reason: impl ToString) -> Outcome<T> {
        Outcome::Skipped { skipped: reason.to_string() }
    }

    pub fn measured(&self) -> Option<&T> {
        match self {
            Outcome::Measured(result) => Some(result),
            Outcome::Skipped { .. } => None,
        }
    }
}

impl Audit {
    /// Makes every attack, each for no longer than `limit`, and announces each as it begins.
    pub fn of(job: &Job, limit: Duration, interrupt: &AtomicBool, announce: impl Fn(&str)) -> Result<Audit> {
        if job.is_external() {
            let error =
                job.error("model.kind", "is external, and an audit needs a built-in model and its data");
            return Err(error.help("audit the same job with a linear, mlp, cnn or lstm model"));
        }
        let sites = Sites::load(job)?;
        let job = &job.simulated();
        let (first, warnings) = simulate::rehearse(&sites)?;
        let (built, class_weights) = sites.workshop.built(first.model.blueprint())?;
        if built.network.parameters() > MAX_PARAMETERS {
            let error = Error::new(format!("an audit takes models of up to {MAX_PARAMETERS} parameters"));
            return Err(error.help("audit the job with smaller layers, by --set model.hidden=..."));
        }
        let first_clip = first.progress.spending.as_ref().map(|spending| spending.clip);
        let lab = Lab {
            job,
            sites: &sites,
            built,
            class_weights,
            model: &first.model,
            first_clip,
            limit,
            interrupt,
        };

        if built.text().is_none() {
            announce("inverting updates");
        }
        let inversion = inversion::attack(&lab)?;
        announce("training, for the membership test");
        let mut turns = BTreeMap::new();
        let membership = membership::attack(&lab, &mut turns)?;
        // The worst case is a secret of the client that trains most often.
        let busiest = turns.into_iter().max_by_key(|&(_, turns)| turns);
        let secret = built.text().map(|_| {
            let Some((client, _)) = busiest else {
                return Ok(Outcome::skipped("no client finished a round of the membership test's training"));
            };
            announce("training, with a secret planted");
            secret::attack(&lab, client).map(Outcome::Measured)
        });
        let secret = secret.transpose()?;
        let canaries = canaries::attack(&lab, || announce("running canaries"))?;
        let input = built.description.input.clone();
        Ok(Audit {
            format: FORMAT,
            inversion,
            membership,
            secret,
            canaries,
            warnings,
            verdicts: Vec::new(),
            input,
        })
    }
}
