//! An audit's findings in words.

use std::path::Path;

use fedra_audit::{Attack, Audit, CANDIDATES, Canaries, Inversion, Membership, Outcome, Target};
use fedra_core::Mechanism;
use fedra_job::Job;
use fedra_job::settings::ModelKind;
use fedra_models::Input;
use fedra_report::{REBUILDING, Verdict};

use crate::cli::output;

pub fn name(target: Target) -> &'static str {
    match target {
        Target::OneExample => "one example",
        Target::Client => "one client",
        Target::Aggregate => "aggregate",
        Target::Protected => "protected",
    }
}

pub fn describe(audit: &Audit, job: &Job, exhibits: Option<&Path>, findings: &Path, page: &Path) -> String {
    let mut files = vec![format!("Page: {}", page.display()), format!("Figures: {}", findings.display())];
    files.extend(exhibits.map(|path| match audit.input {
        Input::Images(_) => format!(
            "Picture: {} (for each line of the table, originals above reconstructions)",
            path.display()
        ),
        _ => format!("Rows: {} (each original above its reconstruction)", path.display()),
    }));
    let list = |items: &[String]| items.iter().map(|item| format!("\n  - {item}")).collect::<String>();
    let sections = [
        format!("For this job:{}\n\nWhat to change:{}", list(&audit.conclusion), list(&audit.advice)),
        match &audit.secret {
            Some(secret) => format!(
                "Secret: does a prompt draw out a planted line?\n{}",
                told(secret, super::secret::describe)
            ),
            None => inversion(&audit.inversion, job),
        },
        format!(
            "Membership: does the trained model remember its records?\n{}",
            told(&audit.membership, membership)
        ),
        audit
            .metrics_canaries
            .iter()
            .fold(of_canaries(&audit.canaries), |text, more| text + "\n" + &told(more, canaries)),
        "An attack that succeeds shows a leak. One that fails proves nothing: a stronger one may succeed."
            .into(),
        files.join("\n"),
    ];
    sections.join("\n\n")
}

/// Each attack that was made, in a line for the report's page.
pub fn verdicts(audit: &Audit, job: &Job) -> Vec<Verdict> {
    let inversions = audit.inversion.iter().filter_map(|Attack { target, outcome }| {
        let result @ Inversion { picked, trials, likeness, .. } = outcome.measured()?;
        let found = format!(
            "{}; likeness {likeness:.2}, and the true record picked {picked} times in {trials}",
            verdict(result)
        );
        Some((format!("{REBUILDING}{}", name(*target)), found, *target != super::conclusion::exposed(job).0))
    });
    let others = [
        ("Telling who was trained on", audit.membership.measured().map(membership)),
        (
            "Drawing out a planted line",
            audit.secret.as_ref().and_then(Outcome::measured).map(super::secret::describe),
        ),
        ("Testing the claimed ε", audit.canaries.measured().map(canaries)),
        (
            "Testing the ε of the scores",
            audit.metrics_canaries.as_ref().and_then(Outcome::measured).map(canaries),
        ),
    ];
    let others = others.into_iter().filter_map(|(attack, found)| Some((attack.into(), found?, false)));
    let on_one_line = |text: String| Vec::from_iter(text.split_whitespace()).join(" ");
    inversions
        .chain(others)
        .map(|(attack, found, is_hypothetical)| Verdict {
            attack,
            found: on_one_line(found),
            is_hypothetical,
        })
        .collect()
}

fn told<T>(outcome: &Outcome<T>, describe: impl Fn(&T) -> String) -> String {
    match outcome {
        Outcome::Measured(result) => describe(result),
        Outcome::Skipped { skipped } => format!("  Not tested: {skipped}"),
    }
}

fn inversion(attacks: &[Attack], job: &Job) -> String {
    let mut rows = vec![
        ["update", "clients", "examples", "likeness", "decoys", "picked", "p", "verdict"]
            .map(String::from)
            .to_vec(),
    ];
    let mut notes = vec![
        "Likeness is 1 for an exact copy. Picked is how often the reconstruction singled out the true record"
            .into(),
        format!(
            "among {CANDIDATES} of its class; chance is 1 in {CANDIDATES}. Decoys is the likeness of the others."
        ),
    ];
    for Attack { target, outcome } in attacks {
        match outcome {
            Outcome::Measured(result) => rows.push(row(*target, result)),
            Outcome::Skipped { skipped } => {
                notes.push(format!("The {} update was not tested: {skipped}.", name(*target)))
            }
        }
    }
    notes.extend(job.plan.mechanism().map(|mechanism| {
        let seen = match mechanism {
            Mechanism::Central => "the noisy sum gives it to one who knows all other updates",
            _ if job.plan.shares_noise() => {
                "the noisy secure sum gives it to one who knows all other updates"
            }
            Mechanism::Distributed => "the noisy secure sum gives it to one who knows all other updates",
            Mechanism::Local | Mechanism::Record => "it leaves the client, with the client's own noise",
        };
        format!("Protected is the one example's update as {seen}.")
    }));
    notes.push(format!(
        "The verdict for this job rests on the `{}` update. The others are there to compare with.",
        name(super::conclusion::exposed(job).0)
    ));
    if job.settings.model.kind == ModelKind::Cnn {
        notes.push(
            "The attack on a CNN is weak against more than one example, since it tries few images.".into(),
        );
    }
    let table = output::table(&rows);
    format!(
        "Inversion: can records be rebuilt from a first-round update?\n{table}\n\n  {}",
        notes.join("\n  ")
    )
}

pub fn verdict(result: &Inversion) -> &'static str {
    match result {
        Inversion { likeness: 0.9.., .. } if result.beats_chance || result.examples == 1 => "recovered",
        Inversion { beats_chance: true, .. } => "better than chance",
        Inversion { trials: ..CANDIDATES, .. } => "too few trials to tell",
        _ => "no better than chance",
    }
}

fn row(target: Target, result: &Inversion) -> Vec<String> {
    vec![
        name(target).into(),
        result.clients.to_string(),
        result.examples.to_string(),
        format!("{:.2}", result.likeness),
        result.decoy_likeness.map_or("-".into(), |likeness| format!("{likeness:.2}")),
        format!("{}/{}", result.picked, result.trials),
        if result.p_value < 0.001 { "<0.001".into() } else { format!("{:.3}", result.p_value) },
        verdict(result).into(),
    ]
}

fn membership(result: &Membership) -> String {
    let Membership { rounds, members, non_members, auc, interval: [low, high], .. } = result;
    let meaning = match result.beats_chance {
        true => "That is better than chance: the model gives away something of who was in its data.",
        false if *high < 0.5 => {
            "That is below chance: the held-out records are easier, which can hide memorisation."
        }
        false => "That is no better than chance, which is 50%.",
    };
    let cut = match result.finished {
        true => "",
        false => {
            "\n  Time ran out before the job's last round, and memorisation grows with training: raise --seconds."
        }
    };
    format!(
        "  AUC {auc:.3} (95% interval {low:.3} to {high:.3}) after round {rounds}, on {members} training and \
         {non_members} held-out records.\n  Shown one of each, an attacker who goes by the loss picks the training \
         record {:.0}% of the time.\n  {meaning}{cut}",
        auc * 100.0
    )
}

fn canaries(result: &Canaries) -> String {
    let Canaries { unit, canaries, rounds, guesses, right, lower_bound, claimed_epsilon, delta, .. } = result;
    let meaning = match result.check() {
        Ok(()) if !result.could_refute() => &format!(
            "This says nothing of the claim: even without noise the bound would be only {:.3}.",
            result.highest_bound
        ),
        Ok(()) => {
            "The claim is not refuted. The bound is usually far below the true ε, so only gross faults show."
        }
        Err(_) => "THE CLAIM IS REFUTED.",
    };
    format!(
        "  Measured ε ≥ {lower_bound:.3} with 95% confidence; claimed ε = {claimed_epsilon:.3} at δ = {delta:e}, \
         after round {rounds}.\n  {right} of {guesses} guesses were right, about which of {canaries} planted {unit}s \
         took part.\n  {meaning}"
    )
}

pub fn of_canaries(outcome: &Outcome<Canaries>) -> String {
    format!("Canaries: does the claimed ε hold?\n{}", told(outcome, canaries))
}
