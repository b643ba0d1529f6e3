//! Warnings about columns that are read without error, but may not hold what they seem to.

use crate::cell::text::without_punctuation;
use crate::cell::{Kind, date};
use crate::column::{Categories, Column, Values};
use crate::error::{counted, quote};
use crate::table::Table;

/// What people and systems write where they have no value.
const NUMBERS: [f64; 17] = [
    -1., -9., -77., -88., -99., -999., -9999., -99999., 99., 777., 888., 999., 999.9, 8888., 9999., 99999.,
    999999.,
];
const DATES: [&str; 9] = [
    "1753-01-01",
    "1800-01-01",
    "1899-12-30",
    "1899-12-31",
    "1900-01-01",
    "1970-01-01",
    "2099-12-31",
    "2999-12-31",
    "9999-12-31",
];
const WORDS: [&str; 11] =
    ["-9", "-99", "-999", "-9999", "999", "9999", "missing", "n.a.", "n/d", "#null", "--"];

impl Table {
    pub(super) fn doubts_about(&self, column: &Column) -> Vec<String> {
        let doubts = match &column.values {
            _ if self.rows() == 0 => Vec::new(),
            values if values.first_row().is_none() => vec!["it is empty in this file".to_owned()],
            Values::Categories(categories) => {
                let listed = self.declarations.of(&column.key).levels.as_ref();
                let is_suspect = |word: &&str| listed.is_none_or(|levels| !levels.contains(*word));
                let placeholder = WORDS.into_iter().filter(is_suspect).find_map(|word| categories.find(word));
                let placeholder =
                    placeholder.map(|level| stands_for_nothing(level.shown(), level.rows as usize));
                self.odd_level(categories).into_iter().chain(placeholder).collect()
            }
            values => placeholders(values),
        };
        doubts.into_iter().map(|doubt| format!("column {}: {doubt}", quote(&column.name))).collect()
    }

    fn odd_level(&self, categories: &Categories) -> Option<String> {
        let levels = &categories.levels;
        if levels.len() >= 10 && levels.iter().all(|level| level.rows == 1) && self.spec.min_count > 1 {
            return Some("every value is different, so none is sent; add it to `ignore`".into());
        }
        levels.iter().find_map(|level| {
            let twin =
                categories.find(without_punctuation(&level.key)).filter(|twin| twin.key != level.key)?;
            let (line, odd, usual) =
                (self.lines[level.first_row as usize], quote(level.shown()), quote(twin.shown()));
            Some(format!("{odd} on line {line} is a different category from {usual}"))
        })
    }
}

/// The usual placeholders that are a column's lowest or highest value, and lie well apart from the others.
fn placeholders(values: &Values) -> Vec<String> {
    let (numbers, is_date) = (values.numbers(), values.kind() == Kind::Date);
    let usual = if is_date {
        DATES.iter().filter_map(|day| date::parse(date::ISO, day)).collect()
    } else {
        NUMBERS.to_vec()
    };
    let span = |skipped: &[f64]| {
        let kept = numbers.iter().filter(|number| !skipped.contains(number));
        kept.fold((f64::MAX, f64::MIN), |(low, high), &it| {
            (if it < low { it } else { low }, if it > high { it } else { high })
        })
    };
    let suspects = Vec::from_iter(<[f64; 2]>::from(span(&[])).into_iter().filter(|end| usual.contains(end)));
    let (low, high) = if suspects.is_empty() { return Vec::new() } else { span(&suspects) };
    let stands_apart = |&suspect: &f64| match (low - suspect).max(suspect - high) {
        // -1 is a common grade or code beside 0 and 1.
        gap if suspect == -1.0 && !is_date => gap > 3.0,
        gap if suspect < 0.0 && !is_date && low >= 0.0 => gap > 0.0,
        gap => gap > (high - low) / 2.0,
    };
    let apart = suspects.into_iter().filter(|_| low <= high).filter(stands_apart);
    let rows = |suspect: f64| numbers.iter().filter(|&&number| number == suspect).count();
    let shown = |suspect: f64| is_date.then(|| date::text(suspect)).flatten().unwrap_or(suspect.to_string());
    apart.map(|suspect| stands_for_nothing(&shown(suspect), rows(suspect))).collect()
}

fn stands_for_nothing(value: &str, rows: usize) -> String {
    format!(
        "{}, in {}, looks like a placeholder; if it means no value, list it in `missing`",
        quote(value),
        counted(rows, "row")
    )
}
