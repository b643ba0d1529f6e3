//! A table as a study reads it: without a label, and with its numbers as they are.

pub mod formula;
pub mod frame;
pub mod schema;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::cell::text::column_key;
use crate::spec::shaping::Shaping;
use crate::spec::{SpecError, TableSpec, keys};

/// How an analysis takes a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reading {
    /// As whatever it holds.
    Plain,
    /// As categories, on which the sites agree.
    Factor,
    /// As categories that never leave the site.
    Strata,
}

/// A column's key, and how it is taken.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Use(pub String, pub Reading);

impl Use {
    pub fn new(name: &str, reading: Reading) -> Use {
        Use(column_key(name), reading)
    }
}

/// What a study says about its tables.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StudySpec {
    /// Its label and its features are empty.
    pub table: TableSpec,
    pub uses: BTreeSet<Use>,
}

impl StudySpec {
    /// Finds the mistakes that show without opening a file.
    pub fn validate(&self) -> Result<(), SpecError> {
        self.table.validate_without_label()?;
        let listed =
            self.table.columns.as_ref().map(|names| keys(names.iter().chain(self.table.derive.keys())));
        let unlisted =
            self.columns().into_iter().find(|key| listed.as_ref().is_some_and(|all| !all.contains(key)));
        match (
            unlisted,
            self.table.subject.as_ref().filter(|name| self.columns().contains(&column_key(name))),
        ) {
            (Some(key), _) => Err(SpecError {
                key: "columns",
                message: format!("an analysis uses `{key}`, which it lacks"),
            }),
            (_, Some(_)) => {
                Err(SpecError { key: "subject", message: "no analysis may use that column".into() })
            }
            _ => Ok(()),
        }
    }

    /// The keys of the columns that the analyses name.
    pub fn columns(&self) -> BTreeSet<String> {
        self.uses.iter().map(|Use(key, _)| key.clone()).collect()
    }

    /// The keys of the file's own columns that are read, for any purpose but a simulation's.
    pub fn source_columns(&self) -> BTreeSet<String> {
        let wanted = keys(self.columns().iter().chain(&self.table.subject));
        Shaping::of(&self.table).map_or(wanted.clone(), |mut shaping| shaping.narrow_to(wanted))
    }

    /// The levels that the job lists for a column, in its order and spelling.
    pub fn declared_levels(&self, key: &str) -> Option<&Vec<String>> {
        self.table.levels.iter().find(|(name, _)| column_key(name) == key).map(|(_, levels)| levels)
    }
}
