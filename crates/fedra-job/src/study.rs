//! The keys that a study has. Every other key is refused, and none is part of its hash.

use fedra_core::rules::{Verdict, refuse, unused};
use toml::{Table, Value};

/// The most rounds that a study may ask of a site. A fit takes about ten, and one that diverges fifty.
pub const MAX_ROUNDS: u32 = 80;

const KEYS: [(&str, &[&str]); 5] = [
    (
        "data",
        &[
            "columns",
            "categorical",
            "subject",
            "min_count",
            "decimal",
            "sheet",
            "first_year",
            "table",
            "include",
            "dates",
            "missing",
            "levels",
            "reference",
            "derive",
            "weights",
        ],
    ),
    ("evaluation", &["folds"]),
    ("federation", &["round_timeout", "sites"]),
    ("secure_aggregation", &["enabled", "cohort", "allow_two_sites"]),
    ("simulation", &["data", "partition", "sites", "cryptography"]),
];

/// Removes the keys that a study does not have, and returns their dotted names.
pub fn keep_own_keys(tables: &mut Table) -> Vec<String> {
    let mut removed = Vec::new();
    tables.retain(|name, table| match (KEYS.iter().find(|(known, _)| *known == name), table) {
        (Some((_, keys)), Value::Table(table)) => {
            removed.extend(
                table.keys().filter(|key| !keys.contains(&&***key)).map(|key| format!("{name}.{key}")),
            );
            table.retain(|key, _| keys.contains(&key));
            true
        }
        _ if ["seed", "analysis"].contains(&name) => true,
        _ => {
            removed.push(name.to_owned());
            false
        }
    });
    removed
}

/// Checks the `tables` as they were written, since a key may have been given its default.
pub fn check_keys(mut tables: Table) -> Verdict {
    let why =
        "cannot be used in a study, whose figures are exact: noise would make its intervals and tests wrong";
    let help = "remove it; secure aggregation and `data.min_count` protect a study";
    refuse(tables.contains_key("privacy"), "privacy", why, help)?;
    let under = "a study, which trains no model and takes every row of every site";
    keep_own_keys(&mut tables).iter().try_for_each(|key| unused(true, key, under))
}
