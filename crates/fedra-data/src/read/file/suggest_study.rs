//! Proposes which columns a study can use, from the files themselves.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::suggest::{Suggestion, begin, read_all};
use crate::cell::text::column_key;
use crate::column::Series;
use crate::error::{DataError, Result, closest, fault, quote};
use crate::read::typing::Typist;
use crate::spec::{Declarations, TableSpec};
use crate::study::frame::Frame;
use crate::study::schema::{Schema, truths};
use crate::study::{Reading, StudySpec, Use};

/// Whole numbers with more values than this are quantities.
const MOST_GRADES: usize = 12;
const TIME_WORDS: [&str; 7] = ["time", "futime", "days", "followup", "duration", "survival", "months"];

/// What a column holds, as far as the choice of an analysis goes.
#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    Constant,
    /// 0 and 1, yes and no, or any two categories.
    TwoValues,
    /// A few whole numbers, of which this is the lowest.
    Grades(f64),
    Numbers,
    /// Numbers whose name suggests how long a person was followed.
    FollowUp,
    Categories,
    Dates,
}

pub struct Candidate {
    pub name: String,
    pub content: Content,
    /// The share of all rows that lack a value.
    pub missing_share: f64,
    /// Whether some value is too rare to be named, so that a study needs `levels` for it.
    pub has_rare_values: bool,
}

/// How to read the files, and the columns that all of them have, in the first file's order.
pub fn suggest_study(paths: &[PathBuf], outcome: Option<&str>) -> Result<(Suggestion, Vec<Candidate>)> {
    let (spec, declarations) = (TableSpec { min_count: 5, ..TableSpec::default() }, Declarations::default());
    let files = read_all(paths, &spec)?;
    let typists = files.iter().map(|raw| Typist::new(raw, &spec, &declarations));
    let (mut suggestion, sites, columns) = begin(spec.clone(), &files, typists, "");
    let names = suggestion.admit_all(&sites, columns)?;
    if let Some(outcome) = outcome.filter(|it| !names.iter().any(|name| column_key(name) == column_key(it))) {
        let near = closest(outcome, names.iter().map(String::as_str))
            .map(|it| format!("did you mean {}?", quote(it)));
        let help = near
            .unwrap_or_else(|| suggestion.notes.join("; ") + "; a site's table file can rename its columns");
        return Err(fault!("no column {} can be used at every site", quote(outcome)).with_help(help));
    }
    // The sites agree on the common levels by themselves, and a rare one must not pass for a mistake here.
    suggestion.spec.categorical.extend(std::mem::take(&mut suggestion.spec.levels).into_keys());
    let uses = names.iter().map(|name| Use::new(name, Reading::Plain)).collect();
    let spec = StudySpec { table: suggestion.spec.clone(), uses };
    let frames = paths.iter().map(|path| Frame::read(&path.as_path(), &spec)).collect::<Result<Vec<_>>>()?;
    let schema = Schema::agree(&spec, &frames.iter().flat_map(Frame::declare).collect())?;
    suggestion.warnings = frames.iter().flat_map(|frame| frame.table.warnings()).cloned().collect();
    suggestion.spec.categorical.retain(|name| {
        let levels = schema.levels(&Use::new(name, Reading::Plain)).unwrap_or_default();
        truths(levels).is_none() && levels.iter().any(|level| level.parse::<f64>().is_ok())
    });
    let candidates = names.into_iter().map(|name| candidate(name, &frames, &schema));
    let candidates = candidates.collect::<Result<Vec<_>, DataError>>()?;
    // As a number, such a column's mean would tell a count that a table of categories hides.
    let is_numeric = |it: &&Candidate| schema.levels(&Use::new(&it.name, Reading::Plain)).is_none();
    let flags = candidates.iter().filter(|it| it.content == Content::TwoValues).filter(is_numeric);
    suggestion.spec.levels = flags.map(|it| (it.name.clone(), vec!["0".into(), "1".into()])).collect();
    Ok((suggestion, candidates))
}

fn candidate(name: String, frames: &[Frame], schema: &Schema) -> Result<Candidate> {
    let (column, mut values, mut rows, mut missing, mut has_rare_values) =
        (Use::new(&name, Reading::Plain), BTreeSet::new(), 0, 0, false);
    for frame in frames {
        rows += frame.table.rows();
        match frame.series(&column, schema)? {
            Series::Codes(codes) => {
                missing += codes.iter().filter(|&&code| code == crate::MISSING).count();
                has_rare_values |= codes.contains(&crate::STRAY);
            }
            Series::Numbers(numbers) => {
                missing += numbers.iter().filter(|number| number.is_nan()).count();
                for number in numbers.iter().filter(|number| !number.is_nan()) {
                    values.extend((values.len() <= MOST_GRADES).then_some(number.to_bits()));
                }
            }
        }
    }
    let values = Vec::from_iter(values.into_iter().map(f64::from_bits));
    let is_time = column.0.split(|c: char| !c.is_alphanumeric()).any(|word| TIME_WORDS.contains(&word));
    let content = match schema.levels(&column) {
        Some([_]) => Content::Constant,
        None if values.len() < 2 => Content::Constant,
        Some([_, _]) => Content::TwoValues,
        Some(_) => Content::Categories,
        None if schema.has_dates(&column) => Content::Dates,
        None if values == [0.0, 1.0] => Content::TwoValues,
        None if values.len() <= MOST_GRADES && values.iter().all(|it| it.fract() == 0.0) => {
            Content::Grades(values.iter().copied().fold(f64::MAX, f64::min))
        }
        None if is_time => Content::FollowUp,
        None => Content::Numbers,
    };
    Ok(Candidate { name, content, missing_share: missing as f64 / rows as f64, has_rare_values })
}
