//! What an audit's findings mean for the job as it stands, and what to change.

use fedra_audit::{Audit, Canaries, Inversion, Outcome, Target};
use fedra_core::Mechanism;
use fedra_job::Job;

use super::findings::verdict;

/// The update that the job's coordinator gets to see, and the same in words.
pub fn exposed(job: &Job) -> (Target, &'static str) {
    match (job.plan.mechanism(), job.plan.secure.is_some()) {
        (None, false) => (Target::Client, "each client's own update"),
        (None, true) => (Target::Aggregate, "only the sum of the updates"),
        (Some(Mechanism::Central), false) => (Target::Client, "each client's own update, before the noise"),
        (Some(Mechanism::Central), true) => (Target::Aggregate, "the sum of the updates, before the noise"),
        (Some(_), _) => (Target::Protected, "only updates with noise"),
    }
}

fn inversion<'a>(audit: &'a Audit, job: &Job) -> Option<&'a Outcome<Inversion>> {
    audit.inversion.iter().find(|attack| attack.target == exposed(job).0).map(|attack| &attack.outcome)
}

fn rebuilds(audit: &Audit, job: &Job) -> bool {
    inversion(audit, job)
        .and_then(Outcome::measured)
        .is_some_and(|it| it.beats_chance || verdict(it) == "recovered")
}

/// Whether the line that was planted came out of this job's own model, if that was tried.
fn extracts(audit: &Audit, job: &Job) -> Option<bool> {
    let secret = audit.secret.as_ref()?.measured()?;
    let outcome = if job.plan.privacy.is_some() { &secret.with_privacy } else { &secret.without_privacy };
    Some(outcome.measured()?.extracted)
}

fn is_refuted(audit: &Audit) -> bool {
    audit.claims().any(|canaries| canaries.check().is_err())
}

/// A sentence for each attack, on what this job exposes.
pub fn of(audit: &Audit, job: &Job) -> Vec<String> {
    let rebuilt = match inversion(audit, job) {
Some(Outcome::Measured(result)) => match verdict(result) {
"recovered" => "From that, the attack rebuilt records.".into(),
"better than chance" => "From that, the attack rebuilt no record closely, but picked out the true ones better than chance.".into(),
"too few trials to tell" => "The attack on that had too few trials to tell.".into(),
_ => "From that, the attack rebuilt records no better than chance.".into(),
},
Some(Outcome::Skipped { skipped }) => format!("That was not attacked: {skipped}."),
None => "That was not attacked.".into(),
};
    let membership = match &audit.membership {
        Outcome::Measured(result) if result.beats_chance => {
            "The trained model gives away something of who was in its data.".into()
        }
        Outcome::Measured(result) if !result.finished => format!(
            "Time ran out after round {}. From that model, the attack could not tell who was in its data.",
            result.rounds
        ),
        Outcome::Measured(_) => {
            "From the trained model, the attack could not tell who was in its data.".into()
        }
        Outcome::Skipped { skipped } => format!("The trained model was not attacked: {skipped}."),
    };
    let secret = extracts(audit, job).map(|is_out| {
        if is_out {
            "A prompt drew a planted line out of the model."
        } else {
            "No prompt drew the planted line out of the model."
        }
    });
    let seen = format!("The coordinator sees {}. {rebuilt}", exposed(job).1);
    let claim = job.plan.privacy.as_ref().map(|_| of_the_claim(audit));
    [seen, membership].into_iter().chain(secret.map(String::from)).chain(claim).collect()
}

fn of_the_claim(audit: &Audit) -> String {
    match &audit.canaries {
        _ if is_refuted(audit) => "The claimed ε is refuted.".into(),
        Outcome::Skipped { skipped } => format!("The claimed ε was not tested: {skipped}."),
        Outcome::Measured(result) if !result.could_refute() => {
            format!(
                "The claimed ε is too large to test, since canaries can show at most {:.1}.",
                result.highest_bound
            )
        }
        Outcome::Measured(_) => "The claimed ε was not refuted.".into(),
    }
}

/// Whether every attack on what a private job exposes was made in full, and could have succeeded.
fn is_complete(audit: &Audit, job: &Job) -> bool {
    let is_attacked = match &audit.secret {
        Some(_) => extracts(audit, job).is_some(),
        None => inversion(audit, job).and_then(Outcome::measured).is_some(),
    };
    is_attacked
        && audit.membership.measured().is_some_and(|it| it.finished)
        && audit.canaries.measured().is_some_and(Canaries::could_refute)
}

pub fn advice(audit: &Audit, job: &Job) -> Vec<String> {
    let (target, is_private) = (exposed(job).0, job.plan.privacy.is_some());
    let remembers =
        audit.membership.measured().is_some_and(|it| it.beats_chance) || extracts(audit, job) == Some(true);
    let all = [
        (is_refuted(audit), "Do not rely on this job's ε, and report this audit as a fault in Fedra."),
        (
            target == Target::Client && job.plan.samples_secretly(),
            "The coordinator sees each update. Secure aggregation would hide them, but a secret sample would then earn no \
             credit, which raises ε or the noise many times. Compare the two with `fedra check`.",
        ),
        (
            target == Target::Client && !job.plan.samples_secretly(),
            "Set `secure_aggregation.enabled = true`, so that the coordinator sees no single client's update.",
        ),
        (
            target == Target::Aggregate && rebuilds(audit, job),
            "Put more clients and examples into each round, or have the sites add noise with `privacy.unit = \"record\"`.",
        ),
        (
            remembers && !is_private,
            "Add `[privacy]`, or train for fewer rounds, so that the model remembers less.",
        ),
        (
            is_private && (remembers || (target == Target::Protected && rebuilds(audit, job))),
            "Lower `privacy.epsilon`.",
        ),
        (
            !remembers && !is_private,
            "Nothing bounds what a stronger attack could learn from the model. Add `[privacy]` if it will leave the federation.",
        ),
    ];
    let advice =
        Vec::from_iter(all.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.to_owned()));
    let otherwise = match is_complete(audit, job) {
        true => "These attacks give no reason to change the job.",
        false => {
            "Nothing was found, but not every test could be made in full, so this audit does not clear the job."
        }
    };
    if advice.is_empty() { vec![otherwise.into()] } else { advice }
}
