//! What the sites of a study agree on: each column's kind, and its levels.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Reading, StudySpec, Use};
use crate::cell::text::{natural_order, value_key};
use crate::cell::{Kind, truth};
use crate::error::{DataError, Result, fault};
use crate::limits;
use crate::survey::draft::clash;
use crate::survey::fact::Fact;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Schema(pub(super) BTreeMap<String, Agreed>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Agreed {
    pub kind: Kind,
    pub levels: Vec<String>,
}

impl Schema {
    /// Settles the columns from the union of the sites' [facts](super::frame::Frame::declare), which are not trusted.
    pub fn agree(spec: &StudySpec, facts: &BTreeSet<String>) -> Result<Schema> {
        let mut heard = BTreeMap::<&str, (Vec<Kind>, BTreeMap<String, &str>)>::new();
        for fact in facts {
            match Fact::read(fact) {
                Some(Fact::Kind { column, kind }) => heard.entry(column).or_default().0.push(kind),
                // Of several spellings the last wins, whichever site sent it.
                Some(Fact::Level { column, key }) => {
                    _ = heard.entry(column).or_default().1.insert(value_key(key), key)
                }
                _ => return Err(DataError::new("a site's survey answer is malformed")),
            }
        }
        let declarations = spec.table.declarations();
        let columns = spec.columns().into_iter().map(|column| {
            let (mut kinds, spellings) = heard.remove(&*column).unwrap_or_default();
            let is_yes_no = truth::is_column(spellings.keys().map(String::as_str));
            // A site with numbers checks for itself that they are all 0 or 1.
            if is_yes_no && kinds.contains(&Kind::Category) {
                kinds.retain(|&kind| kind != Kind::Number);
            }
            let kind = match (declarations.of(&column).kind, &kinds[..]) {
                (Some(kind), _) | (None, &[kind]) => kind,
                (None, []) => Kind::Empty,
                (None, [one, other, ..]) => return Err(clash(*one, *other, &column)),
            };
            let levels = match spec.declared_levels(&column) {
                Some(levels) => levels.clone(),
                None if is_yes_no => yes_and_no(&spellings),
                None => in_order(spellings),
            };
            if levels.len() > limits::LEVELS {
                return Err(fault!("has over {} levels", limits::LEVELS).in_column(&column));
            }
            Ok((column, Agreed { kind, levels }))
        });
        columns.collect::<Result<_>>().map(Schema)
    }

    /// Whether it could have come of `spec`. A site checks one that it is sent.
    pub fn fits(&self, spec: &StudySpec) -> bool {
        let is_sound = |(key, Agreed { levels, .. }): (&String, &Agreed)| {
            levels.len() <= limits::LEVELS
                && spec.declared_levels(key).is_none_or(|declared| declared == levels)
        };
        self.0.keys().eq(&spec.columns()) && self.0.iter().all(is_sound)
    }

    /// The levels, if the column is taken as categories.
    pub fn levels(&self, Use(key, reading): &Use) -> Option<&[String]> {
        let agreed = self.0.get(key).filter(|it| it.kind == Kind::Category || *reading == Reading::Factor);
        agreed.map(|agreed| &agreed.levels[..])
    }

    /// Whether its numbers are days since 1970.
    pub fn has_dates(&self, Use(key, _): &Use) -> bool {
        self.0.get(key).is_some_and(|agreed| agreed.kind == Kind::Date)
    }
}

/// What each of these levels says, if all say yes or no.
pub fn truths(levels: &[String]) -> Option<Vec<bool>> {
    let keys = Vec::from_iter(levels.iter().map(|level| value_key(level)));
    truth::is_column(keys.iter().map(String::as_str))
        .then(|| keys.iter().filter_map(|key| truth::of(key)).collect())
}

/// The place of `value` among `levels`. A site may write yes and no in its own way.
pub fn place_among(levels: &[String]) -> impl Fn(&str) -> Option<usize> + use<> {
    let places = BTreeMap::from_iter(levels.iter().map(|level| value_key(level)).zip(0..));
    let truths = truths(levels).unwrap_or_default();
    move |value| {
        let key = value_key(value);
        places.get(&key).copied().or_else(|| truths.iter().position(|&side| Some(side) == truth::of(&key)))
    }
}

/// Both levels, since one of them may be too rare to have been named.
fn yes_and_no(spellings: &BTreeMap<String, &str>) -> Vec<String> {
    let used = truth::PAIRS.into_iter().filter(|pair| pair.iter().any(|word| spellings.contains_key(*word)));
    let pair = if let [only] = Vec::from_iter(used)[..] { only } else { truth::LEVELS };
    pair.map(|word| spellings.get(word).unwrap_or(&word).to_string()).into()
}

fn in_order(spellings: BTreeMap<String, &str>) -> Vec<String> {
    let mut levels = Vec::from_iter(spellings);
    levels.sort_by(|(one, _), (other, _)| natural_order(one, other));
    levels.into_iter().map(|(_, spelling)| spelling.to_owned()).collect()
}
