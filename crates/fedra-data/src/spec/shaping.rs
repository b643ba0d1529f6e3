//! A job's derived columns and conditions, parsed and put in order.

use std::collections::BTreeSet;

use crate::cell::text::column_key;
use crate::error::{list, quote};
use crate::expression::Expression;
use crate::spec::{SpecError, TableSpec};

const MAX_CONDITIONS: usize = 100;
const MAX_DERIVED: usize = 1_000;
/// Every character is work for every row.
const MAX_BYTES: usize = 100_000;

pub struct Derived {
    pub name: String,
    pub key: String,
    /// Its own name stands for the file's column, and any other derived column's for that one.
    pub expression: Expression,
}

pub struct Shaping {
    /// Each comes after those that it reads.
    pub derived: Vec<Derived>,
    pub conditions: Vec<Expression>,
}

impl Shaping {
    pub fn of(spec: &TableSpec) -> Result<Shaping, SpecError> {
        let wrong = |key, message| SpecError { key, message };
        let bytes: usize = spec.include.iter().chain(spec.derive.values()).map(String::len).sum();
        if spec.include.len() > MAX_CONDITIONS || spec.derive.len() > MAX_DERIVED || bytes > MAX_BYTES {
            let key = if spec.derive.is_empty() { "include" } else { "derive" };
            return Err(wrong(
                key,
                format!(
                    "the limits are {MAX_CONDITIONS} conditions, {MAX_DERIVED} derived columns and {MAX_BYTES} characters"
                ),
            ));
        }
        let subject = spec.subject.as_deref().map(column_key);
        let parse = |text: &str| match Expression::parse(text)? {
            it if subject.iter().any(|key| it.reads().contains(key)) => {
                Err("no expression may read the `subject`".into())
            }
            expression => Ok::<_, String>(expression),
        };
        let conditions = spec.include.iter().zip(1..).map(|(text, number)| {
            let checked = parse(text)
                .and_then(|it| it.check_condition().map(|()| it).map_err(|error| error.to_string()));
            checked.map_err(|problem| wrong("include", format!("in condition {number}, {problem}")))
        });
        let derived = spec.derive.iter().map(|(name, text)| {
            let key = column_key(name);
            let expression = if subject.as_ref() == Some(&key) {
                Err("the `subject` cannot be derived".into())
            } else {
                parse(text)
            };
            let expression =
                expression.map_err(|problem| wrong("derive", format!("in {}, {problem}", quote(name))))?;
            Ok(Derived { name: name.clone(), key, expression })
        });
        let derived =
            in_order(derived.collect::<Result<_, _>>()?).map_err(|message| wrong("derive", message))?;
        Ok(Shaping { derived, conditions: conditions.collect::<Result<_, _>>()? })
    }

    /// Drops the derived columns that neither `wanted` nor a condition needs. Returns the file's columns that they do.
    pub fn narrow_to(&mut self, mut wanted: BTreeSet<String>) -> BTreeSet<String> {
        wanted.extend(self.conditions.iter().flat_map(Expression::reads));
        self.derived.reverse();
        self.derived.retain(|derived| {
            let is_wanted = wanted.remove(&derived.key);
            wanted.extend(is_wanted.then(|| derived.expression.reads()).into_iter().flatten());
            is_wanted
        });
        self.derived.reverse();
        wanted
    }
}

fn in_order(all: Vec<Derived>) -> Result<Vec<Derived>, String> {
    let mut waiting = Vec::from_iter(all.into_iter().map(|derived| (derived.expression.reads(), derived)));
    let mut ordered = Vec::new();
    while !waiting.is_empty() {
        let (pending, before) =
            (BTreeSet::from_iter(waiting.iter().map(|(_, it)| it.key.clone())), ordered.len());
        let ready = waiting
            .extract_if(.., |(reads, it)| reads.iter().all(|key| *key == it.key || !pending.contains(key)));
        ordered.extend(ready.map(|(_, derived)| derived));
        if ordered.len() == before {
            return Err(format!("{} are derived from each other", list(pending)));
        }
    }
    Ok(ordered)
}
