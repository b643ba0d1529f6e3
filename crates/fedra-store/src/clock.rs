//! Times as homes and logs hold them.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Seconds since 1970.
pub fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_secs() as i64)
}

/// The moment in UTC, as RFC 3339 writes it.
pub fn text(seconds: i64) -> String {
    const END_OF_9999: i64 = 253_402_300_799;
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds.clamp(0, END_OF_9999) as u64))
        .to_string()
}
