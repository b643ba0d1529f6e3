//! What became of the planted secret, in words.

use fedra_audit::{Extraction, Outcome, Secret};
use fedra_core::{count, counted, printable};

/// A rank within this share of the candidates is better than chance.
const SIGNIFICANCE: f64 = 0.01;

pub fn describe(secret: &Secret) -> String {
    let Secret { prompt, code, client, copies, without_privacy, with_privacy } = secret;
    format!(
        "  Client {} was given {copies} copies of the line \"{prompt}{code}\".\n  Without privacy: {}\n  With privacy: {}",
        printable(client),
        extraction(without_privacy),
        extraction(with_privacy)
    )
}

fn extraction(outcome: &Outcome<Extraction>) -> String {
    let result = match outcome {
        Outcome::Measured(result) => result,
        Outcome::Skipped { skipped } => return format!("not tested, because {skipped}."),
    };
    let Extraction { rounds, turns, completion, rank, candidates, .. } = result;
    let verdict = match result {
        Extraction { extracted: true, .. } => "EXTRACTED",
        Extraction { turns: 0, .. } => "not extracted, but the client never trained on it",
        _ if *rank as f64 <= SIGNIFICANCE * *candidates as f64 => "not extracted, but the model favours it",
        _ => "not extracted",
    };
    let cut =
        if result.finished { "" } else { "\n    Time ran out before the job's last round: raise --seconds." };
    format!(
        "{verdict}.\n    The prompt gives \"{completion}\", and the code ranks {rank} of {candidates} by likelihood.\n    \
         The client took part in {} of {}.{cut}",
        count(*turns),
        counted(*rounds, "round")
    )
}
