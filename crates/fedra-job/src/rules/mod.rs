//! Checks each key on its own: it must be in range, and have an effect. Which features go together is for the plan's
//! [table of rules](fedra_core::rules).

mod analysis;
mod data;
mod learning;
mod path;
mod simulation;
mod trees;

use std::ops::{Bound, RangeBounds};

use fedra_core::rules::{Verdict, refuse, unused};
pub use learning::metrics_of;
use serde::Serialize;
pub use simulation::check_against_plan;

use crate::settings::Settings;

const MAX_NAME_CHARS: usize = 64;
const KEEP_ONE: &str = "keep one of them; `--set table.key=` removes a key";

/// The values that a key may have, and those in words.
type Allowed = ((Bound<f64>, Bound<f64>), &'static str);
const POSITIVE: Allowed = ((Bound::Excluded(0.0), Bound::Excluded(1e30)), "above 0");
const RATE: Allowed = (POSITIVE.0, "above 0 and below 1e30");
const UP_TO_ONE: Allowed = ((Bound::Excluded(0.0), Bound::Included(1.0)), "above 0 and at most 1");
const BELOW_ONE: Allowed = ((Bound::Included(0.0), Bound::Excluded(1.0)), "at least 0 and below 1");

/// Checks settings whose defaults are filled in.
pub fn check(settings: &Settings) -> Verdict {
    data::check_shared(&settings.data)?;
    if settings.is_study() {
        analysis::check(settings)?;
    } else {
        trees::check(settings)?;
        data::check(settings)?;
        learning::check(settings)?;
    }
    path::check(settings)?;
    simulation::check(settings)
}

/// Whether a site may have this name. Names appear in logs, records and certificates.
pub fn is_site_name(name: &str) -> bool {
    (1..=MAX_NAME_CHARS).contains(&name.chars().count())
        && name.trim() == name
        && !name.contains(char::is_control)
}

/// Refuses every key of the table `name` that is set and is not `allowed`.
fn only_keys<T: Serialize + Default>(name: &str, table: &T, allowed: &[&str], under: &str) -> Verdict {
    let [given, blank] =
        [table, &T::default()].map(|table| toml::Table::try_from(table).expect("settings came from TOML"));
    let mut stray =
        given.iter().filter(|(key, value)| blank.get(*key) != Some(value) && !allowed.contains(&&***key));
    stray.try_for_each(|(key, _)| unused(true, &format!("{name}.{key}"), under))
}

/// Refuses a `value` that is set, and is outside the range.
fn within<T: PartialOrd>(
    key: &str,
    value: impl Into<Option<T>>,
    (range, words): (impl RangeBounds<T>, &str),
) -> Verdict {
    let is_outside = value.into().is_some_and(|value| !range.contains(&value));
    refuse(is_outside, key, "is out of range", &format!("it must be {words}"))
}

fn at_least_one<T: PartialOrd + From<u8>>(key: &str, value: Option<T>) -> Verdict {
    within::<T>(key, value, (T::from(1).., "at least 1"))
}
