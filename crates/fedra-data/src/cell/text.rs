//! One spelling for names and values that people type in many ways.

use std::borrow::Cow;
use std::cmp::Ordering;

use unicode_normalization::UnicodeNormalization;

use super::number::{Mark, Readings};

/// Removes what a reader cannot see: outer and repeated spaces, control and zero-width characters,
/// and the differences between composed, decomposed and full-width letters.
pub fn clean(text: &str) -> Cow<'_, str> {
    let text = without_quotes(text.trim_ascii());
    if text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) && !text.contains("  ") {
        return Cow::Borrowed(text);
    }
    // Not NFKC, which would turn 10² into 102.
    let visible: String = text.chars().filter_map(plain).nfc().collect();
    Cow::Owned(visible.split_whitespace().collect::<Vec<_>>().join(" "))
}

/// Quotes survive CSV parsing when a space follows the separator.
fn without_quotes(text: &str) -> &str {
    let inner = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    inner.filter(|inner| !inner.contains('"')).map_or(text, str::trim_ascii)
}

fn plain(c: char) -> Option<char> {
    match c {
        '\u{ad}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2060}' | '\u{feff}' => None,
        '\u{ff01}'..='\u{ff5e}' => char::from_u32(c as u32 - 0xfee0),
        '\u{2010}'..='\u{2013}' | '\u{2212}' => Some('-'),
        '\u{2018}' | '\u{2019}' => Some('\''),
        _ if c.is_control() => Some(' '),
        _ => Some(c),
    }
}

/// The form in which column names are compared.
pub fn column_key(name: &str) -> String {
    let mut key = clean(name).to_lowercase();
    // Cleaning can uncover more to clean, and the key of a key must be that same key.
    for _ in 0..4 {
        match clean(&key) {
            cleaner if cleaner == key => break,
            cleaner => key = cleaner.to_lowercase(),
        }
    }
    key
}

/// The form in which values from a job file are compared.
pub fn value_key(value: &str) -> String {
    cell_key(&clean(value), None)
}

/// The form in which clean values are compared: `63.0` is `63`, and `TRUE` is `true`.
pub fn cell_key(value: &str, mark: Option<Mark>) -> String {
    // Identifiers have more digits than a float keeps apart.
    let whole = value.strip_suffix(".0").unwrap_or(value);
    if whole.len() > 15 && whole.bytes().all(|byte| byte.is_ascii_digit()) {
        let digits = whole.trim_start_matches('0');
        return if digits.is_empty() { "0" } else { digits }.to_owned();
    }
    match Readings::of(value).preferring(mark.unwrap_or(Mark::Point)) {
        Some(0.0) => "0".to_owned(),
        Some(number) if (1e-15..1e21).contains(&number.abs()) => number.to_string(),
        _ => value.to_lowercase(),
    }
}

/// How a value is shown: as written, unless it is a number or a boolean, which formats spell
/// differently.
pub fn spelling<'a>(value: &'a str, key: &'a str) -> &'a str {
    if matches!(key, "true" | "false") || value.to_lowercase() != key { key } else { value }
}

/// Orders numbers by value, ahead of text.
pub fn natural_order(a: &str, b: &str) -> Ordering {
    let number = |text: &str| text.parse::<f64>().ok().filter(|n| n.is_finite()).unwrap_or(f64::INFINITY);
    number(a).total_cmp(&number(b)).then_with(|| a.cmp(b))
}

/// A value without the punctuation that slips in around it.
pub fn without_punctuation(value: &str) -> &str {
    value.trim_matches(['.', ',', ';', ':', '!', '?', '*', '\'', '"', '`', ' '])
}

pub const MISSING_WORDS: [&str; 10] = ["", "?", ".", "na", "n/a", "nan", "null", "#n/a", "<na>", "\\n"];

/// Whether a clean value is one of the usual ways to write "no value". `None` and `-` are not:
/// they are real categories, and among numbers they may mean zero.
pub fn means_missing(value: &str) -> bool {
    value.len() <= 4 && MISSING_WORDS.iter().any(|word| value.eq_ignore_ascii_case(word))
}

/// Whether a clean value is what a spreadsheet shows for a failed formula or a narrow column.
pub fn is_spreadsheet_error(value: &str) -> bool {
    const ERRORS: [&str; 9] =
        ["DIV/0!", "VALUE!", "REF!", "NAME?", "NUM!", "NULL!", "SPILL!", "CALC!", "NOT-CALCULATED!"];
    value.strip_prefix('#').is_some_and(|rest| ERRORS.contains(&rest) || rest.starts_with("###"))
}
