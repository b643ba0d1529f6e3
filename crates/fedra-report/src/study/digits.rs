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

/// An estimate and the ends of its interval, with three digits or as many as tell the ends from each other and from the
/// value of `no_effect`.
pub fn with_interval(value: f64, [low, high]: [f64; 2], no_effect: f64) -> String {
    let pairs = [(low, high), (low, no_effect), (high, no_effect)];
    let tells_apart =
        |&digits: &usize| pairs.iter().all(|&(a, b)| significant(a, digits) != significant(b, digits));
    let digits = (3..12).find(tells_apart).unwrap_or(3);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interval_shows_on_which_side_of_no_effect_it_ends() {
        assert_eq!(with_interval(0.9995, [0.9991, 0.99987], 1.0), "0.9995 (0.9991 to 0.9999)");
        assert_eq!(with_interval(1.5, [1.002, 2.25], 1.0), "1.500 (1.002 to 2.250)");
        assert_eq!(with_interval(1.5, [1.002, 2.25], 0.0), "1.50 (1.00 to 2.25)");
    }
}
