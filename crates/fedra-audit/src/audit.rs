//! Every attack in turn, and what they found.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use fedra_coordinator::Sites;
use fedra_core::{Result, error};
use fedra_job::Job;
use fedra_models::Input;
use serde::Serialize;

use crate::canaries::Canaries;
use crate::inversion::Attack;
use crate::lab::{Lab, Terms};
use crate::membership::Membership;
use crate::outcome::Outcome;
use crate::secret::Secret;
use crate::{canaries, inversion, membership, secret};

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
    /// For noisy metrics only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metrics_canaries: Option<Outcome<Canaries>>,
    pub warnings: Vec<String>,
    /// The findings in words, which the command fills in.
    pub verdicts: Vec<fedra_report::Verdict>,
    /// What they mean for this job, and what to change. The command fills these in too.
    pub conclusion: Vec<String>,
    pub advice: Vec<String>,
    /// The job that was audited, key by key.
    settings: BTreeMap<String, String>,
    /// What the exhibits' values mean.
    #[serde(skip)]
    pub input: Input,
}

impl Audit {
    /// Both tests of the claimed ε, where they were made.
    pub fn claims(&self) -> impl Iterator<Item = &Canaries> {
        self.metrics_canaries.iter().chain([&self.canaries]).filter_map(Outcome::measured)
    }

    /// Only the canaries, which need neither the job's model nor its data. They stand for a thousand clients or people.
    pub fn of_noise(job: &Job, limit: Duration, interrupt: &AtomicBool) -> Result<Outcome<Canaries>> {
        let job = &job.simulated();
        let clients = job.settings.training.clients_per_round.unwrap_or(0).max(1000);
        canaries::attack(
            &Terms {
                job,
                clients,
                first_clip: job.planned_spending(Some(clients)).map(|it| it.clip),
                limit,
                interrupt,
            },
            || 1000,
            || {},
        )
    }

    /// Makes every attack, each for no longer than `limit`, and announces each as it begins.
    pub fn of(job: &Job, limit: Duration, interrupt: &AtomicBool, announce: impl Fn(&str)) -> Result<Audit> {
        if job.is_external() || job.has_trees() {
            let problem =
                format!("is {}, and an audit needs a built-in network and its data", job.settings.model.kind);
            let error = job.error("model.kind", problem);
            return Err(error.help("audit the same job with a linear, mlp, cnn or lstm model"));
        }
        let sites = Sites::load(job)?;
        let job = &job.simulated();
        let (first, warnings) = sites.rehearse()?;
        let (built, class_weights) = sites.factory.built(first.model.blueprint())?;
        if built.network().parameters() > MAX_PARAMETERS {
            let error = error!("an audit takes models of up to {MAX_PARAMETERS} parameters");
            return Err(error.help("audit the job with smaller layers, by --set model.hidden=..."));
        }
        let first_clip = first.progress.spending.as_ref().map(|spending| spending.clip);
        let terms = Terms { job, clients: sites.roster.members(), first_clip, limit, interrupt };
        let lab = Lab { terms, sites: &sites, built, class_weights, model: &first.model };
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
        let canaries =
            canaries::attack(&lab, || canaries::fewest_people(&lab), || announce("running canaries"))?;
        let input = built.description.input.clone();
        Ok(Audit {
            format: FORMAT,
            inversion,
            membership,
            secret,
            canaries,
            metrics_canaries: canaries::attack_metrics(&lab),
            warnings,
            verdicts: Vec::new(),
            conclusion: Vec::new(),
            advice: Vec::new(),
            settings: fedra_report::audited_settings(job),
            input,
        })
    }
}
