//! What a site has spent of its privacy, over all its runs, and whether it can afford more.

use std::collections::BTreeMap;
use std::path::Path;

use fedra_core::{Account, Mechanism, Privacy, Result, Task};
use fedra_job::rounded_up;
use fedra_privacy::Digest;
use fedra_store::{Ledger, clock};
use serde::{Deserialize, Serialize};

use crate::policy::Policy;

/// A job could make its ε look small with a large δ, so a site charges it at a δ no larger than this.
const MAX_DELTA: f64 = 1e-5;

/// One run's spending so far. The run's latest line in the ledger supersedes its earlier ones.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Charge {
    pub run: Digest,
    pub noise: Mechanism,
    /// The coordinator's number for the latest release.
    release: u32,
    releases: u32,
    pub epsilon: f64,
    pub delta: f64,
    /// What each release was charged as.
    account: Option<Account>,
    /// Seconds since 1970.
    time: i64,
}

pub struct Budget {
    ledger: Ledger,
    /// The most ε and δ, for life.
    limits: Option<(f64, f64)>,
    /// By other runs. The guarantees of different runs add up.
    spent_before: (f64, f64),
    this_run: Charge,
}

impl Budget {
    /// The ε and δ of these runs together.
    pub fn total<'a>(runs: impl IntoIterator<Item = &'a Charge>) -> (f64, f64) {
        runs.into_iter().fold((0.0, 0.0), |(epsilon, delta), run| (epsilon + run.epsilon, delta + run.delta))
    }

    pub fn open(home: &Path, run: Digest, privacy: &Privacy, policy: &Policy) -> Result<Budget> {
        let (ledger, charges) = Ledger::open(home)?;
        let mut runs = by_run(charges);
        let (noise, delta) = (privacy.mechanism, privacy.delta.min(MAX_DELTA));
        let fresh =
            Charge { run, noise, release: 0, releases: 0, epsilon: 0.0, delta, account: None, time: 0 };
        let this_run = runs.remove(&run.0).unwrap_or(fresh);
        Ok(Budget {
            ledger,
            limits: policy.privacy_limits(),
            spent_before: Budget::total(runs.values()),
            this_run,
        })
    }

    /// The latest charge of each run of the site in `home`.
    pub fn statement(home: &Path) -> Result<Vec<Charge>> {
        Ok(by_run(Ledger::read(home)?).into_values().collect())
    }

    pub fn spent(&self) -> f64 {
        self.this_run.epsilon
    }

    /// The ε of so many `releases`, or why the site cannot afford them.
    pub fn afford(&self, account: &Account, releases: u32) -> Result<f64, String> {
        let epsilon = account.epsilon(releases, self.this_run.delta);
        let (earlier_epsilon, earlier_delta) = self.spent_before;
        match self.limits {
            // The releases so far would be priced anew, and might come out cheaper than they were.
            _ if self.this_run.account.is_some_and(|earlier| earlier != *account) => {
                Err("its file has changed size in the middle of this private run".into())
            }
            Some((most, _)) if earlier_epsilon + epsilon > most => Err(format!(
                "its policy has max_epsilon = {most}; earlier jobs spent {}, and this one needs {} at δ = {:e}",
                rounded_up(earlier_epsilon),
                rounded_up(epsilon),
                self.this_run.delta
            )),
            Some((_, most)) if earlier_delta + self.this_run.delta > most * (1.0 + 1e-9) => Err(format!(
                "its policy has max_delta = {most:e}, and earlier jobs spent {earlier_delta:.1e}"
            )),
            _ => Ok(epsilon),
        }
    }

    /// Charges one more release, or gives the reason to refuse it.
    pub fn charge(&mut self, task: &Task, account: &Account) -> Result<Result<(), String>> {
        // So the coordinator's ledger has an entry for each of this site's, and its ε is never the smaller.
        if task.release <= self.this_run.release {
            return Ok(Err("it has been charged for this attempt already".into()));
        }
        if self.this_run.releases >= account.max_releases {
            return Ok(Err("it has spent the job's privacy budget".into()));
        }
        self.record(account, task.release, self.this_run.releases + 1)
    }

    /// Charges a whole run at once. Under central noise a site does not see the releases, and each one counts.
    pub fn prepay(&mut self, account: &Account) -> Result<Result<(), String>> {
        if self.this_run.releases > 0 { Ok(Ok(())) } else { self.record(account, 0, account.max_releases) }
    }

    fn record(&mut self, account: &Account, release: u32, releases: u32) -> Result<Result<(), String>> {
        let epsilon = match self.afford(account, releases) {
            Ok(epsilon) => epsilon,
            Err(reason) => return Ok(Err(reason)),
        };
        self.this_run = Charge {
            release,
            releases,
            epsilon,
            account: Some(*account),
            time: clock::now(),
            ..self.this_run
        };
        self.ledger.charge(self.this_run).map(Ok)
    }
}

fn by_run(charges: Vec<Charge>) -> BTreeMap<[u8; 32], Charge> {
    charges.into_iter().map(|charge| (charge.run.0, charge)).collect()
}
