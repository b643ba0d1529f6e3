//! The kinds of job that have only some of the keys. Every other key is refused, and none is part of the job's hash.

use fedra_core::rules::{Verdict, refuse, unused};
use toml::{Table, Value};

pub struct Kind {
    /// Each table with its keys. One without a list has them all.
    keys: &'static [(&'static str, &'static [&'static str])],
    /// What it is, as a message about another key says it.
    phrase: &'static str,
    /// Why it takes no `[privacy]`, and what to do.
    privacy: [&'static str; 2],
}

const FEDERATION: (&str, &[&str]) = ("federation", &["round_timeout", "sites"]);
const SECURE_AGGREGATION: (&str, &[&str]) = ("secure_aggregation", &["enabled", "cohort", "allow_two_sites"]);
const SIMULATION: (&str, &[&str]) = ("simulation", &["data", "partition", "sites", "cryptography"]);

const STUDY: Kind = Kind {
    keys: &[
        ("seed", &[]),
        ("analysis", &[]),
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
        FEDERATION,
        SECURE_AGGREGATION,
        SIMULATION,
    ],
    phrase: "a study, which trains no model and takes every row of every site",
    privacy: [
        "cannot be used in a study, whose figures are exact: noise would make its intervals and tests wrong",
        "remove it; secure aggregation and `data.min_count` protect a study",
    ],
};

const TREES: Kind = Kind {
    keys: &[
        ("seed", &[]),
        ("data", &[]),
        ("checkpoints", &[]),
        (
            "model",
            &[
                "kind",
                "initial",
                "depth",
                "bins",
                "l2",
                "min_child_weight",
                "min_gain",
                "row_fraction",
                "column_fraction",
                "monotone",
            ],
        ),
        ("training", &["rounds", "learning_rate", "learning_rate_decay", "class_weight"]),
        ("evaluation", &["every", "per_site", "stop_at", "early_stopping", "folds"]),
        FEDERATION,
        SECURE_AGGREGATION,
        SIMULATION,
    ],
    phrase: "trees, which grow from exact sums over every site and take no steps of gradient descent",
    privacy: [
        "cannot be used with trees, whose splits and bins are chosen from exact sums",
        "remove it, or use a linear model or an mlp",
    ],
};

impl Kind {
    /// `None` for a job that trains by gradient descent.
    pub fn of(is_study: bool, has_trees: bool) -> Option<&'static Kind> {
        is_study.then_some(&STUDY).or(has_trees.then_some(&TREES))
    }

    /// Removes the keys that it does not have, and returns their dotted names.
    pub fn keep_own_keys(&self, tables: &mut Table) -> Vec<String> {
        let mut removed = Vec::new();
        tables.retain(|name, table| {
            let own = self.keys.iter().find(|(known, _)| *known == name).map(|(_, keys)| *keys);
            match (own, table) {
                (Some(keys @ [_, ..]), Value::Table(table)) => {
                    removed.extend(
                        table
                            .keys()
                            .filter(|key| !keys.contains(&&***key))
                            .map(|key| format!("{name}.{key}")),
                    );
                    table.retain(|key, _| keys.contains(&key));
                }
                (Some(_), _) => {}
                // `--set table.key=` leaves an empty table behind.
                (None, Value::Table(table)) if table.is_empty() => {}
                (None, _) => removed.push(name.to_owned()),
            }
            own.is_some()
        });
        removed
    }

    /// Checks the `tables` as they were written, since a key may have been given its default.
    pub fn check_keys(&self, mut tables: Table) -> Verdict {
        refuse(tables.contains_key("privacy"), "privacy", self.privacy[0], self.privacy[1])?;
        self.keep_own_keys(&mut tables).iter().try_for_each(|key| unused(true, key, self.phrase))
    }
}
