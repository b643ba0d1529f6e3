//! Amounts such as `12 kg`, which are neither numbers nor categories.

use std::collections::BTreeMap;

use super::number::Readings;

const COMMON_UNITS: &str = "% kg kgs g mg µg ug mcg lb lbs oz cm mm m km in ft mi ml dl l °c °f mmhg kpa bpm mg/dl g/dl g/l \
    mmol/l µmol/l umol/l kg/m2 y yr yrs year years mo month months wk week weeks d day days h hr hrs hour hours min sec";
const CURRENCIES: [char; 5] = ['$', '€', '£', '¥', '₹'];

/// The unit of an amount such as `12 kg`, `45%` or `$1,200`.
pub fn unit_of(text: &str) -> Option<&str> {
    let start = text.find(|c: char| c.is_ascii_digit())?;
    let end = text.rfind(|c: char| c.is_ascii_digit())? + 1;
    let (before, after) = (text[..start].trim_matches(['-', '+', ' ']), text[end..].trim());
    let unit = match (before, after) {
        // `0_no` and `1 - mild` are codes with their meanings.
        ("", unit)
            if (1..=8).contains(&unit.len()) && !unit.starts_with(['_', '-', '=', '.', ':', ')', '(']) =>
        {
            unit
        }
        (currency, "") if currency.starts_with(CURRENCIES) || currency.ends_with('$') => currency,
        _ => return None,
    };
    Readings::of(&text[start..end]).is_number().then_some(unit)
}

/// A unit that shows a column to hold amounts, given its distinct values with their rows.
///
/// Stages such as `2a` and `3d` look like amounts one by one, so it takes most of the column to tell.
pub fn unit_of_column<'a>(values: impl Iterator<Item = (&'a str, u32)>) -> Option<String> {
    let (mut units, mut distinct, mut rows) = (BTreeMap::<String, (usize, u32, bool)>::new(), 0, 0);
    for (text, count) in values {
        (distinct, rows) = (distinct + 1, rows + count);
        if let Some(unit) = unit_of(text) {
            let (numbers, unit_rows, is_apart) = units.entry(unit.to_lowercase()).or_default();
            (*numbers, *unit_rows, *is_apart) = (*numbers + 1, *unit_rows + count, text.contains(' '));
        }
    }
    units.retain(|unit, &mut (numbers, _, is_apart)| {
        let is_common = COMMON_UNITS.split_whitespace().any(|it| it == unit) || unit.contains(CURRENCIES);
        let is_clear = is_apart || numbers > 4 || !unit.starts_with(char::is_alphabetic) || unit.len() > 1;
        (is_common && is_clear) || (is_apart && numbers > 2) || (numbers == distinct && numbers > 1)
    });
    let covered: u32 = units.values().map(|(_, rows, _)| rows).sum();
    units
        .into_iter()
        .max_by_key(|(_, (_, rows, _))| *rows)
        .filter(|_| covered > rows / 2)
        .map(|(unit, _)| unit)
}
