//! Finds the wanted columns in a table's header.

use std::collections::{BTreeMap, BTreeSet};

use super::raw::RawColumn;
use crate::cell::number::Readings;
use crate::cell::text::column_key;
use crate::error::{DataError, Misfit, Result, closest, fault, list, quote};
use crate::spec::{TableSpec, keys};

pub const NO_HEADER: &str = "if the file has no header, name its columns in `columns`";

/// The columns to read, by key.
#[derive(Clone)]
pub struct Request<'a> {
    pub spec: &'a TableSpec,
    pub label: String,
    pub required: BTreeSet<String>,
    /// If set, every named column is read except these.
    pub all_except: Option<BTreeSet<String>>,
    /// Whether the label's column holds free text, in which any word or mark may occur.
    pub is_prose: bool,
}

impl<'a> Request<'a> {
    pub fn only(spec: &'a TableSpec, required: BTreeSet<String>) -> Self {
        Self { spec, label: column_key(&spec.label), required, all_except: None, is_prose: false }
    }

    pub fn wants(&self, key: &str) -> bool {
        self.required.contains(key)
            || self.all_except.as_ref().is_some_and(|except| !except.contains(key) && !is_unnamed(key))
    }

    /// The wanted columns among `names`, still without cells.
    pub fn select(&self, names: &[String]) -> Result<BTreeMap<String, RawColumn>> {
        let mut selected = BTreeMap::new();
        for (position, name) in names.iter().enumerate() {
            let key = column_key(name);
            if !self.wants(&key) {
                continue;
            }
            let column = RawColumn::new(name, position);
            if let Some(twin) = selected.insert(key, column) {
                let help = if is_data(names) { NO_HEADER } else { "rename or remove one of them" };
                return Err(fault!("names both column {} and column {}", twin.position + 1, position + 1)
                    .in_column(name)
                    .with_help(help));
            }
        }
        let absent: Vec<&String> = self.required.iter().filter(|key| !selected.contains_key(*key)).collect();
        match absent[..] {
            [] => Ok(selected),
            [first, ..] => {
                let misfit = Misfit::Absent(absent.iter().map(|&key| key.clone()).collect());
                Err(no_such_column(&list(&absent), first, names).with_misfit(misfit))
            }
        }
    }
}

/// Whether a column has no name, or the one that pandas gives to a row index.
pub fn is_unnamed(key: &str) -> bool {
    key.is_empty() || key.starts_with("unnamed: ") || key.starts_with("__index_level_")
}

/// Whether what was taken for a header looks like a first row of numbers.
pub fn is_data(names: &[String]) -> bool {
    2 * names.iter().filter(|name| Readings::of(name).is_number()).count() > names.len()
}

pub fn no_such_column(described: &str, key: &str, names: &[String]) -> DataError {
    let present = keys(names);
    let candidates = || present.iter().map(String::as_str);
    // One slip in three letters is too large a share of the name for `closest`.
    let one_slip_away =
        || candidates().find(|name| key.len() == 3 && strsim::damerau_levenshtein(key, name) == 1);
    let help = match closest(key, candidates()).or_else(one_slip_away) {
        Some(near) => format!("did you mean {}?", quote(near)),
        None if names.is_empty() => "it has no columns at all".to_owned(),
        None if is_data(names) => NO_HEADER.to_owned(),
        None => format!(
            "its columns are {}; a table file can rename them",
            list(names.iter().filter(|name| !name.is_empty()))
        ),
    };
    fault!("has no column {described}").with_help(help).with_misfit(Misfit::Absent(vec![key.to_owned()]))
}
