//! Counts as a reader would say them.

/// With commas between the thousands.
pub fn count(number: impl TryInto<u64>) -> String {
    match number.try_into().unwrap_or(u64::MAX) {
        small @ ..1000 => small.to_string(),
        large => format!("{},{:03}", count(large / 1000), large % 1000),
    }
}

/// "1 row", "2,000 rows".
pub fn counted(number: impl TryInto<u64>, noun: &str) -> String {
    let number = count(number);
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}
