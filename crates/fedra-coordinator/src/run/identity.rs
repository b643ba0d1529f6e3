//! A run's identity: the text of all that another start must have in common with it, to resume it.

use fedra_core::{Model, Result};
use fedra_privacy::Digest;

use super::store::Store;

const WEIGHTS: &str = "weights = \"sha256:";
/// A run that an earlier Fedra began has no such line.
const LAYOUT: &str = "layout = \"sha256:";
/// The fact that says whether every site has the final model.
pub const HANDED_OUT: &str = "handed_out";

/// The lines that name an external model's first weights.
pub fn of_first_model(model: &Model) -> String {
    let layout = serde_json::to_vec(model.layout()).expect("plain data");
    format!("{WEIGHTS}{}\"\n{LAYOUT}{}\"\n", model.digest(), Digest::of([&layout[..]]))
}

pub fn without_first_model(identity: &str) -> String {
    without(&without(identity, WEIGHTS), LAYOUT)
}

fn without(identity: &str, start: &str) -> String {
    identity.split_inclusive('\n').filter(|line| !line.starts_with(start)).collect()
}

#[derive(PartialEq)]
pub enum Likeness {
    Same,
    /// A script that does not seed its first weights brings others each time. A run under way has no more use for them.
    ButForWeights,
    Other,
}

/// How the run in `store` compares with one of this `identity`.
pub fn compare(store: &Store, identity: &str) -> Result<Likeness> {
    let stored: String = store.get("job")?.unwrap_or_default();
    if stored == identity || stored == without(identity, LAYOUT) {
        return Ok(Likeness::Same);
    }
    let is_under_way = || -> Result<bool> {
        let owes_sites = store.get(HANDED_OUT)? != Some(true) && !store.record()?.is_empty();
        Ok(owes_sites || store.progress()?.is_none_or(|progress| progress.ended.is_none()))
    };
    let is_alike = without(&stored, WEIGHTS) == without(identity, WEIGHTS) && is_under_way()?;
    Ok(if is_alike { Likeness::ButForWeights } else { Likeness::Other })
}

/// The first line in which two identities differ.
pub fn difference(before: &str, now: &str) -> String {
    let only_in = |one: &str, other: &str| {
        one.lines().find(|line| other.lines().all(|o| o != *line)).map(str::to_owned)
    };
    match (only_in(before, now), only_in(now, before)) {
        (Some(old), _) if old.starts_with(WEIGHTS) => "it began from other initial weights".into(),
        (Some(old), Some(_)) if old.contains("\"sha256:") => {
            format!("the file of `{}` has changed", old.split(" = ").next().unwrap_or_default())
        }
        (Some(old), Some(new)) => format!("it had `{old}`, and this has `{new}`"),
        (Some(old), None) => format!("it had `{old}`"),
        (None, Some(new)) => format!("it did not have `{new}`"),
        (None, None) => "its settings differ".into(),
    }
}
