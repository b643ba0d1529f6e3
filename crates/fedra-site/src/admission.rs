//! Whether a site takes a job. What needs no data is checked first, so that most refusals can tell nothing of it.

use std::path::Path;
use std::sync::atomic::AtomicBool;

use fedra_core::{
    Findings, Headcount, Limits, Mechanism, Model, Objection, ReleasedSet, SetRule, Task, Turn,
};
use fedra_job::rounded_up;
use fedra_store::Ledger;
use serde::{Deserialize, Serialize};

use crate::stop::{Hold, Stop};
use crate::{Budget, Contribution, Decision, Holding, Offered, Review, Reviews, Size, Terms, Work};

/// In the home, the sets of people behind every exact figure that the site has agreed to send.
const SETS: &str = "sets.jsonl";

#[derive(Serialize, Deserialize)]
struct SetsOfAJob {
    sets: Vec<ReleasedSet>,
}

pub struct Admission<'a> {
    pub home: &'a Path,
    pub terms: Terms<'a>,
    /// The start of the hash of the only job to accept.
    pub only_job: Option<&'a str>,
    /// A rehearsal sends nothing, so it is not charged and leaves no sets.
    pub is_rehearsal: bool,
}

impl<'a> Admission<'a> {
    /// The site's work for the job and the limits on its answers, once all that they cost is on disk.
    pub fn admit(
        &self,
        contribution: &'a mut dyn Contribution,
        mut budget: Option<&mut Budget>,
    ) -> Result<(Work<'a>, Limits), Stop> {
        let Terms { offered: Offered { job, hash, sites, .. }, policy, .. } = self.terms;
        if !job.asks(self.terms.name) {
            return Err(Objection::Policy("the job asks only other sites".into()).into());
        }
        if let Some(wanted) =
            self.only_job.filter(|wanted| !hash.to_string().starts_with(&wanted.to_lowercase()))
        {
            return Err(
                Objection::Policy(format!("it accepts only the job {wanted}, and this is {hash}")).into()
            );
        }
        let decision = Reviews::of(self.home).decision(*hash)?;
        if let Some(Decision::Rejected { reason }) = decision {
            return Err(Stop::Held(Hold::Rejected(reason)));
        }
        policy.check_job(job, *sites).map_err(Objection::Policy)?;
        budget.iter().try_for_each(|budget| budget.check_before_reading(&job.plan))?;

        let mut work = contribution.accept(&self.terms)?;
        policy.check_size(job, Size { rows: 0, ..work.holding.size })?;
        let (mut sets, earlier) = Ledger::open::<SetsOfAJob>(self.home.join(SETS))?;
        let earlier: Vec<_> = earlier.into_iter().flat_map(|it| it.sets).collect();
        let rule = SetRule {
            min_count: policy.min_count_for(job),
            withholds: policy.guards_sets(),
            is_masked: job.hides_sites(),
        };
        let findings = std::mem::take(&mut work.holding.exposure).assess(*hash, rule, &earlier);
        let mut limits =
            Limits { allows_few: policy.guards_sets() && !findings.concerns.is_empty(), ..policy.limits() };
        self.withhold(&findings, &mut work);
        let hold = self.hold(&findings, &work.holding, decision)?;
        // A rehearsal of a job that only waits its turn goes on, to find whatever else would stop it.
        if let Some(hold) = hold.clone().filter(|hold| !(self.is_rehearsal && *hold == Hold::Routine)) {
            return Err(Stop::Held(hold));
        }

        if job.plan.shares_noise() {
            // The site tells no count of its own, so no refusal may depend on one.
            work.holding.size.rows = 0;
        } else if let Some(budget) = budget.as_deref_mut().filter(|_| job.plan.record_privacy().is_some()) {
            let count = self.count(budget, &work.holding)?;
            (limits.headcount, work.holding.size.rows) = (Some(count), count.people.into());
        }
        policy.check_size(job, work.holding.size)?;
        budget.into_iter().try_for_each(|budget| self.pay(budget, &mut work, limits))?;
        if !self.is_rehearsal && !findings.new_sets.is_empty() {
            sets.append(SetsOfAJob { sets: findings.new_sets })?;
        }
        hold.map_or(Ok((work, limits)), |hold| Err(Stop::Held(hold)))
    }

    fn withhold(&self, findings: &Findings, work: &mut Work) {
        let Terms { offered: Offered { job, .. }, policy, .. } = self.terms;
        let mut notes = Vec::new();
        if !policy.shares_metrics() && job.plan.shares_metrics() && !job.is_study() {
            notes.push("This site's policy withholds its training metrics and its evaluations.".into());
        }
        for (group, lanes) in &findings.withheld {
            work.forms.withheld.extend(*lanes);
            notes.push(format!(
                "The {group} here are those of fewer than {} people, so their scores are withheld.",
                policy.min_count_for(job)
            ));
        }
        notes.iter().for_each(|note| tracing::info!("{note}"));
        work.holding.notes.extend(notes);
    }

    /// Leaves the job for the steward, if it needs a decision that it does not have.
    fn hold(
        &self,
        findings: &Findings,
        holding: &Holding,
        decision: Option<Decision>,
    ) -> Result<Option<Hold>, Stop> {
        let Terms { offered, policy, .. } = self.terms;
        let of_sets = findings.concerns.iter().filter(|_| policy.guards_sets()).cloned();
        let concerns = &Vec::from_iter(of_sets.chain(policy.concern_about(&offered.job)));
        for concern in findings.concerns.iter().filter(|_| !policy.guards_sets()) {
            tracing::warn!("{concern} A policy with `min_count` would hold such a job.");
        }
        if (concerns.is_empty() && !policy.reviews_every_job())
            || decision.is_some_and(|it| it.allows(concerns))
        {
            return Ok(None);
        }
        Reviews::of(self.home).submit(&Review::new(offered, holding.notes.clone(), concerns.to_vec()))?;
        Ok(Some(if concerns.is_empty() { Hold::Routine } else { Hold::Concerns(concerns.to_vec()) }))
    }

    /// The one count of this run. All that follows may depend on it, and nothing on the true number.
    fn count(&self, budget: &mut Budget, holding: &Holding) -> Result<Headcount, Stop> {
        let Terms { offered: Offered { job, .. }, policy, name, .. } = self.terms;
        let count = match (budget.headcount(), policy.people) {
            (Some(count), _) => return Ok(count),
            _ if job.plan.counts_exactly => return Ok(job.plan.count(holding.people, name)),
            (_, Some(people)) => Headcount {
                people: (f64::from(people) * holding.training_share).round() as u32,
                epsilon: 0.0,
            },
            _ if self.is_rehearsal => {
                Headcount { people: holding.people as u32, epsilon: job.plan.count_epsilon() }
            }
            _ => job.plan.count(holding.people, name),
        };
        if !self.is_rehearsal {
            budget.charge_count(count)?;
        }
        Ok(count)
    }

    /// Checks that the site can afford all of a private job, and pays what is due in advance.
    fn pay(&self, budget: &mut Budget, work: &mut Work, limits: Limits) -> Result<(), Stop> {
        let Terms { offered: Offered { job, sites, .. }, name, .. } = self.terms;
        let (plan, task, model, state, never) =
            (&job.plan, Task::default(), Model::default(), Default::default(), AtomicBool::new(false));
        let account = plan.client_account(plan.population(*sites)).map_err(Objection::Policy)?;
        let learners =
            work.learner.account(&Turn { limits, ..Turn::new(plan, name, &task, &model, &state, &never) });
        let account = account.or(learners.map_err(|why| Objection::Policy(why.reason))?);
        let account = account.ok_or_else(|| Objection::Policy("its learner adds no noise".into()))?;
        let epsilon = budget.afford(&account, plan.own_rounds().min(account.max_releases))?;
        fedra_core::NoisyMetrics::of(plan)
            .iter()
            .try_for_each(|metrics| budget.afford_metrics(&metrics.account))?;
        tracing::info!(
            epsilon = rounded_up(epsilon),
            noise_multiplier = account.noise_multiplier,
            "the job's cost here"
        );
        if !self.is_rehearsal
            && plan.mechanism() == Some(Mechanism::Central)
            && plan.max_participations().is_none()
        {
            budget.prepay(&account)??;
        }
        Ok(())
    }
}
