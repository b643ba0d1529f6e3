//! Numbers as a journal prints them.

/// With so many significant digits, and an exponent only where it is very large or very small.
pub fn significant(value: f64, digits: usize) -> String {
    let scientific = format!("{value:.*e}", digits.saturating_sub(1));
    match scientific.split_once('e').and_then(|(_, exponent)| exponent.parse::<i32>().ok()) {
        _ if value == 0.0 => "0".into(),
        Some(exponent @ -4..12) => format!("{value:.*}", (digits as i32 - 1 - exponent).max(0) as usize),
        Some(_) => scientific,
        None => if value > 0.0 { "∞" } else { "–" }.into(),
    }
}

/// An estimate and the ends of its interval, with three digits or as many as tell the ends apart.
pub fn with_interval(value: f64, [low, high]: [f64; 2]) -> String {
    let digits = (3..12).find(|&digits| significant(low, digits) != significant(high, digits)).unwrap_or(3);
    format!("{} ({} to {})", significant(value, digits), significant(low, digits), significant(high, digits))
}

pub fn p_value(p: f64) -> String {
    if p < 0.001 { "<0.001".into() } else { format!("{p:.3}") }
}

/// The same inside a sentence.
pub fn p_is(p: f64) -> String {
    if p < 0.001 { "p < 0.001".into() } else { format!("p = {p:.3}") }
}

/// The decimals that give three digits of this `spread`.
pub fn decimals_for(spread: f64) -> usize {
    if spread > 0.0 { (2.0 - spread.log10().floor()).clamp(0.0, 12.0) as usize } else { 1 }
}

/// With at most so many `decimals`.
pub fn trimmed(value: f64, decimals: usize) -> String {
    let text = format!("{value:.decimals$}");
    if decimals > 0 { text.trim_end_matches('0').trim_end_matches('.').into() } else { text }
}
