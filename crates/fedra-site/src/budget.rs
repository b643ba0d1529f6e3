//! What a site has spent of its privacy, over all its runs, and whether it can afford more.

use std::collections::BTreeMap;
use std::path::Path;

use fedra_core::{Account, Headcount, Mechanism, Objection, Plan, Result, Task};
use fedra_job::rounded_up;
use fedra_privacy::Digest;
use fedra_store::{Ledger, clock, names};
use serde::{Deserialize, Serialize};

use crate::Offered;
use crate::policy::Policy;

/// A job could make its ε look small with a large δ, so a site charges it at a δ no larger than this.
const MAX_DELTA: f64 = 1e-5;
/// Working out ε takes longer the more releases there are, so a long run is priced ahead by this part of them.
const PRICED_AHEAD: u32 = 50;

/// One run's spending so far. The run's latest line in the ledger supersedes its earlier ones.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Charge {
    pub run: Digest,
    pub noise: Mechanism,
    /// The coordinator's number for the latest release.
    release: u32,
    releases: u32,
    /// The releases that `epsilon` covers, where those are more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    priced: Option<u32>,
    pub epsilon: f64,
    pub delta: f64,
    /// What each release was charged as.
    account: Option<Account>,
    /// The count of people that the run goes by, which is charged before its first release.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    headcount: Option<Headcount>,
    /// What its noisy metrics were charged as. They are of other people than its training, so the larger ε stands.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    metrics: Option<Account>,
    /// Under a least separation, the first round in which the site may train again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    rests_until: Option<u32>,
    /// False for a run that began by [counting exactly](fedra_core::Choices::counts_exactly).
    #[serde(default)]
    isolates_rows: bool,
    /// Seconds since 1970.
    time: i64,
}

impl Charge {
    /// The ε of so many `releases` and the metrics, once either has been charged.
    fn cost(&self, releases: u32) -> Option<f64> {
        let accounts = [(self.account, releases), (self.metrics, 1)].into_iter();
        accounts
            .filter_map(|(account, releases)| Some(account?.epsilon(releases, self.delta)))
            .reduce(f64::max)
    }

    /// With the ε of the releases that were made, and of no later ones.
    fn settled(self) -> Charge {
        let exact = self.priced.and_then(|_| self.cost(self.releases));
        Charge { priced: None, epsilon: exact.unwrap_or(self.epsilon), ..self }
    }

    /// The ε where one person's rows are changed, and not added or removed.
    pub fn epsilon_of_change(&self) -> f64 {
        let accounts = [(self.account, self.releases), (self.metrics, 1)].into_iter();
        let costs = accounts
            .filter_map(|(it, releases)| Some(it?.epsilon_of_change(self.noise, releases, self.delta)));
        costs.fold(self.epsilon, f64::max)
    }
}

pub struct Budget {
    ledger: Ledger,
    /// The most ε and δ, for life.
    limits: Option<(f64, f64)>,
    /// By other runs. The guarantees of different runs add up.
    spent_before: (f64, f64),
    this_run: Charge,
    min_separation: Option<u32>,
}

impl Budget {
    /// The ε and δ of these runs together.
    pub fn total<'a>(runs: impl IntoIterator<Item = &'a Charge>) -> (f64, f64) {
        runs.into_iter().fold((0.0, 0.0), |(epsilon, delta), run| {
            (
                epsilon + run.epsilon,
                delta + if run.releases > 0 || run.metrics.is_some() { run.delta } else { 0.0 },
            )
        })
    }

    /// `None` unless the job is private.
    pub fn open(home: &Path, Offered { job, run, .. }: &Offered, policy: &Policy) -> Result<Option<Budget>> {
        let (Some(privacy), run) = (&job.plan.privacy, *run) else { return Ok(None) };
        let (ledger, mut runs) = read(home)?;
        let (noise, delta) = (privacy.mechanism, privacy.delta.min(MAX_DELTA));
        let fresh = Charge {
            run,
            noise,
            release: 0,
            releases: 0,
            priced: None,
            epsilon: 0.0,
            delta,
            account: None,
            headcount: None,
            metrics: None,
            rests_until: None,
            isolates_rows: true,
            time: 0,
        };
        let this_run = runs.remove(&run.0).unwrap_or(fresh);
        Ok(Some(Budget {
            ledger,
            limits: policy.privacy_limits(),
            spent_before: Budget::total(runs.values()),
            this_run,
            min_separation: privacy.min_separation,
        }))
    }

    /// The latest charge of each run of the site in `home`.
    pub fn statement(home: &Path) -> Result<Vec<Charge>> {
        Ok(read(home)?.1.into_values().collect())
    }

    pub fn spent(&self) -> f64 {
        self.this_run.settled().epsilon
    }

    /// The job as this run began it, since a run must keep its split.
    pub fn as_begun(&self, offered: &Offered) -> Offered {
        let job =
            if self.this_run.isolates_rows { offered.job.clone() } else { offered.job.counting_exactly() };
        Offered { job, ..offered.clone() }
    }

    pub fn headcount(&self) -> Option<Headcount> {
        self.this_run.headcount
    }

    /// Declines a job whose cost is too high whatever the data holds.
    pub fn check_before_reading(&self, plan: &Plan) -> Result<(), Objection> {
        let spends_all = plan.privacy.as_ref().filter(|privacy| privacy.noise_multiplier.is_none());
        // The least noise that meets a budget costs a hair less than it.
        let least = spends_all
            .and_then(|privacy| privacy.epsilon)
            .map_or(plan.count_epsilon(), |epsilon| epsilon * 0.999);
        let of_noise = plan.record_privacy().map_or(0.0, |privacy| privacy.epsilon_of_faint_noise());
        self.check(least.max(of_noise), if of_noise > least { "over " } else { "about " })
    }

    /// The ε of so many `releases`, or why the site cannot afford them.
    pub fn afford(&self, account: &Account, releases: u32) -> Result<f64, Objection> {
        // The releases so far would be priced anew, and might come out cheaper than they were.
        if self.this_run.account.is_some_and(|earlier| earlier != *account) {
            return Err(Objection::Policy(
                "its noise would have to change in the middle of this private run".into(),
            ));
        }
        let epsilon = account.epsilon(releases, self.this_run.delta);
        self.check(epsilon, "").map(|()| epsilon)
    }

    fn check(&self, epsilon: f64, roughly: &str) -> Result<(), Objection> {
        let (earlier_epsilon, earlier_delta) = self.spent_before;
        let (reason, detail) = match self.limits {
            Some((most, _)) if earlier_epsilon + epsilon > most => (
                format!("the job would exceed its policy's max_epsilon = {most}"),
                format!(
                    "earlier jobs spent {}, and this one needs {roughly}{:.2} at δ = {:e}",
                    rounded_up(earlier_epsilon),
                    epsilon,
                    self.this_run.delta
                ),
            ),
            Some((_, most)) if earlier_delta + self.this_run.delta > most * (1.0 + 1e-9) => (
                format!("the job would exceed its policy's max_delta = {most:e}"),
                format!("earlier jobs spent {earlier_delta:.1e}"),
            ),
            _ => return Ok(()),
        };
        Err(Objection::Rule { reason, detail })
    }

    pub fn charge_count(&mut self, count: Headcount) -> Result<()> {
        self.this_run =
            Charge { headcount: Some(count), epsilon: count.epsilon, time: clock::now(), ..self.this_run };
        self.ledger.append(self.this_run)
    }

    /// Charges one more release, or gives the reason to refuse it.
    pub fn charge(&mut self, task: &Task, account: &Account) -> Result<Result<(), Objection>> {
        // So the coordinator's ledger has an entry for each of this site's, and its ε is never the smaller.
        if task.release <= self.this_run.release {
            return Ok(Err(Objection::Policy("it has been charged for this attempt already".into())));
        }
        if self.this_run.releases >= account.max_releases {
            return Ok(Err(Objection::Policy("it has spent the job's privacy budget".into())));
        }
        if self.this_run.rests_until > Some(task.round) {
            return Ok(Err(Objection::Policy(
                "it trained fewer than `privacy.min_separation` rounds ago".into(),
            )));
        }
        self.this_run.rests_until = self.min_separation.map(|gap| task.round.saturating_add(gap));
        self.record(account, task.release, self.this_run.releases + 1)
    }

    /// Fails unless the site can afford noisy metrics on this `account`.
    pub fn afford_metrics(&self, account: &Account) -> Result<(), Objection> {
        self.check(account.epsilon(1, self.this_run.delta), "")
    }

    /// Charges the run's noisy metrics. Returns false if it has done so before.
    pub fn charge_metrics(&mut self, account: &Account) -> Result<bool> {
        if self.this_run.metrics.is_some() {
            return Ok(false);
        }
        let epsilon = self.this_run.epsilon.max(account.epsilon(1, self.this_run.delta));
        self.this_run = Charge { metrics: Some(*account), epsilon, time: clock::now(), ..self.this_run };
        self.ledger.append(self.this_run).map(|()| true)
    }

    /// Charges a whole run at once. Under central noise a site does not see the releases, and each one counts.
    pub fn prepay(&mut self, account: &Account) -> Result<Result<(), Objection>> {
        if self.this_run.releases > 0 { Ok(Ok(())) } else { self.record(account, 0, account.max_releases) }
    }

    fn record(&mut self, account: &Account, release: u32, releases: u32) -> Result<Result<(), Objection>> {
        let is_paid = self.this_run.account == Some(*account) && self.this_run.priced >= Some(releases);
        let ahead = (releases + releases / PRICED_AHEAD).min(account.max_releases);
        let (priced, epsilon) = if is_paid {
            (self.this_run.priced, self.this_run.epsilon)
        } else if ahead > releases
            && let Ok(epsilon) = self.afford(account, ahead)
        {
            (Some(ahead), epsilon)
        } else {
            match self.afford(account, releases) {
                Ok(epsilon) => (None, epsilon),
                Err(reason) => return Ok(Err(reason)),
            }
        };
        let epsilon =
            self.this_run.metrics.map_or(epsilon, |it| epsilon.max(it.epsilon(1, self.this_run.delta)));
        self.this_run = Charge {
            release,
            releases,
            priced,
            epsilon,
            account: Some(*account),
            time: clock::now(),
            ..self.this_run
        };
        self.ledger.append(self.this_run).map(Ok)
    }
}

/// The site's ledger, and the latest charge of each run in it.
fn read(home: &Path) -> Result<(Ledger, BTreeMap<[u8; 32], Charge>)> {
    let path = home.join(names::LEDGER);
    let (ledger, charges) = Ledger::open::<Charge>(path.clone())?;
    let mut runs: BTreeMap<_, _> = charges.into_iter().map(|charge| (charge.run.0, charge)).collect();
    // This also finds a changed digit in a ledger from before seals. Processors may differ in the last digits.
    for charge in runs.values_mut() {
        let due = charge.cost(charge.priced.unwrap_or(charge.releases)).unwrap_or(0.0);
        if (due - charge.epsilon).abs() > 1e-4 * due && charge.account.is_some() {
            return Err(Ledger::damaged(
                &path,
                format!("the ε of the run {:.16} does not follow from its noise", charge.run),
            ));
        }
        *charge = Charge { epsilon: charge.epsilon.max(due), ..*charge }.settled();
    }
    Ok((ledger, runs))
}
